"""The results of a self-check as JSON lines. In a run's folder they are `checks.jsonl`."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from lead_jax.claims.unchecked import find_claims_and_ranges
from lead_jax.core.control import Span
from lead_jax.core.errors import InputError
from lead_jax.core.spans import CheckStatus, compute_status
from lead_jax.core.unchecked import UncheckedRange
from lead_jax.runs.folder import Key

CHECKS = "checks.jsonl"
_LINE_PREFIX = b'{"id": '


class Checked(NamedTuple):
    """The result for one text.

    Attributes:
        error: why the text could not be checked, or None.
        unchecked: the ranges of `text` that got no verdict.
        images: the `name` and content `digest` of each image.
        model: the identity and settings of the model that checked the text. Release 0.8.0
            recorded neither this nor `images`.
    """

    id: Any
    sample: int
    text: str
    spans: list[Span]
    error: str | None = None
    unchecked: Sequence[UncheckedRange] = ()
    images: Sequence[Mapping[str, str | None]] = ()
    model: Mapping[str, Any] | None = None

    @property
    def key(self) -> Key:
        return str(self.id), self.sample

    @property
    def status(self) -> CheckStatus:
        """A row with an error has no span, so it is "unchecked"."""
        return compute_status(self.spans, self.unchecked)

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Checked:
        """Invert `to_dict`. The status is derived, so its stored value is ignored."""
        row = cls(**{name: value for name, value in fields.items() if name != "status"})
        spans = [Span(**span) for span in fields["spans"]]
        if "unchecked" in fields or row.error:
            unchecked = [UncheckedRange(**values) for values in fields.get("unchecked", ())]
        else:
            unchecked = _infer_unchecked_ranges(row.text, spans)
        return row._replace(spans=spans, unchecked=unchecked)

    def to_dict(self) -> dict[str, Any]:
        fields = {"id": self.id, "sample": self.sample, "status": self.status} | self._asdict()
        fields["spans"] = [span._asdict() for span in self.spans]
        fields["unchecked"] = [text_range._asdict() for text_range in self.unchecked]
        return fields

    def line(self) -> str:
        return json.dumps(self.to_dict(), default=str) + "\n"


def read_checks(path: Path) -> Iterator[Checked]:
    """Yield each line's result. A last line that an interrupted write truncated is skipped."""
    with path.open("rb") as file:
        for number, line in enumerate(file, start=1):
            try:
                if line.strip():
                    yield Checked.from_dict(json.loads(line))
            except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
                # One line of an unrelated file must not pass for a truncated result.
                may_be_result = number > 1 or _LINE_PREFIX.startswith(line[: len(_LINE_PREFIX)])
                if not (isinstance(error, ValueError) and may_be_result and not file.peek(1)):
                    raise InputError(f"line {number} of {path} is not a result of check") from None


def _infer_unchecked_ranges(text: str, spans: Sequence[Span]) -> list[UncheckedRange]:
    """Return the ranges for a line of release 0.8.0, which stored none.

    They include each claim that its extractor skipped, or read with the opposite polarity.
    """
    claims, unchecked = find_claims_and_ranges(text)
    covered = {(index, x.negated) for x in spans for index in range(x.start, x.end)}
    skipped = [
        UncheckedRange(claim.start, claim.end, "unknown_word")
        for claim in claims
        if not any((index, claim.negated) in covered for index in range(claim.start, claim.end))
    ]
    return sorted([*skipped, *unchecked])
