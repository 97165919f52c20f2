"""The options that say how to score."""

import dataclasses
from pathlib import Path
from typing import Annotated, Any

import typer

from lead_jax.cli.data_options import BenchmarkName, Column, Encoding, ImageRoot
from lead_jax.cli.groups import assignments
lazy from lead_jax.evaluation.answers import Answers
lazy from lead_jax.evaluation.scoring import Scorer
lazy from lead_jax.study.options import ScoreOptions, answers_of, scorer_of

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def _option(text: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel="Scoring", **more)


@dataclasses.dataclass(frozen=True)
class ScoringArguments:
    benchmark: BenchmarkName = None
    image_root: ImageRoot = None
    encoding: Encoding = "utf-8"
    column: Column = None
    golds: Annotated[
        Path | None, _option("A data file with the golds, joined to the results by id.")
    ] = None
    annotations: Annotated[
        Path | None, _option("For CHAIR: COCO's folder, or a map from image id to classes.")
    ] = None
    synonyms: Annotated[Path | None, _option("For CHAIR: its table of synonyms.")] = None
    judge_url: Annotated[
        str | None, _option("An OpenAI-compatible endpoint, to which answers are sent.")
    ] = None
    judge_model: Annotated[str | None, _option("The model at that endpoint.")] = None
    judge_prompt: Annotated[Path | None, _option("A template to use in place of ours.")] = None
    judge_timeout: Annotated[float, _option("Seconds for one verdict.", min=0.01)] = 120
    rate_text: Annotated[
        bool, _option("Have the judge rate grammar, fluency and naturalness.", "--rate-text")
    ] = False
    perplexity: Annotated[bool, _option("Add GPT-2's perplexity.", "--perplexity")] = False

    @property
    def options(self) -> ScoreOptions:
        given: Any = {name: x for name, x in vars(self).items() if name != "column"}
        return given | {"columns": assignments("--column", self.column)}

    def scorer(self) -> Scorer:
        return scorer_of(self.options)

    def read(self, *paths: str | Path) -> Answers:
        return answers_of([*paths], self.options)
