"""What one engine has learned for its drafts, and whether they pay.

That is decided from counts and never from a clock, so that runs repeat and hosts stay in step.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from lead_jax.core import ngrams
from lead_jax.core.drafting import DRAFTED, DraftState
from lead_jax.engine.sequence import Sequence
from lead_jax.models.sharding import constrain, put

_MOST_ROWS = 16
_LEAST_TOKENS = 1.25  # of a pass, to make up for its drafts
_JUDGED_PASSES = 256  # a row's; the estimate forgets at this rate too
_RETRY_CHUNKS = 16
_PROMPT_TOKENS = 512  # of a prompt's end, which are learned


class Drafter:
    def __init__(self, on_cpu: bool) -> None:
        self._on_cpu = on_cpu  # there, drafts cost as much time as they save
        self._state: DraftState | None = None
        self._learned = set[Sequence]()
        self._tokens = self._passes = 0.0
        self._chunks_without = 0

    def pays(self, rows: int) -> bool:
        """For the next chunk. After many without drafts, one tries them again."""
        if self._on_cpu or rows > _MOST_ROWS:
            return False
        is_judged = self._passes >= _JUDGED_PASSES
        is_poor = is_judged and self._tokens < _LEAST_TOKENS * self._passes
        self._chunks_without = (self._chunks_without + 1) % _RETRY_CHUNKS if is_poor else 0
        return not self._chunks_without

    def state_for(self, slots: list[Sequence | None]) -> DraftState:
        """For the loop, which takes it over until `record`."""
        table, _, guesses = self._state or (_empty(), None, None)
        recent = np.zeros((len(slots), ngrams.CONTEXT), np.int32)
        for slot, sequence in enumerate(slots):
            if sequence:
                recent[slot] = sequence.last_tokens(ngrams.CONTEXT)
                if sequence not in self._learned:
                    table = _learn_text(table, sequence.last_tokens(_PROMPT_TOKENS))
        self._learned = {*filter(None, slots)}
        if guesses is None or len(guesses) != len(slots):
            guesses = put(np.zeros((len(slots), DRAFTED), np.int32))
        return DraftState(table, put(recent), guesses)

    def record(self, state: DraftState, tokens: int, passes: int) -> None:
        self._state, kept = state, min(_JUDGED_PASSES / max(self._passes, 1), 1)
        self._tokens, self._passes = kept * self._tokens + tokens, kept * self._passes + passes


@jax.jit
def _empty() -> ngrams.Table:
    return constrain(ngrams.empty())


@functools.partial(jax.jit, donate_argnums=0)
def _learn_text(table: ngrams.Table, tokens: Int[Array, " length"]) -> ngrams.Table:
    ends = jnp.arange(ngrams.CONTEXT, len(tokens))
    contexts = tokens[ends[:, None] + jnp.arange(-ngrams.CONTEXT, 0)]
    return constrain(ngrams.learn(table, contexts, tokens[ends], tokens[ends] >= 0))
