"""Visual Contrastive Decoding (arXiv 2311.16922)."""

import numpy as np

from lead_jax.core.settings import Number, number
from lead_jax.methods.contrast import Contrast

_NOISE_RATES = 1e-5 + (0.005 - 1e-5) / (1 + np.exp(-np.linspace(-6, 6, 1000)))


class VCD(Contrast):
    """Favours tokens that are likelier with the image x than with a noised copy of it.

    That copy is sqrt(A) x + sqrt(1 - A) ε.

    Attributes:
        noise_step: of a diffusion schedule of 1,000 steps, which gives A.
    """

    noise_step: Number = number(default=500, high=999, whole=True)

    def weaken(self, pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        kept = float(np.prod(1 - _NOISE_RATES[: int(self.noise_step) + 1]))
        return kept**0.5 * pixels + (1 - kept) ** 0.5 * rng.standard_normal(
            pixels.shape, np.float32
        )
