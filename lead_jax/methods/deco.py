"""Dynamic Correction Decoding (arXiv 2410.11779)."""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import PyTree

from lead_jax.core.block import Block
from lead_jax.core.errors import InputError
from lead_jax.core.method import Adjusted, Method
from lead_jax.core.numerics import top_k
from lead_jax.core.settings import number, static
from lead_jax.core.vocabulary import Vocabulary
from lead_jax.methods.contrast import overruling


class DeCo(Method):
    """Adds an earlier layer's logits e, which may hold what the last layer has suppressed.

    Of all exits and candidate tokens, the pair with the highest probability m picks the exit.
    A candidate's z becomes z + α m e, and every other token gets -inf.

    Attributes:
        alpha: α.
        candidates: the most tokens that are kept, of the model's likeliest.
        mass: fewer are kept, if they hold this much probability.
        start, end: shares of the depth. The streams that enter the blocks from one to the other
            are the exits, read through the final norm and the head.
    """

    alpha: float = number(default=0.6)
    candidates: int = static(default=20)
    mass: float = number(default=0.9, high=1)
    start: float = static(default=20 / 32)
    end: float = static(default=28 / 32)

    def check(self, depth: int, width: int) -> None:
        if self.candidates < 1 or not self._exits(depth):
            raise InputError(f"DeCo needs a candidate, and one of {depth} blocks from start to end")

    def tap(self, state: PyTree, block: Block) -> tuple[PyTree, Block]:
        """The state gathers the exits, and then holds their logits."""
        exits = self._exits(block.depth)
        if block.index in exits:
            state = (*state, block.input)
        if block.index == exits[-1]:
            state = block.head(block.norm(jnp.stack(state)))
        return state, block

    def adjust(self, state: Array, vocab: Vocabulary, logits: Array) -> tuple[PyTree, Adjusted]:
        logits, early = vocab.mask(logits), vocab.mask(state)
        values, tokens = top_k(logits, self.candidates)
        p = jnp.exp(values - jax.nn.logsumexp(logits))
        kept = (p.cumsum() - p < self.mass).at[0].set(True) & (values > -jnp.inf)
        early_p = jnp.exp(early[:, tokens] - jax.nn.logsumexp(early, axis=1, keepdims=True))
        best = jnp.where(kept, early_p, 0).max(axis=1)
        corrected = values + self.alpha * best.max() * early[best.argmax(), tokens]
        scores = (
            jnp.full_like(logits, -jnp.inf).at[tokens].set(jnp.where(kept, corrected, -jnp.inf))
        )
        return (), overruling(logits, scores)

    def _exits(self, depth: int) -> range:
        first, last = math.ceil(self.start * depth), math.floor(self.end * depth)
        return range(max(first, 0), min(last + 1, depth))
