"""LEAD's switch between latent and discrete steps, alone: entropy in, state out."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from lead_jax.core.settings import Number, Settings, number, static


class ModeState(NamedTuple):
    latent: Array
    reference: Array  # the entropy at the last switch
    persistence: Array  # steps since the last switch; -1 before step 0
    switches: Array  # those that count against the budget
    spent: Array  # the budget ran out, so the mode is discrete for good

    @property
    def started(self) -> Array:
        return self.persistence >= 0


class ModeSwitch(Settings):
    """The rules for switching.

    Attributes:
        window: the fewest steps that a discrete phase lasts.
        max_switches: the budget.
        count: `switches` counts all, and is spent when one more would pass the budget. `exits`
            counts those that leave latent mode, and is spent on reaching it.
        enter_above: entering latent mode also needs an entropy above this.
        leave_below: leaving it also needs an entropy below this.
        threshold: replaces all of the above by "latent when the entropy is at least this".
    """

    window: Number = number(default=128, whole=True, none=math.inf)
    max_switches: Number = number(default=5, whole=True, none=math.inf)
    count: str = static(default="switches", choices=("switches", "exits"))
    enter_above: Number = number(default=None, none=-math.inf)
    leave_below: Number = number(default=None, none=math.inf)
    threshold: Number = number(default=None, none=-math.inf)


def init_mode() -> ModeState:
    """The state before step 0."""
    return ModeState(jnp.bool(True), jnp.float32(0), jnp.int32(-1), jnp.int32(0), jnp.bool(False))


def switch_mode(rules: ModeSwitch, state: ModeState, entropy: ArrayLike) -> ModeState:
    """One step of the switch.

    Step 0 is latent and sets the reference R. Later, latent turns discrete when H < R, and
    discrete turns latent when H > R and the window has passed. Only a switch moves R.

    Args:
        rules: the window and the budget.
        state: from `init_mode`, or from the step before.
        entropy: H, in nats.

    Returns:
        The next state. Its mode is the one that this step's input follows.
    """
    entropy = jnp.asarray(entropy, jnp.float32)
    first, persistence = ~state.started, state.persistence + 1
    fixed = rules.threshold > -math.inf

    falls = ((entropy < state.reference) | (entropy == 0)) & (entropy < rules.leave_below)
    rises = (entropy > state.reference) & (entropy > rules.enter_above)
    latent = first | jnp.where(state.latent, ~falls, rises & (persistence >= rules.window))
    latent = jnp.where(fixed, entropy >= rules.threshold, latent) & ~state.spent
    switched = (latent != state.latent) & ~first

    budget = jnp.where(fixed, math.inf, rules.max_switches)
    if rules.count == "exits":
        counted = switched & ~latent
        spends = counted & (state.switches + 1 >= budget)
    else:
        spends = switched & (state.switches + 1 > budget)
        counted = switched = switched & ~spends

    return ModeState(
        latent=latent & ~spends,
        reference=jnp.where(first | switched, entropy, state.reference),
        persistence=jnp.where(switched, 0, persistence),
        switches=state.switches + counted,
        spent=state.spent | spends,
    )
