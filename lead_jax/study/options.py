"""The options of a study, in Python. Each is named after its flag on the command line."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, TypedDict

from lead_jax.checkpoints_convert.source import user_path
from lead_jax.core.errors import InputError
from lead_jax.evaluation.answers import Answers, read_answers
from lead_jax.evaluation.judge import Judge
from lead_jax.evaluation.scoring import Scorer
from lead_jax.runs.records import DataSource

type Location = str | PathLike[str]
type Results = Location | list[Location]  # a run, a file of results, or the shards of a run


class ScoreOptions(TypedDict, total=False):
    """How results are read and scored. The benchmark and label files default to the run's."""

    benchmark: str | None  # such as pope, chair or mathvista
    golds: Location | None  # a data file with the golds, joined to the results by id
    image_root: Location | None  # where the images are now
    columns: Mapping[str, str]  # from our name to yours, such as {"question": "prompt"}
    encoding: str  # of text with no byte-order mark
    annotations: Location | None  # for CHAIR: COCO's folder, or a map from image id to classes
    synonyms: Location | None  # for CHAIR: its table of synonyms
    judge_url: str | None  # an OpenAI-compatible endpoint, to which answers are sent
    judge_model: str | None  # the model at that endpoint
    judge_prompt: Location | None  # a template to use in place of ours
    judge_timeout: float  # seconds for one verdict
    rate_text: bool  # have the judge rate grammar, fluency and naturalness
    perplexity: bool  # add GPT-2's perplexity


def only(options: Mapping[str, Any], kind: Any) -> Any:
    return {name: x for name, x in options.items() if name in kind.__annotations__}


def path_of(location: Location | None) -> Path | None:
    return None if location is None else user_path(location)


def columns_of(options: ScoreOptions) -> dict[str, str]:
    """None passes a column over, as `none` does."""
    return {ours: str(yours or "none") for ours, yours in (options.get("columns") or {}).items()}


def scorer_of(options: ScoreOptions) -> Scorer:
    url, model, judge, prompt = options.get("judge_url"), options.get("judge_model"), None, None
    if url and model:
        judge = Judge(url, model, options.get("judge_timeout", 120))
    elif url or model:
        raise InputError("a judge needs both --judge-url and --judge-model")
    if template := options.get("judge_prompt"):
        prompt = DataSource(str(template), options.get("encoding", "utf-8")).read_text()
    return Scorer(
        benchmark=options.get("benchmark"),
        annotations=path_of(options.get("annotations")),
        synonyms=path_of(options.get("synonyms")),
        judge=judge,
        judge_prompt=prompt,
        rate_text=options.get("rate_text", False),
        perplexity=options.get("perplexity", False),
        image_root=path_of(options.get("image_root")),
    )


def answers_of(results: Results, options: ScoreOptions) -> Answers:
    parts = results if isinstance(results, list | tuple) else [results]
    if not parts or not all(isinstance(part, str | PathLike) for part in parts):
        raise InputError(f"results are a Run, its folder or a file, not {results!r:.80}")
    encoding, mapping = options.get("encoding", "utf-8"), columns_of(options)
    golds = path_of(options.get("golds"))
    return read_answers(*parts, encoding=encoding, mapping=mapping, golds=golds)
