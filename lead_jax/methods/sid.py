"""Self-Introspective Decoding (arXiv 2408.02032)."""

import jax.numpy as jnp

from lead_jax.core.block import Block
from lead_jax.core.errors import InputError
from lead_jax.core.settings import Number, number, static
from lead_jax.methods.contrast import Contrast, ContrastState


class SID(Contrast):
    """Contrasts with a branch whose later blocks see only the least attended image positions.

    Attributes:
        block: K, the first block that is masked. The one before it ranks the positions.
        keep: the share of positions that stay visible, rounded, and at least one.
    """

    alpha: Number = number(default=0.5)
    block: int = static(default=2)
    keep: Number = number(default=0.1, high=1)

    needs_images = needs_attention = True

    def check(self, depth: int, width: int) -> None:
        if not 1 <= self.block <= depth:
            raise InputError(f"block must lie from 1 to {depth} in this model, not {self.block}")

    def tap_weak(self, state: ContrastState, block: Block) -> tuple[ContrastState, Block]:
        if block.index != self.block - 1:
            return state, block
        rank = jnp.where(block.image_mask, block.image_attention, jnp.inf).argsort().argsort()
        kept = jnp.maximum(jnp.round(self.keep * block.image_mask.sum()), 1)
        return state, block.replace(image_visible=rank < kept)
