"""Attention of a few new tokens over the KV cache, in plain XLA, with the pool read in place."""

import functools
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int, Shaped

from lead_jax.core.numerics import matmul
from lead_jax.models.attention import MASKED
from lead_jax.models.kv_cache import BLOCK_SIZE, AttentionCache, AttentionMetadata, Reads

# A key-value head's group of query heads, laid out as one longer sequence of queries.
type Grouped = Float[Array, "rows kv_heads queries head_dim"]


class ImageKeys(NamedTuple):
    """For methods that read or change the attention on the image."""

    indices: Int[Array, "rows positions"]  # of the image's tokens in each row; -1 is padding
    bias: Float[Array, "rows positions"] | None = None  # added to the scores on them

    def by_key(self, values: Shaped[Array, "rows positions"], keys: int) -> Array:
        """The values at their tokens' places among a row's keys, and zeros between them."""
        rows = jnp.arange(len(values))[:, None]
        places = jnp.zeros((len(values), keys), values.dtype).at[rows, self.indices]
        return places.set(values, mode="drop", wrap_negative_indices=False)


class _Softmax(NamedTuple):
    """Each row's attention over some of its blocks."""

    peak: Float[Array, "rows kv_heads queries"]  # the largest score
    total: Float[Array, "rows kv_heads queries"]  # Σ exp(score - peak)
    out: Grouped  # in the cache's dtype
    image_scores: Float[Array, "rows positions kv_heads queries"] | None

    def merge(self, other: _Softmax) -> _Softmax:
        peak = jnp.maximum(self.peak, other.peak)
        a, b = (jnp.exp(part.peak - peak) * part.total for part in (self, other))
        out = _over(a[..., None] * self.out + b[..., None] * other.out, (a + b)[..., None])
        scores = jax.tree.map(jnp.maximum, self.image_scores, other.image_scores)
        return _Softmax(peak, a + b, out.astype(self.out.dtype), scores)


def _over(x: Array, total: Array) -> Array:
    return x / jnp.where(total == 0, 1, total)  # a row may have no blocks


class _Pairs(NamedTuple):
    """What all layers and extents need of a `Reads`. The compiler computes it once for them."""

    row: Int[Array, " pairs"]
    slot: Int[Array, " pairs"]  # of the row's first new token, counted from the block's start
    owner: Float[Array, "pairs rows"]  # one-hot
    image: tuple[Array, Array] | None  # the pair and slot of each image position

    @classmethod
    def of(
        cls, reads: Reads, metadata: AttentionMetadata, image: ImageKeys | None, dtype: DTypeLike
    ) -> Self:
        readers, (rows, columns) = jnp.asarray(reads.readers), metadata.block_tables.shape
        row, start = readers.ravel(), jnp.asarray(reads.start).repeat(readers.shape[1])
        slot = jnp.where(row < rows, _by_pair(metadata.lengths, row) - start, -(2**30))
        places = image and _image_pairs(image.indices, row, start, columns)
        return cls(row, slot, jax.nn.one_hot(row, rows, dtype=dtype), places)


def attend_by_block(
    q: Grouped,
    cached: AttentionCache,
    metadata: AttentionMetadata,
    new: int,
    image: ImageKeys | None,
) -> tuple[Grouped, Array | None]:
    """Goes over the live (row, block) pairs, so its cost follows the live tokens.

    It picks its extent with a conditional, not a loop: a GPU's step then stays one CUDA graph.
    """
    q = q.astype(cached.dtype)
    bias = image and image.bias

    def go_on(reads: Reads, pairs: _Pairs, extent: int, before: _Softmax | None) -> _Softmax | None:
        if not extent:
            return before
        blocks = slice(extent) if reads.blocks is None else jnp.asarray(reads.blocks)[:extent]
        count = extent * np.shape(reads.readers)[1]
        first = _Pairs(pairs.row[:count], pairs.slot[:count], pairs.owner[:count], pairs.image)
        own = _over_pairs(q, *cached.read(blocks), first, new, bias)
        return own if before is None else before.merge(own)

    softmax = None
    for reads in (reads for reads in metadata.reads if any(reads.extents)):
        pairs = _Pairs.of(reads, metadata, image, cached.dtype)
        branches = [functools.partial(go_on, reads, pairs, extent) for extent in reads.extents]
        softmax = jax.lax.switch(jnp.sum(reads.live > jnp.array(reads.extents)), branches, softmax)
    assert softmax is not None
    peak, total, out, scores = softmax
    on_image = None if scores is None else _over(jnp.exp(scores - peak[:, None]), total[:, None])
    return out.astype(jnp.float32), on_image


def _over_pairs(
    q: Grouped, k: Array, v: Array, pairs: _Pairs, new: int, image_bias: Array | None
) -> _Softmax:
    """`k` and `v` have one block for each entry, and an entry has one pair or several."""
    (rows, kv_heads, queries, head_dim), entries, row = q.shape, len(k), pairs.row

    def times(x: Array, right: Array) -> Array:
        """Each pair's matmul with its block, done as one for all of an entry's pairs."""
        x = x.reshape(entries, -1, *x.shape[1:]).swapaxes(1, 2)
        y = matmul("ehqi,ehio->ehqo", x.reshape(entries, kv_heads, -1, x.shape[-1]), right)
        return y.reshape(*x.shape[:-1], -1).swapaxes(1, 2).reshape(len(row), kv_heads, queries, -1)

    scores, image_scores = times(_by_pair(q, row), k) * head_dim**-0.5, None
    if pairs.image is not None:
        pair, slot = pairs.image
        if image_bias is not None:
            bias = jnp.zeros((len(row), BLOCK_SIZE)).at[pair, slot].set(image_bias, mode="drop")
            scores += bias[:, None, None]
        image_scores = scores.at[pair, :, :, slot].get(mode="fill", fill_value=MASKED)
    last = pairs.slot[:, None, None, None] + (jnp.arange(queries) % new)[:, None]
    scores = jnp.where(jnp.arange(BLOCK_SIZE) <= last, scores, MASKED)

    # Pairs are merged by masks and a matmul. A GPU would add a scatter's terms in any order.
    owns = (row == jnp.arange(rows)[:, None])[..., None, None]
    peak = jax.lax.stop_gradient(jnp.where(owns, scores.max(axis=-1), MASKED).max(axis=1))
    weights = jnp.exp(scores - _by_pair(peak, row)[..., None])
    total = jnp.where(owns, weights.sum(axis=-1), 0).sum(axis=1)
    # A NaN must not pass into other rows. Its own row still gets it, from `total`.
    parts = times(jnp.where(jnp.isnan(weights), 0, weights), v).reshape(len(row), -1)
    out = matmul("pr,px->rx", pairs.owner, parts.astype(v.dtype)).reshape(q.shape)
    return _Softmax(peak, total, _over(out, total[..., None]).astype(v.dtype), image_scores)


def _by_pair(x: Array, row: Array) -> Array:
    return x.at[row].get(mode="clip")


def _image_pairs(indices: Array, row: Array, start: Array, columns: int) -> tuple[Array, Array]:
    """The pair and slot of each image position. Its pair is past the last if it is not here."""
    pairs = jnp.full((len(indices), columns), len(row))
    pairs = pairs.at[row, start // BLOCK_SIZE].set(jnp.arange(len(row)), mode="drop")
    column, slot = jnp.divmod(jnp.maximum(indices, 0), BLOCK_SIZE)
    return jnp.where(indices < 0, len(row), jnp.take_along_axis(pairs, column, axis=1)), slot
