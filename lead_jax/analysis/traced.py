"""Answers with their traces, and with each token's place in the text."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping

import numpy as np

from lead_jax.checkpoints_convert.checkpoint import Checkpoint
from lead_jax.core.errors import InputError
from lead_jax.engine.result import text_pieces
from lead_jax.evaluation.answer import Answer
from lead_jax.evaluation.answers import Answers
from lead_jax.inputs.processor import InputProcessor
from lead_jax.inputs.tokenizer import detokenizer_of
from lead_jax.runs.folder import named

Spell = Callable[[Iterable[int]], bytes]

_SOURCES = {
    "image_attention": "--record attention",
    "visual_entropy": "--method visual-entropy --set alpha=0, which detects and changes nothing",
}


@dataclasses.dataclass(frozen=True)
class Traced:
    row: Answer
    trace: Mapping[str, np.ndarray]
    spell: Spell

    @functools.cached_property
    def pieces(self) -> list[str]:
        """The characters that each token completes."""
        return text_pieces(self.spell, self.trace["token"].tolist(), is_whole=True)

    @functools.cached_property
    def _ends(self) -> np.ndarray:
        return np.cumsum([len(piece) for piece in self.pieces])

    def tokens_in(self, start: int, end: int) -> slice:
        """Those that hold a part of `text[start:end]`."""
        first, last = np.searchsorted(self._ends, (start, end - 1), side="right")
        return slice(int(first), min(int(last) + 1, len(self._ends)))

    @property
    def thinking(self) -> np.ndarray:
        return self.trace.get("thinking", np.zeros(len(self.pieces), bool))

    def column(self, name: str) -> np.ndarray:
        if name not in self.trace:
            raise InputError(f"the run's traces have no {name}; make it with {_SOURCES[name]}")
        return self.trace[name]


def preparer_of(answers: Answers, model: str | None = None) -> InputProcessor:
    """For the run's tokenizer and image layout. No weights are read."""
    if not answers.runs:
        raise InputError(f"{answers.name} is not a run's folder, so it has no traces")
    name = model or answers.info["model"]
    try:
        return InputProcessor(Checkpoint(name, answers.info["settings"]["profile"]))
    except InputError as error:
        raise InputError(f"{error}; if the run's model has moved, give --model") from None


def untraced_notes(answers: Answers) -> list[str]:
    lost = [key for run in answers.runs for key in run.untraced()]
    note = f"{len(lost):,} rows (ids {named(lost)}) have no intact trace; resume the run for them"
    return [note] if lost else []


def with_traces(answers: Answers, processor: InputProcessor) -> list[Traced]:
    """The rows that did not fail, and whose trace is intact."""
    detokenizer, rows = detokenizer_of(processor.checkpoint.tokenizer), answers.rows
    spell, wanted = processor.speller(detokenizer), {row.key for row in rows}
    traces = {
        (str(own), sample): trace
        for run in answers.runs
        for own, sample, trace in run.traces()
        if (str(own), sample) in wanted
    }
    traced_rows = [
        Traced(row, traces[row.key], spell)
        for row in rows
        # A record without a CRC can be damaged and still be read.
        if row.key in traces and traces[row.key]["token"].tolist() == row.tokens
    ]
    has_stop_strings = bool(answers.info["settings"].get("stop"))
    for traced in traced_rows:
        is_in_vocabulary = traced.trace["token"].max() < len(detokenizer.pieces)
        if not (is_in_vocabulary and _spells_answer(traced, has_stop_strings)):
            raise InputError(
                f"the tokens of row {traced.row.key[0]} do not spell its answer: the line was "
                f"edited, or {processor.checkpoint.source.name} is not the run's model"
            )
    return traced_rows


def _spells_answer(traced: Traced, has_stop_strings: bool) -> bool:
    """The tokens of a stop string follow the stored answer."""
    spelling = "".join(traced.pieces)
    return spelling.startswith(traced.row.text) if has_stop_strings else spelling == traced.row.text
