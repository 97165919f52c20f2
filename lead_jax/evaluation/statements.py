"""Finding where a text states its answer, and whether it takes that back."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from lead_jax.evaluation.text import BOLD, SENTENCE_END, sentences

_MARKED = re.compile(
    r"\\(?:boxed|fbox)\s*\{|<answer>((?:[^<]++|<(?!/?answer>))*+)(?:</answer>|\Z)", re.IGNORECASE
)
_BETWEEN_BOXES = re.compile(r"(?:[\s$]|\\[()]|\\quad|\\text\{|\})*(,|and|or|, and|, or)[\s$\\(}]*")
_STATEMENT = re.compile(
    r"""\b(?:answer|(?:correct|final|best|right)\ (?:option|choice))s? [*_"\ ]*+
      (?: (?:to\ [^.\n:]{1,80}?\ )?
          (?:is|(?<=s\ )are|(?:would|should|must|seems\ to)\ (?:therefore\ )?be)\b
          [*_\ ]*+ :?
        | [:→] | -\  | (?=\n) )
    | \bI(?:'d|\ would|\ will)?\ (?:choose|select|pick|go\ with|say)\b
    | \b(?=(?-i:[A-H])\)?\ is\ (?:the\ )?(?:correct|best)\b)
    | (?<![^\n])\#{4}\ (?=-?\d[\d,.]*$)
    | 答案\**(?:[是为】:]|应为|应该是)+ | (?:故|所以|因此|应),?选择?:?""",
    re.IGNORECASE | re.VERBOSE,
)
_CUE = re.compile(r"answer|option|choice|correct|best|i[ ']|#|答|选")  # far quicker to rule out
# What comes before or after "answer is" where a text speaks of an answer and does not give it.
_LEAD_IN = re.compile(
    r"""(?: \b(?:this|your|wrong|incorrect|tempting|common|another|other|previous)\ $
          | \b(?:check|verify|confirm)(?:ing)?\ (?:the|our|my)\ $
          | \b(?:if\b[^.\n]*\bwere|I\ thought|whether|why|might\ think)\b[^.\n]*$ )""",
    re.IGNORECASE | re.VERBOSE,
)
_REMARK = re.compile(
    r"(?:\w{3,}ed|given|shown|accurate|correct|consistent) (?:to|on|in|by|from|as|with)\b"
)
_LINE = re.compile(r"(?:\s|[*_]+(?=\s)|-\ (?!\d)|\\\[|\$\$)*+([^\n]{0,500})")
_JSON_VALUE = re.compile(r'(?:"([^"]+)"|(-?[\d.]+))\s*(?:,\s*"|,?$|\})')
_DOUBT = re.compile(
    r"""(?:(?<=[}>])|[.!?\n(,])[\s*$]{0,9}+(?:(?:but|oh|no|hmm+),?\ )?
    (?P<cue> (?: wait | oops | sorry | hold\ on | correction | scratch\ that | actually | no(?=,)
      | I\ (?:was|made|meant|take) | on\ (?:second\ thoughts?|reflection|closer\ \w+)
      | or\ (?:maybe|perhaps|rather|it\ could) | (?:upon|after)\ (?:re\w+|further|closer)
      | th(?:at|is)(?:'s|\ is|\ was|\ can't\ be)\ (?:wrong|a\ mistake|(?<=be\ )right) )\b
      | 等等 | 不对, | 更正 )""",
    re.IGNORECASE | re.VERBOSE,
)
_RETRACTION = re.compile(
    r"""\b(?:wrong|incorrect|mistaken?|error|mis(?:read|counted|calculated)|correction|oops|meant
    |scratch\ that|back|wait,?\ no|no,?\ wait|(?:not|can't\ be)\ (?:right|correct))\b
    | answer\ is\ not\b | 不对 | 更正""",
    re.IGNORECASE | re.VERBOSE,
)
_CONTRAST = re.compile(r"\b(?:however|but)\b|但是|然而", re.IGNORECASE)
_DENIED_BEFORE = re.compile(r"(?:\bnot|n't|rather than|instead of) (?:be )?[$\\(]*$")
_DENIED_AFTER = re.compile(r"[$\\)]* (?:is|was|would be) (?:not|wrong|incorrect)\b")
_DECLINES = re.compile(
    r"""\b(?:cannot|can't|can\ not|don't|do\ not|(?:unable|impossible|no\ way|hard|possible)\ to
          |no\ one\ can)\ (?:be\ )?(?:tell|determine|say|answer|solve|know|provide|see\ images)
    | \bnone\ of\ the\ (?:options|choices|above)
    | \bnot\ (?:\w+\ )?(?:enough|sure|certain|clear)\b | \bun(?:clear|known|certain)\b | 无法""",
    re.IGNORECASE | re.VERBOSE,
)
_PLEASANTRY = re.compile(
    r"""\W*(?: (?:sure|of\ course|certainly)\W*$
      | (?:(?:sure|yes),\ )?I\ (?:can\ help|understand|hope)
      | I\ see\ the\ image | hope\ th | (?:please\ )?let\ me\ know | is\ there\ anything
      | do\ you\ have | feel\ free | one\ moment )\D*$""",
    re.IGNORECASE | re.VERBOSE,
)
_CONCLUSION = re.compile(r"\b(?:so|thus|therefore|hence)\b|所以|因此", re.IGNORECASE)
_PREAMBLE = re.compile(r"#|\W*(?:step \d|1\.$|let\b|first\b)|.*[?:]\W*$", re.IGNORECASE)
_LISTED_OPTION = re.compile(r"^[ (-]*[A-Z][.):] ", re.MULTILINE)
_OPENING_WORD = re.compile(r"\W*(?:yes|no)[.,!]", re.IGNORECASE)
_LONGEST_BOX = 2000  # characters
_SHORT_SENTENCES = 3

type OpeningReader = Callable[[Sequence[str]], str | None]


class Statement(NamedTuple):
    phrase: str
    end: int  # from where the text may take it back


def last_marked(text: str) -> Statement | None:
    """What the last box or answer tags hold. Boxes joined by "and" or "or" are one answer."""
    last = None
    for match in _MARKED.finditer(text):
        if last and match.start() < last.end:
            continue
        phrase = match[1] if match[1] is not None else _braced(text, match.end())
        if not phrase or not phrase.strip():
            continue
        end = match.end() if match[1] else match.end() + len(phrase) + 1
        is_denied = _DENIED_BEFORE.search(text, max(match.start() - 20, 0), match.start())
        if is_denied or _DENIED_AFTER.match(text, end):
            continue
        joint = last and _BETWEEN_BOXES.fullmatch(text, last.end, match.start())
        last = Statement(f"{last.phrase} {joint[1]} {phrase}" if last and joint else phrase, end)
    return last and last._replace(phrase=last.phrase.strip())


def stated(text: str) -> Iterator[Statement]:
    """What follows words such as "Answer:", from the last back."""
    for match in _statements_from_the_end(text):
        phrase = _LINE.match(text, match.end())[1].strip()  # type: ignore[index]
        if quoted := _JSON_VALUE.match(phrase):
            phrase = quoted[1] or quoted[2]
        is_aside = _LEAD_IN.search(text, max(match.start() - 200, 0), match.start())
        is_denial = phrase.lower().startswith("not ") and match[0].rstrip().endswith("is")
        if phrase and not (
            is_aside or _REMARK.match(phrase) or (is_denial and not declines(phrase))
        ):
            yield Statement(phrase, match.end())


def _statements_from_the_end(text: str) -> Iterator[re.Match[str]]:
    end = len(text)
    for line in reversed(text.split("\n")):
        if _CUE.search(line.lower()):
            yield from reversed([*_STATEMENT.finditer(text, end - len(line), end + 1)])
        end -= len(line) + 1


def second_thoughts(text: str, after: int) -> tuple[str, bool] | None:
    """The text that follows a sign of doubt, and whether it calls what came before wrong."""
    if not (doubt := _DOUBT.search(text, after)):
        return None
    opening = " ".join(sentences(text[doubt.start("cue") :])[:2])
    return text[doubt.end() :].lstrip(".!,:- "), bool(_RETRACTION.search(opening))


def objection(text: str, after: int) -> str | None:
    """An answer that is stated after a "but"."""
    contrast = _CONTRAST.search(text, after)
    later = contrast and next(stated(text[contrast.end() :]), None)
    return later.phrase if later else None


def implied(text: str, is_whole: bool, read_opening: OpeningReader | None = None) -> list[str]:
    """Return the phrases that may hold the answer of a text that states none, most reliable first.

    Args:
        is_whole: False if the token limit truncated `text`.
        read_opening: extracts an answer from the sentences of a reply too long to be one phrase.
    """
    parts = [part for part in sentences(text) if not _PLEASANTRY.match(part)]
    parts = [part for part in parts if " | " not in part] or parts or [""]  # tables aside
    if len(parts) == 1:
        return parts if is_whole or parts[0].endswith(".") else _OPENING_WORD.findall(text)[:1]
    last_line = text.rsplit("\n", 1)[-1]
    if _LISTED_OPTION.match(last_line) and len(_LISTED_OPTION.findall(text)) > 1:
        return []
    is_brief = len(parts[0].split()) <= 3 or _OPENING_WORD.match(parts[0])
    is_direct = is_brief or (is_whole and len(parts) <= _SHORT_SENTENCES)
    opening = ["\n".join(parts)] if is_direct and not _PREAMBLE.match(parts[0]) else []
    if read_opening and not _PREAMBLE.match(parts[0]):
        opening += filter(None, [read_opening(parts if is_whole else parts[:-1])])
    if not is_whole or (declines(parts[0]) and not _CONCLUSION.search(parts[-1])):
        return opening
    bold = [
        (span, part) for part in parts for span in BOLD.findall(part) if span != part.strip("*")
    ]
    stressed = [bold[-1][1]] if len({span for span, _ in bold}) == 1 else []
    ending = [last_line] if _LISTED_OPTION.match(last_line.strip("*")) else [parts[-1]]
    concludes = any(map(_CONCLUSION.search, parts[1:][-2:])) or len(parts[-1].split()) == 1
    if is_brief and (_OPENING_WORD.match(parts[0]) or not _CONCLUSION.search(parts[-1])):
        return opening + stressed + ending
    return ending + stressed + opening if concludes else stressed + opening + ending


def declines(sentence: str) -> bool:
    return bool(_DECLINES.search(sentence))


def before_last_statement(text: str) -> str:
    """Up to the sentence that states the answer, or all of it."""
    starts = [match.start() for x in (_MARKED, _STATEMENT) for match in x.finditer(text)]
    if not starts:
        return text
    ends = SENTENCE_END.finditer(text, 0, max(starts))
    return text[: max((end.start() for end in ends), default=0)]


def _braced(text: str, start: int) -> str | None:
    depth = 1
    for brace in re.finditer(r"(?<!\\)[{}]", text[start : start + _LONGEST_BOX]):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return text[start : start + brace.start()]
    return None
