"""`lead-jax sweep`."""

import json
from typing import Annotated

import typer

from lead_jax.cli import printing
from lead_jax.cli.data_options import DataArguments
from lead_jax.cli.groups import assignments, with_groups
from lead_jax.cli.options import DecodingArguments
from lead_jax.cli.run import run_options
from lead_jax.cli.scoring_options import AsJson, ScoringArguments
from lead_jax.core.errors import InputError
from lead_jax.runs.showing import note
lazy from lead_jax.study import sweeping


@with_groups
def sweep(
    inputs: DataArguments,
    arguments: DecodingArguments,
    scoring: ScoringArguments,
    grid: Annotated[
        list[str],
        typer.Option(
            metavar="NAME=V,V...", help="A setting or method, and the values to try. Repeatable."
        ),
    ],
    out: Annotated[
        str, typer.Option(metavar="DIR", help="The folder for the sweep's runs and results.")
    ] = "sweep",
    as_json: AsJson = False,
) -> None:
    """Run a grid of settings as one batch, and compare each point with the first."""
    axes, options = _axes(grid), run_options(inputs, arguments, scoring)
    if arguments.dry_run:
        job, points = sweeping.prepare(inputs.source, arguments.model, axes, out, options)
        for _, decoding in points:
            printing.dry_run(*job.preview(decoding))
        return
    found = sweeping.sweep(inputs.source, arguments.model, grid=axes, out=out, **options)
    print(json.dumps(found.metrics, indent=2) if as_json else found)
    note(f"wrote sweep.md, sweep.json and sweep.png in {out}")
    raise typer.Exit(1 if found.errors else 0)


def _axes(grid: list[str]) -> dict[str, list[str]]:
    axes = {
        name.strip(): [*filter(None, map(str.strip, values.split(",")))]
        for name, values in assignments("--grid", grid).items()
    }
    if len(axes) < len(grid):
        raise InputError("--grid names a setting twice; list its values once, with commas")
    return axes
