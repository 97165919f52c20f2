"""Group the tokens of a sentence into noun phrases, verbs and function words."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lead_jax.claims import word_classes
from lead_jax.claims.tokens import Token
from lead_jax.claims.word_classes import build_word_set
from lead_jax.claims.words import Entry, NounClass, is_concrete_compound

_BEFORE_BASE_VERB = (
    (word_classes.AUXILIARIES - word_classes.COPULAS - {"has", "have", "had", "having"})
    | word_classes.SUBJECT_PRONOUNS
    | {"who", "which", "never", "to", "them", "him"}
)
_BEFORE_PREPOSITIONAL_TO = build_word_set("next close adjacent attached connected tied due similar")
_OBJECT_STARTS = (word_classes.DETERMINERS | word_classes.OBJECT_PRONOUNS) - {"'s", "such", "all"}
_PAST_TENSE_HOMOGRAPHS = build_word_set("saw left felt")
_PLURAL_VERBS = build_word_set("stand drink wave watch ski perch")
_END = Token("", 0, 0)


class Chunk(NamedTuple):
    """A noun phrase from its first modifier to its head, or any other single token."""

    tokens: Sequence[Token]
    is_noun_phrase: bool = False
    determiner: str = ""  # of a noun phrase
    verb: str | None = None  # the base form of a main verb

    @property
    def word(self) -> str:
        """The last word, which is the head of a noun phrase."""
        return self.tokens[-1].word

    @property
    def is_person_pronoun(self) -> bool:
        return self.word in word_classes.PERSON_PRONOUNS

    @property
    def is_nominal(self) -> bool:
        return self.is_noun_phrase or self.is_person_pronoun

    @property
    def is_definite(self) -> bool:
        return self.determiner in word_classes.DEFINITE_DETERMINERS

    @property
    def is_predicate(self) -> bool:
        is_auxiliary = self.word in word_classes.AUXILIARIES and not self.is_noun_phrase
        return self.verb is not None or is_auxiliary


def parse_chunks(tokens: Sequence[Token]) -> list[Chunk]:
    """Return the chunks of one sentence, in order. A comma between adjectives is dropped."""
    return list(_Chunker(tokens).iterate_chunks())


class _Chunker:
    def __init__(self, tokens: Sequence[Token]) -> None:
        self._tokens = [*tokens, _END, _END]
        self._phrase: list[tuple[Token, Entry]] = []
        self._opener = _END  # the token before `_phrase`, which decides how it is read
        self._expects_verb = False  # whether `_opener` is normally followed by a verb
        self._is_predicate = False  # whether `_phrase` follows a copula
        self._has_verb = False  # whether the clause has had a finite verb
        self._is_joint_subject = False  # whether "and" has joined two phrases before that verb
        self._last_auxiliary_start = max(
            (token.start for token in tokens if token.word in word_classes.AUXILIARIES), default=-1
        )

    def iterate_chunks(self) -> Iterator[Chunk]:
        for index, token in enumerate(self._tokens[:-1]):
            following = self._tokens[index + 1]
            is_verb = token.entry is not None and self._is_verb(token, token.entry, following)
            if token.entry and not is_verb and not self._is_verb_modifier(token):
                if self._is_phrase_start(token, token.entry):
                    yield from self._flush_phrase()
                    self._opener = _END
                self._append_word(token, token.entry)
            elif not self._is_adjective_separator(token, following):
                is_after_phrase = bool(self._phrase)
                yield from self._flush_phrase()
                if token is not _END:
                    yield Chunk([token], verb=token.entry.verb if token.entry else None)
                self._advance_opener(index, is_verb, is_after_phrase)

    def _append_word(self, token: Token, entry: Entry) -> None:
        """Extend the phrase. The head of a compound such as "traffic light" is no adjective."""
        modifier, modifier_entry = self._phrase[-1] if self._phrase else (_END, None)
        is_after_noun = modifier_entry and modifier_entry.noun and not modifier_entry.is_adjective
        if entry.noun and is_after_noun and is_concrete_compound(modifier.word, token.word):
            entry = entry._replace(is_adjective=False)
        self._phrase.append((token, entry))

    def _advance_opener(self, index: int, is_verb: bool, is_after_phrase: bool) -> None:
        token, previous = self._tokens[index], self._tokens[index - 1]
        if (token.is_adverb or token.word == "not") and not is_after_phrase:
            return  # "does not really drink" is read as "does drink"
        is_coordinated = token.word in word_classes.COORDINATORS and not is_after_phrase
        if is_coordinated and self._opener.entry and self._opener.entry.verb:  # "to sit and watch"
            self._expects_verb = self._opener.word == self._opener.entry.verb
        elif token.word == "to":
            self._expects_verb = previous.word not in _BEFORE_PREPOSITIONAL_TO
        elif token.word == "that" or (token.is_adverb and token.entry) or token.word == "also":
            self._expects_verb = is_after_phrase
        else:
            self._expects_verb = token.word in _BEFORE_BASE_VERB
        if token.word == "and":
            self._is_joint_subject = is_after_phrase and not self._has_verb
        if token.word in word_classes.CLAUSE_BOUNDARIES or token.word == "and":
            self._has_verb = False
        elif token.word in word_classes.AUXILIARIES or (is_verb and not _is_participle(token)):
            self._has_verb = True
        if not (is_coordinated and self._is_predicate):
            self._is_predicate = token.word in word_classes.COPULAS and previous.word != "there"
        self._opener = token

    def _is_verb(self, token: Token, entry: Entry, following: Token) -> bool:
        if not entry.verb:
            return False
        if self._phrase:
            return self._is_verb_after_phrase(token, entry, following)
        if self._opener.is_determiner:
            return False
        if self._expects_verb:
            return not (entry.is_plural and self._opener.word == "to")
        if not self._is_predicate and is_concrete_compound(token.word, following.word):
            return False  # "on cutting boards"
        is_gerund = _is_participle(token) and following.entry is not None  # "drawing attention"
        has_other_reading = entry.noun or _is_base_adjective(token, entry)
        return following.word in _OBJECT_STARTS or is_gerund or not has_other_reading

    def _is_verb_after_phrase(self, token: Token, entry: Entry, following: Token) -> bool:
        takes_object = following.word in _OBJECT_STARTS
        last_token, last_entry = self._phrase[-1]
        if not last_entry.noun:  # "a large parked truck"
            return takes_object and not self._opener.is_determiner
        lacks_verb = not self._has_verb and token.start > self._last_auxiliary_start
        if self._is_joint_subject and lacks_verb and token.word in _PLURAL_VERBS:
            return following.word.isalpha()  # "a house and a tree stand on the grass"
        is_compound = entry.noun is not None and is_concrete_compound(last_token.word, token.word)
        if is_compound and not entry.is_plural:
            return False
        if takes_object or token.word in _PAST_TENSE_HOMOGRAPHS:
            return True
        if not entry.noun:
            is_attributive = last_entry.is_adjective and token.word.endswith(
                "ed"
            )  # "light colored"
            return not (is_attributive or _is_base_adjective(token, entry))
        if following.word in word_classes.AUXILIARIES:
            return False
        is_singular = self._opener.word in word_classes.SINGULAR_DETERMINERS
        is_definite = self._opener.word in word_classes.DEFINITE_DETERMINERS
        requires_verb = is_singular or (is_definite and lacks_verb)
        if last_entry.is_adjective:  # "a remote lies there", but "an orange sports car"
            is_common_verb = requires_verb and entry.verb in word_classes.COMMON_VERBS
            return entry.is_plural and (is_common_verb or (is_singular and not following.entry))
        if last_entry.is_plural:  # "two dogs drink", but "a sports ball"
            is_subject = last_entry.noun_class is NounClass.OBJECT and not is_singular
            return is_subject and not entry.is_plural and following is not _END
        if is_compound or not entry.is_plural:
            return False
        # "A dog drinks" and "the dog drinks from it", but "the dog bowls are empty".
        return entry.verb in word_classes.COMMON_VERBS or requires_verb

    def _is_verb_modifier(self, token: Token) -> bool:
        """Return whether `token` is an adverb outside a noun phrase, unlike "a brightly lit"."""
        if self._phrase:
            return token.is_adverb and self._phrase[-1][1].noun is not None
        return token.is_adverb and not self._opener.is_determiner

    def _is_phrase_start(self, token: Token, entry: Entry) -> bool:
        """Return whether an adjective follows a complete noun, as in "gives dogs fresh water"."""
        if not self._phrase or entry.noun or token.word in word_classes.COLORS:
            return False
        last_entry = self._phrase[-1][1]
        return last_entry.noun_class is NounClass.OBJECT and not last_entry.is_adjective

    def _is_adjective_separator(self, token: Token, following: Token) -> bool:
        """Return whether `token` is the comma of "a large, white plate" or a similar "and"."""
        if token.word not in word_classes.COORDINATORS or not (self._phrase and following.entry):
            return False
        last_entry = self._phrase[-1][1]
        is_ambiguous = last_entry.is_adjective and not last_entry.is_plural
        is_adjective_next = not (following.entry.noun or following.word.endswith("ing"))
        return not last_entry.noun or (is_ambiguous and is_adjective_next)

    def _flush_phrase(self) -> Iterator[Chunk]:
        """Yield the pending words: a noun phrase up to its head, and the rest singly."""
        phrase, self._phrase = self._phrase, []
        head_end = len(phrase)
        while head_end and not self._is_head(phrase, head_end - 1):
            head_end -= 1
        tokens = [token for token, _ in phrase]
        if head_end:
            determiner = self._opener.word if self._opener.is_determiner else ""
            yield Chunk(tokens[:head_end], True, determiner)
        yield from (Chunk([token]) for token in tokens[head_end:])

    def _is_head(self, phrase: list[tuple[Token, Entry]], index: int) -> bool:
        """Return whether a word is a noun here: "an orange" is an object, "is orange" is not."""
        token, entry = phrase[index]
        if not (entry.is_known or entry.noun):  # its suffix may mislead, as in "a brolly"
            return self._opener.is_determiner and not any(x.noun for _, x in phrase[-2:])
        if index and _is_listed_color(token, phrase[index - 1][0]):
            return False
        if not entry.noun or entry.is_plural or not entry.is_adjective:
            return entry.noun is not None
        if self._opener.is_determiner:
            return True
        is_list_item = self._opener.word in ("and", "or") or not self._opener.word.isalpha()
        return is_list_item and not self._is_predicate


def _is_listed_color(token: Token, previous: Token) -> bool:
    """Return whether `token` is a color in a list, as in "off-white or cream"."""
    is_after_color = previous.word.rpartition("-")[2] in word_classes.COLORS
    is_coordinated = token.start > previous.end + 1  # the coordinator was dropped
    return is_after_color and is_coordinated and token.word in word_classes.COLOR_OBJECTS


def _is_base_adjective(token: Token, entry: Entry) -> bool:
    """Return whether a verb's base form is also an adjective, as "open" and "clean" are."""
    return entry.is_adjective and token.word == entry.verb


def _is_participle(token: Token) -> bool:
    is_base_form = token.entry is not None and token.entry.verb == token.word
    return not is_base_form and token.word.endswith(("ing", "ed", "en"))
