"""Contrast with a weakened branch, which several methods share."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from lead_jax.core.method import Adjusted, Method, Prefill
from lead_jax.core.needs import Turn
from lead_jax.core.numerics import likeliest
from lead_jax.core.settings import Number, number
from lead_jax.core.shapes import Logits
from lead_jax.core.vocabulary import Vocabulary


class ContrastState(NamedTuple):
    step: Array
    weak: Logits | None = None  # the weak branch's logits, from `read_weak` until `adjust`


class ContrastInfo(NamedTuple):
    overruled: Array  # the likeliest token is now another


class Contrast(Method):
    """With weak logits w, z becomes (1 + α) z - α w, and -inf wherever p < β max p.

    A subclass says what is weak about the second branch: by `weak_prompt`, `weaken`, `tap_weak`
    or `attend`.
    """

    alpha: Number = number(default=1)
    beta: Number = number(default=0.1, high=1)

    def weight(self, logits: Logits, step: Array) -> Array:
        """The α of one step, for a subclass in which it varies."""
        return self.alpha

    def init(self, vocab: Vocabulary, prefill: Prefill = Prefill()) -> ContrastState:
        return ContrastState(jnp.int32(0))

    def read_weak(self, state: ContrastState, logits: Logits) -> ContrastState:
        return state._replace(weak=logits)

    def adjust(
        self, state: ContrastState, vocab: Vocabulary, logits: Logits
    ) -> tuple[ContrastState, Adjusted]:
        assert state.weak is not None
        logits = vocab.mask(logits)
        change = self.weight(logits, state.step) * gain(logits, state.weak)
        scores = among_plausible(logits, change, self.beta)
        return ContrastState(state.step + 1), overruling(logits, scores)


def without_images(messages: list[Turn]) -> list[Turn]:
    """The conversation with its texts alone, for `weak_prompt`."""
    return [x | {"content": [y for y in x["content"] if y["type"] != "image"]} for x in messages]


def gain(logits: Logits, weak: Logits) -> Array:
    """z - w, and 0 where either is -inf."""
    finite = ~jnp.isneginf(logits) & ~jnp.isneginf(weak)
    return jnp.where(finite, logits, 0) - jnp.where(finite, weak, 0)


def among_plausible(logits: Logits, change: Array, share: ArrayLike) -> Array:
    """logits + change for tokens with at least `share` of the highest probability; else -inf."""
    return jnp.where(jnp.exp(logits - logits.max()) < share, -jnp.inf, logits + change)


def overruling(logits: Logits, scores: Array) -> Adjusted:
    """`scores`, with a flag for the trace: whether the likeliest token is now another."""
    return Adjusted(scores, ContrastInfo(scores[likeliest(logits)] < scores.max()))
