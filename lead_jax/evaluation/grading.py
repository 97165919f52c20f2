"""Whether an answer is the gold one. What cannot be read for sure stays unread."""

import functools
import itertools
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from lead_jax.evaluation import equality, notation, prose, statements, values
from lead_jax.evaluation.answer import Answer
from lead_jax.evaluation.choices import Choices, hedges, pick
from lead_jax.evaluation.golds import Gold, read_gold
from lead_jax.evaluation.marks import RIGHT, WRONG, unanswered
from lead_jax.evaluation.text import cleaned, sentences
from lead_jax.evaluation.yes_no import as_yes_or_no, read_opening_answer, yes_or_no

_MOST_STATEMENTS = 8
_ASKS_FOR_A_NUMBER = re.compile(r"\b(?:how (?:many|much)|find|calculate|compute)\b|^what", re.I)


class Reading(NamedTuple):
    value: str  # what the text was taken to say
    right: bool


Reader = Callable[[str], Reading | None]


def grade(row: Answer, rounds: bool = False, gold: Gold | None = None) -> tuple[str, str | None]:
    """The verdict, and what was read. With `rounds`, numbers are held to the row's precision."""
    if row.failed or row.answer is None:
        return unanswered(row), None
    gold = gold or read_gold(row)
    # The thinking counts only if it closed, nothing follows it, and it states its answer.
    text, may_imply = cleaned(row.answer or row.thinking or ""), bool(row.answer)
    reply = _Reply(_reader(row, gold, rounds), gold.choices, _build_opening_reader(row, gold))
    if reading := reply.read(text, not row.hit_limit, may_imply):
        return RIGHT if reading.right else WRONG, reading.value
    return unanswered(row), None


class _Reply(NamedTuple):
    """Reads a whole reply, given how to read one phrase."""

    reader: Reader
    choices: Choices
    read_opening: statements.OpeningReader | None

    def read(self, text: str, is_whole: bool, may_imply: bool = True) -> Reading | None:
        """A box or tags outrank a later statement, which outranks the rest, unless taken back."""
        if marked := statements.last_marked(text):
            is_closed = is_whole or marked.end < len(text) or text.endswith(("}", ">"))
            reading = self._within(marked.phrase, is_closed)
            final = marked
        elif stated := next(statements.stated(text), None):
            is_cut = not is_whole and re.search(r"\d$", text) and text.endswith(stated.phrase)
            is_cut = is_cut and len(sentences(stated.phrase)) == 1
            reading = None if is_cut else self.reader(stated.phrase)
            final = stated
        else:
            return self._unstated(text, is_whole) if may_imply else None

        if doubts := statements.second_thoughts(text, final.end):
            return self._reconsidered(reading, *doubts, is_whole)
        if marked and reading and (objection := statements.objection(text, marked.end)):
            other = self.reader(objection)
            return None if other and other.right != reading.right else reading
        if reading or not self.choices or statements.declines(final.phrase):
            return reading
        # A value that is no option is a step of the work, and the letter stands elsewhere.
        others = () if hedges(final.phrase, self.choices) else statements.stated(text)
        return self._first(other.phrase for other in itertools.islice(others, _MOST_STATEMENTS))

    def _within(self, phrase: str, is_whole: bool) -> Reading | None:
        """Tags may hold a whole reply, and a box one value."""
        if statements.last_marked(phrase) or next(statements.stated(phrase), None):
            return self.read(phrase, is_whole)
        return self._unstated(phrase, is_whole)

    def _unstated(self, text: str, is_whole: bool) -> Reading | None:
        reading = self._first(statements.implied(text, is_whole, self.read_opening))
        doubts = statements.second_thoughts(text, 1)
        return self._reconsidered(reading, *doubts, is_whole) if doubts else reading

    def _reconsidered(
        self, reading: Reading | None, rest: str, retracts: bool, is_whole: bool
    ) -> Reading | None:
        if stated := next(statements.stated(rest), None):
            return self.reader(stated.phrase)
        later = self._first(sentences(rest)[-1:] * is_whole)
        if retracts:
            return later
        return None if reading and later and later.right != reading.right else reading

    def _first(self, phrases: Iterable[str]) -> Reading | None:
        return next(filter(None, map(self.reader, filter(None, phrases))), None)


def _build_opening_reader(row: Answer, gold: Gold) -> statements.OpeningReader | None:
    """Only a yes or no is reliable at the start of a long reply; a number may be a first step."""
    texts = (gold.choices.get(text, text) for text in gold.accepted)
    if any(as_yes_or_no(text) or text in ("0", "1") for text in texts):
        return functools.partial(read_opening_answer, question=row.question)
    return None


def _reader(row: Answer, gold: Gold, rounds: bool) -> Reader:
    if gold.choices:
        return lambda x: _reading(_pick(x, gold.choices, row.question), gold.accepted[0])
    readers = [_reader_of(row, text, rounds) for text in gold.accepted]

    def best(phrase: str) -> Reading | None:
        found = [reader(phrase) for reader in readers]
        return next((x for x in found if x and x.right), None) or next(filter(None, found), None)

    return best


def _reader_of(row: Answer, gold: str, rounds: bool) -> Reader:
    question = row.question
    if word := as_yes_or_no(gold):
        return lambda phrase: _reading(yes_or_no(phrase, question), word)
    gold = notation.standard(gold)
    if not values.is_value(gold):
        return functools.partial(_read_words, gold=gold, question=question)
    decimals = _decimals(row, gold) if rounds else None
    read_value = functools.partial(_read_value, gold=gold, question=question, decimals=decimals)
    if gold not in ("0", "1") or _ASKS_FOR_A_NUMBER.search(question):
        return read_value
    # HallusionBench's 1 and 0 are yes and no. Elsewhere, a number in the reply comes first.
    readers: list[Reader] = [read_value, _reader_of(row, ("no", "yes")[int(gold)], rounds)]
    first, second = readers[::-1] if "gt_answer" in row.fields else readers
    return lambda phrase: first(phrase) or second(phrase)


def _pick(phrase: str, choices: Choices, question: str) -> str | None:
    if len(choices) == 2:
        letters = {yes_or_no(text): letter for letter, text in choices.items()}
        if letters.keys() == {"yes", "no"} and (said := yes_or_no(phrase, question)):
            return letters[said]
    return pick(phrase, choices, question)


def _reading(found: str | None, gold: str) -> Reading | None:
    return None if found is None else Reading(found, found == gold)


def _decimals(row: Answer, gold: str) -> int | None:
    precision = re.fullmatch(r"(\d)(?:\.0)?", str(row.first("precision")))
    decimals = re.fullmatch(r"-?\d*\.(\d+)", gold)
    return int(precision[1]) if precision else decimals and len(decimals[1])


def _read_value(phrase: str, gold: str, question: str, decimals: int | None) -> Reading | None:
    if (value := prose.value_in(phrase, question)) is None:
        return None
    found = equality.same(gold, value, decimals)
    is_unsure = found is None or (not found and value.endswith("!"))  # a factorial, or emphasis
    return None if is_unsure else Reading(value, bool(found))


def _read_words(phrase: str, gold: str, question: str) -> Reading | None:
    if values.words(whole := notation.standard(phrase)) == values.words(gold):
        return Reading(whole, True)
    if not (said := prose.words_in(phrase, question)):
        return None
    findings = [equality.same(gold, text) for text in said]
    if True in findings:
        return Reading(said[findings.index(True)], True)
    # "Light green" may or may not be the gold's "green".
    wanted, given = ({*values.words(text)} for text in (gold, said[0]))
    if None in findings or gold in said[0] or wanted <= given or given <= wanted:
        return None
    return Reading(said[0], False) if prose.is_short_and_sure(said[0], gold) else None
