"""Whether two values are the same. All of both is compared; only a name or a unit may be absent.

A comparison gives True, False, or None where it cannot be sure.
"""

import functools
import re
from collections.abc import Iterable, Sequence
from fractions import Fraction

from lead_jax.evaluation import maths, notation
from lead_jax.evaluation.values import (
    LONGEST_FORMULA,
    Value,
    bracketed,
    has_variables,
    is_maths,
    is_set,
    is_value,
    items_of,
    parse,
    words,
)

_RELATIVE_ERROR = Fraction(1, 10**6)


@functools.lru_cache(2**16)
def same(gold: str, other: str, decimals: int | None = None) -> bool | None:
    """Of two texts in standard spelling. `decimals` is the precision that numbers are held to."""
    if gold.replace(" ", "") == other.replace(" ", "") and words(gold) == words(other):
        return True
    if max(len(gold), len(other)) > LONGEST_FORMULA:
        return None
    golds, others = items_of(gold), items_of(other)
    if len(golds) == len(others) == 1:
        return _same_value(parse(gold), parse(other), decimals)
    if len(golds) != len(others):
        if is_set(gold) or is_set(other):
            gold, other = _as_point(gold), _as_point(other)
            return None if "=" in gold + other else _same_form(gold, other, decimals) or None
        is_prose = " or " in other or any("?" in parse(item).unit for item in others)
        return None if is_prose or not (is_value(gold) and is_value(other)) else False
    names = {parse(item).name for item in golds}
    are_roots = len(names) == 1 and all(names)
    if not are_roots and {*re.findall(" (and|or) ", f"{gold} {other}")} == {"and", "or"}:
        return False
    is_unordered = " or " in gold or all(parse(x).name for x in (*golds, *others))
    return _same_items(golds, others, decimals, is_unordered)


def _same_value(gold: Value, other: Value, decimals: int | None) -> bool | None:
    if _is_equation(gold) or _is_equation(other):
        if all("=" in x.text and is_maths(x.text) for x in (gold, other)):
            return maths.equivalent(gold.text, other.text)
        return words(gold.text) == words(other.text) or None
    both = {gold.unit, other.unit}
    if len(both - {""}) > 1 and both not in ({"°", "°C"}, {"°", "°F"}):
        return None if "?" in gold.unit + other.unit else False
    found = _any(_same_form(x, y, decimals) for x in gold.forms for y in other.forms)
    if not found and both == {"%", ""}:
        percent, share = (gold, other) if gold.unit else (other, gold)
        a, b = notation.number(percent.forms[-1]), notation.number(share.forms[-1])
        found = found if a is None or b is None else a == 100 * b
    if gold.name and other.name and not _same_name(gold.name, other.name):
        is_formula = all(is_maths(x.text) and has_variables(x.forms[0]) for x in (gold, other))
        return maths.equivalent(gold.text, other.text) if is_formula else found and None
    return found


def _same_form(gold: str, other: str, decimals: int | None) -> bool | None:
    a, b = notation.number(gold), notation.number(other)
    if a is not None and b is not None:
        return _same_number(a, b, decimals)
    if words(gold) == words(other):
        return True
    if (first := bracketed(gold)) and (second := bracketed(other)):
        if first[0] != second[0] or len(first[1]) != len(second[1]):
            return False
        is_unordered = first[0].startswith("\\")
        return bool(_same_items(first[1], second[1], decimals, is_unordered))
    if not all(x is not None or is_maths(y) or len(y) == 1 for x, y in ((a, gold), (b, other))):
        # A date or a time may be the same one, written another way.
        return None if _shape(gold).count("0") > 1 and _shape(gold) != _shape(other) else False
    if not any(has_variables(x) or is_set(x) for x in (gold, other)):
        a, b = (maths.constant(y) if x is None else x for x, y in ((a, gold), (b, other)))
        if a is not None and b is not None:
            return _same_number(a, b, decimals)
    return maths.equivalent(gold, other)


def _same_number(gold: Fraction, other: Fraction, decimals: int | None) -> bool:
    if decimals is not None:
        return -1 <= 2 * 10**decimals * (other - gold) < 1
    # An expression's value has 50 digits, of which the last may be rounded.
    is_whole = gold.denominator == 1 or other.denominator == 1
    return abs(other - gold) <= abs(gold) * (Fraction(1, 10**45) if is_whole else _RELATIVE_ERROR)


def _same_items(
    golds: Sequence[str], others: Sequence[str], decimals: int | None, is_unordered: bool
) -> bool | None:
    """Items in another order are the same only if the order is known not to matter."""
    if all(same(x, y, decimals) for x, y in zip(golds, others, strict=True)):
        return True
    left = [*others]
    for gold in golds:
        if (match := next((x for x in left if same(gold, x, decimals)), None)) is None:
            return False
        left.remove(match)
    return is_unordered or None


def _same_name(gold: str, other: str) -> bool:
    """One may shorten the other, as `S.A.` does `Total surface area`, and y is any f(x)."""
    a, b = sorted(
        (re.findall(r"[^\W_]+", x.lower()) for x in (gold, other)), key=lambda x: len("".join(x))
    )
    if {*a} <= {*b} and "(" not in gold + other:
        return True
    is_function = a == ["y"] and "(" in gold + other
    return a == b or is_function or "".join(a) == "".join(word[0] for word in b)


def _shape(text: str) -> str:
    """`0:0 a`, for "3:45 pm"."""
    return re.sub(r"\d+", "0", re.sub(r"[^\W\d]+", "a", text))


def _as_point(text: str) -> str:
    """`y = 2, x = 1` as `(1, 2)`."""
    named = sorted(map(parse, items_of(text)))
    is_point = "".join(value.name for value in named) in ("xy", "xyz") and len(named) > 1
    return f"({', '.join(value.forms[0] for value in named)})" if is_point else text


def _is_equation(value: Value) -> bool:
    return "=" in value.forms[0]


def _any(findings: Iterable[bool | None]) -> bool | None:
    found = {*findings}
    return True if True in found else None if None in found else False
