"""Taking a value apart: its name, its unit, its items, and whether it is maths or words."""

import functools
import re
from fractions import Fraction
from typing import NamedTuple

from lead_jax.evaluation import notation, units

LONGEST_FORMULA = 400  # characters

_TOKEN = re.compile(
    r"""\d{1,60}(?:\.\d{1,60})? | \.\d{1,60} | \\?[^\W\d_]+ | [^\w\s.,;!?'"-]
    | (?<=\d)! | (?<![a-z])- | -(?![a-z]{2})  # a factorial and a minus, but not a hyphen""",
    re.VERBOSE,
)
_COMMAND = re.compile(
    r"\\(?:begin|end)\{\w+\}|\\[a-zA-Z]+|_\{[^{}]*\}|\b(?:sin|cos|tan|log|ln|exp)(?![a-z]{2})"
)
_WORD = re.compile(r"[a-zA-Z]{3,}|\b(?:is|of|to|in|at|or|no|an|on|by|if|it|as)\b|[^\x00-\x7f°≈α-ω]")
# Times, ratios, dates, ranges, sizes and labels. Worked out, different ones would be equal.
_NOT_ARITHMETIC = re.compile(
    r":|^\d+(?: ?- ?\d+)+$|\d/\d+/\d|\d ?x ?\d|\d \d|[a-zA-Z] ?\d|^[a-zA-Z ]+$|[%#&?]"
)
_NAME = re.compile(
    r"""[^\W\d](?:[^\W\d]|[\ .'])*(?:_\{[^{}]*\}|_?\d)? (?:\([a-z]\))?
    | m?\ ?(?:\\[a-z]+\ ?)+(?:\{\w+\}|\ ?\w*) | \([a-z](?:,\ ?[a-z])+\)""",
    re.VERBOSE,
)
_UNIT_START = re.compile(
    r"(?<=[\d})!])\ ?(?=[^\W\d]|[°%‰€£¥¢])|(?<=\\pi) |(?<=[a-z]) (?=[^\W\d]{2})"
)
_NOUN = re.compile(r"[a-zA-Z]{2,}|[个只条张次人名位岁年月日天种辆本件块层页][^以多之半]?")
_ATTACHED_NOUN = re.compile(r"[ap]m|st|nd|rd|th|[^\x00-\x7f]+")
# After a number, these change it.
_NOT_A_NOUN = re.compile(
    r"""half|halves|(?:third|quarter|fourth|fifth|sixth|eighth|tenth|hundredth)s?|squared|cubed
    |(?:hundred|thousand|[mb]illion|dozen)s?|factorial|plus|minus|before|after
    |earlier|later|below|above|max|more|less|fewer|negative|bn|ish
    |[a-z]{2}(?<!am|pm|st|nd|rd|th)|.[前后]""",
    re.VERBOSE,
)
_SEPARATOR = re.compile(r"[(\[{]|[)\]}]|(,? (?:and|or) |[,;])")
_BRACKETED = re.compile(r"(\\\{|[(\[])(.*,.*?)(\\\}|[)\]])")
_ARTICLES = ("a", "an", "the")


class Value(NamedTuple):
    """One value, such as `Area = 9 \\pi ≈ 28.3 cm^2`."""

    name: str
    forms: tuple[str, ...]  # the exact one, and any that it is rounded to
    unit: str
    text: str


@functools.lru_cache(2**16)
def parse(text: str) -> Value:
    """A name is split off only where the rest is worked out from it, so an equation stays whole."""
    name, sides = "", [side.strip() for side in re.split("(?=≈)|=", text)]
    if len(sides) > 1 and (not sides[0] or _NAME.fullmatch(sides[0])):
        name, sides = sides[0], sides[1:]
    elif len(sides) > 1 and any(map(has_variables, (_without_unit(x)[0] for x in sides))):
        return Value("", (text,), "", text)
    exact = max((i for i, side in enumerate(sides) if not side.startswith("≈")), default=0)
    forms, symbols = zip(*(_without_unit(x.lstrip("≈ ")) for x in sides[exact:]), strict=True)
    return Value(name, forms, symbols[-1], text)


def is_value(text: str) -> bool:
    """Whether it is numbers or maths from end to end, but for names and units."""

    def is_form(form: str) -> bool:
        if notation.number(form) is not None:
            return True
        return bool(re.search(r"\d", form) or is_maths(form)) and not _has_words(form)

    return len(text) <= LONGEST_FORMULA and all(
        is_form(parse(item).forms[-1]) for item in items_of(text)
    )


def words(text: str) -> list[str | Fraction]:
    """Its words, numbers and signs, without letter case, punctuation or a leading article."""
    tokens = _TOKEN.findall(text if is_maths(text) else text.lower())
    tokens = tokens[1:] if tokens[1:] and tokens[0] in _ARTICLES and tokens[1].isalpha() else tokens
    return [Fraction(x) if x.isascii() and x[-1].isdigit() else x for x in tokens] or [text]


def _without_unit(text: str) -> tuple[str, str]:
    """A counted noun is a unit too, and ends in "?", as two nouns may mean one thing."""
    if notation.number(text) is not None:
        return text, ""
    for start in _UNIT_START.finditer(text, max(len(text) - 40, 0)):
        body, rest = text[: start.start()], text[start.end() :]
        is_spaced, is_constant = bool(start[0]), not has_variables(body)
        if _has_words(body) and notation.number(body) is None:
            continue
        # A lone letter is a variable, unless it is set off or is seldom used as one.
        may_be_unit = is_constant and (is_spaced or rest in [*"mgLNJWV"])
        if (symbol := units.symbol(rest)) and (may_be_unit or not re.fullmatch("[a-zA-Z]", rest)):
            return body, symbol
        is_noun = _NOUN.fullmatch(rest) and not _NOT_A_NOUN.fullmatch(rest.lower())
        if is_noun and is_constant and (is_spaced or _ATTACHED_NOUN.fullmatch(rest.lower())):
            return body, rest.lower().removesuffix("s") + "?"
    return text, ""


def items_of(text: str) -> list[str]:
    """Its parts between commas, "and" and "or" that no bracket holds."""
    items, depth, at = [], 0, 0
    for match in _SEPARATOR.finditer(text):
        if not match[1]:
            depth += 1 if match[0] in "([{" else -1
        elif not depth:
            items.append(text[at : match.start()].strip())
            at = match.end()
    return [*filter(None, [*items, text[at:].strip()])] or [""]


def bracketed(text: str) -> tuple[str, list[str]] | None:
    """The brackets and the items of a point, an interval, a list or a set."""
    match = _BRACKETED.fullmatch(text)
    items = items_of(match[2]) if match and "\\cup" not in text else []
    return (match[1] + match[3], items) if match and len(items) > 1 else None


def is_set(text: str) -> bool:
    return bool(re.search(r"\\pm|\\cup|\\\{|[<>]|\\[lg]eq", text) or bracketed(text))


def is_maths(text: str) -> bool:
    short = 0 < len(text) <= LONGEST_FORMULA
    return short and not _has_words(text) and not _NOT_ARITHMETIC.search(_COMMAND.sub("@", text))


def _has_words(text: str) -> bool:
    return bool(_WORD.search(_COMMAND.sub("@", text)))


def has_variables(text: str) -> bool:
    return bool(re.search(r"[^\W\d_]", _COMMAND.sub("", text))) and notation.number(text) is None
