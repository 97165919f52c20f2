"""Means over tokens, with intervals that resample whole images."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from lead_jax.evaluation.answer import Answer
from lead_jax.evaluation.comparing import LEAST_GROUPS, interval, resampled
from lead_jax.evaluation.groups import group_names
from lead_jax.evaluation.scoring import value

Estimate = dict[str, Any]  # `mean`, its 95% `interval`, and the `count` of values


def estimates(rows: Sequence[Answer], values: Iterable[Mapping[str, Any]]) -> dict[str, Estimate]:
    """For each row, `values` has the same names, each with any number of values."""
    listed = [*values]
    sums = np.array([[(np.sum(x), np.size(x)) for x in own.values()] for own in listed], float)
    groups = np.array(group_names(rows, None))
    totals, draws = sums.sum(axis=0), resampled(sums, [*groups])
    few = [len({*groups[counts > 0]}) < LEAST_GROUPS for counts in sums[..., 1].T]
    return {
        name: {
            "mean": float(totals[i, 0] / totals[i, 1]) if totals[i, 1] else None,
            "interval": None if few[i] else interval(value(name, draws[:, i])),
            "count": int(totals[i, 1]),
        }
        for i, name in enumerate(listed[0])
    }
