"""`lead-jax check`."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from lead_jax.checkpoints_convert.source import user_path
from lead_jax.cli.data_options import Column, Encoding, ImageRoot
from lead_jax.cli.groups import assignments
from lead_jax.cli.options import Profile, Quantize
from lead_jax.core.errors import InputError
from lead_jax.runs.showing import note
lazy from lead_jax.runs.folder import named
lazy from lead_jax.runs.texts import TextSource
lazy from lead_jax.study import checking
lazy from lead_jax.study.check_results import TextVerdicts


def check(
    what: Annotated[
        str,
        typer.Argument(
            metavar="TEXT_OR_DATA", help="A text (give --image), a run's folder or a data file."
        ),
    ],
    images: Annotated[
        list[str] | None,
        typer.Option("--image", metavar="FILE", help="An image for the text. Repeatable."),
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(help="The model that looks at the image.", show_default="a run's own"),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Write JSON lines; the same command resumes.",
            show_default="checks.jsonl in a run",
        ),
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write an HTML page with the spans marked.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a line for each text.")] = False,
    fail_below: Annotated[
        float | None,
        typer.Option(
            metavar="X",
            min=0,
            max=1,
            help="Exit with status 1 if a span's support is below X, or a text is unchecked.",
        ),
    ] = None,
    limit: Annotated[int | None, typer.Option(help="Only the first rows.", min=1)] = None,
    image_root: ImageRoot = None,
    column: Column = None,
    encoding: Encoding = "utf-8",
    max_image_tokens: Annotated[
        int | None, typer.Option(help="Shrink each image to this many tokens.")
    ] = None,
    dtype: Annotated[
        str | None, typer.Option(help="The weights' type: bfloat16 or float32.")
    ] = None,
    quantize: Quantize = None,
    profile: Profile = None,
) -> None:
    """Find the things that a text names, and ask the model whether the image shows them."""
    given: Any = {
        "limit": limit,
        "image_root": image_root,
        "columns": assignments("--column", column),
    }
    given |= {"max_image_tokens": max_image_tokens, "dtype": dtype, "quantize": quantize}
    given |= {"profile": profile, "encoding": encoding}
    options: Any = {name: value for name, value in given.items() if value is not None}
    if images:
        _validate_literal_text(
            what, {"--limit": limit, "--image-root": image_root, "--column": column}
        )
        source = TextSource.from_text(what, images)
        checks = checking.CheckJob(source, model, out, report, options).run()
        if error := checks.rows[0].error:
            raise InputError(error)
    elif " " in what and not user_path(what).exists():
        raise InputError(f"{what!r:.60} is no file; to check it as a text, give --image")
    else:
        checks = checking.check(what, model, out=out, report=report, **options)

    if as_json:
        sys.stdout.writelines(row.line() for row in checks.rows)
    else:
        print(TextVerdicts(checks.rows[0]) if images else checks)
    failures = [] if fail_below is None else checks.find_failures(fail_below)
    if failures:
        note(
            f"{len(failures):,} of {len(checks.rows):,} texts are unchecked or have a support "
            f"below {fail_below:g} (ids {named(row.key for row in failures)})"
        )
    raise typer.Exit(1 if failures or any(row.error for row in checks.rows) else 0)


def _validate_literal_text(text: str, file_options: Mapping[str, object]) -> None:
    """Refuse a path in place of the text, and options that only a file or a run can use."""
    if text and user_path(text).exists():
        raise InputError(
            f"{text} is an existing path, but with --image the argument is the text itself; "
            "pass the file's content, or omit --image to check a data file or a run"
        )
    for flag, value in file_options.items():
        if value:
            raise InputError(f"{flag} applies to a data file or a run, and not with --image")
