"""Visual entropy (arXiv 2603.27201): penalise the tokens that no part of the image supports."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from lead_jax.core.method import Adjusted, Method, Prefill
from lead_jax.core.numerics import in_blocks, likeliest, matmul
from lead_jax.core.settings import Number, number, static
from lead_jax.core.shapes import Logits
from lead_jax.core.vocabulary import Vocabulary

_LOWEST = -1e30  # a finite -inf, so that differences of it stay numbers


class VisualEntropyState(NamedTuple):
    entropies: Array  # [vocabulary]
    applies: Array  # False with fewer than two image positions


class VisualEntropyInfo(NamedTuple):
    visual_entropy: Array  # of the likeliest token
    divergent: Array


class VisualEntropy(Method):
    """Penalises tokens that no one part of the image supports.

    On a step whose likeliest token has a visual entropy e above γ, logits z become z - α e.

    Attributes:
        gamma: γ. None treats every step as divergent.
        alpha: α. 0 only detects.
        layer: which hidden states are read, numbered as transformers numbers them.
    """

    gamma: Number = number(default=0.5, high=1, none=-math.inf)
    alpha: Number = number(default=0.75)
    layer: int = static(default=-1)

    @property
    def image_layer(self) -> int:
        return self.layer

    def init(self, vocab: Vocabulary, prefill: Prefill = Prefill()) -> VisualEntropyState:
        head = prefill.output_head("visual entropy")
        states, mask = prefill.image("visual entropy")
        return VisualEntropyState(visual_entropies(states, head, mask), jnp.sum(mask) >= 2)

    def adjust(
        self, state: VisualEntropyState, vocab: Vocabulary, logits: Logits
    ) -> tuple[VisualEntropyState, Adjusted]:
        logits = vocab.mask(logits)
        own = state.entropies[likeliest(logits)]
        divergent = state.applies & (own > self.gamma)
        logits -= jnp.where(divergent, self.alpha, 0) * state.entropies
        return state, Adjusted(logits, VisualEntropyInfo(own, divergent))


def visual_entropies(states: Array, head: Array, mask: Array | None = None) -> Array:
    """For each token v, the entropy of the softmax of W_v · h_i over the m positions i, over ln m.

    The softmax is accumulated block by block: whole, it takes gigabytes for one photograph.
    """
    mask = jnp.ones(len(states), bool) if mask is None else mask
    blocks = in_blocks(states, mask)

    def accumulate(
        sums: tuple[Array, Array, Array], block: tuple[Array, Array]
    ) -> tuple[tuple[Array, Array, Array], None]:
        # With x = score - peak: total is Σ exp(x), and moment is Σ x exp(x).
        (peak, total, moment), (states, mask) = sums, block
        scores = jnp.where(mask, matmul("id,vd->iv", states, head), _LOWEST)
        new_peak = jnp.maximum(peak, scores.max(axis=0))
        shift, x = peak - new_peak, scores - new_peak
        moment = jnp.exp(shift) * (moment + shift * total) + (x * jnp.exp(x)).sum(axis=0)
        total = jnp.exp(shift) * total + jnp.exp(x).sum(axis=0)
        return (new_peak, total, moment), None

    zeros = jnp.zeros(len(head))
    (_, total, moment), _ = jax.lax.scan(accumulate, (zeros + _LOWEST, zeros + 1, zeros), blocks)
    positions = mask.sum()
    entropies = (jnp.log(total) - moment / total) / jnp.log(jnp.maximum(positions, 2))
    return jnp.where(positions >= 2, entropies, 0)
