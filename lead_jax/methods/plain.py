"""Ordinary decoding, the baseline of every comparison."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from lead_jax.core import thinking
from lead_jax.core.method import Method, Output, Prefill
from lead_jax.core.settings import Number, number, static
from lead_jax.core.shapes import Logits, Token
from lead_jax.core.vocabulary import Vocabulary


class PlainState(NamedTuple):
    thinking: thinking.ThinkingState
    step: Array


class PlainInfo(NamedTuple):
    forced: Array
    thinking: Array


class Plain(Method):
    """Ordinary decoding.

    Attributes:
        thinking_budget: close the thinking once this many tokens have been generated. This is
            the control for LEAD's own cut.
        closing_text: what is forced to close it.
    """

    thinking_budget: Number = number(default=None, whole=True, none=math.inf)
    closing_text: str = static(default="\n</think>\n\n")

    def init(self, vocab: Vocabulary, prefill: Prefill = Prefill()) -> PlainState:
        return PlainState(thinking.init(prefill.thinking), jnp.int32(0))

    def step(
        self, state: PlainState, vocab: Vocabulary, logits: Logits, token: Token
    ) -> tuple[PlainState, Output]:
        automaton, closing = vocab.automaton, vocab.closing_tokens(self.closing_text)
        section = thinking.cut(state.thinking, automaton, state.step >= self.thinking_budget)
        section, token, forced = thinking.step(section, automaton, closing, token)
        info = PlainInfo(forced, thinking.phase(section, automaton) == thinking.OPEN)
        return PlainState(section, state.step + 1), Output(token, vocab.embed(token), info)
