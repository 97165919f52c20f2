"""The report: one HTML file that needs no network."""

import collections
import html
from collections.abc import Sequence
from importlib import resources
from typing import Any, NamedTuple

import jinja2

from lead_jax.analysis.answer_view import build_answer_view, round_values
from lead_jax.analysis.prompt_view import PromptView, build_result_input
from lead_jax.analysis.traced import Traced
from lead_jax.core.errors import InputError
from lead_jax.core.spans import STATUSES
from lead_jax.core.verification_flags import describe_answer
from lead_jax.engine.result import Result
from lead_jax.evaluation.answer import Answer
from lead_jax.inputs import images
from lead_jax.runs.checks import Checked
from lead_jax.runs.folder import named

_LONGEST_SIDE = 448  # pixels
_SCRIPTS = ("page_dom.js", "page_inspector.js", "page_row.js", "page.js")


class PageRow(NamedTuple):
    label: str  # the id, and the sample index unless it is 0
    answers: list[dict[str, Any]]  # from `build_answer_view`, one for each run
    pictures: list[int]  # indices into `Content.pictures`
    question: str = ""  # for the list of rows
    prompts: Sequence[PromptView] = ()  # one for each run, or one that all runs share
    gold: str | None = None
    boxes: list[Any] | None = None  # for each picture, the boxes of its tokens
    parting: int | None = None  # the first step at which two runs differ
    tags: Sequence[str] = ()


class Content(NamedTuple):
    names: Sequence[str]  # of the runs
    rows: Sequence[PageRow]
    pictures: Sequence[str | None]
    notes: Sequence[str] = ()


def thumbnail(image: Any) -> str | None:
    """None for an image that is no longer there."""
    try:
        return images.data_url(image, _LONGEST_SIDE)
    except InputError:
        return None


def render(content: Content) -> str:
    """Each row and picture is its own block of JSON, parsed only when it is shown."""
    environment = jinja2.Environment(autoescape=True)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "default": round_values}
    return environment.from_string(_read_asset("page.html")).render(
        **content._asdict(),
        tags=collections.Counter(tag for row in content.rows for tag in row.tags),
        css=_read_asset("page.css"),
        js="\n".join(map(_read_asset, _SCRIPTS)),
    )


def _read_asset(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")


def of_result(result: Result, name: str = "answer") -> str:
    row = Answer.of((str(result.id), result.sample), result.to_dict())
    traced = Traced(row, result.trace, result.spell) if result.trace else None
    prompt, prompt_images = build_result_input(result)
    page_row = PageRow(
        label=named([row.key]),
        answers=[build_answer_view(row.text, traced) | describe_ending(row)],
        pictures=[*range(len(prompt_images))],
        prompts=[prompt],
        boxes=[*result.image_boxes] if "evidence_places" in result.trace else None,
    )
    return render(Content([name], [page_row], [*map(thumbnail, prompt_images)]))


def describe_ending(row: Answer) -> dict[str, Any]:
    """Return the fields of an answer's view that say how its generation ended."""
    verification = describe_answer(row.fields.get("counts", {}))
    return {"ending": row.first("error", "finish_reason"), "verification": verification}


def of_checks(rows: Sequence[Checked], pictures: Sequence[Sequence[str | None]]) -> str:
    """Texts that have no trace, as far as `pictures` has their thumbnails."""
    picture_indices: dict[str | None, int] = {}
    page_rows = [
        PageRow(
            label=named([row.key]),
            answers=[build_answer_view(row.text, checked=row)],
            pictures=[picture_indices.setdefault(url, len(picture_indices)) for url in urls],
            question=row.text,
            tags=[row.status],
        )
        for row, urls in zip(rows, pictures, strict=False)
    ]
    notes = [f"self-check: {format_status_counts(rows)}"] if len(rows) > 1 else []
    if len(page_rows) < len(rows):
        notes.append(f"the first {len(page_rows):,} of {len(rows):,} rows are shown")
    return render(Content(["check"], page_rows, [*picture_indices], notes))


def format_status_counts(checks: Sequence[Checked]) -> str:
    counts = collections.Counter(checked.status for checked in checks)
    return ", ".join(f"{counts[status]:,} {status}" for status in STATUSES)


def for_notebook(result: Result) -> str:
    return framed(of_result(result))


def framed(page: str) -> str:
    style = "width:100%;height:560px;border:0"
    return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(page)}"></iframe>'
