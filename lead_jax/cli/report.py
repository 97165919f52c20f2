"""`lead-jax report`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from lead_jax.cli.groups import with_groups
from lead_jax.cli.scoring_options import ScoringArguments
from lead_jax.cli.trace_options import TraceArguments
from lead_jax.runs.showing import note
lazy from lead_jax.study import reporting


@with_groups
def report(
    folders: Annotated[
        list[str],
        typer.Argument(
            metavar="DIR [DIR]", help="A run, or a baseline and a run to set beside it."
        ),
    ],
    traces: TraceArguments,
    scoring: ScoringArguments,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", show_default="report.html in the last DIR")
    ] = None,
    rows: Annotated[int, typer.Option(min=1, help="The most rows to show.")] = 1000,
) -> None:
    """Write an HTML page of a run's traces, or of two runs side by side."""
    labels: Any = {"spans": traces.spans, "model": traces.model}
    note(
        f"wrote {reporting.report(*folders, out=out, rows=rows, **labels, **scoring.options).path}"
    )
