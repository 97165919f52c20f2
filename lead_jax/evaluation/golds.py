"""What a row's gold answer means. One whose meaning is in doubt is refused, never scored as 0."""

import re
import string
from collections.abc import Sequence
from typing import NamedTuple

from lead_jax.core.errors import InputError
from lead_jax.evaluation import notation
from lead_jax.evaluation.answer import Answer
from lead_jax.evaluation.answers import Answers
from lead_jax.evaluation.benchmarks import Benchmark
from lead_jax.evaluation.choices import Choices, letters_in, parse_choices, with_text, with_value
from lead_jax.evaluation.text import cleaned, unboxed
from lead_jax.inputs.cells import parsed
from lead_jax.inputs.columns import Columns
from lead_jax.inputs.rows import options_of

_UNSEEN_CHOICES = dict.fromkeys(string.ascii_uppercase[:8], "")  # such as those in the picture
_LETTER = re.compile(r"\(([A-Za-z])\)(?:\s.*)?|([A-Z])(?:[.):](?:\s.*)?)?", re.DOTALL)
_ANY_FORM = Columns(strict=False)
_WAY_OUT = "give each gold as its option's letter, or name their column with --column answer=NAME"
_LEAST_ROWS_FOR_A_PATTERN = 4  # with fewer, a text that equals an option is taken at its word


class Gold(NamedTuple):
    accepted: tuple[str, ...]  # any one of them is right; letters, if there are choices
    choices: Choices


def listed_choices(row: Answer) -> Choices:
    return parse_choices(options_of(row.fields, _ANY_FORM))


def choices_of(row: Answer) -> Choices:
    return listed_choices(row) or _asked_choices(row)


def _asked_choices(row: Answer) -> Choices:
    return parse_choices(row.question) or parse_choices(row.first("question_for_eval", "query"))


def read_gold(row: Answer) -> Gold:
    listed, texts = listed_choices(row), _accepted(row)
    choices = listed or _asked_choices(row)
    letters = [_letters(row, text, choices) for text in texts]
    if all(letters):
        if len({*letters}) > 1:
            raise InputError(
                f"row {row.key[0]}: the gold {row.gold!r:.60} may mean any of these options or all "
                f"of them; for all, write {', '.join(map(str, letters))}"
            )
        unseen = {**_UNSEEN_CHOICES, str(letters[0])[0]: texts[0].partition(" ")[2]}
        return Gold((str(letters[0]),), choices or unseen)
    if listed:
        raise InputError(
            f"row {row.key[0]}: the gold {row.gold!r:.60} is none of its options; {_WAY_OUT}"
        )
    return Gold(texts, {})


def refuse_positions(rows: Sequence[Answer]) -> None:
    """If every gold could be a position among options that are numbers, their meaning is open."""
    golds = []
    for row in rows:
        if row.gold is not None and (choices := listed_choices(row)):
            if not re.fullmatch(r"\d\d?", str(row.gold)) or _is_mathvistas(row):
                return
            golds.append((row, int(row.gold), choices))
    are_texts = all(
        isinstance(row.gold, str) and isinstance(row.first("options", "choices"), list)
        for row, _, _ in golds
    )
    if are_texts and len(golds) < _LEAST_ROWS_FOR_A_PATTERN:
        return
    for first in (0, 1):
        if not all(0 <= gold - first < len(choices) for _, gold, choices in golds):
            continue
        for row, gold, choices in golds:
            if with_text(str(gold), choices) not in (None, [*choices][gold - first]):
                raise InputError(
                    f"row {row.key[0]}: the gold {gold} may be an option's position or its text; "
                    f"{_WAY_OUT}"
                )


def other_gold_notes(answers: Answers, benchmark: Benchmark) -> list[str]:
    """Where a column such as `ground_truth` was preferred to an `answer` that differs from it."""
    if benchmark.gold or "answer" in answers.mapping:
        return []
    pairs = ((row.gold, row.first("answer")) for row in answers.rows)
    count = sum(own is not None and own != gold and own != [gold] for gold, own in pairs)
    note = (
        f"in {count:,} rows `answer` differs from the gold; to use it, give --column answer=answer"
    )
    return [note] if count else []


def _is_mathvistas(row: Answer) -> bool:
    """Its golds are the options' values, even where they look like letters or positions."""
    return isinstance(row.gold, str) and bool(row.first("answer_type") and row.first("choices"))


def _accepted(row: Answer) -> tuple[str, ...]:
    """A list of texts holds the answers that are accepted, and a list of numbers is one value."""
    gold = parsed(row.gold)
    if isinstance(gold, dict) or (
        isinstance(gold, list) and any(isinstance(x, dict) for x in gold)
    ):
        raise InputError(f"row {row.key[0]}: the gold {row.gold!r:.60} is not a text or a number")
    is_several = isinstance(gold, list) and any(isinstance(x, str) for x in gold)
    return tuple(unboxed(cleaned(str(x))) for x in (gold if is_several else [row.gold]))


def _letters(row: Answer, gold: str, choices: Choices) -> str | None:
    """The option that a gold names, or several as `A, C`."""
    if _is_mathvistas(row) and (letter := _by_text(gold, choices)):
        return letter
    if match := _LETTER.fullmatch(gold.upper() if choices and len(gold) == 1 else gold):
        letter = (match[1] or match[2]).upper()
        if letter in (choices or _UNSEEN_CHOICES) or (gold[1:3] == ". " and choices):
            return letter
    if not choices:
        return letters_in(gold, _UNSEEN_CHOICES) if "," in gold else None
    return _by_text(gold, choices) or letters_in(gold, choices) or _by_value(gold, choices)


def _by_text(gold: str, choices: Choices) -> str | None:
    exact = (letter for letter, text in choices.items() if text.strip() == gold)
    return next(exact, None) or with_text(gold, choices)


def _by_value(gold: str, choices: Choices) -> str | None:
    found = with_value(notation.standard(gold), choices)
    return found.pop() if len(found) == 1 else None
