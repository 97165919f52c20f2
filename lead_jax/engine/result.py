"""What a request gave."""

import codecs
import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from lead_jax.core.needs import Turn
from lead_jax.core.stopping import StopFilter
from lead_jax.engine import sequence as sequences
from lead_jax.inputs.images import release_file_contents
from lead_jax.inputs.processor import Spell
from lead_jax.inputs.reasoning import remove_empty_section
from lead_jax.inputs.request import Request

# An import upwards: a notebook shows a result as its report.
lazy from lead_jax.analysis.page import for_notebook


@dataclasses.dataclass(frozen=True)
class Result:
    """One answer.

    Attributes:
        text: all that the model wrote, up to a stop string in its answer.
        thinking: the thinking section, or None if there was none.
        answer: what follows the thinking; all the text if none opened; None if it is still open.
        finish_reason: `stop`, `length` or `error`; from an `Engine`, also `abort` or `unfinished`.
        trace: one array for each quantity, with one value for each token.
        messages: the conversation with this answer at its end, for a follow-up.
        tokens_per_second: while decoding, or None if the answer was too short to time.
        spellings: the bytes of each token that the trace names.
        image_boxes: for each image, its tokens' left, top, width and height, as shares of it.
        warning: why a latent method, such as LEAD, or `thinking=False` had no effect.
    """

    request: Request = dataclasses.field(repr=False)
    text: str
    thinking: str | None
    answer: str | None
    finish_reason: str
    error: str | None
    trace: Mapping[str, np.ndarray] = dataclasses.field(repr=False)
    messages: list[Turn] = dataclasses.field(repr=False)
    tokens_per_second: float | None = dataclasses.field(repr=False)
    spellings: Mapping[int, bytes] = dataclasses.field(default_factory=dict, repr=False)
    image_boxes: Sequence[np.ndarray] = dataclasses.field(default=(), repr=False)
    warning: str | None = dataclasses.field(default=None, repr=False)

    @classmethod
    def of(cls, sequence: sequences.Sequence, spell: Spell) -> Result:
        processed, chunks = sequence.processed, sequence.chunks
        request, reason = processed.request, sequence.finish_reason or "unfinished"
        turns, decoding = release_file_contents(processed.turns), processed.decoding
        if sequence.error or not chunks:
            return cls(request, "", None, None, reason, sequence.error, {}, turns, None)
        trace = {name: np.concatenate([c.trace[name] for c in chunks]) for name in chunks[0].trace}
        text = TextStream(spell, processed.build_stop_filter()).add(trace["token"], is_last=True)

        markers, prefix = decoding.profile.markers, processed.reply_prefix
        thinking, answer = markers.split(prefix + text)
        if turns[-1]["role"] == "assistant":
            turns = turns[:-1]
        elif prefix and not remove_empty_section(prefix, markers):  # thinking is off
            thinking, prefix = None, ""
        reply = {
            "role": "assistant",
            "content": [{"type": "text", "text": (prefix + text).strip()}],
        }

        # The first chunk's time includes prefill and compilation.
        timed = len(trace["token"]) - len(chunks[0].trace["token"])
        speed = timed / (chunks[-1].time - chunks[0].time) if timed else None
        named = np.union1d(trace["token"], trace.get("alternatives", trace["token"])).tolist()
        return cls(
            request,
            text,
            thinking,
            answer,
            finish_reason=reason,
            error=None,
            trace=trace,
            messages=[*turns, reply],
            tokens_per_second=speed,
            spellings={token: spell([token]) for token in named},
            image_boxes=[picture.prepared.boxes for picture, _ in processed.prompt.pictures],
            warning=decoding.describe_inactivity(_count_flags(trace)),
        )

    def spell(self, tokens: Iterable[int]) -> bytes:
        return b"".join(self.spellings[token] for token in tokens)

    def _repr_html_(self) -> str:
        return for_notebook(self)

    @property
    def id(self) -> Any:
        return self.request.id

    @property
    def sample(self) -> int:
        return self.request.sample

    @property
    def token_ids(self) -> list[int]:
        """With the end token, if one was drawn."""
        return self.trace["token"].tolist() if self.trace else []

    @property
    def logprobs(self) -> np.ndarray:
        """Of each token, after the logit methods and before the sampling settings."""
        with np.errstate(divide="ignore"):  # a forced token may have none
            return np.log(self.trace.get("probability", np.zeros(0)))

    @property
    def model_logprobs(self) -> np.ndarray:
        """Of each token, by the model's own logits."""
        return self.trace.get("model_logprob", np.zeros(0))

    @property
    def counts(self) -> dict[str, int]:
        """For each flag in the trace, the number of steps that had it."""
        return _count_flags(self.trace)

    @property
    def thinking_cut(self) -> bool:
        return bool(self.counts.get("forced"))

    def to_dict(self) -> dict[str, Any]:
        """The result's line: the request's own fields, and what came of it."""
        return {
            **self.request.as_fields(),
            "id": self.id,
            "sample": self.sample,
            "model_answer": self.text,
            "token_ids": self.token_ids,
            "finish_reason": self.finish_reason,
            "error": self.error,
            "answered": self.answer is not None,
            "thinking_cut": self.thinking_cut,
            "counts": self.counts,
        }


def _count_flags(trace: Mapping[str, np.ndarray]) -> dict[str, int]:
    return {name: int(flags.sum()) for name, flags in trace.items() if flags.dtype == bool}


def text_pieces(spell: Spell, tokens: Sequence[int], is_whole: bool) -> list[str]:
    """The characters that each token completes. A text that goes on holds back half of one."""
    decoder, last = codecs.getincrementaldecoder("utf-8")(errors="replace"), len(tokens) - 1
    return [decoder.decode(spell([x]), is_whole and step == last) for step, x in enumerate(tokens)]


class TextStream:
    """An answer's text in pieces. It holds back half a character, and what may be a stop string."""

    def __init__(self, spell: Spell, stop_filter: StopFilter) -> None:
        self._spell, self._stop_filter = spell, stop_filter
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")

    def add(self, tokens: Iterable[int], is_last: bool) -> str:
        data = self._stop_filter.add_bytes(self._spell(tokens), is_last)
        return self._decoder.decode(data, is_last)
