"""Hallucination in divergent and in normal steps of reasoning (arXiv 2603.27201)."""

import re
import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from lead_jax.analysis import figures
from lead_jax.analysis.estimates import estimates
from lead_jax.analysis.labels import Labelled

_STEP = re.compile(r"[^\W\d_].*?(?:[.!?](?=\s)|$)", re.MULTILINE)  # a sentence, or a line
_TAG = re.compile(r"</?\w+>")
_QUARTERS = ("lowest", "second", "third", "highest")


class Steps(NamedTuple):
    """One value for each step of an answer."""

    visual_entropy: np.ndarray  # the mean over its tokens
    entropy: np.ndarray
    hallucinated: np.ndarray


def steps_of(one: Labelled) -> Steps:
    traced = one.traced
    text = _TAG.sub(lambda tag: "\n" * len(tag[0]), traced.row.text)
    spans = [traced.tokens_in(*match.span()) for match in _STEP.finditer(text)]
    return Steps(
        np.array([traced.column("visual_entropy")[span].mean() for span in spans]),
        np.array([traced.trace["entropy"][span].mean() for span in spans]),
        np.array([one.hallucinated[span].any() for span in spans], bool),
    )


def analyze(rows: Sequence[Labelled], gamma: float) -> dict[str, Any]:
    answers, steps = [one.traced.row for one in rows], [*map(steps_of, rows)]
    pooled = np.concatenate([own.visual_entropy for own in steps])
    cuts = np.quantile(pooled, (0.25, 0.5, 0.75)) if len(pooled) else np.zeros(3)
    kinds = ({"divergent": bad[e > gamma], "normal": bad[e <= gamma]} for e, _, bad in steps)
    quarters = (
        {name: bad[cuts.searchsorted(e) == i] for i, name in enumerate(_QUARTERS)}
        for e, _, bad in steps
    )
    return {
        "gamma": gamma,
        "hallucination_rate": estimates(answers, kinds),
        "quartiles_of_visual_entropy": cuts.tolist(),
        "hallucination_rate_by_quarter": estimates(answers, quarters),
        "thinking_and_answer": _correlation(rows),
    }


def _correlation(rows: Sequence[Labelled]) -> dict[str, Any]:
    """Pearson's, between the share of hallucinated labels in the thinking and in the answer."""
    shares = []
    for traced, false, true in rows:
        parts = [false[(false | true) & part] for part in (traced.thinking, ~traced.thinking)]
        if all(map(len, parts)):
            shares.append([float(part.mean()) for part in parts])
    varies = len(shares) > 2 and np.std(shares, axis=0).all()
    correlation = float(statistics.correlation(*zip(*shares, strict=True))) if varies else None
    return {"rows": len(shares), "correlation": correlation, "shares": shares}


def draw(found: dict[str, Any]) -> Figure:
    shares = found["thinking_and_answer"]["shares"]
    titles = ["share of steps with a hallucination", "by quarter of visual entropy"]
    figure, axes = figures.panels(*titles, *["hallucinated share"] * bool(shares))
    figures.bars(axes[0], found["hallucination_rate"])
    figures.curve(axes[1], found["hallucination_rate_by_quarter"])
    if shares:
        axes[2].scatter(*np.transpose(shares), alpha=0.4)
        axes[2].set(xlabel="thinking", ylabel="answer")
    return figure
