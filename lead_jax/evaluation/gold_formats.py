"""Golds that a spreadsheet has written in a form whose value is ambiguous or lost."""

import re
from collections.abc import Sequence

from lead_jax.evaluation.answer import Answer
from lead_jax.evaluation.golds import choices_of
from lead_jax.runs.folder import Key

_ERROR_VALUE = re.compile(r"#(?:DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!|#+)|NaN|nan")
_ACCOUNTING_NEGATIVE = re.compile(r"\(\d+\.\d+\)|\d+(?:\.\d+)?-")
_DECIMAL_COMMA = re.compile(r"-?(?:\d+|\d{1,3}(?:[.\s]\d{3})+),\d+")
_DECIMAL_POINT = re.compile(r"-?[\d,]*\.\d+")
_GROUPED = re.compile(r"-?[1-9]\d{0,2}(?:[.,]\d{3})+")  # 1,125 and 12.000 depend on the locale


def find_format_errors(rows: Sequence[Answer]) -> dict[Key, str]:
    """Return an error message for each row whose gold would be misread."""
    texts = [(row, str(row.gold).strip()) for row in rows if row.gold is not None]
    ungrouped = [text for _, text in texts if not _GROUPED.fullmatch(text)]
    # Among golds with decimal points, 1,2 is a list.
    may_use_commas = any(map(_DECIMAL_COMMA.fullmatch, ungrouped)) and not any(
        map(_DECIMAL_POINT.fullmatch, ungrouped)
    )
    return {
        row.key: f"row {row.key[0]}: the gold {text!r} {problem}"
        for row, text in texts
        if (problem := _describe_problem(text, may_use_commas)) and not choices_of(row)
    }


def _describe_problem(gold: str, may_use_commas: bool) -> str | None:
    if _ERROR_VALUE.fullmatch(gold):
        return "is an error value; correct or empty the cell"
    if _ACCOUNTING_NEGATIVE.fullmatch(gold):
        return "may be a negative number; write it as in -3.5, or as in 3.5"
    if may_use_commas and (_DECIMAL_COMMA.fullmatch(gold) or _GROUPED.fullmatch(gold)):
        return (
            "is ambiguous, as these golds may use decimal commas; write a number as in 1250.5, "
            "and a list with spaces, as in 1, 2"
        )
    return None
