"""One spelling for what people and models write in many: numbers and signs."""

import functools
import re
import unicodedata
from fractions import Fraction

from lead_jax.evaluation.text import bare

_SMALL = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen
fifteen sixteen seventeen eighteen nineteen"""
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_NUMBER_WORDS = {word: n for n, word in enumerate(_SMALL.split())}
_NUMBER_WORDS |= {word: 10 * n for n, word in enumerate(_TENS.split(), start=2)}
_NUMBER_WORD = re.compile(
    rf"""\b(?<![-\\])(?:({"|".join(_TENS.split())})[-\ ](?=(?:{"|".join(_SMALL.split()[1:10])})\b))?
    ({"|".join(_NUMBER_WORDS)})\b(?!-)""",
    re.IGNORECASE | re.VERBOSE,
)
_PRONOUN = re.compile(r"\b(?:this|that|the|no|which|each|any|\w+est) $", re.IGNORECASE)
_CHINESE_DIGITS = {**{x: n for n, x in enumerate("零一二三四五六七八九")}, "两": 2}
_CHINESE_DIGIT = f"[{''.join(_CHINESE_DIGITS)}]"
_CHINESE_NUMBER = re.compile(
    rf"(?:^|(?<=[有共是为负]))(?:({_CHINESE_DIGIT})?(十))?({_CHINESE_DIGIT})?(?=[个只条张次人]|\.?$)"
)
_SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9}
_SCALES |= {"trillion": 10**12, "万": 10**4, "亿": 10**8}

_SIGNS = str.maketrans(
    {"×": r"\times ", "·": r"\cdot ", "÷": r"\div ", "π": r"\pi ", "∞": r"\infty ", "±": r"\pm "}
    | {"≤": r"\leq ", "≥": r"\geq ", "≠": r"\neq ", "∪": r"\cup ", "∠": r"\angle ", "º": "°"}
    | dict.fromkeys("−–—‐‑", "-")
)
_UNICODE = (
    (r"[¼-¾⅐-⅞]", lambda x: " " + unicodedata.normalize("NFKC", x[0]).replace("⁄", "/")),
    (r"[⁻⁰¹²³⁴-⁹]+", lambda x: f"^{{{unicodedata.normalize('NFKC', x[0])}}}"),
    (r"√(?=\{)", r"\\sqrt"),
    ("√|根号", "sqrt"),
    ("负", "-"),
    ("[℃℉]", lambda x: unicodedata.normalize("NFKC", x[0])),
)
# Each rule runs only where the text holds its cue.
_TYPED = (
    ("\\", r"\*?\s*(?:\^\s*(?:\{\s*\\circ\s*\}|\\circ)|\\degree)", "°"),
    ("\\", r"\\[dt]frac", r"\\frac"),
    ("\\", r"\\(le|ge|ne)(?:q|qslant)?(?![a-z])", r"\\\1q "),
    ("\\Omega", r"\\Omega", "Ω"),
    (".", r"(?i)(?<=\d) ?([ap])\.m\b\.?", r" \1m"),
    ("(", r"^([A-Z]'?) ?(?=\([^()]*,)", r"\1="),  # a point's name
    ("\\approx", r"\\approx", "≈"),
    ("\\%", r"\\%", "%"),
    ("=", r"([<>!])=", lambda x: {"<": r"\leq ", ">": r"\geq ", "!": r"\neq "}[x[1]]),
    ("{", r"\s*(\{)\s*|\s+(\})", r"\1\2"),
    ("{,}", r"\{,\}", ","),
    (
        ",",
        r"(?<![\d.,(\[{])\d{1,3}(?:,\d{3})+(?![\d]|,\d)|(?<=frac\{)[\d,]+",
        lambda x: x[0].replace(",", ""),
    ),
    (" ", r"(?<![\d.,])\d{1,3}(?: \d{3})+(?![\d/])", lambda x: x[0].replace(" ", "")),
    ("/", r"(?<=\d) / (?=\d)", "/"),
    ("/", r"\b(\d+) +(\d+)/(\d+)", r"\1\\frac{\2}{\3}"),
    ("pi", r"(?<![\\a-z])pi\b", r"\\pi "),
    ("sqrt", r"(?<!\\)sqrt ?(?:\(([^()]*)\)|(\d+(?:\.\d+)?|\w))", r"\\sqrt{\1\2}"),
    ("^", r"\s*\^\s*", "^"),
    ("- ", r"(?:^|(?<=[=(\[,])|(?<=[=,] )|(?<=is ))- +(?=[\d.\\])", "-"),
    ("negative ", r"\bnegative (?=\d)", "-"),
    ("minus ", r"(?:^|(?<=is ))minus (?=\d)", "-"),
)
_PRICE = re.compile(r"(\\)?\$ ?(\d(?:(?:[\d,./]|\{,\})*\d)?(?: [mb]illion)?)(?: dollars)?")
_UNSIGNED = r"(?:\d{1,60}(?:\.\d{1,60})?|\.\d{1,60})"
_NUMBER = re.compile(
    rf"""([-+]?)(?: ({_UNSIGNED}(?:[eE][-+]?\d\d?)?)(?:/({_UNSIGNED}))?
                  | (\d{{0,60}})\ ?\\frac\{{({_UNSIGNED})\}}\{{({_UNSIGNED})\}} )
    (?:\ ?({"|".join(_SCALES)}))?""",
    re.VERBOSE,
)


@functools.lru_cache(4096)
def standard(text: str) -> str:
    """In LaTeX's signs and in digits, with no markup and no full stop."""
    if signs := text.count("$"):  # one that is escaped, or alone, is no delimiter
        text = _PRICE.sub(lambda x: f"{x[2]} dollars" if x[1] or signs == 1 else x[0], text)
    text = bare(text)
    if not text.isascii():
        text = _CHINESE_NUMBER.sub(_chinese_number, text)
        for pattern, replacement in _UNICODE:
            text = re.sub(pattern, replacement, text)
        text = text.translate(_SIGNS)
        text = re.sub(r"([€£¥]) ?([\d.,]*\d)", r"\2 \1", text)
    text = _NUMBER_WORD.sub(_english_number, text)
    for cue, pattern, replacement in _TYPED:
        if cue in text:
            text = re.sub(pattern, replacement, text)
    text = " ".join(text.split()).rstrip(". ")
    return text[1:-1] if len(text) > 2 and text[0] == text[-1] and text[0] in "'\"" else text


def _english_number(match: re.Match[str]) -> str:
    text, start = match.string, match.start()
    if match[0].lower() == "one" and (
        _PRONOUN.search(text, max(start - 12, 0), start) or text.startswith(" of ", match.end())
    ):
        return match[0]
    return str(sum(_NUMBER_WORDS[word.lower()] for word in match.groups() if word))


def _chinese_number(match: re.Match[str]) -> str:
    tens = _CHINESE_DIGITS.get(match[1], 1) if match[2] else 0
    is_article = match.string.endswith("是一个", 0, match.end() + 1)
    return (
        match[0]
        if is_article or not match[0]
        else str(10 * tens + _CHINESE_DIGITS.get(match[3], 0))
    )


@functools.lru_cache(4096)
def number(text: str) -> Fraction | None:
    """The value of a decimal, a fraction or a mixed number, in standard spelling."""
    if not (match := _NUMBER.fullmatch(text)):
        return None
    sign, plain, divisor, whole, numerator, denominator, scale = match.groups()
    if not (below := Fraction(divisor or denominator or 1)):
        return None
    value = (int(whole or 0) + Fraction(plain or numerator) / below) * _SCALES.get(scale, 1)
    return -value if sign == "-" else value
