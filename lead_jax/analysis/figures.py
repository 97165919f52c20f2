"""The drawing that the analyses share."""

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from lead_jax.analysis.estimates import Estimate
from lead_jax.evaluation.comparing import Comparison

_LABELLED_TICKS = 8


def panels(*titles: str) -> tuple[Figure, list[Any]]:
    figure = Figure((4.2 * len(titles), 3.4), dpi=110, layout="constrained")
    axes = [*figure.subplots(1, len(titles), squeeze=False)[0]]
    for axis, title in zip(axes, titles, strict=True):
        axis.set_title(title, fontsize=10)
        axis.spines[["top", "right"]].set_visible(False)
    return figure, axes


def literal(text: str) -> str:
    """A user's text, kept from being read as TeX."""
    return text.replace("$", r"\$") if matplotlib.rcParams["text.parse_math"] else text


def bars(axis: Any, values: Mapping[str, Estimate]) -> None:
    shown = {name: x for name, x in values.items() if x["mean"] is not None}
    names = [f"{name.replace('_', ' ')}\nn = {x['count']:,}" for name, x in shown.items()]
    means, errors = _means_and_errors([*shown.values()])
    axis.barh(names[::-1], means[::-1], xerr=errors[:, ::-1], color="#6d9dc5", capsize=3)
    axis.tick_params(labelsize=8)


def curve(axis: Any, values: Mapping[str, Estimate], label: str | None = None) -> None:
    means, errors = _means_and_errors([*values.values()])
    names = [*map(literal, values)]
    axis.errorbar(names, means, errors, marker="o", capsize=3, label=label and literal(label))
    axis.set_xticks(axis.get_xticks()[:: -(-len(names) // _LABELLED_TICKS) or 1])
    axis.tick_params(labelsize=8)
    if label:
        axis.legend(fontsize=7)


def _means_and_errors(values: Sequence[Estimate]) -> tuple[np.ndarray, np.ndarray]:
    means = np.array([x["mean"] for x in values], float)
    ends = np.array([x["interval"] or (np.nan, np.nan) for x in values], float).reshape(-1, 2)
    return means, np.maximum([means - ends[:, 0], ends[:, 1] - means], 0)


def sweep(
    settings: Sequence[str],
    points: Sequence[Mapping[str, str]],
    compared: Sequence[Comparison],
    metrics: Sequence[str],
) -> Figure:
    """The first setting runs along x, and a point without it is a level line.

    Bars are the 95% intervals of the points' own values.
    """
    figure, axes = panels(*metrics)
    along, *others = sorted(settings, key=lambda name: name == "method")
    for axis, metric in zip(axes, metrics, strict=True):
        lines: dict[str, dict[str, Estimate]] = {}
        for point, comparison in zip(points, compared, strict=True):
            x = comparison.differences[metric]
            label = ", ".join(f"{name}={point[name]}" for name in others if name in point)
            if along in point:
                estimate: Estimate = {"mean": x.value, "interval": x.value_interval}
                lines.setdefault(label, {})[point[along]] = estimate
            elif x.value is not None:
                axis.axhline(x.value, color="grey", linestyle="--", label=literal(label))
        for label, line in lines.items():
            curve(axis, line, label)
        axis.set_xlabel(literal(along))
    return figure
