"""`lead-jax calibrate`."""

import json
from pathlib import Path
from typing import Annotated

import typer
lazy import numpy as np

from lead_jax.cli import printing
from lead_jax.cli.data_options import Encoding, ImageRoot
from lead_jax.cli.groups import assignments, with_groups
from lead_jax.cli.options import DecodingArguments
from lead_jax.cli.scoring_options import AsJson, ScoringArguments
from lead_jax.cli.trace_options import TraceArguments
from lead_jax.core.errors import InputError
from lead_jax.core.escaping import escape_control_characters
from lead_jax.evaluation.benchmarks import find_benchmark
from lead_jax.runs.showing import plain
lazy from lead_jax.analysis import detector, steering
lazy from lead_jax.runs.data import Data
lazy from lead_jax.runs.records import DataSource

app = typer.Typer(help="Fit a method's settings to a model.")


@app.command()
@with_groups
def flexac(
    pairs: Annotated[str, typer.Argument(help="Rows with image, grounded and hallucinated.")],
    arguments: DecodingArguments,
    out: Annotated[Path, typer.Option(metavar="FILE", help="A new .npy file.")] = Path(
        "flexac.npy"
    ),
    image_root: ImageRoot = None,
    column: Annotated[list[str] | None, typer.Option(metavar="OURS=YOURS")] = None,
    encoding: Encoding = "utf-8",
) -> None:
    """Make FlexAC's steering vectors from pairs of captions."""
    if out.exists() or not out.parent.is_dir():
        raise InputError(f"{out} must be a new file in a folder that exists; choose another --out")
    columns = find_benchmark("chair").columns(assignments("--column", column))
    data = Data(DataSource(pairs, encoding), columns, image_root)
    if data.lacking_images:
        raise InputError(
            f"the images of {data.lacking_images:,} rows are not found; try --image-root"
        )
    captions = [*map(steering.captions_of, data)]
    arguments.resolve(
        loader := arguments.loader()
    )  # a wrong option is named before the weights load
    if arguments.dry_run:
        printing.dry_run({"model": arguments.model, "pairs": len(captions)}, captions[0])
        return
    vectors = steering.calibrate(loader.load(), data, **arguments.options)
    with out.open("xb") as file:
        np.save(file, vectors)
    usage = f"from {len(captions):,} pairs; use --method flexac --set vectors={out}"
    print(escape_control_characters(usage))


@app.command("visual-entropy")
@with_groups
def visual_entropy(
    folders: Annotated[
        list[str], typer.Argument(metavar="DIR...", help="A run's folder, or its shards.")
    ],
    traces: TraceArguments,
    scoring: ScoringArguments,
    as_json: AsJson = False,
) -> None:
    """Fit the detector of hallucination to a run, and propose gamma."""
    found = detector.calibrate(traces.labelled(scoring.read(*folders), scoring.scorer()))
    if as_json:
        print(json.dumps(found, indent=2))
        return
    rows = [["on held-out images", "labels", "pseudo-R²", "AUROC", "95% interval"]]
    for unit in filter(found.get, ("tokens", "steps")):
        for feature in ("visual_entropy", "entropy"):
            own, name = found[unit][feature], f"{feature.replace('_', ' ')} of {unit}"
            ends = " to ".join(f"{end:.3f}" for end in own["auroc_interval"] or ())
            scores = f"{own['pseudo_r2']:.3f}", f"{own['auroc']:.3f}"
            rows.append([name, f"{found[unit]['held_out']:,}", *scores, ends])
    print(plain(rows))
    print(f"proposed: --set gamma={found['gamma']:.3f}")
    if not found["detects"]:
        print("but here a high visual entropy does not mark hallucination better than chance")
