"""The value that a sentence gives, if it gives exactly one and does not qualify it."""

import re

from lead_jax.evaluation import notation, statements, units, values
from lead_jax.evaluation.text import bare, sentences, stressed_part

_REASON = re.compile(
    r""",?\ \(?(?:because|since)\b.* | ,\ (?:not|as|which|where|i\.e)\b.* | (?<=\d),?\ with\ .*
    | ^.*,\ (?:so|and\ so|therefore|for\ a\ total\ of)\ """,
    re.VERBOSE,
)
_ASIDE = re.compile(r" \(([a-zA-Z]{2,}[^()]*)\)$")
_QUALIFIER = re.compile(r"\b(?:at (?:least|most)|below 0|or (?:more|less|so)|maximum|minimum)$")
_ABOUT = re.compile(
    r"""\b(?:about|approximately|approx\.?|around|roughly|exactly|only|just|indeed|therefore
    |equal\ to|a\ total\ of)\ """,
    re.IGNORECASE | re.VERBOSE,
)
UNSURE = re.compile(
    r"""\b(?:not|no|never|neither|nor|without|cannot|or|either|between(?=\ \d)|maybe|perhaps
    |possibly|might|could|if|unless|whether|suppose|assum\w+|doubt|unlikely|except)\b
    | anything\ but | n't | \? | [不没或]""",
    re.IGNORECASE | re.VERBOSE,
)
_LINK = re.compile(
    r"\b(?:is|are|was|were|be|equals|gives|get|goes|says|reads|shows)\b:? |是(?:一[个种])?|[为有]"
)
_LONE_NUMBER = re.compile(r"(?<![\w.^{/:\\-])(?<!\d,)-?\d+(?:[./:]\d+)*+(?![\w}^/-])")
_BOUND = re.compile(
    r"""(?: \b(?:than|least|most|over|under|above|below|to|almost|nearly|before|after|since|until
             |from|beyond|within|past|exceeds?|step|figure) | [<>] | \\[lg]eq )\ $""",
    re.IGNORECASE | re.VERBOSE,
)
_ARITHMETIC = re.compile(
    r"""[\\^*+=<>!] | \d\ ?- | [^\x00-\x7f°€£¥Ω]
    | \b(?:half|halves|twice|double|triple|plus|minus|root|squared|cubed|power|divided|multiplied
          |negative|(?:third|quarter|fifth|tenth|hundred|thousand|[mb]illion|dozen)s?)\b
    | \d\ (?:times|more|less|fewer|before|after|to\ \d|out\ of|[b-z]\b(?<![mgsh]))""",
    re.IGNORECASE | re.VERBOSE,
)
_WORKED_SUM = re.compile(r"(?<![\w.])[\d(][\d\s.()+*/x%-]{0,200}=[^=]*$")
FILLER = {*"the a an is are it this that there in of image picture photo side one".split()}  # noqa: SIM905
_MOST_WORDS = 12


def first_sentence(phrase: str) -> str:
    """In standard spelling, without its reasons and asides."""
    sentence = _REASON.sub("", notation.standard(sentences(phrase)[0])).rstrip(", ")
    if not (aside := _ASIDE.search(sentence)) or UNSURE.search(aside[1]):
        return sentence
    unit = aside[1].removeprefix("in ")
    is_kept = units.symbol(unit) or _QUALIFIER.search(unit)
    return sentence[: aside.start()] + (f" {unit}" if is_kept else "")


def value_in(phrase: str, question: str = "") -> str | None:
    """A number or an expression, with its unit."""
    sentence = _ABOUT.sub("", first_sentence(phrase))
    if values.is_value(sentence) and not _LINK.search(sentence):
        return _asked_for(sentence, question)
    if UNSURE.search(sentence) or _QUALIFIER.search(sentence) or statements.declines(sentence):
        return None
    *before, ending = map(str.strip, _LINK.split(sentence))
    if before and not any(x[:1].isdecimal() for x in before[1:]) and values.is_value(ending):
        unit = before[-1].rstrip(",").rpartition(" in ")[2]  # "the length in metres is 5"
        is_named = " in " in before[-1] and units.symbol(unit) and not values.parse(ending).unit
        return _asked_for(ending, question) + (f" {unit}" if is_named else "")
    stressed = stressed_part(sentences(phrase)[0])
    if stressed and not _BOUND.search(bare(phrase.partition("**")[0]) + " "):
        return value_in(stressed)
    if (worked := _WORKED_SUM.search(sentence)) and values.is_value(worked[0]):
        return worked[0]
    numbers = [x for x in _LONE_NUMBER.finditer(sentence) if not _is_bound(x)]
    if len({x[0] for x in numbers}) != 1 or _ARITHMETIC.search(sentence):
        return None
    return numbers[0][0] + _unit_at(sentence[numbers[0].end() :])


def _is_bound(number: re.Match[str]) -> bool:
    return bool(_BOUND.search(number.string, max(number.start() - 10, 0), number.start()))


def _asked_for(value: str, question: str) -> str:
    """`x + y = 5` gives 5 to a question about x + y."""
    left, equals, right = value.partition("=")
    left, question = left.replace(" ", ""), question.replace(" ", "")
    is_asked = equals and len(left) > 1 and left in question and f"{left}=" not in question
    return right.strip() if is_asked else value


def _unit_at(text: str) -> str:
    """The unit, or else the noun, that a text starts with."""
    following = re.split(r"[,;.]\s|$", text)[0].split()
    for count in range(min(len(following), 4), 0, -1):
        if (name := " ".join(following[:count])) != "in" and units.symbol(name):
            return f" {name}"
    noun = following[0] if following and following[0].isalpha() else ""
    return f" {noun}" if noun and noun not in FILLER and values.is_value(f"1 {noun}") else ""


def words_in(phrase: str, question: str = "") -> list[str]:
    """What a short sentence may give as its answer: all, its ending, or its new or bold words."""
    sentence = first_sentence(phrase)
    if not sentence or statements.declines(sentence):
        return []
    if UNSURE.search(sentence) or len(sentence.split()) > _MOST_WORDS + len(question.split()):
        return [sentence]
    asked = {*re.findall(r"\w+", question.lower())} | FILLER
    new = " ".join(word for word in sentence.split() if word.lower() not in asked)
    *before, ending = _LINK.split(sentence)
    ending = ending.strip(" '\"") if len(before) == 1 else ""
    stressed = notation.standard(stressed_part(sentences(phrase)[0]) or "")
    return [*filter(None, (sentence, ending, question and new, stressed))]


def is_short_and_sure(sentence: str, gold: str) -> bool:
    short = len(sentence.split()) <= _MOST_WORDS + len(gold.split())
    return short and not re.search(r"\b(?:cannot|can't|unable|or)\b", sentence.lower())
