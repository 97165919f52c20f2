"""Select the words of a noun phrase that name a physical object."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from lead_jax.claims import word_classes
from lead_jax.claims.phrases import Chunk
from lead_jax.claims.tokens import Token
from lead_jax.claims.word_classes import build_word_set
from lead_jax.claims.words import NounClass, get_compound_rating, is_concrete_compound

_MAX_NAME_WORDS = 3
_IDIOM_RATING = 3.0  # an expression rated lower, such as "bucket list", does not imply its modifier
# Figurative uses, which start or end with a phrase's head.
_IDIOM_START = re.compile(
    r"(?:signs? of|(?:chain|train) of thought|sea of|field of (?:view|vision)|key to"
    r"|bird 's (?:eye|-))(?!\w)"
)
_IDIOM_ENDING = re.compile(
    r"\b(?:(?:at|towards?|to|from|for|into|fac\w+) the camera|middle ground|(?:in|full) bloom"
    r"|(?:early|late|various|different|center) stages?"
    r"|(?:play\w*|game of|sport of) (?:base|basket|foot|volley|soft)ball)$"
)
_MODEL_NUMBER_OR_EMOJI = re.compile(r"[a-z]+-?\d[\w-]*|[\u2600-\u27bf\U0001f300-\U0001faff]")
# An object if counted or in a compound ("a light", "street light"), but not in "natural light".
_COUNT_ONLY_NOUNS = build_word_set("light control figure character treat safe signal")
# An object only in a rated compound: "parking meter", "picture frame", "bus stop".
_COMPOUND_ONLY_NOUNS = build_word_set("meter frame lot line stop goal note top")
_BEFORE_PLACE_NAMES = build_word_set("in at from")
_COLOR_STEMS = ("color", "colour", "hue", "tone", "shade")  # "a cream color" implies no cream
# Before these, "orange" is the fruit.
_FRUIT_PARTS = build_word_set("slice segment wedge half peel fruit")
# Before a noun that is no object, each names a sport or a kind: "baseball game", "key point".
_NON_IMPLYING_MODIFIERS = build_word_set("baseball basketball football volleyball key city water")
# Each means the image itself, unless its context shows that it is an object in the image.
_PICTURE_NOUNS = build_word_set("picture photo photograph frame")
_PICTURE_MODIFIERS = build_word_set("framed hanging wooden metal")
_PICTURE_LOCATION = re.compile(
    r"(?:of (?:\S+ ){1,2}hangs|(?:(?:is|are|that|which) )*(?:hangs?|hanging|hung|mounted|pinned"
    r"|(?:(?:sits?|stands?|rests?|lies?|leans?) )?(?:on|against) (?:the|an?) "
    r"(?:wall|shelf|desk|table|dresser|nightstand|mantel|counter|door|fridge|refrigerator)))"
)
_BEFORE_PHYSICAL_PICTURE = build_word_set(
    "with has have hold holds holding contains includes near beside under above below behind"
)
# Classed as no object, but when counted each may be one: "an iron", "a red top", "two notes".
_AMBIGUOUS_COUNT_NOUNS = build_word_set(
    "cloth cook couple family feather iron lens list marble meter note target team throw top"
)
_COUNT_DETERMINERS = word_classes.DETERMINERS - word_classes.DEFINITE_DETERMINERS
_LOCATION_LOOKAHEAD = 10  # chunks


class ObjectName(NamedTuple):
    tokens: Sequence[Token]
    is_certain: bool  # False if the lexicon cannot tell whether it is an object


def find_object_name(chunks: Sequence[Chunk], index: int) -> ObjectName | None:
    """Return the name of the object in the noun phrase `chunks[index]`, if it has one.

    The name is the head with the nouns before it. If the head is no object, a noun before it may
    be: "a kitchen area" names the kitchen.
    """
    if _is_idiom(chunks, index):
        return None
    phrase, tokens = chunks[index], chunks[index].tokens
    head_end, previous = len(tokens), chunks[index - 1].word if index else ""
    if not (_is_object_head(phrase, previous) or _is_physical_picture(chunks, index)):
        head_end = next((i for i in range(head_end - 1, 0, -1) if _is_implied(tokens, i - 1)), 0)
    if not head_end:
        is_place_name = tokens[-1].is_capitalized and previous in _BEFORE_PLACE_NAMES
        is_uncertain = not is_place_name and (
            _get_noun_class(tokens[-1]) in (NounClass.UNRATED, NounClass.UNCERTAIN)
            or _is_ambiguous_count_noun(chunks, index)
        )
        return ObjectName(tokens[-1:], is_certain=False) if is_uncertain else None
    start = head_end - 1
    first = max(head_end - _MAX_NAME_WORDS, 0)
    while start > first and _is_name_part(tokens[start - 1], tokens[start]):
        start -= 1
    return ObjectName(tokens[start:head_end], is_certain=True)


def is_unknown_name(chunks: Sequence[Chunk], index: int) -> bool:
    """Return whether a model number or an emoji stands for a noun, as in "a PS5 and a 🐶"."""
    has_article = index > 0 and chunks[index - 1].word in ("a", "an", "the")
    if not (has_article and _MODEL_NUMBER_OR_EMOJI.fullmatch(chunks[index].word)):
        return False
    precedes_noun = index + 1 < len(chunks) and chunks[index + 1].is_noun_phrase
    return not (precedes_noun and find_object_name(chunks, index + 1))


def _is_idiom(chunks: Sequence[Chunk], index: int) -> bool:
    before = [token.word for x in chunks[max(index - 2, 0) : index + 1] for token in x.tokens]
    after = [before[-1], *(x.tokens[0].word for x in chunks[index + 1 : index + 3])]
    return bool(_IDIOM_ENDING.search(" ".join(before)) or _IDIOM_START.match(" ".join(after)))


def _is_physical_picture(chunks: Sequence[Chunk], index: int) -> bool:
    """Return whether a phrase is as in "a picture hangs there", and not "a picture of a dog"."""
    phrase = chunks[index]
    *modifiers, head = phrase.tokens
    if not head.entry or head.entry.noun not in _PICTURE_NOUNS:
        return False
    if _PICTURE_MODIFIERS.intersection(x.word for x in modifiers):
        return True
    start = index - bool(phrase.determiner)
    before = chunks[max(start - 2, 0) : start]
    previous = before[-1].word if before else ""
    after = " ".join(x.word for x in chunks[index + 1 : index + _LOCATION_LOOKAHEAD])
    if _PICTURE_LOCATION.match(after):
        return previous not in ("in", "of")  # "the clock in the picture hangs on the wall"
    if phrase.is_definite or not before:
        return False
    is_list_item = previous in (",", "and") and before[0].is_noun_phrase
    return is_list_item or before[0].word == "there" or previous in _BEFORE_PHYSICAL_PICTURE


def _is_ambiguous_count_noun(chunks: Sequence[Chunk], index: int) -> bool:
    """Return whether a phrase is as in "a couple sits", and not "a couple of dogs"."""
    entry = chunks[index].tokens[-1].entry
    is_partitive = index + 1 < len(chunks) and chunks[index + 1].word == "of"
    is_counted = chunks[index].determiner in _COUNT_DETERMINERS and not is_partitive
    return is_counted and entry is not None and entry.noun in _AMBIGUOUS_COUNT_NOUNS


def _get_noun_class(token: Token) -> NounClass:
    return token.entry.noun_class if token.entry else NounClass.NON_OBJECT


def _is_object_head(phrase: Chunk, previous: str) -> bool:
    *modifiers, head = phrase.tokens
    noun_class = _get_noun_class(head)
    if modifiers and head.entry and head.entry.noun in _COMPOUND_ONLY_NOUNS:
        return _is_name_part(modifiers[-1], head) and is_concrete_compound(
            modifiers[-1].word, head.word
        )
    if modifiers and _is_name_part(modifiers[-1], head):
        rating = get_compound_rating(modifiers[-1].word, head.word)
        if head.word in _COUNT_ONLY_NOUNS or (rating and noun_class is NounClass.UNCERTAIN):
            return rating is None or is_concrete_compound(modifiers[-1].word, head.word)
    if head.word in _COUNT_ONLY_NOUNS:
        is_counted = phrase.determiner in word_classes.SINGULAR_DETERMINERS
        return is_counted or not (modifiers or previous.isalpha())
    if noun_class is NounClass.UNRATED:  # a common noun, unless it may be a proper name
        return not head.is_capitalized or phrase.determiner in ("a", "an")
    return noun_class is NounClass.OBJECT


def _is_implied(tokens: Sequence[Token], index: int) -> bool:
    """Return whether a modifier is an object that the phrase implies, as in "pizza slices"."""
    token = tokens[index]
    if _is_fruit(token, tokens[index + 1]):
        return True
    if tokens[index + 1].word.startswith(_COLOR_STEMS):
        return False
    if not token.entry or token.entry.is_adjective or token.word in _NON_IMPLYING_MODIFIERS:
        return False
    rating = get_compound_rating(token.word, tokens[index + 1].word) or _IDIOM_RATING
    return token.entry.noun_class is NounClass.OBJECT and rating >= _IDIOM_RATING


def _is_fruit(modifier: Token, head: Token) -> bool:
    return modifier.word == "orange" and head.entry is not None and head.entry.noun in _FRUIT_PARTS


def _is_name_part(modifier: Token, head: Token) -> bool:
    """Return whether `modifier` classifies `head` ("fire hydrant") and does not describe it."""
    entry = modifier.entry
    if modifier.word in word_classes.CLASSIFYING_ADJECTIVES or _is_fruit(modifier, head):
        return True
    if entry is None or modifier.word in word_classes.NEVER_NOUNS:
        return False
    if entry.noun_class is NounClass.OBJECT and not entry.is_adjective:
        return True
    is_nominal = entry.noun is not None or modifier.word.endswith("ing")  # "cutting board"
    return is_nominal and is_concrete_compound(modifier.word, head.word)
