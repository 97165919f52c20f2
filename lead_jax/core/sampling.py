"""Drawing a token. The filters mean what they mean in transformers, in the same order.

The presence penalty is OpenAI's, and follows the repetition penalty, as in vLLM.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, UInt8

from lead_jax.core.numerics import any_row, likeliest, top_k
from lead_jax.core.settings import Number, Settings, number
from lead_jax.core.shapes import Logits, Token

_SHORTLIST = 64  # a top-k up to this needs no sort of the whole vocabulary
IN_PROMPT, IN_OUTPUT = 1, 2  # where a token was last seen; 0 is nowhere


class Sampling(Settings):
    """Temperature 0 is greedy. A `top_k` of None or 0 keeps every token.

    `presence_penalty` is subtracted from the logit of each token that has been generated.
    """

    temperature: Number = number(default=0.6)
    top_k: Number = number(default=20, whole=True, none=math.inf)
    top_p: Number = number(default=0.95, high=1)
    min_p: Number = number(default=0, high=1)
    repetition_penalty: Number = number(default=1, low=0.01)
    presence_penalty: Number = number(default=0, low=-2, high=2)


def sample(
    key: Array,
    logits: Logits,
    sampling: Sampling,
    seen: Bool[Array, " vocab"] | UInt8[Array, " vocab"] | None = None,
) -> Token:
    """Draws one token for one row.

    Args:
        key: a JAX random key.
        logits: which may hold -inf.
        sampling: the temperature and the filters.
        seen: a mask of the tokens that both penalties apply to; or integers, with 1 for a token
            of the prompt, which the presence penalty skips, and 2 for a generated one.

    Returns:
        The token's id.
    """
    logits = logits.astype(jnp.float32)

    def penalised() -> Array:
        """Called in each branch, where it is fused with its reader and never stored."""
        if seen is None:
            return logits
        is_generated = seen if seen.dtype == bool else seen == IN_OUTPUT
        factor = jnp.where(seen, sampling.repetition_penalty, 1)
        scaled = jnp.where(logits < 0, logits * factor, logits / factor)
        return scaled - jnp.where(is_generated, sampling.presence_penalty, 0)

    greedy = jnp.asarray(sampling.temperature == 0)

    def draw(candidates: int) -> Array:
        values, tokens = top_k(penalised(), candidates)
        cumulative = jnp.cumsum(_weights(values, sampling))
        # One uniform number against the sorted weights: the draw is the same for any shortlist.
        rank = jnp.sum(cumulative < jax.random.uniform(key) * cumulative[-1])
        return tokens[jnp.where(greedy, 0, rank)]

    effort = any_row(~greedy).astype(jnp.int32) + any_row(_most_kept(sampling) > _SHORTLIST)
    return jax.lax.switch(
        effort,
        (
            lambda: likeliest(penalised()),
            lambda: draw(_SHORTLIST),
            lambda: draw(len(logits)),
        ),
    )


def filtered(logits: Logits, sampling: Sampling, count: int) -> tuple[Array, Array]:
    """The `count` likeliest tokens' unnormalised probabilities after the filters, and their ids."""

    def among(candidates: int) -> tuple[Array, Array]:
        values, tokens = top_k(logits, max(candidates, count))
        return _weights(values, sampling)[:count], tokens[:count]

    long = any_row(_most_kept(sampling) > _SHORTLIST)
    return jax.lax.cond(long, lambda: among(len(logits)), lambda: among(_SHORTLIST))


def _most_kept(sampling: Sampling) -> Array:
    unlimited = jnp.where(sampling.top_k == 0, math.inf, sampling.top_k)
    return jnp.where(sampling.temperature == 0, 1, unlimited)


def _weights(values: Array, sampling: Sampling) -> Array:
    """Unnormalised probabilities of logits in falling order, 0 where a filter removes them."""
    weights = jnp.exp((values - values[0]) / jnp.maximum(sampling.temperature, 1e-30))
    kth = values[jnp.minimum(_most_kept(sampling), len(values)).astype(jnp.int32) - 1]
    weights = jnp.where(values >= kth, weights, 0)
    tail = jax.lax.cumsum(weights, reverse=True)
    kept = (tail > (1 - sampling.top_p) * tail[0]) & (weights >= sampling.min_p)
    return jnp.where(kept.at[0].set(True), weights, 0)
