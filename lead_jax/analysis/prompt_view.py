"""A row's prompt as it was fed, in the form that the page's script reads."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from lead_jax.core.errors import InputError
from lead_jax.engine.result import Result
from lead_jax.evaluation.answer import Answer
from lead_jax.evaluation.answers import Answers
from lead_jax.inputs.chat import images_in
from lead_jax.inputs.conversation import conversation
from lead_jax.inputs.decoding import Decoding
from lead_jax.inputs.processor import InputProcessor
from lead_jax.inputs.reasoning import REASONING
from lead_jax.inputs.request import Request
from lead_jax.inputs.rows import read_row, with_images
from lead_jax.runs.folder import PROMPT_VERSION

# A role and its parts, in which None stands for an image.
type TurnView = tuple[str, list[str | None]]

_PROMPT_SETTINGS = ("system", "instruction", "options_heading")
_REASONING_VERSION = 3  # earlier prompt versions dropped a turn's separate reasoning


class PromptView(NamedTuple):
    turns: list[TurnView]
    rendered: str | None = None  # the chat template's output, if it can be reproduced


class RowInput(NamedTuple):
    prompt: PromptView
    images: list[Any]  # in the order of the turns, which image tokens also follow


def build_result_input(result: Result) -> RowInput:
    """Return the input of `result`, including a reply's prefix that the model continued."""
    turns: list[Any] = result.messages
    if result.trace:  # the last turn is then the generated reply
        request = result.request
        last_turns = [] if request.question else request.messages[-1:]
        turns = [*turns[:-1], *(turn for turn in last_turns if turn["role"] == "assistant")]
    return RowInput(PromptView(_build_turn_views(turns)), images_in(result.messages))


def build_run_inputs(
    answers: Answers, processor: InputProcessor, requests: Mapping[str, Request]
) -> list[RowInput]:
    """Rebuild each row's input with the run's recorded settings.

    Args:
        requests: by row id, those that the data still has. Any other row is rebuilt from its
            result line, without images.
    """
    settings, prompt_version = answers.info["settings"], answers.runs[0].prompt_version
    options: Any = {name: settings.get(name) for name in _PROMPT_SETTINGS}
    decoding = Decoding.for_prompts(processor.checkpoint, **options)
    decoding = dataclasses.replace(decoding, thinking=settings.get("thinking"))

    def build_row_input(row: Answer) -> RowInput:
        has_data = row.key[0] in requests
        try:
            request = requests[row.key[0]] if has_data else _read_stored_request(row, answers)
            request, images = _replace_images_with_indices(request)
            turns = conversation(request, decoding)
            is_reproducible = has_data and not row.failed and prompt_version == PROMPT_VERSION
            rendered = processor.render(request, decoding) if is_reproducible else None
        except InputError:  # an invalid row, for which no prompt was built
            return RowInput(PromptView([("user", [row.asked(answers.columns)])]), [])
        prompt = PromptView(_build_turn_views(turns, prompt_version), rendered)
        return RowInput(prompt, [images[int(index)] for index in images_in(turns) if has_data])

    return [*map(build_row_input, answers.rows)]


def _replace_images_with_indices(request: Request) -> tuple[Request, list[Any]]:
    """`conversation` reads image files, but passes bytes through unchanged."""
    images: list[Any] = []

    def replace_with_index(image: Any) -> bytes:
        images.append(image)
        return b"%d" % (len(images) - 1)

    return with_images(request, replace_with_index), images


def _read_stored_request(row: Answer, answers: Answers) -> Request:
    """A result line omits embedded images, so `<image>` marks stay text here."""

    def fill_image_parts(value: Any) -> Any:
        match value:
            case {"type": "image" | "image_url"}:
                return {"type": "image", "image": "placeholder"}
            case {"content": content}:
                return {**value, "content": fill_image_parts(content)}
            case list():
                return [*map(fill_image_parts, value)]
        return value

    request = read_row(row.fields, answers.columns)
    messages = fill_image_parts(request.messages)
    return dataclasses.replace(request, messages=messages, images=(), image_numbers=None)


def _build_turn_views(
    turns: Iterable[Mapping[str, Any]], prompt_version: int = PROMPT_VERSION
) -> list[TurnView]:
    views: list[TurnView] = []
    for turn in turns:
        if prompt_version >= _REASONING_VERSION and (reasoning := turn.get(REASONING)):
            views.append((f"{turn['role']} reasoning", [reasoning]))
        content = turn["content"]
        parts = [content] if isinstance(content, str) else [part.get("text") for part in content]
        views.append((turn["role"], parts))
    return views
