"""`lead-jax score` and `lead-jax compare`."""

import json
from typing import Annotated

import typer

from lead_jax.cli.groups import with_groups
from lead_jax.cli.scoring_options import AsJson, ScoringArguments
lazy from lead_jax.study import scoring as study


@with_groups
def score(
    paths: Annotated[
        list[str], typer.Argument(metavar="DIR_OR_FILE...", help="A run, its shards, or a file.")
    ],
    scoring: ScoringArguments,
    as_json: AsJson = False,
) -> None:
    """Score results, without decoding again."""
    found = study.score(*paths, **scoring.options)
    print(json.dumps(found.metrics, indent=2) if as_json else found)


@with_groups
def compare(
    paths: Annotated[
        list[str], typer.Argument(metavar="DIR DIR...", help="The first is the baseline.")
    ],
    scoring: ScoringArguments,
    as_json: AsJson = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown.")] = False,
) -> None:
    """Compare runs on the same rows, with intervals."""
    found = study.compare(*paths, **scoring.options)
    if as_json:
        print(json.dumps(found.metrics, indent=2))
    else:
        print(found.markdown() if markdown else found)
