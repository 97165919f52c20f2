"""Grounded decoding: look harder at the image, and tax the visual words that it does not support.

It builds on four published ideas: more attention on the image (PAI, arXiv 2407.21771), contrast
with a weakened image among plausible tokens (VCD, arXiv 2311.16922), reading image states through
the output head (arXiv 2410.02762), and the DRY sampler's penalty on repeated phrases.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from lead_jax.core.block import Block
from lead_jax.core.method import Adjusted, Method, Prefill
from lead_jax.core.numerics import entropy, in_blocks, matmul
from lead_jax.core.settings import Number, number
from lead_jax.core.shapes import Logits, Token
from lead_jax.core.vocabulary import Vocabulary
from lead_jax.methods.contrast import among_plausible, gain, overruling

_BIASED_FROM = 5 / 8  # of the depth; a bias in earlier blocks makes answers terse
_GAIN_WEIGHT, _LEAST_LENS = 2, -9.0
_VISUAL_SLOPE, _SUPPORT_SLOPE = 8, 0.5
_RAMP_STEPS = 20
_RISE, _RISE_STEPS = 3, 120  # what is first named late is more often false
_STUTTER, _STUTTER_STEPS = 6, 8  # times `reuse`, for a token among the last few
_MEMORY = 256  # tokens in which a phrase counts as repeated
_FREE_MATCH, _LONGEST_MATCH = 2, 8


class GroundedState(NamedTuple):
    applies: Array  # False without an image
    step: Array
    lens: Array  # [vocabulary]: ln of the probability that the image's states give a token
    visual: Array  # [vocabulary]: from 0 to 1; higher for "sink" or "red" than for "the"
    best: Array  # [vocabulary]: the highest contrastive score at any step so far
    said: Array  # [vocabulary]: the tokens of the answer so far
    history: Array  # [_MEMORY]: the newest token first
    matched: Array  # [_MEMORY]: how long a phrase would repeat, if `history[i]` came next
    weak: Logits | None = None  # from `read_weak` until `adjust`


class Grounded(Method):
    """Where the model is unsure, a visual word that it has not used needs support from the image.

    Attributes:
        attention: added to the attention scores on the image, in the last 3/8 of the blocks.
        tax: the most that a new token loses.
        support: at which it loses half of that. More is asked as the answer grows.
        gate: the entropy above which the tax applies.
        reuse: what a used visual word loses then, so that the tax does not favour repeating.
        phrase: what continuing an earlier phrase loses, for each token past the second.
        beta: tokens with less than this share of the highest probability are cut.
    """

    attention: Number = number(default=1)
    tax: Number = number(default=8)
    support: Number = number(default=-4, low=-100)
    gate: Number = number(default=1)
    reuse: Number = number(default=1)
    phrase: Number = number(default=1)
    beta: Number = number(default=0.03, high=1)

    image_layer = -1

    def init(self, vocab: Vocabulary, prefill: Prefill = Prefill()) -> GroundedState:
        head, (states, mask) = prefill.output_head("grounded"), prefill.image("grounded")
        mass, spread = _read_image(states, mask, head, vocab)
        return GroundedState(
            applies=mask.any(),
            step=jnp.int32(0),
            lens=jnp.maximum(jnp.log(mass), _LEAST_LENS),
            visual=jax.nn.sigmoid(_VISUAL_SLOPE * (spread - 1)),
            best=jnp.full(len(head), -jnp.inf, jnp.float32),
            said=jnp.zeros(len(head), bool),
            history=jnp.full(_MEMORY, len(head), jnp.int32),
            matched=jnp.zeros(_MEMORY, jnp.int32),
        )

    def weaken(self, pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return np.zeros_like(pixels)  # the mean colour

    def tap(self, state: GroundedState, block: Block) -> tuple[GroundedState, Block]:
        if block.index + 1 < _BIASED_FROM * block.depth:
            return state, block
        return state, block.replace(image_bias=jnp.asarray(self.attention, jnp.float32))

    def read_weak(self, state: GroundedState, logits: Logits) -> GroundedState:
        return state._replace(weak=logits)

    def adjust(
        self, state: GroundedState, vocab: Vocabulary, logits: Logits
    ) -> tuple[GroundedState, Adjusted]:
        assert state.weak is not None
        logits = vocab.mask(logits)
        log_p = jax.nn.log_softmax(logits)
        score = log_p + _GAIN_WEIGHT * gain(log_p, _log_probabilities(state.weak, vocab))
        state = state._replace(best=jnp.maximum(state.best, score), weak=None)

        loss = state.visual * jnp.where(state.said, self._for_reuse(state), self._for_new(state))
        loss = jnp.where(entropy(logits) > self.gate, loss, 0) + self._for_phrases(state)
        scores = jnp.where(state.applies, among_plausible(logits, -loss, self.beta), logits)
        return state, overruling(logits, scores)

    def observe(self, state: GroundedState, token: Token) -> GroundedState:
        return state._replace(
            step=state.step + 1,
            said=state.said.at[token].set(True),
            history=jnp.roll(state.history, 1).at[0].set(token),
            matched=jnp.where(state.history == token, state.matched + 1, 0),
        )

    def _for_new(self, state: GroundedState) -> Array:
        asked = self.support + _RISE * jnp.minimum(state.step / _RISE_STEPS, 1)
        doubt = jax.nn.sigmoid(_SUPPORT_SLOPE * (asked - state.best - state.lens))
        return self.tax * jnp.minimum(state.step / _RAMP_STEPS, 1) * doubt

    def _for_reuse(self, state: GroundedState) -> Array:
        recent = state.history[:_STUTTER_STEPS]
        return self.reuse * jnp.ones_like(state.lens).at[recent].set(_STUTTER, mode="drop")

    def _for_phrases(self, state: GroundedState) -> Array:
        repeated = state.matched.clip(_FREE_MATCH, _LONGEST_MATCH) - _FREE_MATCH
        return jnp.zeros_like(state.lens).at[state.history].max(self.phrase * repeated, mode="drop")


def _log_probabilities(logits: Logits, vocab: Vocabulary) -> Array:
    """Finite, so that a token which is impossible without the image has a large gain."""
    return jax.nn.log_softmax(jnp.maximum(vocab.mask(logits), -1e30))


def _read_image(states: Array, mask: Array, head: Array, vocab: Vocabulary) -> tuple[Array, Array]:
    """Each token's probability under the head, summed over the image positions, and its spread.

    That is the standard deviation of its logarithm over them, relative to the vocabulary's mean.
    """
    has_token = vocab.has_token(len(head))

    def of_block(totals: Array, block: tuple[Array, Array]) -> tuple[Array, None]:
        states, mask = block
        log_p = jax.nn.log_softmax(vocab.mask(matmul("id,vd->iv", states, head)))
        sums = [jnp.sum(x, 0, where=mask & has_token) for x in (jnp.exp(log_p), log_p, log_p**2)]
        return totals + jnp.stack(sums), None

    totals = jax.lax.scan(of_block, jnp.zeros((3, len(head))), in_blocks(states, mask))[0]
    mean, square = totals[1:] / jnp.maximum(mask.sum(), 1)
    deviation = jnp.sqrt(jnp.maximum(square - mean**2, 0))
    # The floor keeps rounding from counting as spread where all positions are alike.
    return totals[0], deviation / jnp.maximum(deviation.mean(where=has_token), 0.01)
