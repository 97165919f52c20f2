"""Methods that also act on the host, between chunks of decoding: they check, fork and rewind."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Int

from lead_jax.core.errors import InputError
from lead_jax.core.method import Adjusted, Method, Prefill
from lead_jax.core.numerics import likeliest
from lead_jax.core.shapes import Logits, Token
from lead_jax.core.thinking import CLOSED, UNOPENED
from lead_jax.core.vocabulary import Vocabulary

# An import upwards, for an annotation alone.
lazy from lead_jax.engine.session import Session

MOST_BARS = 256  # on one sequence
MIN_SUPPORT = 0.5  # a span with less support fails


class Span(NamedTuple):
    """Words of a text that claim a thing is in the image.

    Attributes:
        text: the words, which are `[start:end]` of the whole text.
        support: from 0 to 1. Below one half, the image speaks against the claim.
        negated: the claim is that the thing is absent, as in "no people".
    """

    text: str
    start: int
    end: int
    support: float
    negated: bool = False

    @property
    def is_supported(self) -> bool:
        return self.support >= MIN_SUPPORT

    @property
    def label(self) -> str:
        return f"no {self.text}" if self.negated else self.text


class Bar(NamedTuple):
    """A token that may not be drawn from step `start` up to step `stop`, as in `range`."""

    token: int
    start: int = 0
    stop: int = 2**31 - 1


class ControllerState(NamedTuple):
    step: Array
    bars: Int[Array, "bars 3"]
    bias: Logits  # 0 for a token that was drawn
    node: Array  # of the thinking automaton
    shown: Array  # the last token, which `node` does not hold yet; -1 at first


class ControllerInfo(NamedTuple):
    barred: Array  # the model's likeliest token was barred
    steered: Array  # the bias put another token first


class Controller(Method):
    """A method with a coroutine on the host. It runs in an engine, and chains with other methods.

    Override `control` alone. On the device, this class applies the bars and bias that it sets.
    """

    @property
    def first_biased_step(self) -> ArrayLike:
        """Where a draft's bias starts. The default spares step 0, which decides a short answer."""
        return 1

    async def control(self, session: Session) -> None:
        """Writes one request's answer: it starts drafts, and gives one to `session.accept`."""
        raise NotImplementedError(f"{type(self).__name__} must define `async def control`")

    def init(self, vocab: Vocabulary, prefill: Prefill = Prefill()) -> ControllerState:
        if prefill.in_engine is None:
            raise InputError(
                f"{type(self).__name__} runs only in an engine, as in ask and generate"
            )
        bars, bias = jnp.asarray(bar_table(())), jnp.zeros(len(vocab.table), jnp.float32)
        # After a prompt that closes the thinking, the model answers like one that never thinks.
        node = jnp.where(prefill.thinking == CLOSED, UNOPENED, prefill.thinking).astype(jnp.int32)
        return ControllerState(jnp.int32(0), bars, bias, node, jnp.int32(-1))

    def adjust(
        self, state: ControllerState, vocab: Vocabulary, logits: Logits
    ) -> tuple[ControllerState, Adjusted]:
        transitions, phases = vocab.automaton
        node = jnp.where(state.shown < 0, state.node, transitions[state.node, state.shown])
        tokens, starts, stops = state.bars.T
        is_active = (starts <= state.step) & (state.step < stops)
        allowed = logits.at[jnp.where(is_active, tokens, len(logits))].set(-jnp.inf, mode="drop")
        is_biased = (phases[node] == UNOPENED) & (state.step >= self.first_biased_step)
        scores = allowed + jnp.where(is_biased, state.bias, 0)
        barred, steered = allowed.max() < logits.max(), scores[likeliest(allowed)] < scores.max()
        return state._replace(node=node), Adjusted(scores, ControllerInfo(barred, steered))

    def observe(self, state: ControllerState, token: Token) -> ControllerState:
        return state._replace(step=state.step + 1, bias=state.bias.at[token].set(0), shown=token)


def bar_table(bars: Sequence[Bar]) -> Int[np.ndarray, "bars 3"]:
    """Padded with bars that hold for no step."""
    if len(bars) > MOST_BARS or not all(isinstance(x, Bar) and min(x) >= 0 for x in bars):
        raise InputError(f"bars are a list of up to {MOST_BARS} Bar(token), not {bars!r:.80}")
    return np.array([*bars, *[(0, 0, 0)] * (MOST_BARS - len(bars))], np.int32)
