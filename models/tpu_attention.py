"""JAX's own Pallas kernels for a TPU, in the forms that the decoder and the towers call."""

import functools

import jax
import jax.numpy as jnp
from jax.experimental.pallas.ops.tpu import splash_attention as splash
from jax.experimental.pallas.ops.tpu.ragged_paged_attention import ragged_paged_attention
from jaxtyping import Array, Float, Int

from lead_jax.models.kv_cache import BLOCK_SIZE

# JAX's tuned sizes for the 7B's heads. Its defaults for other heads outgrow the vector memory.
_BLOCKS_AT_ONCE, _QUERIES_AT_ONCE = 16, 32
_MOST_TABLE_ENTRIES = 2**16  # in one call: the tables lie in the 1 MiB of scalar memory
_PATCHES_AT_ONCE = 512


def attend_to_blocks(
    q: Float[Array, "rows new kv_heads group head_dim"],
    pool: Float[Array, "blocks block_size 2*kv_heads head_dim"],
    tables: Int[Array, "rows max_blocks"],
    lengths: Int[Array, " rows"],
) -> Float[Array, "rows new kv_heads group head_dim"]:
    """A row's query i sees its keys up to `lengths + i`."""
    (rows, new, *_, head_dim), columns = q.shape, tables.shape[1]
    if rows * columns > _MOST_TABLE_ENTRIES and rows > 1:
        halves = slice(rows // 2), slice(rows // 2, rows)
        return jnp.concatenate(
            [attend_to_blocks(q[x], pool, tables[x], lengths[x]) for x in halves]
        )
    queries = q.reshape(rows * new, -1, head_dim)
    out = ragged_paged_attention(
        jnp.pad(queries, ((0, -len(queries) % _QUERIES_AT_ONCE), (0, 0), (0, 0))),
        pool,
        kv_lens=jnp.minimum(lengths + new, columns * BLOCK_SIZE),
        page_indices=jnp.minimum(tables, len(pool) - 1),
        cu_q_lens=new * jnp.arange(rows + 1, dtype=jnp.int32),
        num_seqs=jnp.int32([rows]),
        sm_scale=head_dim**-0.5,
        num_kv_pages_per_block=min(_BLOCKS_AT_ONCE, columns),
        num_queries_per_block=_QUERIES_AT_ONCE,
    )
    return out[: len(queries)].reshape(q.shape)


def attend_to_patches(
    q: Float[Array, "tiles heads patches head_dim"],
    k: Float[Array, "tiles heads patches head_dim"],
    v: Float[Array, "tiles heads patches head_dim"],
    last: Int[Array, "tiles 1"],
) -> Float[Array, "tiles heads patches head_dim"]:
    """Every query sees the keys up to its tile's `last`."""
    _, heads, patches, head_dim = q.shape
    size = patches + -patches % _PATCHES_AT_ONCE
    padded = functools.partial(jnp.pad, pad_width=((0, 0), (0, 0), (0, size - patches), (0, 0)))
    kernel = splash.make_splash_mha_single_device(
        splash.MultiHeadMask([splash.FullMask((size, size))] * heads),
        block_sizes=splash.BlockSizes(block_q=_PATCHES_AT_ONCE, block_kv=_PATCHES_AT_ONCE),
    )
    is_padding = (jnp.arange(size) > last).astype(jnp.int32)
    segments = splash.SegmentIds(q=jnp.zeros_like(is_padding), kv=is_padding)
    q = (q * jnp.float32(head_dim**-0.5)).astype(k.dtype)
    tiles = padded(q), padded(k), padded(v), segments
    return jax.lax.map(lambda tile: kernel(*tile), tiles)[:, :, :patches]
