"""Accuracy against the length of the reasoning, and Pass@k (LEAD, figures 9 and 10)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from lead_jax.analysis import figures
from lead_jax.analysis.estimates import estimates
from lead_jax.core.errors import InputError
from lead_jax.evaluation.answer import Answer
from lead_jax.evaluation.scoring import Score

_FIFTHS = ("shortest", "2nd", "3rd", "4th", "longest")


def analyze(scores: Sequence[Score]) -> dict[str, Any]:
    return {"runs": {score.answers.name: _of_run(score) for score in scores}}


def _of_run(score: Score) -> dict[str, Any]:
    if "accuracy" not in score.sums:
        raise InputError(f"{score.answers.name} has no accuracy, which this analysis is about")
    rows, lengths = score.answers.rows, np.array([*map(_length, score.answers.rows)])
    counted = score.sums["accuracy"][:, 1] > 0
    cuts = np.quantile(lengths[counted], (0.2, 0.4, 0.6, 0.8))

    def own(metric: str, index: int) -> np.ndarray:
        numerator, denominator = score.sums[metric][index]
        return np.full(int(denominator), numerator / (denominator or 1))

    indices, passes = range(len(rows)), [x for x in score.sums if x.startswith("pass@")]
    overall = (
        {"accuracy": own("accuracy", i), "length": lengths[[i]][: int(counted[i])]} for i in indices
    )
    fifths = (
        {
            x: own("accuracy", i)[: int(cuts.searchsorted(lengths[i]) == n)]
            for n, x in enumerate(_FIFTHS)
        }
        for i in indices
    )
    by_k = ({x[5:]: own(x, i) for x in passes} or {"1": own("accuracy", i)} for i in indices)
    return {
        **estimates(rows, overall),
        "length_quintiles": cuts.tolist(),
        "accuracy_by_length": estimates(rows, fifths),
        "pass_at": estimates(rows, by_k),
    }


def _length(row: Answer) -> int:
    """In tokens, of the thinking where there is one. A file without token ids gives words."""
    if row.tokens is None:
        return len((row.thinking or row.text).split())
    return row.fields.get("counts", {}).get("thinking") or len(row.tokens)


def draw(found: dict[str, Any]) -> Figure:
    figure, axes = figures.panels("accuracy against mean length", "by fifth of length", "Pass@k")
    for name, run in found["runs"].items():
        axes[0].scatter(run["length"]["mean"], run["accuracy"]["mean"])
        figures.curve(axes[1], run["accuracy_by_length"])
        figures.curve(axes[2], run["pass_at"], name[-40:])
    return figure
