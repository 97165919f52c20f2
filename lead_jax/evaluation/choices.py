"""The options of a question, and which one a phrase picks."""

import functools
import re
import string
from collections.abc import Mapping
from typing import Any

from lead_jax.evaluation import equality, notation, prose, values
from lead_jax.evaluation.statements import declines
from lead_jax.evaluation.text import bare, sentences, stressed_part

Choices = Mapping[str, str]  # by capital letter

_LABEL = re.compile(r"(?:^|(?<=[\s,;:])|(?<=\\n))(?:\(([A-Za-z])\)|([A-Z])[.:)](?!\w\.))")
_FIRST_LABEL = re.compile(r"A[.:)]|\(a\)")
_HEADING = re.compile(r"(?:options|choices)\s*:", re.IGNORECASE)
_LEADING = re.compile(
    r"""(?i:(?:definitely|clearly|probably|likely|most|therefore|thus|so
              |option|choice|letter|figure|picture)\W+|选项|选)*
    (?: [(\[]([A-Za-z])[)\]] | ([A-Za-z])(?:[.):]?$|[):]|\.\s) | ([B-HJ-Z])(?=[\s,;!(—-])
      | ([A-Z])(?=[(\u4e00-\u9fff])
      | ([AI])(?=[,;!—]|\s+(?:[-–—(]|(?:is|because|since|as)\b)) )""",
    re.VERBOSE,
)
_DISMISSED = re.compile(
    r"""(?:选项|\W*)(?: has\ too | lacks | does(?:\ not|n't) | 错误 | 不[正对]
    | can\ be\ (?:ruled|eliminated|excluded)
    | is\ (?:wrong|incorrect|false|not\ (?:the|correct|right|it)) )""",
    re.VERBOSE,
)
_SEVERAL = re.compile(
    r"[A-Z](?: ?[A-Z])+|"
    r"(?:[Oo]ptions |[Bb]oth )?\(?[A-Z]\)?(?:(?:,? and |, ?| ?[&和] ?)\(?[A-Z]\)?)+"
)
_HEDGE = re.compile(
    r"""(?:\bor\b|\band\b|/|或|^\W*[A-Z]\W*,) (?:\ (?:maybe|perhaps|possibly|also|option))*
    \ ?\(?([A-Z])(?![\w']|(?<=[AI])\ [a-z]{3})""",
    re.VERBOSE,
)
_NAMED = re.compile(
    r"(?<![\w)])\(([A-Za-z])\)|\b(?i:option|choice) ([A-Z])\b|\b(?:is|so) ([A-Z])(?:[.)]|$)"
)
_NEGATED = re.compile(
    r"(?:\b(?:not|no|never|than|neither|nor|without|lacks|except|unlike|instead of)|n't)"
    r"(?: (?:an?|any|the|be|see|look|appear|seem|to|think|it|is|option))* $|不是$",
    re.IGNORECASE,
)


def parse_choices(value: Any) -> Choices:
    """From a list, a dict, or a text such as `(a) x (b) y`, which may follow its question."""
    if isinstance(value, Mapping):
        return {str(letter).upper(): str(text) for letter, text in value.items()}
    if isinstance(value, list):
        labelled = parse_choices("\n".join(map(str, value)))
        plain = dict(zip(string.ascii_uppercase, map(str, value), strict=False))
        return labelled if len(labelled) == len(value) and all(labelled.values()) else plain
    if not (text := _HEADING.split(str(value or ""))[-1]) or not _FIRST_LABEL.search(text):
        return {}
    labels: list[re.Match[str]] = []
    for match in _LABEL.finditer(text):
        letter = (match[1] or match[2]).upper()
        if letter == "A" and len(labels) < 2:
            # In "A. A. B. B." the second A is the first one's text.
            labels = (
                labels if labels and not text[labels[0].end() : match.start()].strip() else [match]
            )
        elif labels and ord(letter) - ord("A") == len(labels):
            labels.append(match)
    ends = [*(label.start() for label in labels[1:]), len(text)]
    texts = (
        text[x.end() : end].strip().split("\n")[0] for x, end in zip(labels, ends, strict=False)
    )
    choices = dict(zip(string.ascii_uppercase, (x.strip(" ,;") for x in texts), strict=False))
    return choices if len(choices) > 1 else {}


def pick(phrase: str, choices: Choices, question: str = "") -> str | None:
    """The option that a phrase names, by its letter or by its text; several as `A, C`."""
    stressed, phrase = stressed_part(sentences(phrase)[0]), bare(phrase)
    if (letter := phrase.strip("(){}<>'\"., ")) in choices:  # it wins over an equal value
        return letter
    if by_text := with_text(phrase, choices):
        return by_text
    sentence = sentences(phrase)[0]
    if several := letters_in(sentence, choices):
        return several
    if (leading := _LEADING.match(phrase)) and (letter := _letter(leading)) in choices:
        rest = sentences(phrase[leading.end() :].lstrip(".,:) "))[0]
        named = with_text(rest.strip("()= "), choices)
        # In "C = 90°" it names an angle, and in "E. coli", with no options known, a genus.
        is_alone = choices[letter] and sum(map(bool, choices.values())) == 1
        if rest.startswith("=") or (is_alone and rest and named != letter):
            return letter if _by_content(rest.lstrip("="), choices, "", None) == {letter} else None
        is_torn = named != letter and (named or hedges(phrase, choices))
        verdict = rest.lower().removeprefix(bare(choices[letter]).lower().rstrip("."))
        return None if is_torn or _DISMISSED.match(verdict) else letter
    if declines(sentence) or hedges(phrase, choices):
        return None
    marked = {_letter(x) for x in _NAMED.finditer(sentence) if _affirmed(x)}
    found = (marked & choices.keys()) or _by_content(sentence, choices, question, stressed)
    return found.pop() if len(found) == 1 else None


def hedges(phrase: str, choices: Choices) -> bool:
    """Whether it offers a second option, as `A (red) or B (blue)` does."""
    leading = _LEADING.match(phrase := bare(phrase))
    at = leading.end() if leading else 0
    head = phrase[:at] + sentences(phrase[at:])[0]
    hedge = _HEDGE.search(head)
    is_reason = hedge and re.search(
        r"\b(?:because|since|as|is|are|has|have)\b", head[at : hedge.start()]
    )
    return bool(hedge and hedge[1] in choices and not (leading and is_reason))


def letters_in(text: str, choices: Choices) -> str | None:
    """`A, C` for a text that is nothing but several letters, such as `AC` or `(C) and (A)`."""
    if not _SEVERAL.fullmatch(text := text.rstrip(". ")):
        return None
    letters = sorted({*re.findall("[A-Z](?![a-z])", text)})
    return ", ".join(letters) if len(letters) > 1 and {*letters} <= choices.keys() else None


def with_text(text: str, choices: Choices) -> str | None:
    """The one option that is written so."""
    equal = [letter for letter, own in choices.items() if _key(own) == _key(text) != ""]
    return equal[0] if len(equal) == 1 else None


def with_value(value: str, choices: Choices) -> set[str]:
    """The options that are worth this: 5/2 does not name the option 5."""
    worths = {letter: notation.standard(text) for letter, text in choices.items()}
    return {
        x for x, worth in worths.items() if values.is_value(worth) and equality.same(worth, value)
    }


def _letter(match: re.Match[str]) -> str:
    return match[match.lastindex or 0].upper()


def _by_content(sentence: str, choices: Choices, question: str, stressed: str | None) -> set[str]:
    wordy = {x: text for x, text in choices.items() if not values.is_value(notation.standard(text))}
    value = prose.value_in(sentence, question) if len(wordy) < len(choices) else None
    return (with_value(value, choices) if value else set()) | _by_text(
        sentence, wordy, question, stressed
    )


def _by_text(sentence: str, choices: Choices, question: str, stressed: str | None) -> set[str]:
    """An option that is only mentioned, with other news after it, is not chosen."""
    sentence = prose.first_sentence(sentence).lower()
    texts = {letter: notation.standard(text).lower() for letter, text in choices.items()}
    mentions = {x: _mention(sentence, text) for x, text in texts.items() if len(text) > 1}
    found = {x: match for x, match in mentions.items() if match}
    # "quarter past" holds "quarter".
    found = {
        x: y for x, y in found.items() if not any(y[0] in z[0] != y[0] for z in found.values())
    }
    if len(found) != 1:
        return {*found}
    ((letter, match),) = found.items()
    known = prose.FILLER | {*re.findall(r"\w+", question.lower())}
    is_last = {*re.findall(r"\w+", sentence[match.end() :])} <= known
    is_chosen = is_last or match.start() == 0 or match[0] == (stressed or "").lower()
    clause = re.split(r", |(?<!anything) but ", sentence[: match.start()])[-1]
    is_dismissed = prose.UNSURE.search(clause) or _DISMISSED.match(sentence, match.end())
    return {letter} if is_chosen and not is_dismissed else set()


def _mention(sentence: str, text: str) -> re.Match[str] | None:
    """Where `text` stands in the sentence as whole words, and is not denied."""
    if text not in sentence:
        return None
    pattern = rf"(?<![a-z\d.-]){re.escape(text)}(?!-?[a-z\d]|[.,/]\d)"
    return next(filter(_affirmed, re.finditer(pattern, sentence)), None)


def _affirmed(match: re.Match[str]) -> bool:
    return not _NEGATED.search(match.string[max(match.start() - 40, 0) : match.start()])


@functools.lru_cache(4096)
def _key(text: str) -> str:
    return re.sub(r"\s|\.$", "", bare(text)).lower()
