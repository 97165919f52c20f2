"""Paged attention as a Mosaic GPU kernel, for H100s and H200s. It reads each row's blocks once."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from jaxtyping import Array, Float, Int

from lead_jax.models.attention import MASKED
from lead_jax.models.kv_cache import BLOCK_SIZE

_TILE = 64  # queries: the height of a tensor core's matmul
_STAGES = 2  # blocks in flight
_PROGRAMS = 1024  # thread blocks that keep the card busy
_LEAST_BLOCKS = 2  # in a split
_MOST_SPLITS = 32

type _Ref = Any  # memory or a barrier; Pallas has no public type that covers them


def attend_to_blocks(
    q: Float[Array, "rows new kv_heads group head_dim"],
    pool: Float[Array, "blocks block_size 2*kv_heads head_dim"],
    tables: Int[Array, "rows max_blocks"],
    lengths: Int[Array, " rows"],
) -> Float[Array, "rows new kv_heads group head_dim"]:
    """A row's query i sees its keys up to `lengths + i`.

    With few rows, each one's blocks are split over several programs, and merged afterwards.
    """
    rows, new, kv_heads, group, head_dim = q.shape
    queries = group * new  # of one key-value head
    height = min(pl.cdiv(queries, 8) * 8, _TILE)
    tiles = pl.cdiv(queries, height)
    splits = min(pl.cdiv(_PROGRAMS, rows * kv_heads * tiles), _MOST_SPLITS)
    q = jnp.moveaxis(q, 1, 3).reshape(rows, kv_heads, queries, head_dim)
    q = jnp.pad(q, ((0, 0), (0, 0), (0, tiles * height - queries), (0, 0)))

    def shared(*shape: int) -> _Ref:
        swizzled = plgpu.TilingTransform((8, 64)), plgpu.SwizzleTransform(128)  # type: ignore[abstract]
        return plgpu.SMEM(shape, q.dtype, transforms=swizzled)

    out, log_total = plgpu.kernel(
        functools.partial(_kernel, new=new),
        out_type=(
            jax.ShapeDtypeStruct((splits, rows, kv_heads, tiles, height, head_dim), q.dtype),
            jax.ShapeDtypeStruct((splits, rows, kv_heads, tiles, _TILE), jnp.float32),
        ),
        scratch_types=(
            shared(_TILE, head_dim),
            shared(_STAGES, BLOCK_SIZE, head_dim),
            shared(_STAGES, BLOCK_SIZE, head_dim),
            plgpu.Barrier(),
            plgpu.Barrier(num_barriers=_STAGES),
            plgpu.Barrier(num_barriers=_STAGES),
        ),
        grid=(splits, rows, kv_heads * tiles),
        grid_names=("split", "row", "tile"),
        kernel_name="paged_attention",
        compiler_params=plgpu.CompilerParams(approx_math=True),
    )(q.reshape(rows, kv_heads, tiles, height, head_dim), pool, tables, lengths)
    shares = jax.nn.softmax(log_total[..., :height, None], axis=0)
    out = (shares * out).sum(axis=0).reshape(q.shape)[:, :, :queries]
    return jnp.moveaxis(out.reshape(rows, kv_heads, group, new, head_dim), 3, 1)


def _kernel(*refs: _Ref, new: int) -> None:
    q, pool, tables, lengths, out, log_total, *scratch = refs
    q_tile, k_slots, v_slots, q_ready, k_ready, v_ready = scratch
    splits, _, _, tiles, height, head_dim = out.shape
    split, row, tile = map(jax.lax.axis_index, ("split", "row", "tile"))
    head, tile = jax.lax.div(tile, tiles), jax.lax.rem(tile, tiles)
    # The tile's other lines hold anything: no query's result depends on another's.
    own_queries = q_tile.at[pl.ds(0, height)]
    plgpu.copy_gmem_to_smem(q.at[row, head, tile], own_queries, q_ready)

    length, columns = lengths[row], tables.shape[1]
    blocks = jnp.minimum(pl.cdiv(length + new, BLOCK_SIZE), columns)
    each = jnp.maximum(pl.cdiv(blocks, splits), _LEAST_BLOCKS)
    first = split * each
    count = jnp.minimum(blocks - first, each)

    def block_at(step: Array | int) -> Array:
        return jnp.minimum(tables[row, jnp.minimum(first + step, columns - 1)], pool.shape[0] - 1)

    def fetch(part: int, slots: _Ref, ready: _Ref, step: Array | int, block: Array) -> None:
        @pl.when(step < count)
        def _() -> None:
            source, slot = pool.at[block, :, 2 * head + part], jax.lax.rem(step, _STAGES)
            plgpu.copy_gmem_to_smem(source, slots.at[slot], ready.at[slot])

    fetch_keys = functools.partial(fetch, 0, k_slots, k_ready)
    fetch_values = functools.partial(fetch, 1, v_slots, v_ready)
    for step, block in enumerate([*map(block_at, range(_STAGES))]):
        fetch_keys(step, block)
        fetch_values(step, block)

    def iota(axis: int) -> Array:
        shape = _TILE, BLOCK_SIZE
        return plgpu.broadcasted_iota(jnp.int32, shape, axis, layout=plgpu.Layout.WGMMA)

    def by_query(x: Array, width: int) -> Array:
        return jax.lax.broadcast_in_dim(x, (_TILE, width), [0])

    ahead = iota(1) - jax.lax.rem(tile * height + iota(0), new)  # of the query's own token

    def add_block(step: Array, sums: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        """The online softmax, in base 2."""
        (peak, total, weighted), slot = sums, jax.lax.rem(step, _STAGES)
        later_block = block_at(step + _STAGES)

        plgpu.barrier_wait(k_ready.at[slot])
        scores = _matmul(q_tile, k_slots.at[slot], transpose=True)
        fetch_keys(step + _STAGES, later_block)
        visible = ahead <= length - (first + step) * BLOCK_SIZE
        scores = jnp.where(visible, scores * (head_dim**-0.5 / math.log(2)), MASKED)
        new_peak = jnp.maximum(peak, scores.max(axis=1))
        decay, weights = (
            jnp.exp2(peak - new_peak),
            jnp.exp2(scores - by_query(new_peak, BLOCK_SIZE)),
        )

        plgpu.barrier_wait(v_ready.at[slot])
        weighted *= by_query(decay, head_dim)
        weighted += _matmul(weights.astype(q.dtype), v_slots.at[slot])
        fetch_values(step + _STAGES, later_block)
        return new_peak, total * decay + weights.sum(axis=1), weighted

    for_each_query = plgpu.Layout.WGMMA.reduce(1)
    sums = (
        plgpu.layout_cast(jnp.full(_TILE, MASKED, jnp.float32), for_each_query),
        plgpu.layout_cast(jnp.ones(_TILE, jnp.float32), for_each_query),  # for an empty split
        plgpu.layout_cast(jnp.zeros((_TILE, head_dim), jnp.float32), plgpu.Layout.WGMMA),
    )
    plgpu.barrier_wait(q_ready)
    peak, total, weighted = jax.lax.fori_loop(0, count, add_block, sums)

    q_tile[...] = (weighted * by_query(1 / total, head_dim)).astype(q.dtype)
    plgpu.commit_smem()
    plgpu.copy_smem_to_gmem(own_queries, out.at[split, row, head, tile])
    log_total[split, row, head, tile] = peak * math.log(2) + jnp.log(total)
    plgpu.wait_smem_to_gmem(0)


def _matmul(left: _Ref | Array, right: _Ref, transpose: bool = False) -> Array:
    operand = right.transpose((1, 0)) if transpose else right

    def on_tensor_cores(result: _Ref) -> Array:
        plgpu.wgmma(result, left, operand)
        return result[...]

    return pl.run_scoped(on_tensor_cores, plgpu.ACC((_TILE, operand.shape[1]), jnp.float32))
