"""The results of `check`, as an object that prints and converts to tables."""

import collections
import dataclasses
from typing import Any, Literal

lazy import pyarrow

from lead_jax.core.control import MIN_SUPPORT
from lead_jax.core.errors import InputError
from lead_jax.core.spans import STATUSES, CheckStatus, compute_status, select_unread_ranges
from lead_jax.core.unchecked import UncheckedRange
from lead_jax.runs.checks import Checked
from lead_jax.runs.folder import named
from lead_jax.runs.showing import Part, Shown

_MAX_PRINTED_ROWS, _MAX_EXCERPT_LENGTH = 20, 60


@dataclasses.dataclass(frozen=True, repr=False)
class Checks(Shown):
    """What `check` returns. It prints the least supported spans and the unchecked texts.

    Attributes:
        rows: each with `id`, `sample`, `status`, `text`, `spans`, `unchecked`, `error`, `images`
            and `model`.
    """

    rows: list[Checked]

    @property
    def counts(self) -> dict[CheckStatus, int]:
        """The number of texts with each status."""
        return dict.fromkeys(STATUSES, 0) | collections.Counter(row.status for row in self.rows)

    def find_failures(self, min_support: float = MIN_SUPPORT) -> list[Checked]:
        """Return the rows that `--fail-below` rejects: unchecked, or below `min_support`."""
        return [
            row
            for row in self.rows
            if compute_status(row.spans, row.unchecked, min_support) != "supported"
        ]

    def table(self, per: Literal["span", "text"] = "span") -> Any:
        """Return a pyarrow table.

        Args:
            per: "span" gives a row for each span, with its text's `status`. "text" gives a row
                for each text, with its `spans`, `unchecked` ranges and `error`.
        """
        if per not in ("span", "text"):
            raise InputError(f"per must be 'span' or 'text'; got {per!r}")
        records: list[dict[str, Any]] = [row.to_dict() | {"id": str(row.id)} for row in self.rows]
        if per == "span":
            records = [
                {"id": text["id"], "sample": text["sample"], **span, "status": text["status"]}
                for text in records
                for span in text["spans"]
            ]
        return pyarrow.Table.from_pylist(records)

    def parts(self) -> list[Part]:
        counts = ", ".join(f"{count:,} {status}" for status, count in self.counts.items())
        spans = [(span, row) for row in self.rows for span in row.spans]
        failing = sorted((x for x in spans if not x[0].is_supported), key=lambda x: x[0].support)
        no_claim_count = sum(x.reason == "no_claim" for row in self.rows for x in row.unchecked)
        error_rows = [row for row in self.rows if row.error]
        span_table = [[_label_row(row), x.label, f"{x.support:.2f}"] for x, row in failing]
        unchecked_table = [
            [_label_row(row), _explain_unchecked(row)]
            for row in self.rows
            if not row.error and (not row.spans or select_unread_ranges(row.unchecked))
        ]
        return [
            f"{len(self.rows):,} texts: {counts}",
            f"{len(spans):,} spans, of which {len(failing):,} have a support below {MIN_SUPPORT}; "
            f"{no_claim_count:,} sentences name no object, and have no verdict",
            *_build_table(["id", "least supported", "support"], span_table),
            *_build_table(["id", "not checked"], unchecked_table),
            *(
                f"{len(error_rows):,} rows were not checked because of an error, such as id "
                f"{_label_row(row)}: {row.error}"
                for row in error_rows[:1]
            ),
        ]


@dataclasses.dataclass(frozen=True, repr=False)
class TextVerdicts(Shown):
    """Prints every span and unchecked range of one text."""

    row: Checked

    def parts(self) -> list[Part]:
        row = self.row
        span_table = [[span.label, str(span.start), f"{span.support:.2f}"] for span in row.spans]
        range_table = [[_get_excerpt(row, x), str(x.start), x.reason] for x in row.unchecked]
        return [
            *_build_table(["claim", "at", "support"], span_table, max_rows=None),
            *_build_table(["not checked", "at", "reason"], range_table, max_rows=None),
            f"status: {row.status}",
        ]


def _build_table(
    header: list[str], rows: list[list[str]], max_rows: int | None = _MAX_PRINTED_ROWS
) -> list[Part]:
    """Return no parts if `rows` is empty."""
    printed_rows = rows[:max_rows]
    parts: list[Part] = [[header, *printed_rows]] if rows else []
    omitted_count = len(rows) - len(printed_rows)
    return parts + ([f"and {omitted_count:,} more"] if omitted_count else [])


def _label_row(row: Checked) -> str:
    return named([row.key])


def _explain_unchecked(row: Checked) -> str:
    if not (ranges := select_unread_ranges(row.unchecked) or row.unchecked):
        return "no claim was found" if row.text.strip() else "the text is empty"
    return f"{ranges[0].reason}: {_get_excerpt(row, ranges[0])}"


def _get_excerpt(row: Checked, text_range: UncheckedRange) -> str:
    text = " ".join(row.text[text_range.start : text_range.end].split())
    return text if len(text) <= _MAX_EXCERPT_LENGTH else f"{text[: _MAX_EXCERPT_LENGTH - 1]}…"
