"""Tell an English sentence from one in another language.

Character n-gram classifiers take most short English texts, such as "A dog.", for another
language, so this counts the words that the lexicon knows instead.
"""

from collections.abc import Sequence

from lead_jax.claims import word_classes
from lead_jax.claims.tokens import Token
from lead_jax.claims.word_classes import build_word_set

# Articles, copulas and negations of the most frequent languages in the Latin script.
_FOREIGN_FUNCTION_WORDS = build_word_set("""un une una uno le les el los las il gli uma ein eine
    einen einem der das dem een het est sont ist sind und avec dans sur nicht kein keine nein""")
_FOREIGN_HOMOGRAPHS = build_word_set("die den con sin hay pour par dos um op met")
# English function words that are as frequent in another language.
_SHARED_WORDS = build_word_set("a an in no on i is so do as me was am to her we for")
_STRONG_SCORE = 3  # enough on its own
_MAX_SHORT_WORD_LENGTH = 3  # an unknown word this short is most likely a function word


def is_foreign(tokens: Sequence[Token]) -> bool:
    """Return whether the evidence for another language outweighs that for English.

    A few unknown words are not enough, since they may be rare nouns or names.
    """
    scores = [_score_token(token, is_initial=index == 0) for index, token in enumerate(tokens)]
    separator_count = sum(token.word == "," for token in tokens)  # a list has no function words
    foreign_score = sum(score for score in scores if score > 0)
    return foreign_score >= _STRONG_SCORE and sum(scores) > separator_count


def _score_token(token: Token, is_initial: bool) -> int:
    """Return evidence for another language as a positive score, and for English as a negative."""
    if token.is_non_latin:
        return _STRONG_SCORE
    if token.entry is None:
        is_english = token.word in word_classes.FUNCTION_WORDS and token.word not in _SHARED_WORDS
        return -2 if is_english and token.word.isalpha() else 0
    if token.is_capitalized and not is_initial:  # a name, as in "Los Angeles"
        return -1 if token.entry.is_known else 0
    if token.word in _FOREIGN_FUNCTION_WORDS:
        return _STRONG_SCORE
    if token.entry.is_known:
        return 1 if token.word in _FOREIGN_HOMOGRAPHS else -1
    return 2 if len(token.word) <= _MAX_SHORT_WORD_LENGTH else 1
