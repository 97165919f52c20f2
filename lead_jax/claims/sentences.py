"""Mask what is not prose within a line, and split the line into sentences."""

import re
from collections.abc import Iterator

from lead_jax.claims.tokens import PADDING, PLACEHOLDER

_TERMINAL_ESCAPE = re.compile(rf"\x1b{PADDING}*+\[[0-?]{{0,40}}+[@-~]")
_ZERO_WIDTH = re.compile(r"[\u200b-\u200f\u2060\ufeff]")
_INLINE_MARKUP = re.compile(
    r"""(?P<ignored> </?[A-Za-z_|][\w|-]{0,40}+\ ?/?> | \]\([^()\s]{0,500}+\) | &\w{2,8};
        | \[[ xX]\] | \\(?:boxed|text\w*+) | \b(?:e\.g|i\.e|vs|approx|Mrs?|Dr)\. )
    | (?P<address> \b(?:https?://|www\.)\S*[\w/]
        | (?<![\w./-])[\w./-]{1,200}\.(?:jpe?g|png|gif|webp|pdf|txt|json|com|org)\b )
    | (?P<code> <[A-Za-z][\w-]{0,40}+\s[^<>=]{0,40}+=[^<>]{0,500}+>
        | `(?=[^`]{0,200}[=(){}<>/\\.][^`\s])[^`]{1,200}+`
        | \$\$?(?=[^\s\d])[^$]{1,200}+\$\$? | \\\(.{0,200}?\\\) | \\\[.{0,200}?\\\] | \\[a-zA-Z]++ )
    """,
    re.VERBOSE,
)
# A mark after a digit opens nothing, as in 24" monitor. The last quotation may be unfinished.
_QUOTATION = re.compile(
    r"""(?<!\w) (?: ["“] (?=\S) (?P<double>[^"“”]{1,300}+) (?:["”]|\Z)
                  | ['‘] (?=\w) (?P<single>(?:[^'‘’]|['’](?=\w)){1,100}+) ['’] )""",
    re.VERBOSE,
)
WRITING_CUE = re.compile(
    r"""\b(?: read(?:s|ing)? | say(?:s|ing)? | stat(?:es|ing) | written | printed | spell\w+
      | label\w* | (?:en)?title[ds]? | named? | marked | (?<!image\ )display\w* | inscri\w+
      | engraved | words? | texts? | letter\w* | phrases? | messages? | slogans? | signs? | signage
      | logos? | brand\w* | banners? | posters? | stickers? )\b""",
    re.VERBOSE | re.IGNORECASE,
)
_UNQUOTED_WRITING = re.compile(
    r"""\b(?:sign|banner|label|poster|text|billboard|sticker|plaque)s?\ (?:that\ |which\ )?
    (?:reads?|says?|reading|saying)\ (?P<words>[^.,;!?"“'‘]++)""",
    re.VERBOSE | re.IGNORECASE,
)
_SENTENCE = re.compile(r"(?=\S)(?:[^.!?…。！？]|[.!?](?=[a-z\d]))*+[.!?…。！？]*+[\"”’')*_]*+")
_CUE_WINDOW, _NOUN_WINDOW = 60, 12  # characters before and after a quotation


def mask_line(line: str) -> tuple[str, list[tuple[int, int]]]:
    """Return `line` at the same length without markup and writing, and the ranges of its code.

    Writing is what a sign in the image says, which names no object in the image.
    """
    line = _TERMINAL_ESCAPE.sub(lambda match: " " * len(match[0]), _ZERO_WIDTH.sub(PADDING, line))
    characters, code_ranges = list(line), []

    def mask_range(start: int, end: int, character: str = PLACEHOLDER) -> None:
        characters[start:end] = character * (end - start)

    for match in _INLINE_MARKUP.finditer(line):
        mask_range(*match.span(), " " if match["ignored"] else PLACEHOLDER)
        code_ranges += [match.span()] if match["code"] else []
    line = "".join(characters)
    for match in _QUOTATION.finditer(line):
        if _is_writing(line, match):
            start, end = match.span(str(match.lastgroup))
            mask_range(start, end - (line[end - 1] in ".!?"))  # that mark may end the sentence
    for match in _UNQUOTED_WRITING.finditer(line):
        mask_range(*match.span("words"))
    return "".join(characters), code_ranges


def split_sentences(line: str) -> Iterator[tuple[int, int]]:
    """Yield the range of each sentence of `line`."""
    for match in _SENTENCE.finditer(line):
        if sentence := match[0].rstrip():
            yield match.start(), match.start() + len(sentence)


def _is_writing(line: str, quotation: re.Match[str]) -> bool:
    """Return whether a quotation is a name or a sign's text, and not a quoted caption."""
    start, end = quotation.span()
    before = re.split(r"(?<=[a-z][.!?])\s", line[max(start - _CUE_WINDOW, 0) : start])[-1]
    if WRITING_CUE.search(before) or WRITING_CUE.match(line[end : end + _NOUN_WINDOW].lstrip()):
        return True
    words = quotation[str(quotation.lastgroup)].split()
    is_name = not any(word[0].islower() for word in words if len(word) > 3)
    return is_name and any(word[0].isupper() for word in words) and before.rstrip()[-1:].isalpha()
