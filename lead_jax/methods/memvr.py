"""Memory-space Visual Retracing (arXiv 2410.03577), ported to backbones that upstream lacks."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from lead_jax.core.block import Block
from lead_jax.core.errors import InputError
from lead_jax.core.method import Adjusted, Method, Prefill
from lead_jax.core.numerics import any_row, entropy, matmul, top_k
from lead_jax.core.settings import Number, number, static
from lead_jax.core.shapes import Logits
from lead_jax.core.vocabulary import Vocabulary

_CANDIDATES = 10


class MemVRState(NamedTuple):
    image: Array  # [positions, width]: V, with zeros for padding
    magnitude: Array  # the mean of |V|; 0 without an image
    due: Array  # the next block retraces
    retraced: Array  # a block of this step has been triggered


class MemVRInfo(NamedTuple):
    retraced: Array


class MemVR(Method):
    """After the first uncertain block of a step, the next block's FFN looks at the image again.

    With x that FFN's input, f its output and V the image embeddings, r = SiLU(c x Vᵀ) V, where
    c = mean |W_up| / mean |V|. The output becomes (1 - ρ) f + ρ r mean |f| / mean |r|.

    Attributes:
        entropy_threshold: g. A block is uncertain if its top 10's entropy over ln 10 passes g.
        ratio: ρ.
        start, end: shares of the depth. The blocks strictly between them may trigger.
    """

    entropy_threshold: Number = number(default=0.75, high=1)
    ratio: Number = number(default=0.28, high=1)
    start: float = static(default=9 / 32)
    end: float = static(default=16 / 32)

    image_layer = 0

    def check(self, depth: int, width: int) -> None:
        if not 0 <= self.start < self.end <= 1:
            raise InputError("start and end are shares of the depth: 0 <= start < end <= 1")

    def init(self, vocab: Vocabulary, prefill: Prefill = Prefill()) -> MemVRState:
        image, mask = prefill.image("MemVR")
        image = jnp.where(mask[:, None], image, 0)
        total = jnp.abs(image).sum(dtype=jnp.float32)
        no = jnp.bool(False)
        return MemVRState(image, total / jnp.maximum(mask.sum() * image.shape[1], 1), no, no)

    def tap(self, state: MemVRState, block: Block) -> tuple[MemVRState, Block]:
        band = [i for i in range(block.depth - 1) if self.start < i / block.depth < self.end]
        if block.index - 1 in band:
            change = jax.lax.cond(
                any_row(state.due),
                lambda: self._change(state, block),
                lambda: jnp.zeros_like(block.output),
            )
            block = block.replace(output=block.output + jnp.where(state.due, change, 0))
        if block.index in band:
            waiting = ~state.retraced & (state.magnitude > 0)
            # This reads the whole head, so it is skipped once every row has triggered.
            doubt = jax.lax.cond(any_row(waiting), lambda: _doubt(block), lambda: jnp.float32(0))
            due = waiting & (doubt > self.entropy_threshold)
            state = state._replace(due=due, retraced=state.retraced | due)
        return state, block

    def adjust(
        self, state: MemVRState, vocab: Vocabulary, logits: Logits
    ) -> tuple[MemVRState, Adjusted]:
        no, info = jnp.bool(False), MemVRInfo(state.retraced)
        return state._replace(due=no, retraced=no), Adjusted(logits, info)

    def _change(self, state: MemVRState, block: Block) -> Array:
        scale = block.up_magnitude / jnp.maximum(state.magnitude, 1e-30)
        weights = jax.nn.silu(scale * matmul("d,id->i", block.ffn_input, state.image))
        retraced, own = matmul("i,id->d", weights, state.image), block.ffn_output
        retraced *= jnp.abs(own).mean() / jnp.maximum(jnp.abs(retraced).mean(), 1e-30)
        return self.ratio * (retraced - own)


def _doubt(block: Block) -> Array:
    logits = block.head(block.norm(block.output)[None])[0]
    return entropy(top_k(logits, _CANDIDATES)[0]) / math.log(_CANDIDATES)
