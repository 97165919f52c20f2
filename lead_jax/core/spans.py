"""The result of checking one text: its spans, its unchecked ranges and its status."""

from collections.abc import Iterable, Sequence
from typing import Literal

from lead_jax.core.control import MIN_SUPPORT, Span
from lead_jax.core.unchecked import UncheckedRange

type CheckStatus = Literal["supported", "unsupported", "unchecked"]

STATUSES: tuple[CheckStatus, ...] = ("supported", "unsupported", "unchecked")


class CheckedSpans(list[Span]):
    """The checked spans of one text, in text order.

    An empty list does not mean that the text passed, so test `status`.

    Attributes:
        unchecked: the ranges of the text that got no verdict, each with `start`, `end` and
            `reason`.
    """

    def __init__(
        self, spans: Iterable[Span] = (), unchecked: Iterable[UncheckedRange] = ()
    ) -> None:
        super().__init__(spans)
        self.unchecked = list(unchecked)

    @property
    def status(self) -> CheckStatus:
        """One of "supported", "unsupported" and "unchecked"."""
        return compute_status(self, self.unchecked)

    def __repr__(self) -> str:
        spans = super().__repr__()
        return f"CheckedSpans(status={self.status!r}, spans={spans}, unchecked={self.unchecked})"


def compute_status(
    spans: Sequence[Span], unchecked: Iterable[UncheckedRange], min_support: float = MIN_SUPPORT
) -> CheckStatus:
    """Return "supported" only if all of the text was read, it has a span, and every span passes."""
    if not all(span.support >= min_support for span in spans):
        return "unsupported"
    return "supported" if spans and not select_unread_ranges(unchecked) else "unchecked"


def select_unread_ranges(unchecked: Iterable[UncheckedRange]) -> list[UncheckedRange]:
    """Return the ranges that may contain a claim, unlike those that were read and have none."""
    return [text_range for text_range in unchecked if text_range.reason != "no_claim"]
