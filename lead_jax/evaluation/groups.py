"""Metrics of several rows together: pairs, triplets, and the samples of one question."""

import collections
import math
from collections.abc import Sequence

from lead_jax.core.errors import InputError
from lead_jax.evaluation import equality
from lead_jax.evaluation.answer import Answer
from lead_jax.evaluation.categories import normalize_category
from lead_jax.evaluation.marks import FAILED, NO_GOLD, RIGHT, WRONG, Mark, Ratios

SIZES = {"pair": 2, "triplet": 3}


def group_names(rows: Sequence[Answer], grouping: str | None) -> list[str]:
    """For each row, what it is resampled with: its pair, its triplet, or else its image."""
    if grouping == "pair":
        return _pairs(rows)
    if grouping == "triplet":
        return _triplets(rows)
    return [row.image_path or f"row {row.key[0]}" for row in rows]


def _numbers(rows: Sequence[Answer]) -> list[int]:
    if not all(row.key[0].isdecimal() for row in rows):
        raise InputError("rows are grouped with their neighbours, so their ids must be numbers")
    return [int(row.key[0]) for row in rows]


def _pairs(rows: Sequence[Answer]) -> list[str]:
    """Neighbours that share a question. Ids start at 0 in some files, and at 1 in others."""
    numbers = _numbers(rows)
    asked = {
        n: " ".join(row.question.lower().split()) for n, row in zip(numbers, rows, strict=True)
    }
    shared = collections.Counter(n % 2 for n in asked if asked[n] == asked.get(n + 1))
    start = max((min(numbers) % 2, 1 - min(numbers) % 2), key=shared.__getitem__)
    return [f"{(n - start) // 2} {asked[n]}" for n in numbers]


def _triplets(rows: Sequence[Answer]) -> list[str]:
    if all(row.first("triplet_id") is not None for row in rows):
        return [normalize_category(f"{x.first('source')} {x.first('triplet_id')}") for x in rows]
    return [f"row {row.key[0]}" for row in rows]


def all_right(
    rows: Sequence[Answer], verdicts: Sequence[str], names: Sequence[str], grouping: str
) -> dict[int, Ratios]:
    """By the index of each whole group's first row."""
    members = collections.defaultdict(list)
    for index, (row, name) in enumerate(zip(rows, names, strict=True)):
        if verdicts[index] not in (FAILED, NO_GOLD):
            members[name, row.key[1]].append(index)
    return {
        own[0]: {f"{grouping}_accuracy": (all(verdicts[i] == RIGHT for i in own), 1)}
        for own in members.values()
        if len(own) == SIZES[grouping]
    }


def pass_at(k: int, samples: int, right: int) -> float:
    """The unbiased estimate of the chance that one of k samples is right (arXiv 2107.03374)."""
    return 1 - math.comb(samples - right, k) / math.comb(samples, k)


def over_samples(rows: Sequence[Answer], marks: Sequence[Mark]) -> dict[int, Ratios]:
    """The majority's accuracy, and pass@k for powers of two and the most samples.

    Both stand at the index of each question's first row.
    """
    members = collections.defaultdict(list)
    for index, row in enumerate(rows):
        if "accuracy" in marks[index].ratios:
            members[row.key[0]].append(index)
    most = max(map(len, members.values()), default=0)
    sizes = sorted({most, *(2**n for n in range(most.bit_length()))})
    found: dict[int, Ratios] = {}
    for own in members.values() if most > 1 else ():
        right = sum(marks[index].verdict == RIGHT for index in own)
        wrong = [marks[index].read or "" for index in own if marks[index].verdict == WRONG]
        found[own[0]] = {"majority_accuracy": (majority(right, wrong), 1)}
        found[own[0]] |= {
            f"pass@{k}": (pass_at(k, len(own), right), 1) for k in sizes if k <= len(own)
        }
    return found


def majority(right: int, wrong: Sequence[str]) -> float:
    """The chance that the vote is right, with a tie drawn by lot. Unread samples do not vote."""
    if not right or right > len(wrong):
        return float(bool(right))
    votes = collections.Counter[str]()
    # Equal values vote together, however they are written, as the right ones do.
    for answer, count in collections.Counter(wrong).items():
        votes[next((x for x in votes if equality.same(x, answer)), answer)] += count
    counts = [right, *votes.values()]
    return (right == max(counts)) / counts.count(max(counts))
