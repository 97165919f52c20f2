"""The trace flags by which `verified` reports an answer that did not pass, and their counts."""

import collections
from collections.abc import Iterable, Mapping

ANSWER_CUT = "answer_cut"  # on the last token of an answer that ends before a failing sentence
LEFT_UNSUPPORTED = "left_unsupported"  # on the tokens of a failing span that is still in the answer
LEFT_UNCHECKED = "left_unchecked"  # on the tokens of text that could not be checked

DESCRIPTIONS = {
    ANSWER_CUT: "cut before a failing sentence",
    LEFT_UNSUPPORTED: "with a failing claim left in",
    LEFT_UNCHECKED: "with unchecked text",
}


def read_flags(counts: object) -> dict[str, int]:
    """Return 1 or 0 for each flag in a result's `counts`. Empty unless `verified` wrote it."""
    if not isinstance(counts, Mapping):  # a results file may come from any program
        return {}
    return {name: int(bool(counts[name])) for name in DESCRIPTIONS if name in counts}


def describe_flagged_answers(all_counts: Iterable[object]) -> list[str]:
    """Return a line with the number of answers that have each flag, if `verified` wrote any."""
    totals = collections.Counter[str]()
    for counts in all_counts:
        totals.update(read_flags(counts))
    parts = [f"{total:,} {DESCRIPTIONS[name]}" for name, total in totals.items()]
    return [f"answers of verified: {', '.join(parts)}"] if parts else []


def describe_answer(counts: Mapping[str, int]) -> str:
    """Describe the flags that are set on one answer. Empty if there are none."""
    parts = [DESCRIPTIONS[name] for name, is_set in read_flags(counts).items() if is_set]
    return f"the answer is returned {', '.join(parts)}" if parts else ""
