"""Units of measure, however they are spelled."""

import re

# Each symbol, and then its names.
_PREFIXED = """m meter metre 米; g gram 克; L l liter litre 升; s second sec 秒; N newton; J joule;
W watt; V volt; A amp ampere; Hz hertz; Pa pascal; Ω ohm"""
_OTHERS = """min minute 分钟; h hour hr 小时; in inch inches; ft foot feet; yd yard; mi mile;
oz ounce; lb pound; K kelvin; ° degree deg 度; rad radian; % percent; ‰; mi/h mph; km/h kph;
km 公里; unit; dollar USD; cent ¢; € euro; £; ¥ 元 yuan yen"""
_PREFIXES = "k kilo 千; d deci 分; c centi 厘; m milli 毫; μ micro 微"
_FACTOR = re.compile(
    r"""(?:(square|sq\.?|cubic)\ |(平方|立方))? ([^\W\d]+|[°%‰€£¥¢])
    (?:\^\{?(-?\d)\}? | ([23]) | \ (squared|cubed))?""",
    re.VERBOSE,
)
_POWERS = dict.fromkeys(("square", "sq", "sq.", "squared", "平方"), "2")
_POWERS |= dict.fromkeys(("cubic", "cubed", "立方"), "3")
_SCALE_OF_DEGREES = re.compile(r"(?:°|degrees?) ?(?:([CFT])|(?i:([cf])(?:elsius|ahrenheit)))")


def _by_name(table: str) -> dict[str, str]:
    return {name: names[0] for names in map(str.split, table.split(";")) for name in names}


_SYMBOLS = {
    prefix + name: letter + unit
    for prefix, letter in {"": "", **_by_name(_PREFIXES)}.items()
    for name, unit in _by_name(_PREFIXED).items()
} | _by_name(_OTHERS)


def symbol(text: str) -> str | None:
    """Such as `m/s^2`, for "metres per second squared". None if the text is no unit."""
    if degrees := _SCALE_OF_DEGREES.fullmatch(text):
        return f"°{(degrees[1] or degrees[2]).upper()}"
    symbols = []
    for factor in re.split(r" ?/ ?| per ", text):
        if not (match := _FACTOR.fullmatch(factor)):
            return None
        name, written_power = match[3], match[1] or match[2] or match[6]
        # A symbol's letter case matters, and a name's does not.
        word = name.lower().removesuffix("s") if len(name) > 2 else name
        if not (found := _SYMBOLS.get(name) or _SYMBOLS.get(word)):
            return None
        power = match[4] or match[5] or _POWERS.get(written_power)
        symbols.append(found + (f"^{power}" if power else ""))
    return "/".join(symbols)
