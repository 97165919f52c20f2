"""Find the ranges of a text that get no verdict."""

import bisect
import re
from collections.abc import Iterator

from lead_jax.claims.finding import Claim, read_text
from lead_jax.claims.sentences import split_sentences
from lead_jax.core.unchecked import UncheckedRange

_LINE = re.compile(r"[^\n]+")
_TAG_OR_FENCE = re.compile(r"</?\w++>|(?:```|~~~)\w*+$")
_LETTER = re.compile(r"[^\W\d_]")


def find_claims_and_ranges(text: str) -> tuple[list[Claim], list[UncheckedRange]]:
    """Return the claims of `text` and the ranges that get no verdict, both in text order.

    The ranges do not overlap. A sentence with no claim is "no_claim", unless a part of it has
    another reason.
    """
    claims, overlapping_ranges = read_text(text)
    unread_ranges = list[UncheckedRange]()
    for item in sorted(overlapping_ranges):
        if not unread_ranges or unread_ranges[-1].end <= item.start:
            unread_ranges.append(item)
    covered = sorted([(x.start, x.end) for x in claims] + [(x.start, x.end) for x in unread_ranges])
    covered_ends = [end for _, end in covered]
    no_claim_ranges = []
    for start, end in _split_text(text):
        index = bisect.bisect_right(covered_ends, start)
        if index == len(covered) or end <= covered[index][0]:
            no_claim_ranges.append(UncheckedRange(start, end, "no_claim"))
    return claims, sorted(unread_ranges + no_claim_ranges)


def _split_text(text: str) -> Iterator[tuple[int, int]]:
    """Yield the range of each sentence that has a letter outside its markup."""
    for line in _LINE.finditer(text):
        content = _TAG_OR_FENCE.sub(lambda match: " " * len(match[0]), line[0])
        for start, end in split_sentences(content):
            if _LETTER.search(content, start, end):
                yield line.start() + start, line.start() + end
