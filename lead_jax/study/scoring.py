"""Scoring a run, and comparing several."""

import dataclasses
import functools
import itertools
import json
from collections.abc import Iterator, Mapping
from typing import Any, Unpack

lazy import pyarrow

from lead_jax.core.errors import InputError, checked_options
from lead_jax.evaluation import comparing
from lead_jax.evaluation.scoring import Score
from lead_jax.runs.showing import Part, Shown
from lead_jax.study import wording
from lead_jax.study.options import Results, ScoreOptions, answers_of, scorer_of


@dataclasses.dataclass(frozen=True, repr=False)
class Scores(Shown):
    """What `score` gives. Shares run from 0 to 1, and are printed in percent."""

    _score: Score

    @functools.cached_property
    def metrics(self) -> dict[str, Any]:
        """Each metric by name, with the counts and notes, as `score --json` prints them."""
        return as_json(self._score.to_dict())

    def table(self) -> Any:
        """A pyarrow table with a column for each metric: of all rows, then of each category."""
        whole = {"category": None, "rows": len(self._score.marks), **self._score.metrics()}
        categories = ({"category": x, **y} for x, y in self._score.by_category().items())
        return pyarrow.Table.from_pylist([whole, *categories])

    def verdicts(self) -> Any:
        """A pyarrow table with each answer, what it was taken to say, and its verdict."""
        return pyarrow.Table.from_pylist(
            [
                {"id": row.key[0], "sample": row.key[1], "model_answer": row.text}
                | {"read": mark.read, "verdict": mark.verdict}
                for row, mark in zip(self._score.answers.rows, self._score.marks, strict=True)
            ]
        )

    def parts(self) -> list[Part]:
        return wording.of_score(self._score)


@dataclasses.dataclass(frozen=True, repr=False)
class Comparisons(Shown):
    """What `compare` gives: each run against the baseline."""

    _comparisons: list[comparing.Comparison]

    @functools.cached_property
    def metrics(self) -> dict[str, Any]:
        """All that was found, as `compare --json` prints it."""
        return as_json({"comparisons": [x.to_dict() for x in self._comparisons]})

    def table(self) -> Any:
        """A pyarrow table with a row for each run and metric. `low` and `high` bound the change."""
        rows = (_rows(x, x.differences) for x in self._comparisons)
        return pyarrow.Table.from_pylist([*itertools.chain(*rows)])

    def controls(self) -> Any:
        """The same against the baseline cut to a run's recall, or moved to its share of yes."""
        return pyarrow.Table.from_pylist(
            [
                {"control": x.control.description, **row}
                for x in self._comparisons
                if x.control
                for row in _rows(x, x.control.differences)
            ]
        )

    def parts(self) -> list[Part]:
        return [part for x in self._comparisons for part in wording.of_comparison(x)]


def score(results: Results, *parts: Results, **options: Unpack[ScoreOptions]) -> Scores:
    """Scores results without decoding again, as `lead-jax score` does.

    Args:
        results: a `Run`, its folder, or a file of results.
        *parts: further shards of the same run.
        **options: those of `ScoreOptions`.
    """
    whole: Any = [results, *parts] if parts else results
    return Scores(
        scorer_of(checked_options(options, ScoreOptions)).score(answers_of(whole, options))
    )


def compare(baseline: Results, *others: Results, **options: Unpack[ScoreOptions]) -> Comparisons:
    """Compares runs on the same rows, with 95% intervals, as `lead-jax compare` does.

    Args:
        baseline: a `Run`, its folder, a list of its shards, or a file of results.
        *others: one or more of the same kinds.
        **options: those of `ScoreOptions`.
    """
    if not others:
        raise InputError("compare takes two runs or more")
    scorer, first = scorer_of(checked_options(options, ScoreOptions)), answers_of(baseline, options)
    return Comparisons([comparing.compare(first, answers_of(x, options), scorer) for x in others])


def _rows(
    comparison: comparing.Comparison, differences: Mapping[str, comparing.Difference]
) -> Iterator[dict[str, Any]]:
    for metric, found in differences.items():
        low, high = found.interval or (None, None)
        row = {"run": comparison.other.answers.name, "metric": metric}
        row |= {x: getattr(found, x) for x in ("baseline", "value", "change")}
        yield {**row, "low": low, "high": high, "within_noise": found.within_noise}


def as_json(value: dict[str, Any]) -> dict[str, Any]:
    """With lists in place of tuples, as a reader of the printed form has it."""
    return json.loads(json.dumps(value))
