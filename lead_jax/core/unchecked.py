"""The record for a range of a text that the self-check gave no verdict."""

from typing import Literal, NamedTuple

type UncheckedReason = Literal["no_claim", "unsupported_language", "code", "unknown_word"]


class UncheckedRange(NamedTuple):
    """A range `text[start:end]` that got no verdict.

    Attributes:
        reason: "no_claim" for a sentence or line that was read and names no object,
            "unsupported_language" for a sentence that is not English, "code" for code or markup
            that was not read, and "unknown_word" for a skipped word that may name an object.
    """

    start: int
    end: int
    reason: UncheckedReason
