"""Methods that change nothing, and add to the trace."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from lead_jax.core.block import Block
from lead_jax.core.method import Adjusted, Method, Prefill
from lead_jax.core.numerics import matmul, top_k
from lead_jax.core.shapes import Logits, Token
from lead_jax.core.vocabulary import Vocabulary

_ALTERNATIVES, _PLACES = 5, 8


class AlternativesInfo(NamedTuple):
    alternatives: Array  # the likeliest tokens
    alternative_probabilities: Array


class Alternatives(Method):
    """Records the five likeliest tokens, after all logit methods."""

    def describe_step(
        self, state: Any, vocab: Vocabulary, logits: Logits, token: Token
    ) -> AlternativesInfo:
        values, tokens = top_k(logits, _ALTERNATIVES)
        return AlternativesInfo(tokens, jnp.exp(values - jax.nn.logsumexp(logits)))


class AttentionInfo(NamedTuple):
    image_attention: Array


class ImageAttention(Method):
    """Records the share of attention on the image, as a mean over blocks and heads."""

    needs_images = needs_attention = True

    def init(self, vocab: Vocabulary, prefill: Prefill = Prefill()) -> None:
        return None

    def tap(self, state: Array | None, block: Block) -> tuple[Array, Block]:
        share = block.image_attention.sum() / block.depth
        return share if state is None else state + share, block

    def adjust(self, state: Array, vocab: Vocabulary, logits: Logits) -> tuple[None, Adjusted]:
        return None, Adjusted(logits, AttentionInfo(state))


class EvidenceInfo(NamedTuple):
    evidence_places: Array  # among the request's image tokens
    evidence_shares: Array


class Evidence(Method):
    """Records where the shown token v has its evidence: the softmax of W_v · h_i over places i.

    That is the distribution whose entropy is visual entropy. Its eight largest shares are kept.
    """

    image_layer = -1

    def init(self, vocab: Vocabulary, prefill: Prefill = Prefill()) -> tuple[Array, Array]:
        return prefill.image("evidence")

    def describe_step(
        self, state: tuple[Array, Array], vocab: Vocabulary, logits: Logits, token: Token
    ) -> EvidenceInfo:
        states, mask = state
        scores = matmul("d,id->i", vocab.output_embedding(token), states)
        shares, places = top_k(jax.nn.softmax(scores, where=mask), _PLACES)
        return EvidenceInfo(places, shares)


RECORDERS: Mapping[str, Callable[[], Method]] = {
    "alternatives": Alternatives,
    "attention": ImageAttention,
    "evidence": Evidence,
}
