"""A spreadsheet's cell as the sheet shows it, from its value and its number format."""

import datetime
import math
import re
from decimal import ROUND_HALF_UP, Decimal
from fractions import Fraction
from typing import Any

_LITERAL = r'"[^"]*"|\\.|[_*].|\[\$[^\]]*\]'
_COLOUR_OR_CONDITION = re.compile(r"\[(?!\$|[hms]+\])[^\]]*\]", re.IGNORECASE)
_DATE_PART = re.compile(
    rf"{_LITERAL}|(\[[hms]+\]|y+|m+|d+|h+|s+|\.0+|am/pm|a/p)|.", re.IGNORECASE | re.DOTALL
)
_NUMBER_PART = re.compile(rf"{_LITERAL}|general|e[+-]0+|.", re.IGNORECASE | re.DOTALL)
_FRACTION = re.compile(r"(?:([#0?]+) +)?[#0?]+/(\d+|\?+)")
_SECONDS = {"h": 3600, "m": 60, "s": 1}
_DAY_ZERO = datetime.datetime(1899, 12, 30)


def shown(value: Any, number_format: str) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, bool):
        return str(value).upper()
    sections = re.findall(rf"((?:{_LITERAL}|[^;])*);", f"{number_format};")
    sections = [_COLOUR_OR_CONDITION.sub("", section) for section in sections]
    if not isinstance(value, int | float):
        return _moment(value, sections[0])
    # A format's sections are for positive numbers, negative ones and zero.
    index = 1 if value < 0 else 2 if value == 0 else 0
    if index and sections[index:]:
        return _number(abs(value), sections[index]).strip()
    return "-" * (value < 0) + _number(abs(value), sections[0]).strip()


def _literal(part: str) -> str:
    if part.startswith("[$"):  # a currency and its locale
        return part[2:-1].partition("-")[0]
    if len(part) > 1 and part[0] in '"\\_*':
        return {'"': part[1:-1], "\\": part[1:]}.get(part[0], "")
    return part


def _number(value: float, section: str) -> str:
    parts = _NUMBER_PART.findall(section)
    value *= 100 ** parts.count("%")
    places = [i for i, x in enumerate(parts) if re.fullmatch(r"[0#?@]|general|e[+-]0+", x.lower())]
    if not places:
        return "".join(map(_literal, parts))
    start, stop = places[0], places[-1] + 1
    start -= parts[start - 1 : start] == ["."]
    while parts[stop:] and parts[stop] in {*",123456789"} | ({"/"} if "?" in parts else {*()}):
        stop += 1
    digits = _digits(value, "".join(map(_literal, parts[start:stop])))
    return "".join([*map(_literal, parts[:start]), digits, *map(_literal, parts[stop:])])


def _digits(value: float, pattern: str) -> str:
    if pattern.lower() in ("general", "@"):
        return f"{value:.15G}"
    if fraction := _FRACTION.fullmatch(pattern):
        return _fraction(value, bool(fraction[1]), fraction[2])
    mantissa, scientific, power = pattern.upper().partition("E")
    if scientific:
        exponent = int(f"{value:.{mantissa.partition('.')[2].count('0')}e}".partition("e")[2])
        sign = "-" if exponent < 0 else power[0].strip("-")
        return f"{_digits(value / 10**exponent, mantissa)}E{sign}{abs(exponent):0{len(power) - 1}}"

    value /= 1000 ** (len(pattern) - len(pattern.rstrip(",")))
    whole, _, decimals = pattern.rstrip(",").partition(".")
    scaled = Decimal(f"{value:.15g}").scaleb(len(decimals)).to_integral_value(ROUND_HALF_UP)
    units, rest = divmod(int(scaled), 10 ** len(decimals))
    before = (f"{units:,}" if "," in whole else str(units)).lstrip("0").zfill(whole.count("0"))
    for at, sign in enumerate(reversed(whole.replace(",", ""))):  # as in 000-0000
        if sign not in "0#?" and at < len(before):
            before = before[: len(before) - at] + sign + before[len(before) - at :]
    after = str(rest).zfill(len(decimals)).rstrip("0").ljust(decimals.count("0"), "0")
    return f"{before}.{after}" if after else before


def _fraction(value: float, is_mixed: bool, denominator: str) -> str:
    if denominator.isdecimal():
        above, below = math.floor(value * int(denominator) + 0.5), int(denominator)
    else:
        nearest = Fraction(value).limit_denominator(10 ** len(denominator) - 1)
        above, below = nearest.as_integer_ratio()
    whole, above = divmod(above, below) if is_mixed else (0, above)
    return f"{whole or ''} {above}/{below}".strip() if above else str(whole)


def _moment(value: datetime.date | datetime.time | datetime.timedelta, section: str) -> str:
    if isinstance(value, datetime.timedelta):
        moment = _DAY_ZERO + value
    elif isinstance(value, datetime.time):
        moment = datetime.datetime.combine(_DAY_ZERO, value)
    else:
        moment = datetime.datetime.fromisoformat(value.isoformat())
    # The default date format follows the reader's locale, and this one reads alike everywhere.
    section = {"mm-dd-yy": "yyyy-mm-dd", "General": "yyyy-mm-dd hh:mm:ss"}.get(section, section)
    parts = [*_DATE_PART.finditer(section)]
    codes = [part[1].lower() for part in parts if part[1]]
    kinds = ["", *(code.strip("[")[0] for code in codes), ""]
    texts = (
        _date_part(moment, code, kinds[i] == "h" or kinds[i + 2] == "s", "a" in kinds)
        for i, code in enumerate(codes)
    )
    return "".join(next(texts) if part[1] else _literal(part[0]) for part in parts)


def _date_part(moment: datetime.datetime, code: str, is_minute: bool, half_days: bool) -> str:
    kind, size = code[0], len(code)
    if kind == "[":
        elapsed = int((moment - _DAY_ZERO).total_seconds()) // _SECONDS[code[1]]
        return str(elapsed).zfill(size - 2)
    if kind == "a":
        return ("AM", "PM")[moment.hour >= 12][: size // 2]
    if kind == ".":
        return f".{moment:%f}"[:size]
    if kind == "y":
        return moment.strftime("%Y" if size > 2 else "%y")
    if size > 2 and kind in "md":
        name = moment.strftime("%B" if kind == "m" else "%A")
        return name[: {3: 3, 4: None}.get(size, 1)]
    hour = (moment.hour - 1) % 12 + 1 if half_days else moment.hour
    month_or_minute = moment.minute if is_minute else moment.month
    number = {"m": month_or_minute, "d": moment.day, "h": hour, "s": moment.second}[kind]
    return str(number).zfill(size)
