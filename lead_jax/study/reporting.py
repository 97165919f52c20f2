"""The report page of a run, or of two."""

import dataclasses
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Unpack

lazy import pyarrow

from lead_jax.analysis import labels, page
from lead_jax.analysis import report as pages
from lead_jax.analysis.page_file import PageFile
from lead_jax.checkpoints_convert.source import user_path
from lead_jax.core.errors import InputError, checked_options
from lead_jax.inputs.decoding import whole_number
from lead_jax.study.options import (
    Location,
    Results,
    ScoreOptions,
    answers_of,
    path_of,
    scorer_of,
)


@dataclasses.dataclass(frozen=True)
class Report:
    """What `report` gives. In a notebook it shows the page.

    Attributes:
        path: of the page, one HTML file that needs no network.
    """

    path: Path
    _names: list[str] = dataclasses.field(repr=False)
    _rows: list[page.PageRow] = dataclasses.field(repr=False)

    def table(self) -> Any:
        """A pyarrow table of the page's rows, once for each run."""
        return pyarrow.Table.from_pylist(
            [
                {"id": row.label, "run": name, "question": row.question, "gold": row.gold}
                | {"model_answer": "".join(x["pieces"]), "verdict": x["verdict"], "tags": row.tags}
                for row in self._rows
                for name, x in zip(self._names, row.answers, strict=True)
            ]
        )

    def __fspath__(self) -> str:
        return str(self.path)

    def _repr_html_(self) -> str:
        return page.framed(self.path.read_text(encoding="utf-8"))


def report(
    *runs: Results,
    out: Location | None = None,
    rows: int = 1000,
    spans: Location | None = None,
    model: str | None = None,
    **options: Unpack[ScoreOptions],
) -> Report:
    """Writes a page of a run's traces, or of two runs side by side, as `lead-jax report` does.

    Args:
        *runs: a `Run` or its folder; or a baseline and then another.
        out: the page; by default, `report.html` in the last run's directory. Only a page that
            `report` wrote for the same runs is replaced.
        rows: the most that are shown. Those that were fixed, damaged or failed are kept first.
        spans: a file of your own labels of hallucination, in place of CHAIR's.
        model: the runs' model, if it has moved. Only its tokenizer is read.
        **options: those of `ScoreOptions`.
    """
    if not 0 < len(runs) <= (1 if spans else 2):
        raise InputError("a report takes two runs at most, and one with --spans")
    scorer, read = (
        scorer_of(checked_options(options, ScoreOptions)),
        [answers_of(x, options) for x in runs],
    )
    page_file = _prepare_page_file(runs, out)
    labeller = labels.labeller(read[0], scorer, path_of(spans), options.get("encoding", "utf-8"))
    content = pages.report(read, scorer, labeller, model, whole_number("rows", rows) or 0)
    page_file.write_html(page.render(content))
    return Report(page_file.path, [*content.names], [*content.rows])


def _prepare_page_file(runs: Sequence[Results], out: Location | None) -> PageFile:
    """A run's default page belongs to that run, whichever baseline it is compared with."""
    shards = [run if isinstance(run, list | tuple) else [run] for run in runs]
    run_directory = user_path(shards[-1][0])
    default_path = run_directory / "report.html"
    if out is None or user_path(out).resolve() == default_path.resolve():
        return PageFile.from_inputs(default_path, "report", [run_directory], replaces_unmarked=True)
    return PageFile.from_inputs(out, "report", map(Path, itertools.chain(*shards)))
