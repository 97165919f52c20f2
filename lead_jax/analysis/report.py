"""The report of one run, or of two side by side."""

import dataclasses
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from lead_jax.analysis import page
from lead_jax.analysis.answer_view import build_answer_view
from lead_jax.analysis.labels import Labeller
from lead_jax.analysis.prompt_view import PromptView, build_run_inputs
from lead_jax.analysis.traced import preparer_of, untraced_notes, with_traces
from lead_jax.core.errors import InputError
from lead_jax.core.verification_flags import describe_flagged_answers, read_flags
from lead_jax.evaluation import comparing
from lead_jax.evaluation.answer import Answer
from lead_jax.evaluation.answers import Answers
from lead_jax.evaluation.marks import FAILED, RIGHT, VERDICTS, Mark
from lead_jax.evaluation.scoring import Scorer
from lead_jax.inputs import images
from lead_jax.inputs.processor import InputProcessor
from lead_jax.inputs.request import Request
from lead_jax.runs.checks import CHECKS, Checked, read_checks
from lead_jax.runs.folder import Key, named

# Rows with these tags are kept first when the page cannot hold all; lower ranks come first.
_TAG_RANKS = {"fixed": 0, "damaged": 0, FAILED: 0, "unsupported": 1, "left unsupported": 1}


def report(
    runs: Sequence[Answers],
    scorer: Scorer,
    labeller: Labeller | None = None,
    model: str | None = None,
    most_rows: int = 1000,
) -> page.Content:
    """`labeller` is for every run, so it cannot be one that holds places in a text."""
    preparers = [preparer_of(run, model) for run in runs]
    notes = [note for run in runs for note in (*run.notes, *untraced_notes(run))]
    failed = [f"{sum(row.failed for row in run.rows):,} failed in {run.name}" for run in runs]
    if len(runs) == 2:
        scorer = comparing.shared_scorer(runs[0], runs[1], scorer)
        runs = _side_by_side(runs[0], runs[1], notes)
    marks = [_marks(run, scorer, notes) for run in runs]
    tags = [_tags(own) for own in zip(*map(_verdicts, runs, marks, strict=True), strict=True)]
    changes = ("fixed", "damaged") if len(runs) == 2 and any(marks[0]) else ()
    counted = [f"{sum(tag in own for own in tags):,} {tag}" for tag in changes]
    summaries = [", ".join([f"{len(tags):,} rows", *counted, *failed])]

    checks = _load_checks(runs)
    for run, run_checks in zip(runs, checks, strict=True):
        summaries += _summarize_checks(run, run_checks)
        prefix = "" if run is runs[-1] else "baseline "
        for row_tags, row in zip(tags, run.rows, strict=True):
            row_tags.extend(prefix + tag for tag in _get_check_tags(row, run_checks.get(row.key)))

    kept = _select_rows(tags, most_rows, notes)
    shown = [dataclasses.replace(run, rows=[run.rows[i] for i in kept]) for run in runs]
    marks = [[own[i] for i in kept] for own in marks]
    views = [
        _build_answer_views(*arguments, labeller)
        for arguments in zip(shown, preparers, marks, checks, strict=True)
    ]
    # The images are the first run's, so only its missing data needs a note.
    requests = [_read_requests(run, scorer, notes if run is shown[0] else []) for run in shown]
    inputs = [
        build_run_inputs(run, preparer, run_requests)
        for run, preparer, run_requests in zip(shown, preparers, requests, strict=True)
    ]
    album = _album(shown, preparers, views, notes)
    notes += album.load_images(image for row_input in inputs[0] for image in row_input.images)

    rows = []
    for index, row in enumerate(shown[0].rows):
        other, prompts = shown[-1].rows[index], [run_inputs[index].prompt for run_inputs in inputs]
        image_indices = [album.indices[image] for image in inputs[0][index].images]
        rows.append(
            page.PageRow(
                label=named([row.key]),
                answers=[view[index] for view in views],
                pictures=image_indices,
                question=row.asked(runs[0].columns),
                prompts=_merge_prompts(prompts),
                gold=None if row.gold is None else str(row.gold),
                boxes=album.get_boxes(image_indices),
                parting=None if row.failed or other.failed else comparing.parting(row, other),
                tags=tags[kept[index]],
            )
        )
    unique_notes = [*dict.fromkeys(summaries + notes)]
    return page.Content([run.name for run in runs], rows, album.thumbnails, unique_notes)


def _merge_prompts(prompts: list[PromptView]) -> list[PromptView]:
    """Return one prompt if the runs are not known to differ, or else one for each run."""
    first, last = prompts[0], prompts[-1]
    if first.turns == last.turns and None in (first.rendered, last.rendered):
        return [PromptView(first.turns)]
    return [first] if first == last else prompts


def _select_rows(tags: Sequence[list[str]], max_rows: int, notes: list[str]) -> list[int]:
    """Return the indices of the rows that the page holds, in their original order."""

    def get_rank(index: int) -> float:
        return min((_TAG_RANKS.get(tag, math.inf) for tag in tags[index]), default=math.inf)

    if max_rows < len(tags):
        notes.append(
            f"{max_rows:,} of {len(tags):,} rows are shown, the fixed, damaged, failed and "
            "unsupported ones before any other; --rows raises that"
        )
    return sorted(sorted(range(len(tags)), key=get_rank)[:max_rows])


def _side_by_side(baseline: Answers, other: Answers, notes: list[str]) -> list[Answers]:
    """The rows that both have, failed ones too, in one order."""
    comparing.paired(baseline, other)  # refuses runs of different requests
    key = comparing.pairing(baseline, other)
    theirs = {key(row): row for row in other.rows}
    before = [row for row in baseline.rows if key(row) in theirs]
    if alone := len(baseline.rows) + len(other.rows) - 2 * len(before):
        notes.append(f"{alone:,} rows are left out, since only one run has them")
    after = [theirs[key(row)] for row in before]
    return [dataclasses.replace(baseline, rows=before), dataclasses.replace(other, rows=after)]


def _album(
    runs: Sequence[Answers],
    preparers: Sequence[InputProcessor],
    views: Sequence[list[dict[str, Any]]],
    notes: list[str],
) -> _Album:
    """Evidence is drawn on one grid of image tokens: that of the last run that recorded it."""
    placed = [i for i, own in enumerate(views) if any("evidence_indices" in view for view in own)]
    last = placed[-1] if placed else 0
    for other in (i for i in placed if _layout(runs[i]) != _layout(runs[last])):
        notes.append(f"{runs[other].name} has other image tokens, so its evidence is not drawn")
        for view in views[other]:
            view.pop("evidence_indices", None)
    return _Album(runs[last], preparers[last], bool(placed))


def _layout(run: Answers) -> tuple[str, int | None]:
    return run.info["settings"]["model_fingerprint"], run.info["settings"]["max_image_tokens"]


def _marks(answers: Answers, scorer: Scorer, notes: list[str]) -> list[Mark | None]:
    """A report is still worth having where its rows cannot be scored. `notes` is told why."""
    try:
        if not scorer.for_run(answers).lacks(scorer.benchmark_of(answers).name):
            scored = scorer.score(answers, needs_gold=False).marks
            return [mark if mark.verdict in VERDICTS else None for mark in scored]
    except InputError as error:
        notes.append(f"{answers.name} is not scored: {error}")
    return [None] * len(answers.rows)


def _build_answer_views(
    answers: Answers,
    processor: InputProcessor,
    marks: Sequence[Mark | None],
    checks: Mapping[Key, Checked],
    labeller: Labeller | None,
) -> list[dict[str, Any]]:
    traces = {traced.row.key: traced for traced in with_traces(answers, processor)}
    views = []
    for row, mark in zip(answers.rows, marks, strict=True):
        labels = labeller(row) if labeller and not row.failed else ()
        view = build_answer_view(row.text, traces.get(row.key), labels, checks.get(row.key))
        view |= {"verdict": mark and mark.verdict, "read": mark and mark.read}
        view["is_trace_lost"] = not row.failed and row.key not in traces
        views.append(view | page.describe_ending(row))
    return views


def _load_checks(runs: Sequence[Answers]) -> list[dict[Key, Checked]]:
    """Return a check for every row of every run, or for none if no run was ever checked."""
    paths = [_find_check_files(run) for run in runs]
    if not any(paths):
        return [{} for _ in runs]
    return [*map(_match_checks, runs, paths, strict=True)]


def _find_check_files(answers: Answers) -> list[Path]:
    directories = {
        run.folder.parent if run.folder.match("host-*") else run.folder for run in answers.runs
    }
    return [*filter(Path.exists, (directory / CHECKS for directory in directories))]


def _match_checks(answers: Answers, paths: Sequence[Path]) -> dict[Key, Checked]:
    """A row without a check of its current text gets an unchecked record with the reason."""
    stored = {line.key: line for path in paths for line in read_checks(path)}
    checks = {}
    for row in answers.rows:
        checked = stored.get(row.key)
        if checked is None or checked.text != row.text:
            reason = "the answer changed after its check" if checked else "no check is recorded"
            checked = Checked(*row.key, row.text, [], error=f"{reason}; run `lead-jax check`")
        checks[row.key] = checked
    return checks


def _summarize_checks(answers: Answers, checks: Mapping[Key, Checked]) -> list[str]:
    lines = [f"self-check: {page.format_status_counts([*checks.values()])}"] if checks else []
    lines += describe_flagged_answers(row.fields.get("counts") for row in answers.rows)
    return [f"{answers.name}: {line}" for line in lines]


def _get_check_tags(row: Answer, checked: Checked | None) -> list[str]:
    """Return the row's status, and the flags that `verified` set on its answer."""
    flags = read_flags(row.fields.get("counts"))
    tags = [name.replace("_", " ") for name, is_set in flags.items() if is_set]
    return [checked.status, *tags] if checked else tags


def _read_requests(answers: Answers, scorer: Scorer, notes: list[str]) -> dict[str, Request]:
    """Return the unchanged requests by row id. Missing data adds to `notes` and is no error."""
    try:
        requests = {str(request.id): request for request in answers.requests(scorer.image_root)}
    except InputError as error:
        notes.append(f"there are no pictures: {error}")
        return {}
    if changed := {row.key[0] for row in answers.rows if not row.failed} - requests.keys():
        notes.append(
            f"{len(changed):,} rows have no picture: the data has changed since the run, or their "
            "images are not found; try --image-root"
        )
    return requests


def _verdicts(answers: Answers, marks: Sequence[Mark | None]) -> list[str | None]:
    pairs = zip(answers.rows, marks, strict=True)
    return [FAILED if row.failed else mark.verdict if mark else None for row, mark in pairs]


def _tags(verdicts: Sequence[str | None]) -> list[str]:
    """As in `compare`, a row that failed in either run is neither fixed nor damaged."""
    if FAILED in verdicts:
        return [FAILED]
    before, after = verdicts[0], verdicts[-1]
    tags = [after.replace("_", " ")] if after else []
    if before and after and (before == RIGHT) != (after == RIGHT):
        tags.append("fixed" if after == RIGHT else "damaged")
    return tags


class _Album:
    """The rows' pictures, each once however many rows ask about it."""

    def __init__(self, shown: Answers, processor: InputProcessor, with_boxes: bool) -> None:
        self._settings, self._with_boxes = shown.info["settings"], with_boxes
        self._backbone = processor.checkpoint.backbone
        self._boxes: list[Any] = []
        self.thumbnails: list[str | None] = []
        self.indices: dict[Any, int] = {}  # by image

    def load_images(self, row_images: Iterable[Any]) -> list[str]:
        """Make the thumbnails and token boxes, and return a note if any image is missing."""
        self.indices = {image: index for index, image in enumerate(dict.fromkeys(row_images))}
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            self.thumbnails = [*pool.map(page.thumbnail, self.indices)]
            self._boxes = [*pool.map(self._token_boxes, self.indices, self.thumbnails)]
        if missing_count := self.thumbnails.count(None):
            return [f"{missing_count:,} pictures are not found; try --image-root"]
        return []

    def get_boxes(self, image_indices: Sequence[int]) -> list[Any] | None:
        image_boxes = [self._boxes[index] for index in image_indices]
        return None if any(boxes is None for boxes in image_boxes) else image_boxes

    def _token_boxes(self, image: Any, thumbnail: str | None) -> Any:
        if not (thumbnail and self._with_boxes):
            return None
        picture = images.decode(images.read(image)[0], images.label(image))
        return self._backbone.prepare(picture, self._settings["max_image_tokens"]).boxes
