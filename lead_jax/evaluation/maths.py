"""Expressions, by math-verify. It is slow, so plain numbers never come here."""

import functools
import re
import threading
from collections.abc import Callable
from fractions import Fraction
from typing import Any

lazy import latex2sympy2_extended
lazy import math_verify
lazy import math_verify.errors
lazy import math_verify.utils
lazy import sympy

_SECONDS = 5


def constant(latex: str) -> Fraction | None:
    """The value of an expression without variables, to 50 digits."""
    return _constant(_explicit(latex))


@functools.lru_cache(2**16)
def equivalent(gold: str, other: str) -> bool | None:
    """None if either is no expression, or if the question takes too long."""
    gold, other = _explicit(gold), _explicit(other)
    # Its parser takes R and r for one symbol.
    letters = {*re.findall(r"(?<![\\a-zA-Z])[a-zA-Z]", f"{gold} {other}")}
    for letter in (x for x in letters if x.isupper() and x.lower() in letters):
        pattern = rf"(?<![\\a-zA-Z]){letter}"
        gold, other = (re.sub(pattern, f"{letter}_{{capital}}", x) for x in (gold, other))
    first, second = _parsed(gold), _parsed(other)
    if first is None or second is None:
        return None
    if _bounds(first) and _bounds(first) == _bounds(second):
        return True
    exactly = {"float_rounding": 30, "numeric_precision": 30, "allow_set_relation_comp": True}
    return _in_time(
        lambda: math_verify.verify(
            first, second, **exactly, timeout_seconds=_seconds(), raise_on_error=True
        )
    )


def _bounds(expression: Any) -> set[Any] | None:
    """Of a chain such as 1 < x < 2, whichever way it runs. math-verify minds the way."""
    is_chain = isinstance(expression, sympy.And)
    return _in_time(lambda: {x.canonical for x in expression.args}) if is_chain else None


def _explicit(latex: str) -> str:
    """The parser would take 2(3) for a mixed number, and degrees for radians."""
    latex = re.sub(r"(?<=\d) ?\(", r"\\cdot(", latex)
    return re.sub(r"([\d.]+)°", r"{(\\frac{\1\\pi}{180})}", latex)


@functools.lru_cache(2**16)
def _parsed(latex: str) -> Any:

    # By default it drops units, and all before an equals sign.
    whole = latex2sympy2_extended.NormalizationConfig(
        basic_latex=True, malformed_operators=True, boxed="all", units=False, equations=False
    )
    found = math_verify.parse(
        f"\\boxed{{{latex}}}",
        [math_verify.LatexExtractionConfig(normalization_config=whole)],
        fallback_mode="no_fallback",
        extraction_mode="first_match",
        parsing_timeout=_seconds(),
    )
    if not found:
        return None
    with sympy.evaluate(False):
        exact = {x: sympy.Rational(str(x)) for x in found[0].atoms(sympy.Float)}
        return _in_time(lambda: found[0].xreplace(exact)) if exact else found[0]


@functools.lru_cache(2**16)
def _constant(latex: str) -> Fraction | None:

    if not getattr(expression := _parsed(latex), "is_number", False):
        return None

    @math_verify.utils.timeout(_seconds())
    def value() -> Fraction | None:
        found = expression.evalf(50, chop=1e-200)
        in_range = found.is_Number and (found.is_zero or 1e-300 < abs(found) < 1e300)
        return Fraction(str(found)) if in_range else None

    return _in_time(value)


def _seconds() -> int | None:
    """The limit is an alarm signal, which only the main thread can have."""
    return _SECONDS if threading.current_thread() is threading.main_thread() else None


def _in_time(work: Callable[[], Any]) -> Any:

    try:
        return work()
    except Exception, math_verify.errors.TimeoutException:  # SymPy raises all kinds
        return None
