"""Entropy at transition words, and the hallucinations after them (LEAD, figures 1 and 2)."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from lead_jax.analysis import figures
from lead_jax.analysis.estimates import estimates
from lead_jax.analysis.labels import Labelled
from lead_jax.analysis.traced import Traced

WORDS = """because however wait but therefore thus hence so since although though while instead
actually alternatively additionally moreover furthermore also overall maybe perhaps""".split()  # noqa: SIM905
WINDOW = 10  # tokens, within which a hallucination follows


def analyze(rows: Sequence[Labelled], words: Sequence[str] = WORDS) -> dict[str, Any]:
    entropy, followed, preceded, by_word = [], [], [], []
    for traced, false, true in rows:
        at = {word: _starts(traced, rf"\b{re.escape(word)}\b") for word in words}
        turns, h = np.any([*at.values()], axis=0), traced.trace["entropy"]
        # A word's first token is less certain than the rest, so that is the fair control.
        others = _starts(traced, r"\b\w+") & ~turns
        entropy.append(
            {"transitions": h[turns], "other_words": h[others], "other_tokens": h[~turns]}
        )
        ahead, behind = _within_window(false[::-1])[::-1], _within_window(turns)
        followed.append({"transitions": ahead[turns], "other_words": ahead[others]})
        preceded.append({"hallucinated": behind[false], "grounded": behind[true]})
        by_word.append({word: h[flags] for word, flags in at.items()})
    answers = [one.traced.row for one in rows]
    return {
        "window": WINDOW,
        "entropy": estimates(answers, entropy),
        "followed_by_a_hallucination": estimates(answers, followed),
        "preceded_by_a_transition": estimates(answers, preceded),
        "entropy_by_word": {x: y for x, y in estimates(answers, by_word).items() if y["count"]},
    }


def draw(found: dict[str, Any]) -> Figure:
    names = "entropy", "followed_by_a_hallucination", "preceded_by_a_transition"
    figure, axes = figures.panels(
        "entropy, in nats",
        f"share with a hallucination in the next {WINDOW} tokens",
        f"share with a transition in the last {WINDOW} tokens",
    )
    for axis, name in zip(axes, names, strict=True):
        figures.bars(axis, found[name])
    return figure


def _starts(traced: Traced, pattern: str) -> np.ndarray:
    flags = np.zeros(len(traced.pieces), bool)
    for match in re.finditer(pattern, traced.row.text, re.IGNORECASE):
        flags[traced.tokens_in(*match.span()).start] = True
    return flags


def _within_window(flags: np.ndarray) -> np.ndarray:
    """Whether one of the `WINDOW` tokens before each has the flag."""
    return np.convolve(flags, [0] + [1] * WINDOW)[: len(flags)] > 0
