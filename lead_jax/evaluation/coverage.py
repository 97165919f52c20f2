"""Which rows a score stands on."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

from lead_jax.evaluation.answers import Answers
from lead_jax.evaluation.marks import CUT_OFF, NO_ANSWER, NO_GOLD, Mark

_WORDING = {
    "failed": "failed",
    "missing": "missing",
    "no_gold": "without a gold",
    "unrated": "not rated by the judge",
    "unread": "unread",
    "read_by_judge": "read by the judge",
    "cut_off": "cut off at the token limit",
    "thinking_cut": "with the thinking cut",
}


class Coverage(NamedTuple):
    expected: int  # results, if all of the data had been run
    scored: int  # that the headline is made of
    failed: int
    missing: int
    no_gold: int
    unrated: int  # the judge gave no rating
    unread: int  # no answer could be read for sure
    read_by_judge: int
    cut_off: int  # hit the token limit, read or not
    thinking_cut: int  # the method forced the thinking shut

    @classmethod
    def of(cls, answers: Answers, marks: Sequence[Mark], scored: int) -> Coverage:
        counts = collections.Counter(mark.verdict for mark in marks)
        ran = [row for row in answers.all_rows if not row.failed]
        return cls(
            expected=answers.expected,
            scored=scored,
            failed=len(answers.all_rows) - len(ran),
            missing=answers.expected - len(answers.all_rows),
            no_gold=counts[NO_GOLD],
            unrated=sum(count for name, count in counts.items() if name.startswith("judge_")),
            unread=counts[NO_ANSWER] + counts[CUT_OFF],
            read_by_judge=sum(mark.by_judge for mark in marks),
            cut_off=sum(row.hit_limit for row in ran),
            thinking_cut=sum(row.thinking_cut for row in ran),
        )

    def __str__(self) -> str:
        counts = ((getattr(self, name), words) for name, words in _WORDING.items())
        remarks = ", ".join(f"{count:,} {words}" for count, words in counts if count)
        return f"on {self.scored:,} of {self.expected:,} rows" + (f": {remarks}" if remarks else "")
