"""Multi-Modal Mutual-Information Decoding (arXiv 2403.14003)."""

import jax
import jax.numpy as jnp
from jax import Array

from lead_jax.core.needs import Turn
from lead_jax.core.settings import number
from lead_jax.methods.contrast import Contrast, without_images

_MOST_EXPONENT = 30  # long before this the contrast alone decides; float32 overflows at 88


class M3ID(Contrast):
    """Contrasts with no image, and more as the answer grows, since the image's effect fades.

    For token t, from 1, the weight is α (1 - γ) / γ, with γ = exp(-λ (t + t₀)).

    Attributes:
        decay: λ.
        offset: t₀, the tokens between the image and the answer that count as forgotten.
        confidence: a step whose likeliest token is at least this probable is left alone.
        beta: the plausibility cutoff of `Contrast`. The paper has none (0), but then the growing
            weight selects improbable tokens late in a caption.
    """

    decay: float = number(default=0.02)
    offset: float = number(default=0)
    confidence: float = number(default=0.3, high=1)

    needs_images = True

    def weak_prompt(self, messages: list[Turn]) -> list[Turn]:
        return without_images(messages)

    def weight(self, logits: Array, step: Array) -> Array:
        exponent = jnp.minimum(self.decay * (step + 1 + self.offset), _MOST_EXPONENT)
        is_unsure = jax.nn.softmax(logits).max() < self.confidence
        return jnp.where(is_unsure, self.alpha * jnp.expm1(exponent), 0)
