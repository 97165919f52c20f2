"""What went on in a run, counted from its result lines."""

import collections
import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lead_jax.core import verification_flags

_SPAN, _TAIL = 24, 600  # characters
_QUICK_CHECK_BELOW = 4000  # characters; its time grows as their square
_ACTIONS = {
    "latent": "fed a mixture of embeddings",
    "switched": "switched mode",
    "anchored": "added the visual anchor",
    "divergent": "penalised tokens that the image does not support",
    "overruled": "overruled the model's likeliest token",
    "retraced": "looked at the image again",
    "barred": "passed over a barred word",
    "steered": "preferred a thing that the model sees",
}
_NOT_ACTIONS = {"forced", "thinking", *verification_flags.DESCRIPTIONS}


def is_looping(text: str) -> bool:
    """Whether most of the text, or of its last 600 characters, repeats what came before it.

    A repeat is a span of 24 characters that has stood in that part already.
    """
    for part in {text[-_TAIL:], text}:
        spans = len(part) - _SPAN + 1
        if spans < _SPAN or (len(part) < _QUICK_CHECK_BELOW and 2 * _most_repeats(part) < spans):
            continue
        if 2 * len({part[i : i + _SPAN] for i in range(spans)}) < spans:
            return True
    return False


def _most_repeats(text: str) -> int:
    """A quick bound: cut into halves of a span, each repeat holds a half that has stood before."""
    half = _SPAN // 2
    return half * sum(text.find(text[i : i + half]) < i for i in range(0, len(text), half))


def actions(counts: Mapping[str, int]) -> str:
    """How often the method acted."""
    shown = {name: n for name, n in counts.items() if name not in _NOT_ACTIONS}
    acted = (
        f"{_ACTIONS.get(name, name)} at {n:,} step{'s' * (n != 1)}"
        for name, n in shown.items()
        if n
    )
    return ", ".join(acted) or "the method never stepped in" * bool(shown)


@dataclasses.dataclass
class Summary:
    results: int = 0
    tokens: int = 0
    errors: int = 0
    first_error: str | None = None
    limit_hits: int = 0
    thinking_cut: int = 0
    unanswered: int = 0
    looping: int = 0
    counts: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    answer_flags: list[dict[str, int]] = dataclasses.field(default_factory=list)

    def add(self, line: Mapping[str, Any]) -> None:
        self.results += 1
        if line["error"]:
            self.errors += 1
            self.first_error = self.first_error or f"id {line['id']}: {line['error']}"
            return
        self.tokens += len(line["token_ids"])
        self.limit_hits += line["finish_reason"] == "length"
        self.thinking_cut += line["thinking_cut"]
        self.unanswered += not line["answered"]
        self.looping += is_looping(line["model_answer"])
        self.counts.update(line["counts"])
        if flags := verification_flags.read_flags(line["counts"]):
            self.answer_flags.append(flags)

    def lines(self, folder: Path) -> list[str]:
        counted = (
            f"errors {self.errors:,}, token limit hits {self.limit_hits:,}, "
            f"thinking cut {self.thinking_cut:,}, no answer {self.unanswered:,}, "
            f"looping {self.looping:,}"
        )
        size = f"{self.results:,} results, {self.tokens:,} tokens, in {folder}"
        flagged = verification_flags.describe_flagged_answers(self.answer_flags)
        return [*filter(None, (size, counted, actions(self.counts))), *flagged]
