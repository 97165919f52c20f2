"""Paying More Attention to Image (arXiv 2407.21771)."""

import jax.numpy as jnp
from jaxtyping import PyTree

from lead_jax.core.block import Attention
from lead_jax.core.errors import InputError
from lead_jax.core.needs import Turn
from lead_jax.core.settings import number, static
from lead_jax.methods.contrast import Contrast, without_images


class PAI(Contrast):
    """Raises the attention on the image, and favours tokens that depend on it.

    Scores s on the image become s + a |s|, and the logits are contrasted with no image.

    Attributes:
        attention: a, the authors' alpha. It acts on the newest position, in every head.
        first_block: the blocks before it are left alone.
        alpha: the authors' gamma, less 1.
    """

    attention: float = number(default=0.2)
    first_block: int = static(default=2)
    alpha: float = number(default=0.1)

    needs_images = True

    def check(self, depth: int, width: int) -> None:
        if not 0 <= self.first_block <= depth:
            raise InputError(f"first_block must lie from 0 to {depth}, not {self.first_block}")

    def weak_prompt(self, messages: list[Turn]) -> list[Turn]:
        return without_images(messages)

    def attend(self, state: PyTree, attention: Attention) -> tuple[PyTree, Attention]:
        if attention.weak or attention.index < self.first_block:
            return state, attention
        scores = attention.scores
        raised = jnp.where(attention.is_image, scores + self.attention * jnp.abs(scores), scores)
        return state, attention.replace(scores=raised)
