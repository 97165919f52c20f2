"""Decide whether each noun phrase of a sentence is asserted, denied or neither."""

import enum
import re
from collections.abc import Iterator, Sequence

from lead_jax.claims import word_classes
from lead_jax.claims.phrases import Chunk
from lead_jax.claims.word_classes import build_word_set


class Polarity(enum.Enum):
    ASSERTED = enum.auto()
    DENIED = enum.auto()
    UNSTATED = enum.auto()  # as in a question or a condition


class _Scope(enum.Enum):
    """The polarity that a negation gives to a definite and to an indefinite noun phrase."""

    NONE = Polarity.ASSERTED, Polarity.ASSERTED
    DENY_ALL = Polarity.DENIED, Polarity.DENIED  # "does not show the dog"
    DENY_INDEFINITE = Polarity.ASSERTED, Polarity.DENIED  # "is not the dog", "is not a dog"
    SKIP_INDEFINITE = Polarity.ASSERTED, Polarity.UNSTATED  # "is not feeding the dog", "a dog"
    SKIP_ALL = Polarity.UNSTATED, Polarity.UNSTATED  # "no other dogs"


# Each pattern is matched against the words from one chunk on. The first match sets the scope.
_TRIGGER_PATTERNS = {
    _Scope.NONE: r"""not (only|just|merely|simply|many|all|every|to mention|without|help)
        not (clearly|fully|entirely|completely|easily)
        (no|without( a| any)?) (doubt|question|wonder|matter|shortage|lack|denying|mistaking)
        no (more|fewer|less|\S+er) than
        no (there|it|this|that|they|these|those|the|an?|i|he|she|we|you|two)
        (an?|the) no""",
    _Scope.SKIP_ALL: r"""(no|without|not \S+)( any)? (other|additional|more|further)
        (nobody|no-one) else""",
    _Scope.SKIP_INDEFINITE: "unlike",
    _Scope.DENY_ALL: r"""no( \S+)? (signs?|traces?|evidence|indication) of
        without|lack(s|ing|ed)?( of)?|(absence|devoid|free|empty|clear) of""",
    _Scope.DENY_INDEFINITE: r"""no longer|not|never|unable|nor|neither(?= .*\bnor )
        instead of|rather than|missing(?= an? | any )|(no|zero|0)(?= [^\W\d])|nobody|no-one
        unlikely(?= to | that | there | it )|impossible(?= that )|fail(?= to (see|find) )""",
}
_TRIGGER = re.compile(
    "|".join(
        f"(?P<{scope.name}>{'|'.join(map(str.strip, patterns.splitlines()))}) "
        for scope, patterns in _TRIGGER_PATTERNS.items()
    )
)
_CONDITION = re.compile(r"(?:if|whether|unless|not sure|not certain|i doubt) (?!you )")
_ABSENCE_PREDICATE = re.compile(
    r"""(?: (?:not|no\ longer|nowhere|unlikely)
            \ (?:(?:actually|really|currently|to|be|appear|seem)\ )*
            (?: visible | present | shown | seen | pictured | depicted | detected | found
              | (?:there|here|appear|exist)(?=\ (?:\W|$|in\ |at\ all))
              | in\ (?:sight|view)
              | (?:in|part\ of)\ (?:the|this)\ (?:image|picture|photo\w*|scene|frame) )
        | (?:absent|missing)(?=\ (?:\W|$|from\ |in\ )) )\ """,
    re.VERBOSE,
)
_NEGATED_AUXILIARY = re.compile(r"\S+ (?:\w+ly )?(?:not|no|nowhere|unlikely|absent|missing) ")
_CLAUSE_STARTS = word_classes.CLAUSE_BOUNDARIES | word_classes.SUBJECT_PRONOUNS
_QUESTION_OPENERS = build_word_set("is are was were does do did")
_STATEMENT_OPENERS = word_classes.SUBJECT_PRONOUNS | {"there", "that"}
_NEGATIVE_QUANTIFIERS = build_word_set("no nobody no-one zero")
_PERCEPTION_VERBS = build_word_set("""see show contain include depict feature find spot detect
    notice identify observe capture reveal""")
# Negated, each denies an indefinite object: "is not wearing a hat", "does not seem to be a dog".
_DENYING_VERBS = build_word_set("wear hold carry use ride appear seem think believe look say")
_SCOPE_PRESERVING_WORDS = build_word_set("to of like that there able")
_EXEMPLIFIERS = build_word_set("of as like including")
_LOOKAHEAD = 12  # chunks that a pattern may read; a constant keeps the time linear


def compute_polarities(chunks: Sequence[Chunk]) -> list[Polarity]:
    """Return a polarity for each chunk of one sentence. Only those of nominals have a meaning."""
    question_start = _find_question_start(chunks)
    question_polarities = [Polarity.UNSTATED] * (len(chunks) - question_start)
    chunks = chunks[:question_start]
    phrases = ["".join(f"{token.word} " for token in chunk.tokens) for chunk in chunks]
    lookaheads = ["".join(phrases[index : index + _LOOKAHEAD]) for index in range(len(chunks))]
    polarities = _ScopeTracker(chunks, lookaheads).compute_polarities()
    for index in _find_absent_subjects(chunks, lookaheads):
        if polarities[index] is Polarity.ASSERTED:
            polarities[index] = Polarity.DENIED
    for index in _find_conditional_chunks(chunks, lookaheads):
        if polarities[index] is Polarity.DENIED or not chunks[index].is_definite:
            polarities[index] = Polarity.UNSTATED
    return polarities + question_polarities


def _find_question_start(chunks: Sequence[Chunk]) -> int:
    """Return the index at which a question starts, or `len(chunks)` if there is none.

    A statement may precede it: "A man walks a dog, right?".
    """
    words = [chunk.word for chunk in chunks]
    if _QUESTION_OPENERS.intersection(words[:1]):
        return 0
    if "?" not in words[-3:]:
        return len(chunks)
    if not (chunks[0].tokens[0].is_determiner or words[0] in _STATEMENT_OPENERS):
        return 0
    has_predicate = False
    for index, chunk in enumerate(chunks):
        if has_predicate and chunk.word in (",", ";", "—", "–"):
            return index
        has_predicate |= chunk.is_predicate
    return 0


class _ScopeTracker:
    """Follows a negation from its trigger to its first noun phrase, and then along a list."""

    def __init__(self, chunks: Sequence[Chunk], lookaheads: Sequence[str]) -> None:
        self._chunks, self._lookaheads = chunks, lookaheads
        self._scope = _Scope.NONE
        self._trigger_end = 0  # a character offset
        self._has_nominal = False  # whether the scope has reached its first noun phrase
        self._is_quantifier = False  # whether "no" negates the predicate too: "no one wears a hat"
        self._subject_index: int | None = None  # of that "no one"

    def compute_polarities(self) -> list[Polarity]:
        polarities = [Polarity.ASSERTED] * len(self._chunks)
        for index, chunk in enumerate(self._chunks):
            if chunk.tokens[0].start >= self._trigger_end:
                self._match_trigger(index)
            is_in_trigger = chunk.tokens[-1].start < self._trigger_end
            if self._scope is _Scope.NONE or (is_in_trigger and not chunk.is_person_pronoun):
                continue
            if not chunk.is_nominal:
                advance = self._advance_in_list if self._has_nominal else self._advance_in_predicate
                self._scope = advance(index)
            elif [x.word for x in self._chunks[index + 1 : index + 2]] != ["'s"]:
                polarities[index] = self._scope.value[not chunk.is_definite]
                if self._subject_index is not None:  # "no one wears a hat" denies no people
                    polarities[self._subject_index] = Polarity.UNSTATED
                self._has_nominal = True
        return polarities

    def _match_trigger(self, index: int) -> None:
        if not (match := _TRIGGER.match(self._lookaheads[index])):
            return
        tokens = [x for chunk in self._chunks[index : index + _LOOKAHEAD] for x in chunk.tokens]
        self._scope = _Scope[str(match.lastgroup)]
        self._trigger_end = tokens[match[0].count(" ") - 1].end
        self._has_nominal, self._subject_index = False, None
        is_complement = index > 0 and self._chunks[index - 1].word in word_classes.PREPOSITIONS
        self._is_quantifier = tokens[0].word in _NEGATIVE_QUANTIFIERS and not is_complement

    def _advance_in_predicate(self, index: int) -> _Scope:
        """Return the scope after a chunk between the trigger and its first noun phrase."""
        chunk = self._chunks[index]
        if chunk.is_predicate and self._scope is _Scope.SKIP_INDEFINITE:
            # A finite verb starts the main clause: "a man who is not smiling holds a cup".
            return _Scope.NONE if chunk.word.endswith(("s", "are", "were")) else self._scope
        if chunk.verb in _PERCEPTION_VERBS and self._subject_index is None:
            return _Scope.DENY_ALL if self._scope is _Scope.DENY_INDEFINITE else self._scope
        if chunk.verb:
            is_denying = chunk.verb in _DENYING_VERBS and self._scope is not _Scope.SKIP_ALL
            return _Scope.DENY_INDEFINITE if is_denying else _Scope.SKIP_INDEFINITE
        if chunk.word in _SCOPE_PRESERVING_WORDS:
            return self._scope
        if chunk.word in word_classes.PREPOSITIONS:
            self._subject_index = None
            return _Scope.SKIP_INDEFINITE
        is_transparent = chunk.tokens[0].is_determiner or chunk.tokens[0].is_adverb
        is_verbal = chunk.word in word_classes.AUXILIARIES | word_classes.SUBJECT_PRONOUNS
        return self._scope if is_transparent or is_verbal else _Scope.NONE

    def _advance_in_list(self, index: int) -> _Scope:
        """Return the scope after a chunk that follows a noun phrase in the scope."""
        chunk, previous = self._chunks[index], self._chunks[index - 1]
        if chunk.is_predicate and self._is_quantifier and previous.is_nominal:
            self._has_nominal, self._is_quantifier, self._subject_index = False, False, index - 1
            return self._advance_in_predicate(index)
        if chunk.word in _EXEMPLIFIERS and (chunk.word != "as" or previous.word == "such"):
            return _Scope.DENY_INDEFINITE if self._scope is _Scope.DENY_ALL else self._scope
        continues = (
            chunk.word in ("or", "/", "such", "visible")
            or (chunk.tokens[0].is_determiner and not previous.is_nominal)
            or (chunk.word in (",", "and") and self._is_list_separator(index))
        )
        return self._scope if continues else _Scope.NONE

    def _is_list_separator(self, index: int) -> bool:
        """Return whether the comma or "and" at `index` adds an item, and starts no new clause."""
        has_article = False
        for chunk in self._chunks[index + 1 : index + _LOOKAHEAD]:
            if chunk.word in ("or", "nor", "such"):
                return True
            if chunk.word in ("a", "an", "the"):
                has_article = True
            elif not (chunk.is_nominal or chunk.word in (",", "and", "any")):
                return not (has_article or chunk.is_predicate or chunk.tokens[0].is_determiner)
        return not has_article


def _find_absent_subjects(chunks: Sequence[Chunk], lookaheads: Sequence[str]) -> Iterator[int]:
    """Yield the index of each subject of a predicate such as "is not visible".

    In "the driver of the bus is not visible", the bus is no subject.
    """
    subjects, is_complement, is_singular = list[int](), False, False
    for index, chunk in enumerate(chunks):
        if _ABSENCE_PREDICATE.match(lookaheads[index]):
            yield from subjects[-1:] if is_singular else subjects
            subjects = []
        if chunk.is_nominal:
            if index and chunks[index - 1].word == "'s" and subjects[-1:] == [index - 2]:
                subjects.pop()
            subjects += [] if is_complement else [index]
            is_complement = False
        elif chunk.word in word_classes.PREPOSITIONS or chunk.is_predicate:
            is_complement = True
            if chunk.is_predicate:
                is_singular = chunk.word in ("is", "was", "does")
                if chunk.verb or not _NEGATED_AUXILIARY.match(lookaheads[index]):
                    subjects = []
        elif chunk.word in _CLAUSE_STARTS or (
            chunk.word in (",", "and") and not chunks[index - 1].is_nominal
        ):
            subjects, is_complement = [], False


def _find_conditional_chunks(chunks: Sequence[Chunk], lookaheads: Sequence[str]) -> Iterator[int]:
    """Yield the index of each chunk in a clause such as "if there is a dog"."""
    is_conditional = False
    for index, chunk in enumerate(chunks):
        if _CONDITION.match(lookaheads[index]):
            is_conditional = not index or chunks[index - 1].word != "as"
        elif chunk.word == "," or chunk.word in word_classes.CLAUSE_BOUNDARIES:
            is_conditional = False
        if is_conditional:
            yield index
