"""`lead-jax ask`."""

import dataclasses
import json
from pathlib import Path
from typing import Annotated

import typer

from lead_jax.cli import printing
from lead_jax.cli.groups import with_groups
from lead_jax.cli.options import DecodingArguments
from lead_jax.core.escaping import escape_control_characters
from lead_jax.core.verification_flags import describe_answer
from lead_jax.runs.showing import note
from lead_jax.runs.summary import actions
lazy from lead_jax.analysis import page
lazy from lead_jax.analysis.page_file import PageFile
lazy from lead_jax.engine.result import Result
lazy from lead_jax.inputs.request import Request


@with_groups
def ask(
    arguments: DecodingArguments,
    question: Annotated[str, typer.Argument(metavar="QUESTION")],
    images: Annotated[
        list[str] | None,
        typer.Option("--image", metavar="FILE", help="An image to ask about. Repeatable."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one result line.")] = False,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write an HTML page of the trace.")
    ] = None,
) -> None:
    """Answer one question, streamed."""
    page_file = None
    if report:
        page_file = PageFile.from_inputs(report, "ask", [question, *map(Path, images or ())])
        arguments = dataclasses.replace(arguments, record=arguments.record or "all")
    loader = arguments.loader()
    processor, decoding = loader.processor, arguments.resolve(loader)
    request = processor.process(Request(question, images or ()), decoding)
    if arguments.dry_run:
        settings = {"model": arguments.model, **loader.describe(decoding)}
        settings["prompt_tokens"] = len(request.prompt.tokens)
        printing.dry_run(settings, [processor.chat.render(request.turns, decoding.thinking)])
        return

    started = False

    def show(text: str) -> None:
        nonlocal started
        text = text if started else text.lstrip()
        started |= bool(text)
        print(escape_control_characters(text), end="", flush=True)

    result = loader.load().answer(request, None if as_json else show)
    print(json.dumps(result.to_dict()) if as_json else "", flush=True)
    note(_summary(arguments.method, result))
    if result.warning:
        note(result.warning)
    if page_file:
        page_file.write_html(page.of_result(result, arguments.method))
        note(f"wrote {report}")
    raise typer.Exit(1 if result.error else 0)


def _summary(method: str, result: Result) -> str:
    if result.error:
        return f"error: {result.error}"
    speed = f" at {result.tokens_per_second:.1f} tokens/s" if result.tokens_per_second else ""
    facts = [
        f"{method}: {len(result.token_ids):,} tokens{speed}",
        actions(result.counts),
        describe_answer(result.counts),
        "thinking was cut" * result.thinking_cut,
        "the token limit was hit" * (result.finish_reason == "length"),
        "the thinking never closed, so there is no answer" * (result.answer is None),
    ]
    return "; ".join(filter(None, facts))
