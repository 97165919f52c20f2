"""The visual-entropy paper's logistic detector of hallucination, tried on held-out images."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import scipy.stats

from lead_jax.analysis.divergence import Steps, steps_of
from lead_jax.analysis.labels import Labelled
from lead_jax.core.errors import InputError
from lead_jax.evaluation.comparing import LEAST_GROUPS, RESAMPLES, interval
from lead_jax.evaluation.groups import group_names

_FEATURES = ("visual_entropy", "entropy")
_LEAST_OF_EACH = 3  # hallucinated and grounded labels, in each half


def calibrate(rows: Sequence[Labelled]) -> dict[str, Any]:
    """Fits on half of the images and reports on the rest: for tokens, and for whole steps.

    `gamma` is where the token detector's probability passes the rate of hallucination.
    """
    _, images = np.unique(group_names([x.traced.row for x in rows], None), return_inverse=True)
    images = np.random.default_rng(0).permutation(images.max() + 1)[images]
    tokens = _detectors([*map(_tokens_of, rows)], images)
    if tokens is None:
        raise InputError(
            f"each half of the images needs {_LEAST_OF_EACH} hallucinated and {_LEAST_OF_EACH} "
            "grounded labels; calibrate on more rows"
        )
    own = tokens["visual_entropy"]
    return {
        "gamma": min(max(own["threshold"], 0.0), 1.0),
        "detects": own["slope"] > 0 and (own["auroc_interval"] or (0,))[0] > 0.5,
        "tokens": tokens,
        "steps": _detectors([*map(steps_of, rows)], images),
    }


def _tokens_of(one: Labelled) -> Steps:
    chosen, traced = one.hallucinated | one.grounded, one.traced
    columns = traced.column("visual_entropy"), traced.trace["entropy"], one.hallucinated
    return Steps(*(column[chosen] for column in columns))


def _detectors(rows: Sequence[Steps], images: np.ndarray) -> dict[str, Any] | None:
    *features, labels = map(np.concatenate, zip(*rows, strict=True))
    images = np.repeat(images, [len(row.hallucinated) for row in rows])
    held = images % 2 == 1
    if min(np.sum((labels == x) & (held == y)) for x in (0, 1) for y in (0, 1)) < _LEAST_OF_EACH:
        return None
    rate, y = labels[~held].mean(), labels[held]
    neutral = np.log(rate / (1 - rate))
    found: dict[str, Any] = {"fitted_on": int((~held).sum()), "held_out": len(y)}
    for name, x in zip(_FEATURES, features, strict=True):
        slope, intercept = fit(x[~held], labels[~held])
        logits = slope * x[held] + intercept
        found[name] = {
            "slope": slope,
            "intercept": intercept,
            "threshold": float((neutral - intercept) / slope) if slope else 1.0,
            "pseudo_r2": float(1 - _loss(logits, y) / _loss(neutral, y)),
            "auroc": auroc(x[held], y),
            "auroc_interval": _auroc_interval(x[held], y, images[held]),
        }
    return found


def fit(x: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """The slope and intercept of a logistic regression."""
    mean, spread = float(x.mean()), float(x.std()) or 1.0
    slope, intercept = _fit_standardised((x - mean) / spread, labels).tolist()
    return slope / spread, intercept - slope * mean / spread


@jax.jit
def _fit_standardised(x: jax.Array, labels: jax.Array) -> jax.Array:
    steps = 2000
    optimiser = optax.adam(optax.cosine_decay_schedule(0.1, steps))

    def update(_: int, carry: Any) -> Any:
        line, state = carry
        gradient = jax.grad(lambda line: _loss(line[0] * x + line[1], labels))(line)
        change, state = optimiser.update(gradient, state)
        return optax.apply_updates(line, change), state

    return jax.lax.fori_loop(0, steps, update, (jnp.zeros(2), optimiser.init(jnp.zeros(2))))[0]


def _loss(logits: Any, labels: Any) -> jax.Array:
    return optax.sigmoid_binary_cross_entropy(jnp.asarray(logits), labels).mean()


def auroc(x: np.ndarray, labels: np.ndarray) -> float:
    """The chance that a hallucination has the higher value."""
    true, false = labels.sum(), (~labels).sum()
    if not true or not false:
        return np.nan
    return float((scipy.stats.rankdata(x)[labels].mean() - (true + 1) / 2) / false)


def _auroc_interval(x: np.ndarray, labels: np.ndarray, images: np.ndarray) -> Any:
    members = [np.flatnonzero(images == i) for i in np.unique(images)]
    if len(members) < LEAST_GROUPS:
        return None
    rng = np.random.default_rng(0)
    draws = (rng.integers(len(members), size=len(members)) for _ in range(RESAMPLES))
    chosen = (np.concatenate([members[i] for i in draw]) for draw in draws)
    return interval(np.array([auroc(x[own], labels[own]) for own in chosen]))
