"""A grid of settings as one batch, each point compared with the first."""

import dataclasses
import functools
import importlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Unpack

lazy import pyarrow

from lead_jax.core.errors import InputError
from lead_jax.engine.model import Model
from lead_jax.evaluation.answers import read_answers
from lead_jax.evaluation.comparing import Comparison, compare
from lead_jax.inputs.decoding import Decoding
from lead_jax.runs.folder import RUN, Run
from lead_jax.runs.outputs import validate_replaceable
from lead_jax.runs.showing import Part, Rows, Shown, markdown
from lead_jax.runs.writer import local_folder, replace_file
from lead_jax.study import wording
from lead_jax.study.grid import Point, format_directory_name, points
from lead_jax.study.options import Location
from lead_jax.study.running import Job, RunOptions
from lead_jax.study.scoring import as_json
lazy from lead_jax.analysis import figures

_BESIDE_THE_HEADLINE = (
    "chair_i",
    "recall",
    "amber_chair",
    "amber_cover",
    "amber_cog",
    "words",
    "looping",
    "perplexity",
)
_SUMMARY_FILES = ("sweep.json", "sweep.md", "sweep.png")


@dataclasses.dataclass(frozen=True, repr=False)
class Sweep(Shown):
    """What `sweep` gives.

    Attributes:
        runs: one for each point, in the order of `table`.
        errors: how many rows failed, in all of them.
    """

    runs: list[Run]
    errors: int
    _axes: list[str]
    _labels: list[dict[str, str]]
    _compared: list[Comparison]

    @functools.cached_property
    def metrics(self) -> dict[str, Any]:
        """Each point with its comparison, as `sweep --json` prints them."""
        pairs = zip(self._labels, self._compared, strict=True)
        return as_json({"points": [{"point": x, **y.to_dict()} for x, y in pairs]})

    def table(self) -> Any:
        """A pyarrow table with a row for each point: its settings as text, and its metrics."""
        names = dict.fromkeys(name for x in self._compared for name in x.differences)
        columns: dict[str, list[Any]] = {x: [y.get(x) for y in self._labels] for x in self._axes}
        for name in names:
            found = (x.differences.get(name) for x in self._compared)
            columns[f"{name} (metric)" if name in self._axes else name] = [
                x and x.value for x in found
            ]
        return pyarrow.table(columns)

    def figure(self) -> Any:
        """A matplotlib figure of the main metrics along the first setting."""
        return figures.sweep(self._axes, self._labels, self._compared, self._main_metrics)

    def parts(self) -> list[Part]:
        notes = dict.fromkeys(note for x in self._compared for note in x.notes)
        return [self._rows(), *(f"note: {note}" for note in notes)]

    @property
    def _main_metrics(self) -> list[str]:
        wanted = dict.fromkeys((self._compared[0].other.headline, *_BESIDE_THE_HEADLINE))
        return [name for name in wanted if all(name in x.differences for x in self._compared)]

    def _rows(self) -> Rows:
        headline, *_ = metrics = self._main_metrics
        rows = [
            [*self._axes, *map(wording.heading, metrics), f"{headline} less the first's", "scored"]
        ]
        for label, comparison in zip(self._labels, self._compared, strict=True):
            found = comparison.differences
            verdict = ", within noise" if found[headline].within_noise else ""
            change = wording.change(headline, found[headline]) + verdict if len(rows) > 1 else ""
            values = (wording.figure(name, found[name].value) for name in metrics)
            point = (label.get(axis, "") for axis in self._axes)
            rows.append([*point, *values, change, wording.covered(comparison.other)])
        return rows

    def _write(self, folder: Path) -> None:
        json_path, markdown_path, figure_path = (folder / name for name in _SUMMARY_FILES)
        replace_file(json_path, [json.dumps(self.metrics, indent=2).encode(), b"\n"])
        replace_file(markdown_path, [markdown(self._rows()).encode(), b"\n"])
        self.figure().savefig(figure_path)


def sweep(
    data: Any,
    model: Model | Location,
    *,
    grid: Mapping[str, Iterable[Any]],
    out: Location = "sweep",
    **options: Unpack[RunOptions],
) -> Sweep:
    """Runs a grid of settings, and compares each point with the first, as `lead-jax sweep` does.

    Args:
        data: as for `run`.
        model: as for `run`.
        grid: the values of each setting, and maybe of `method`. A setting goes to the methods that
            have it: `{"method": ["plain", "vcd"], "alpha": [1, 2]}` has three points.
        out: gets a run's folder for each point, and `sweep.md`, `sweep.json` and `sweep.png`.
            An earlier sweep there is resumed if `grid` has all of its points, and else refused.
        **options: those of `RunOptions`.
    """
    job, chosen = prepare(data, model, grid, out, options)
    if lacking := job.scorer.lacks(job.benchmark.name):
        raise InputError(lacking)
    _validate_output_directory(job.folder, [point for point, _ in chosen])
    works = job.carry_out({job.folder / point.folder_name: x for point, x in chosen})

    answers, labels = [read_answers(x.run) for x in works], [point.label for point, _ in chosen]
    compared = [compare(answers[0], own, job.scorer, needs_gold=False) for own in answers]
    errors = sum(work.summary.errors for work in works)
    found = Sweep([work.run for work in works], errors, [*grid], labels, compared)
    found._write(job.folder)
    return found


def _validate_output_directory(directory: Path, grid_points: list[Point]) -> None:
    """Refuse to replace the summary of a sweep that this one does not repeat or extend."""
    # Resuming a point's run checks that its data, model and settings are the same.
    resumed = {x.folder_name for x in grid_points if (directory / x.folder_name / RUN).exists()}

    def has_same_input(summary: Any) -> bool:
        names = {format_directory_name(x["point"]) for x in summary["points"]}
        return bool(names) and names <= resumed

    validate_replaceable([directory / name for name in _SUMMARY_FILES], has_same_input)


def prepare(
    data: Any, model: Model | Location, grid: Mapping[str, Any], out: Location, options: RunOptions
) -> tuple[Job, list[tuple[Point, Decoding]]]:
    importlib.import_module("matplotlib")  # if it is missing, say so before any decoding
    chosen = points(grid, options.get("method", "auto"), options.get("settings") or {})
    job = Job(data, model, local_folder(out), options)
    job.is_scored = True
    return job, [(x, job.decoding(method=x.method, settings=x.settings)) for x in chosen]
