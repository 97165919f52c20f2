"""Causal attention in two halves, so that a hook between them can read and change the scores.

Each row's context is gathered and all of its scores are held, so this is the slowest attention.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from lead_jax.core.block import Attention
from lead_jax.core.numerics import matmul
from lead_jax.models.attention import MASKED
from lead_jax.models.block_attention import ImageKeys
from lead_jax.models.kv_cache import AttentionCache, AttentionMetadata, NewKeys
from lead_jax.models.paged_attention import Queries


class Scored(NamedTuple):
    attention: Attention  # with the axes [rows, new]
    values: Float[Array, "rows blocks kv_heads block_size head_dim"]


def score(
    q: Queries,
    k: NewKeys,
    v: NewKeys,
    cached: AttentionCache | None,
    metadata: AttentionMetadata | None,
    image: ImageKeys,
) -> tuple[Scored, AttentionCache | None]:
    """Appends `k` and `v` to the cache, if there is one, and scores each query on every key."""
    rows, new, kv_heads, group, head_dim = q.shape
    position = jnp.broadcast_to(jnp.arange(new), (rows, new))
    if cached is None or metadata is None:  # the row is one long block
        k, v = jnp.moveaxis(k, 1, 3)[:, None], v.swapaxes(1, 2)[:, None]
    else:
        cached, position = cached.write(metadata, k, v), position + metadata.lengths[:, None]
        k, v = cached.read(metadata.block_tables)
    scores = matmul("rbhqd,rbhdk->rbhqk", _for_each_block(q, k.shape[1]), k) * head_dim**-0.5
    scores = scores.reshape(*scores.shape[:3], new, group, -1).transpose(0, 3, 2, 4, 1, 5)
    scores = scores.reshape(rows, new, kv_heads * group, -1)

    keys = scores.shape[-1]
    if image.bias is not None:
        scores += image.by_key(image.bias, keys)[:, None, None]
    seen = _seen(position, keys)
    is_image = image.by_key(image.indices >= 0, keys)[:, None] & seen
    attention = Attention(jnp.where(seen[:, :, None], scores, MASKED), is_image, position)
    return Scored(attention, v), cached


def weigh(scored: Scored, image: ImageKeys) -> tuple[Queries, Float[Array, "rows new positions"]]:
    """The output, and the attention on the image as a mean over heads."""
    (rows, blocks, kv_heads, size, _), scores = scored.values.shape, scored.attention.scores
    new, seen = scores.shape[1], _seen(scored.attention.position, scores.shape[-1])
    weights = jax.nn.softmax(jnp.where(seen[:, :, None], jnp.maximum(scores, MASKED), -jnp.inf))
    by_block = weights.reshape(rows, new, kv_heads, -1, blocks, size).transpose(0, 4, 2, 1, 3, 5)
    by_block = by_block.reshape(rows, blocks, kv_heads, -1, size)
    out = matmul("rbhqk,rbhkd->rbhqd", by_block, scored.values).sum(axis=1)
    on_image = jnp.take_along_axis(weights.mean(axis=2), image.indices[:, None], axis=2)
    out = out.reshape(rows, kv_heads, new, -1, out.shape[-1]).swapaxes(1, 2)
    return out, jnp.where(image.indices[:, None] < 0, 0, on_image)


def _for_each_block(q: Queries, blocks: int) -> Array:
    """The blocks are then a batch axis of the matmul, and need no transpose."""
    q = q.swapaxes(1, 2).reshape(len(q), 1, q.shape[2], -1, q.shape[-1])
    return jnp.broadcast_to(q, (len(q), blocks, *q.shape[2:]))


def _seen(position: Int[Array, "rows new"], keys: int) -> Array:
    return jnp.arange(keys) <= position[..., None]
