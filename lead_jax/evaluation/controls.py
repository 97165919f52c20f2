"""The baseline, changed in the cheapest way that matches a side effect of the other run.

Saying less lowers CHAIR, and saying yes more often can raise F1. A method has gained only what it
has over its control.
"""

import bisect
import dataclasses
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from lead_jax.evaluation.accuracy import answer_ratios
from lead_jax.evaluation.amber import AmberScorer
from lead_jax.evaluation.answer import Answer
from lead_jax.evaluation.answers import Answers
from lead_jax.evaluation.marks import Mark, Ratios
from lead_jax.evaluation.scoring import Score, Scorer, summed
from lead_jax.evaluation.yes_no import as_yes_or_no

_OF_CAPTIONS = ("chair_s", "chair_i", "chair_i_once", "recall")
_AMBER_METRICS = ("amber_hal", "amber_chair", "amber_cog", "amber_cover")
_OF_QUESTIONS = ("f1", "accuracy", "yes_share")


class Control(NamedTuple):
    description: str  # of what was done to the baseline
    score: Score  # with only the metrics that it controls


def control(baseline: Score, other: Score, scorer: Scorer) -> Control | None:
    """Both are scored on the same rows. None if there is nothing to match."""
    if "chair_s" in baseline.sums and "chair_s" in other.sums:
        chair = scorer.chair
        return _cut_to_recall(baseline, other, _OF_CAPTIONS, chair.mark, chair.find_recall_offsets)
    if "yes_share" in baseline.sums and "yes_share" in other.sums:
        return _moved_to_yes_share(baseline, other)
    if "amber_hal" in baseline.sums and "amber_hal" in other.sums:
        amber = AmberScorer(baseline.answers.gold_path)
        return _cut_to_recall(
            baseline, other, _AMBER_METRICS, amber.mark_row, amber.find_recall_offsets
        )
    return None


def _cut_to_recall(
    baseline: Score,
    other: Score,
    metrics: Sequence[str],
    mark_row: Callable[[Answer], Mark],
    find_recall_offsets: Callable[[Answer], list[int]],
) -> Control | None:
    """Truncate every caption to the largest word count that does not exceed `other`'s recall.

    Args:
        metrics: the metrics to control. The last is the recall.
    """
    recall = metrics[-1]
    captions = {
        index: row
        for index, row in enumerate(baseline.answers.rows)
        if recall in baseline.marks[index].ratios
    }
    word_counts: list[int] = []  # for each recalled object, the words up to its first mention
    for row in captions.values():
        starts = [word.start() for word in re.finditer(r"\S+", row.answer or "")]
        word_counts += (bisect.bisect_left(starts, end) for end in find_recall_offsets(row))
    recalled_count = int(other.sums[recall][:, 0].sum())
    if recalled_count >= len(word_counts) or not (limit := sorted(word_counts)[recalled_count] - 1):
        return None
    ratios: list[Ratios] = [{} for _ in baseline.marks]
    for index, row in captions.items():
        prefix = re.match(rf"(?:\s*\S+){{,{limit}}}", row.answer or "")
        ratios[index] |= mark_row(row.with_reply(prefix[0] if prefix else "")).ratios
    return Control(f"cut after {limit:,} words", _with(baseline, ratios, metrics))


def _moved_to_yes_share(baseline: Score, other: Score) -> Control | None:
    """Its least sure answers change sides. Equally sure ones each change by the same share."""
    (says_yes, weights), theirs = baseline.sums["yes_share"].T, other.sums["yes_share"].sum(axis=0)
    lacking = theirs[0] / max(theirs[1], 1) * weights.sum() - says_yes.sum()
    if not theirs[1] or abs(lacking) < 0.5:
        return None
    sureness = _sureness(baseline.answers)
    movable = weights - says_yes if lacking > 0 else says_yes
    _, levels = np.unique(
        np.zeros(len(weights)) if sureness is None else sureness, return_inverse=True
    )
    totals = np.bincount(levels, movable)
    shares = np.clip((abs(lacking) - np.cumsum(totals) + totals) / np.maximum(totals, 1), 0, 1)
    moved = shares[levels] * (movable > 0)

    flipped = []
    for weight, right, gold in zip(
        weights, baseline.sums["accuracy"][:, 0], baseline.sums["recall"][:, 1], strict=True
    ):
        own = answer_ratios(not right, bool(gold)) | {"yes_share": (lacking > 0, 1)}
        flipped.append({name: (weight * x, weight * y) for name, (x, y) in own.items()})
    sums = {
        name: baseline.sums[name] + moved[:, None] * (summed(flipped, name) - baseline.sums[name])
        for name in _OF_QUESTIONS
    }
    which = "answers at random" if sureness is None else "its least sure answers"
    description = f"with {which} changed to {'yes' if lacking > 0 else 'no'}"
    return Control(description, dataclasses.replace(baseline, sums=sums))


def _sureness(answers: Answers) -> np.ndarray | None:
    """The probability of each first token, if there are traces and most answers start at once.

    One that starts otherwise counts as sure.
    """
    first = {
        (str(own), sample): float(trace["probability"][0])
        for run in answers.runs
        for own, sample, trace in run.traces()
    }
    known = [
        first.get(row.key) if as_yes_or_no(re.match(r"\W*(\w*)", row.text)[1]) else None  # type: ignore[index]
        for row in answers.rows
    ]
    if 2 * known.count(None) > len(known):
        return None
    return np.array([1.0 if x is None else x for x in known])


def _with(score: Score, ratios: Sequence[Ratios], metrics: Sequence[str]) -> Score:
    return dataclasses.replace(score, sums={name: summed(ratios, name) for name in metrics})
