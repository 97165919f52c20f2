"""A new method. From this folder, chained with LEAD:

lead-jax ask "Why?" --model MODEL --method new_method:Cooling+lead --set above=1.5
"""

from typing import NamedTuple

import jax.numpy as jnp

import lead_jax


class CoolingInfo(NamedTuple):
    cooled: jnp.ndarray  # goes into the trace, and is counted in each result


class Cooling(lead_jax.Method):
    """Sharpens the logits on steps whose entropy is above a limit."""

    above: float = 2.0
    factor: float = lead_jax.number(default=1.5, low=1)

    def adjust(self, state, vocab, logits):
        cooled = lead_jax.entropy(logits) > self.above
        logits *= jnp.where(cooled, self.factor, 1)
        return state, lead_jax.Adjusted(logits, CoolingInfo(cooled))
