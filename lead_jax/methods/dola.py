"""Decoding by Contrasting Layers (arXiv 2309.03883)."""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from lead_jax.core.block import Block
from lead_jax.core.errors import InputError
from lead_jax.core.method import Adjusted, Method, Prefill
from lead_jax.core.settings import Number, number, static
from lead_jax.core.shapes import Logits
from lead_jax.core.vocabulary import Vocabulary
from lead_jax.methods.contrast import among_plausible, overruling


class DoLaState(NamedTuple):
    """Empty between steps."""

    exits: tuple[Array, ...] = ()
    early: Array | None = None  # [exits, vocabulary]: their logits


class DoLa(Method):
    """Favours tokens that the last layer finds likelier than an early one does.

    Scores ln p - ln q, with q the early exit furthest from p by Jensen-Shannon divergence.

    Exit j is the head applied to the residual stream before block j, with no final norm.

    Attributes:
        band: the half of the depth whose even exits are tried.
        relative_top: r. Tokens with p < r max p get -inf.
    """

    band: str = static(default="low", choices=("low", "high"))
    relative_top: Number = number(default=0.1, high=1)

    @property
    def default_sampling(self) -> Mapping[str, float]:
        return {"repetition_penalty": 1.2}

    def init(self, vocab: Vocabulary, prefill: Prefill = Prefill()) -> DoLaState:
        return DoLaState()

    def tap(self, state: DoLaState, block: Block) -> tuple[DoLaState, Block]:
        middle = block.depth // 2
        band = range(middle) if self.band == "low" else range(middle, block.depth)
        # With a tied head, exit 0 would only name the token that was fed.
        exits = [j for j in band if j % 2 == 0 and (j or not block.tied)]
        if not exits:
            raise InputError(f"{block.depth} blocks have no exit in DoLa's {self.band} band")
        if block.index in exits:
            state = DoLaState((*state.exits, block.input))
        if block.index == exits[-1]:
            state = DoLaState(early=block.head(jnp.stack(state.exits)))
        return state, block

    def adjust(
        self, state: DoLaState, vocab: Vocabulary, logits: Logits
    ) -> tuple[DoLaState, Adjusted]:
        assert state.early is not None
        log_p, early = jax.nn.log_softmax(vocab.mask(logits)), vocab.mask(state.early)
        early -= jax.lax.stop_gradient(early.max(axis=-1, keepdims=True))
        # With the barriers, a CPU takes each exponential once, and none of them inside a sum.
        p, weights = jax.lax.optimization_barrier((jnp.exp(log_p), jnp.exp(early)))
        total = weights.sum(axis=-1, keepdims=True)
        q, log_q = weights / total, jnp.where(jnp.isneginf(early), 0, early - jnp.log(total))
        # The divergence, doubled, less the entropy of p, which is the same for every exit.
        terms = q * log_q - (p + q) * jnp.log(jnp.maximum((p + q) / 2, 1e-37))
        terms = jax.lax.optimization_barrier(terms)
        furthest = jnp.argmax(terms.sum(axis=-1))
        scores = among_plausible(log_p, -log_q[furthest], self.relative_top)
        return DoLaState(), overruling(log_p, scores)
