"""`lead-jax analyze`."""

import enum
import importlib
import json
import os
from pathlib import Path
from typing import Annotated, Any

import typer

from lead_jax.cli.groups import with_groups
from lead_jax.cli.scoring_options import ScoringArguments
from lead_jax.cli.trace_options import TraceArguments
from lead_jax.runs.outputs import validate_replaceable
from lead_jax.runs.showing import note
lazy from lead_jax.analysis import masking
lazy from lead_jax.engine.loading import load
lazy from lead_jax.evaluation.answers import Answers
lazy from lead_jax.evaluation.scoring import Scorer


class Kind(enum.StrEnum):
    transitions = enum.auto()
    masking = enum.auto()
    attention = enum.auto()
    efficiency = enum.auto()
    divergence = enum.auto()


@with_groups
def analyze(
    kind: Annotated[Kind, typer.Argument(case_sensitive=False)],
    folders: Annotated[
        list[str],
        typer.Argument(
            metavar="DIR...", help="A run's folder, or its shards. efficiency takes several runs."
        ),
    ],
    traces: TraceArguments,
    scoring: ScoringArguments,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", show_default="analysis in the first DIR")
    ] = None,
    words: Annotated[
        str | None, typer.Option(help="For transitions: your own words, separated by commas.")
    ] = None,
    share: Annotated[
        float, typer.Option(min=0, max=1, help="For masking: the share of the reasoning to mask.")
    ] = 0.2,
    gamma: Annotated[
        float | None,
        typer.Option(
            min=0,
            max=1,
            help="For divergence: the visual entropy above which a sentence diverges.",
            show_default="the run's",
        ),
    ] = None,
) -> None:
    """One of the papers' analyses: prints its numbers, and writes them with a figure."""
    paths = [Path(folder).expanduser() for folder in folders]
    out = out or (paths[0] if paths[0].is_dir() else paths[0].parent) / "analysis"
    json_path, figure_path = out / f"{kind}.json", out / f"{kind}.png"
    # Relative to `out`, so that they stay the same when a run directory moves.
    inputs = sorted(os.path.relpath(path.resolve(), out.resolve()) for path in paths)
    validate_replaceable([json_path, figure_path], lambda previous: previous["inputs"] == inputs)

    analysis, scorer = importlib.import_module(f"lead_jax.analysis.{kind}"), scoring.scorer()
    if kind == Kind.efficiency:
        found = analysis.analyze([scorer.score(scoring.read(folder)) for folder in folders])
    elif kind == Kind.masking:
        found = _masking(scoring.read(*folders), traces, scorer, share)
    else:
        answers, more = scoring.read(*folders), dict[str, Any]()
        if kind == Kind.divergence:
            used = answers.info.get("settings", {}).get("VisualEntropy.gamma")
            more["gamma"] = (used or 0.0) if gamma is None else gamma
        if kind == Kind.transitions and (own := (words or "").replace(",", " ").split()):
            more["words"] = own
        found = analysis.analyze(traces.labelled(answers, scorer), **more)

    out.mkdir(parents=True, exist_ok=True)
    print(text := json.dumps({"inputs": inputs, **found}, indent=2))
    json_path.write_text(text + "\n", encoding="utf-8")
    analysis.draw(found).savefig(figure_path)
    note(f"wrote {kind}.json and {kind}.png in {out}")


def _masking(
    answers: Answers, traces: TraceArguments, scorer: Scorer, share: float
) -> dict[str, Any]:

    rows, requests = traces.traced(answers), answers.requests(scorer.image_root)
    settings = answers.info["settings"]
    loading = {name: settings[name] for name in ("dtype", "quantize", "profile")}
    model = load(traces.model or answers.info["model"], **loading)
    return masking.analyze(
        rows, requests, model, settings, share, scorer.benchmark_of(answers).rounds
    )
