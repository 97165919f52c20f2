"""What a scorer makes of one row.

Every metric is a ratio of two sums over rows. So any subset or resample of them can be scored.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

from lead_jax.evaluation.answer import Answer

RIGHT, WRONG, NO_ANSWER, CUT_OFF, FAILED = VERDICTS = (
    "right",
    "wrong",
    "no_answer",
    "cut_off",
    "failed",
)
NO_GOLD = "no_gold"

Ratios = dict[str, tuple[float, float]]  # by metric: the row's numerator and denominator


class Mark(NamedTuple):
    verdict: str
    read: str | None = None  # what the answer was taken to say; for CHAIR, its false classes
    ratios: Mapping[str, tuple[float, float]] = {}
    extremes: tuple[Mark, ...] = ()  # of an unread row: its worst and best marks, had it been read
    by_judge: bool = False  # the judge extracted what was read


def unanswered(row: Answer) -> str:
    """The verdict on a row in which nothing could be read."""
    if row.failed:
        return FAILED
    return CUT_OFF if row.hit_limit else NO_ANSWER


def has_caption(row: Answer) -> bool:
    return bool(re.sub(r"</?answer>", "", row.answer or "").strip())


def mark_empty_caption(row: Answer, headline: str, ratios: Ratios) -> Mark:
    """Exclude the row from `headline`, a hallucination rate that an empty caption would improve."""
    extremes = (Mark(x, None, {headline: (x == WRONG, 1)}) for x in (WRONG, RIGHT))
    return Mark(unanswered(row), None, {**ratios, "answered": (0, 1)}, (*extremes,))
