"""The share of attention on the image (LEAD, figures 3d and 7a)."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from lead_jax.analysis import figures
from lead_jax.analysis.estimates import estimates
from lead_jax.analysis.labels import Labelled

_BINS = 16


def analyze(rows: Sequence[Labelled]) -> dict[str, Any]:
    longest = max(len(one.hallucinated) for one in rows)
    edges = [*range(0, longest, -(-longest // _BINS)), longest]
    labelled = [one.traced.trace["entropy"][one.hallucinated | one.grounded] for one in rows]
    high = float(np.median(np.concatenate(labelled))) if any(map(len, labelled)) else 0.0
    by_step, by_section, by_label = [], [], []
    for traced, false, true in rows:
        share, unsure = traced.column("image_attention"), traced.trace["entropy"] > high
        by_step.append({str(start): share[start:end] for start, end in itertools.pairwise(edges)})
        by_section.append({"thinking": share[traced.thinking], "answer": share[~traced.thinking]})
        by_label.append(
            {
                "hallucinated": share[false],
                "grounded": share[true],
                "hallucinated_high_entropy": share[false & unsure],
                "grounded_high_entropy": share[true & unsure],
            }
        )
    answers = [one.traced.row for one in rows]
    return {
        "high_entropy_above": high,
        "by_step": estimates(answers, by_step),
        "by_section": estimates(answers, by_section),
        "by_label": estimates(answers, by_label),
    }


def draw(found: dict[str, Any]) -> Figure:
    figure, axes = figures.panels("attention on the image, by step", "by section", "by label")
    figures.curve(axes[0], found["by_step"])
    figures.bars(axes[1], found["by_section"])
    figures.bars(axes[2], found["by_label"])
    return figure
