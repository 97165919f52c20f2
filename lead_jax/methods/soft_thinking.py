"""Soft Thinking (arXiv 2505.15778)."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from lead_jax.core import thinking
from lead_jax.core.errors import InputError
from lead_jax.core.method import Method, Output, Prefill
from lead_jax.core.numerics import entropy, matmul
from lead_jax.core.sampling import Sampling, filtered
from lead_jax.core.settings import Number, number, static
from lead_jax.core.shapes import Logits, Token
from lead_jax.core.vocabulary import Vocabulary


class SoftThinkingState(NamedTuple):
    thinking: thinking.ThinkingState
    sampling: Sampling
    sure_steps: Array  # in a row


class SoftThinkingInfo(NamedTuple):
    latent: Array
    forced: Array
    thinking: Array


class SoftThinking(Method):
    """Until the thinking closes, shows the likeliest token and feeds a mixture of the top n.

    The mixture's weights are the probabilities after the temperature and the filters.

    Attributes:
        tokens: n.
        sure_below: τ. A step is sure if its entropy after the temperature is below this.
        patience: after this many sure steps in a row, open thinking is closed.
        closing_text: what is forced to close it.
    """

    tokens: int = static(default=10)
    sure_below: Number = number(default=0.01)
    patience: Number = number(default=256, low=1, whole=True, none=math.inf)
    closing_text: str = static(default="</think>")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.tokens, int) or self.tokens < 1:
            raise InputError(f"tokens must be a whole number of at least 1, not {self.tokens!r}")

    @property
    def default_sampling(self) -> Mapping[str, float]:
        return {"top_k": 30, "min_p": 0.001}

    def init(self, vocab: Vocabulary, prefill: Prefill = Prefill()) -> SoftThinkingState:
        sampling = prefill.sampling or Sampling().replace(**self.default_sampling)
        return SoftThinkingState(thinking.init(prefill.thinking), sampling, jnp.int32(0))

    def step(
        self, state: SoftThinkingState, vocab: Vocabulary, logits: Logits, token: Token
    ) -> tuple[SoftThinkingState, Output]:
        logits, automaton = vocab.mask(logits), vocab.automaton
        weights, tokens = filtered(logits, state.sampling, self.tokens)
        mixed = matmul("n,nd->d", weights / weights.sum(), vocab.embed(tokens))

        answering = thinking.phase(state.thinking, automaton) == thinking.CLOSED
        closing = vocab.closing_tokens(self.closing_text)
        token = jnp.where(answering, token, tokens[0])
        section, token, forced = thinking.step(state.thinking, automaton, closing, token)
        phase = thinking.phase(section, automaton)
        latent = (phase != thinking.CLOSED) & ~forced

        cooled = (logits - logits.max()) / jnp.maximum(state.sampling.temperature, 1e-6)
        sure_steps = jnp.where(entropy(cooled) < self.sure_below, state.sure_steps + 1, 0)
        section = thinking.cut(section, automaton, sure_steps >= self.patience)
        info = SoftThinkingInfo(latent, forced, phase == thinking.OPEN)
        output = Output(token, jnp.where(latent, mixed, vocab.embed(token)), info)
        return SoftThinkingState(section, state.sampling, sure_steps), output
