"""The default method: LEAD where a model thinks, and ordinary decoding everywhere else."""

from jax import Array

from lead_jax.core.settings import static
from lead_jax.core.thinking import OPEN
from lead_jax.methods.lead import Lead


class Auto(Lead):
    """LEAD inside an open thinking section, which it never forces shut; `plain` outside it.

    A latent step shows one token and feeds another input. Thinking tolerates that; an answer
    reads as nonsense. LEAD's step 0 is here the first token drawn after the opening marker.
    """

    on_budget: str = static(default="discrete", choices=("close", "discrete"))

    def _acts(self, before: Array, after: Array) -> Array:
        return (before == OPEN) & (after == OPEN)
