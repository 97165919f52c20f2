"""The options of the commands that read traces."""

import dataclasses
from pathlib import Path
from typing import Annotated

import typer

from lead_jax.core.errors import InputError
from lead_jax.runs.showing import note
lazy from lead_jax.analysis import labels
lazy from lead_jax.analysis.traced import Traced, preparer_of, untraced_notes, with_traces
lazy from lead_jax.evaluation.answers import Answers
lazy from lead_jax.evaluation.scoring import Scorer


@dataclasses.dataclass(frozen=True)
class TraceArguments:
    spans: Annotated[
        Path | None, typer.Option(help="Your own labels of hallucination, in place of CHAIR's.")
    ] = None
    model: Annotated[str | None, typer.Option(help="The run's model, if it has moved.")] = None
    encoding: Annotated[str, typer.Option(hidden=True)] = "utf-8"

    def traced(self, answers: Answers) -> list[Traced]:

        if not (rows := with_traces(answers, preparer_of(answers, self.model))):
            raise InputError(f"every row of {answers.name} failed, or has lost its trace")
        for text in untraced_notes(answers):
            note(f"note: {text}")
        return rows

    def labelled(self, answers: Answers, scorer: Scorer) -> list[labels.Labelled]:

        if (labeller := labels.labeller(answers, scorer, self.spans, self.encoding)) is None:
            raise InputError("this needs labels: --annotations and --synonyms, or --spans FILE")
        return labels.labelled(self.traced(answers), labeller)
