"""Which parts of an answer are hallucinated: by CHAIR, or by a file of the user's spans."""

import collections
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lead_jax.analysis.traced import Traced
from lead_jax.core.errors import InputError
from lead_jax.evaluation.answer import Answer
from lead_jax.evaluation.answers import Answers
from lead_jax.evaluation.chair import Chair
from lead_jax.evaluation.scoring import Scorer
from lead_jax.inputs.cells import normalize_id, parse_integer
from lead_jax.inputs.columns import plain_name
from lead_jax.runs.records import DataSource

_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


class Span(NamedTuple):
    start: int  # in the answer's whole text
    end: int
    hallucinated: bool


class Labelled(NamedTuple):
    """Flags for each token. Only a span's first token is flagged: there the model chose it."""

    traced: Traced
    hallucinated: np.ndarray
    grounded: np.ndarray


Labeller = Callable[[Answer], list[Span]]


def labeller(
    answers: Answers, scorer: Scorer, spans: Path | None, encoding: str
) -> Labeller | None:
    """By the user's spans, or else by CHAIR, if its files are given or the run recorded them."""
    if spans:
        return by_file(spans, answers.rows, encoding)
    recorded = scorer.for_run(answers)
    is_asked = scorer.synonyms or scorer.annotations  # so that a lacking file is named
    return by_chair(recorded.chair) if is_asked or not recorded.lacks("chair") else None


def by_chair(chair: Chair) -> Labeller:
    return lambda row: [Span(x.start, x.end, false) for x, false in chair.judged(row)]


def by_file(path: Path, rows: Sequence[Answer], encoding: str = "utf-8") -> Labeller:
    """Lines have `id`, maybe `sample`, `text` or `start` and `end`, and maybe `hallucinated`."""
    texts, spans = {row.key: row.text for row in rows}, collections.defaultdict(list)
    source, ids = DataSource(str(path), encoding), {own for own, _ in texts}
    for place, record in source.records(lambda cells: "id" in map(plain_name, cells), "`id`"):
        line = {plain_name(name): x for name, x in record.items() if x not in (None, "")}
        try:
            own = str(line.get("id")).strip()
            key = own if own in ids else normalize_id(own), _read_integer(line, "sample")
            if key not in texts:
                raise ValueError(f"the run has no id {key[0]} with sample {key[1]}")
            spans[key].append(_span(line, texts[key]))
        except (TypeError, ValueError) as error:
            raise InputError(f"{path}: {place}: {error}") from None
    if not spans:
        raise InputError(f"{path} has no spans")
    return lambda row: spans[row.key]


def _read_integer(line: dict[str, Any], column: str) -> int:
    if (value := parse_integer(line.get(column, 0))) is None:
        raise ValueError(f"`{column}` must be an integer, not {line[column]!r:.40}")
    return value


def _span(line: dict[str, Any], text: str) -> Span:
    hallucinated = _TRUTHS.get(str(line.get("hallucinated", True)).strip().lower())
    if hallucinated is None:
        raise ValueError(f"hallucinated is true or false, not {line['hallucinated']!r}")
    if {"start", "end"} <= line.keys():
        start, end = _read_integer(line, "start"), _read_integer(line, "end")
        if not 0 <= start < end <= len(text):
            raise ValueError(f"{start} to {end} is not within the answer's {len(text)} characters")
        return Span(start, end, hallucinated)
    if "text" not in line:
        raise ValueError("a span needs text, or start and end")
    quoted = str(line["text"]).strip()
    if (count := text.count(quoted)) != 1:
        raise ValueError(f"{quoted!r:.40} stands {count} times in the answer; give start and end")
    return Span(text.index(quoted), text.index(quoted) + len(quoted), hallucinated)


def labelled(rows: Sequence[Traced], labeller: Labeller) -> list[Labelled]:
    """If no span at all is marked as grounded, every token outside the others is."""
    spans = [labeller(one.row) for one in rows]
    only_false = all(span.hallucinated for own in spans for span in own)
    found = []
    for one, own in zip(rows, spans, strict=True):
        false, true = np.zeros(len(one.pieces), bool), np.full(len(one.pieces), only_false)
        for span in own:
            tokens = one.tokens_in(span.start, span.end)
            true[tokens] &= not only_false
            (false if span.hallucinated else true)[tokens.start] = True
        found.append(Labelled(one, false, true))
    return found
