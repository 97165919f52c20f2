"""A row's values, as JSON, tables and pandas hold them."""

import ast
import contextlib
import json
import math
import re
from typing import Any

from lead_jax.core.errors import InputError

MAX_NESTING_DEPTH = 100  # rows are walked recursively, within Python's limit of 1,000 frames
_CONTAINER_TYPES = frozenset({dict, list, tuple})
_QUOTED_OR_NUMBER = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|-?\.?\d[\d.e+-]*""")
# A backslash that starts a LaTeX command, typed by hand, is no escape.
_BACKSLASH = re.compile(r"""\\\\|\\(?!u[0-9a-f]{4}|n[^a-z]|['"/])""")


def is_empty(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str | list | tuple | dict) and not cell)


def normalize_id(cell: Any) -> str:
    """Return one text for 7, " 7" and the 7.0 that pandas writes; "" for an empty cell."""
    return "" if cell is None else re.sub(r"^(\d+)\.0$", r"\1", str(cell).strip())


def parse_integer(cell: Any) -> int | None:
    """Return the integer that a cell spells as 3, 3.0 or 3E+00; None for anything else."""
    try:
        value = float(str(cell))
    except ValueError:
        return None
    return int(value) if value.is_integer() else None


def exceeds_depth(value: Any, max_depth: int = MAX_NESTING_DEPTH) -> bool:
    """Return whether `value` nests lists and dicts more than `max_depth` levels deep."""
    if type(value) not in _CONTAINER_TYPES:
        return False
    if not max_depth:
        return True
    items = value.values() if isinstance(value, dict) else value
    if _CONTAINER_TYPES.isdisjoint(map(type, items)):  # fast for a long list of token ids
        return False
    return any(exceeds_depth(item, max_depth - 1) for item in items)


def validate_depth(value: Any, subject: str) -> None:
    if exceeds_depth(value):
        raise InputError(f"{subject} is nested more than {MAX_NESTING_DEPTH} levels deep")


def tidy(value: Any) -> Any:
    """pandas writes an empty cell as NaN, which is not JSON, or holds it as NA."""
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, dict):
        return {key: tidy(item) for key, item in value.items()}
    if isinstance(value, list) and {*map(type, value)} != {int}:  # not a long list of token ids
        return [tidy(item) for item in value]
    return value


def parsed(cell: Any) -> Any:
    """A list or a dict that a table holds as its JSON, Python or NumPy text; else the cell."""
    if getattr(cell, "ndim", None) == 1 and hasattr(cell, "__array__"):
        return cell.tolist()
    if not isinstance(cell, str) or not re.match(r"""\[\s*[-\d"'{\]]|\{\s*["']""", cell):
        return cell
    text = _BACKSLASH.sub(r"\\\\", cell)
    with contextlib.suppress(ValueError, RecursionError):
        value = json.loads(text)
        return cell if exceeds_depth(value) else value
    if re.fullmatch(r"\[\s*\]", _QUOTED_OR_NUMBER.sub("", text)):  # NumPy prints no commas
        text = f"[{', '.join(_QUOTED_OR_NUMBER.findall(text))}]"
    with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        if isinstance(value := ast.literal_eval(text), list | dict):
            return cell if exceeds_depth(value) else value
    return cell


def listed(cell: Any) -> list[Any]:
    """The items of a cell that may hold one or several."""
    cell = parsed(cell)
    return [x for x in (cell if isinstance(cell, list | tuple) else [cell]) if not is_empty(x)]


def squeezed(cell: Any) -> str:
    """Its text, or that of its items, with single spaces."""
    if isinstance(cell, dict | list | tuple):
        return " ".join(map(squeezed, cell.values() if isinstance(cell, dict) else cell))
    return " ".join(str(cell).split())
