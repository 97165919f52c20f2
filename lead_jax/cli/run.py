"""`lead-jax run`."""

from typing import Annotated, Any

import typer

from lead_jax.cli import printing
from lead_jax.cli.cluster import ClusterArguments
from lead_jax.cli.data_options import DataArguments
from lead_jax.cli.groups import with_groups
from lead_jax.cli.options import DecodingArguments
from lead_jax.cli.scoring_options import ScoringArguments
from lead_jax.core.errors import InputError
from lead_jax.core.escaping import escape_control_characters
from lead_jax.runs.showing import note
lazy from lead_jax.evaluation.answers import read_answers
lazy from lead_jax.runs.writer import local_folder
lazy from lead_jax.study.running import Job
lazy from lead_jax.study.scoring import Scores


@with_groups
def run(
    inputs: DataArguments,
    arguments: DecodingArguments,
    scoring: ScoringArguments,
    cluster: ClusterArguments,
    out: Annotated[str | None, typer.Option(metavar="DIR", help="The run's folder.")] = None,
) -> None:
    """Answer a whole data set, and score a benchmark. The same command resumes."""
    if out is None and not arguments.dry_run:
        raise InputError("give the run a folder with --out DIR")
    folder, options = local_folder(out or ""), run_options(inputs, arguments, scoring)
    with cluster.joined():
        job = Job(inputs.source, arguments.model, folder, options)
        if arguments.dry_run:
            printing.dry_run(*job.preview(job.decoding()))
            return
        works = job.carry_out({folder: job.decoding()}, in_cluster=bool(cluster.coordinator))

    for work in works:
        print(escape_control_characters("\n".join(work.summary.lines(work.run.folder))))
        if lacking := job.scorer.lacks(job.benchmark.name):
            note(f"not scored: {lacking}; `lead-jax score {work.run.folder}` takes that too")
        elif work.summary.results and job.is_scored:
            print(Scores(job.scorer.score(read_answers(work.run), needs_gold=False)))
    raise typer.Exit(1 if any(work.summary.errors for work in works) else 0)


def run_options(
    inputs: DataArguments, arguments: DecodingArguments, scoring: ScoringArguments
) -> Any:
    return {**inputs.options, **arguments.options, **arguments.load_options, **scoring.options}
