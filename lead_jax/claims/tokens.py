"""Split a sentence into words and punctuation, with offsets into the original text."""

import re
import unicodedata
from typing import NamedTuple

from lead_jax.claims import word_classes
from lead_jax.claims.words import Entry, get_entry

PADDING = "\N{SOFT HYPHEN}"  # ignored within a word; keeps the offsets after a decoded escape
PLACEHOLDER = "\N{OBJECT REPLACEMENT CHARACTER}"  # replaces text that is not read

_LATIN = "A-Za-zÀ-ÖØ-öø-ɏḀ-ỿ"
_WORD = re.compile(rf"(?=.{{2,40}}$)[{_LATIN}]+(?:-[{_LATIN}]+)*")
# A word ends before "n't", and within "trafficLight", "dog1" and "2dogs".
_BREAK = r"[Nn]['’][Tt]\b|(?<=[a-z]{2})[A-Z]|(?<=[a-z]{3})\d|(?<=\d)[a-z]{3}"
_STEM = rf"[{_LATIN}\d](?:(?!{_BREAK})[{_LATIN}\d{PADDING}\u0300-\u036f])*"
_TOKEN = re.compile(
    rf"""(?i: no[ ]one\b(?!-) | can(?=not\b) | n['’]{PADDING}*t\b
        | (?<=\w)['’]{PADDING}*(?:s|re|ve|ll|d|m)\b | (?<=s)['’](?=[ ][a-z]) )
    | {_STEM}(?:-{_STEM})*
    | [Α-ωµº](?![Α-ώ])                      # a symbol, as in a formula
    | (?P<non_latin>[^\W\d_{_LATIN}]+)
    | {PLACEHOLDER}+
    | [^\s*_~`"“”'‘’{PADDING}]              # emphasis and quotation marks are dropped""",
    re.VERBOSE,
)
_NORMALIZED_WORDS = {"n't": "not", "ca": "can", "wo": "will", "no one": "no-one", "'": "'s"}
_BEFORE_CONTRACTED_IS = word_classes.build_word_set("it that there here he she what who")
_BEFORE_NOUN_CAN = word_classes.build_word_set("a the trash garbage soda beer tin watering spray")


class Token(NamedTuple):
    word: str  # in lowercase, with contractions expanded
    start: int
    end: int
    is_capitalized: bool = False
    is_non_latin: bool = False
    entry: Entry | None = None  # None unless it may be a noun, a verb or an adjective

    @property
    def is_determiner(self) -> bool:
        return self.word in word_classes.DETERMINERS or self.word[:1].isdigit()

    @property
    def is_adverb(self) -> bool:
        is_derived = self.entry is not None and not self.entry.noun and self.word.endswith("ly")
        return is_derived or self.word in word_classes.ADVERBS


def tokenize_range(text: str, start: int, end: int) -> list[Token]:
    """Return the tokens of `text[start:end]`."""
    tokens = list[Token]()
    for match in _TOKEN.finditer(text, start, end):
        word = unicodedata.normalize("NFC", match[0].replace(PADDING, "").replace("’", "'").lower())
        word = _NORMALIZED_WORDS.get(word, word)
        previous = tokens[-1].word if tokens else ""
        if word == "'s" and previous in _BEFORE_CONTRACTED_IS:
            word = "is"
        is_content = word not in word_classes.FUNCTION_WORDS and bool(_WORD.fullmatch(word))
        is_content = is_content or (word == "can" and previous in _BEFORE_NOUN_CAN)
        entry = get_entry(word) if is_content else None
        is_non_latin = bool(match["non_latin"])
        tokens.append(Token(word, *match.span(), match[0][0].isupper(), is_non_latin, entry))
    return tokens
