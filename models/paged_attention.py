"""Causal self-attention with grouped heads: over the KV cache, or over the new tokens alone."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from lead_jax.core.drafting import DRAFTED
from lead_jax.models import sharding
from lead_jax.models.attention import attend, largest, passes_check, plain_attention
from lead_jax.models.block_attention import Grouped, ImageKeys, attend_by_block
from lead_jax.models.kv_cache import (
    BLOCK_SIZE,
    AttentionCache,
    AttentionMetadata,
    InterleavedKVBlocks,
    NewKeys,
)
lazy from lead_jax.models import hopper_attention, tpu_attention  # Pallas is slow to import

_MOST_GATHERED = 2**14  # tokens of context that prefill copies at once

type Queries = Float[Array, "rows new kv_heads group head_dim"]


def causal_attention(
    q: Queries,
    k: NewKeys,
    v: NewKeys,
    cached: AttentionCache | None,
    metadata: AttentionMetadata | None,
    image: ImageKeys | None,
) -> tuple[Queries, AttentionCache | None, Float[Array, "rows new positions"] | None]:
    """Appends `k` and `v` to the cache, if there is one, and attends.

    All rows are written before any is read, so a row may go on where another of the call ends.

    Returns:
        The output, in the shape of `q`; the layer's cache; and, if `metadata` has `reads` and
        `image` is given, the attention on the image as a mean over heads.
    """
    rows, new, kv_heads, group, _ = q.shape
    if cached is None or metadata is None:
        last, bias = _last_keys(q, jnp.zeros(rows, int)), _key_bias(image, new)
        out = attend(_grouped(q), k.swapaxes(1, 2), v.swapaxes(1, 2), last, bias)
        return _ungrouped(out, new), cached, None

    cached, (tables, lengths, reads, _) = cached.write(metadata, k, v), metadata
    by_block, on_image = None, None
    if reads:  # beside a kernel, the compiler drops all of this but what a hook reads
        by_block, on_image = attend_by_block(_grouped(q), cached, metadata, new, image)
    if isinstance(cached, InterleavedKVBlocks) and (image is None or image.bias is None):
        out = _by_kernel(q, cached, tables, lengths)
    elif by_block is None:
        out = _by_row(q, cached, tables, lengths, image)
    else:
        out = _ungrouped(by_block, new)
    if on_image is not None:
        on_image = on_image.reshape(rows, -1, kv_heads * group, new).mean(axis=2).swapaxes(1, 2)
    return out, cached, on_image


def _grouped(q: Queries) -> Grouped:
    return jnp.moveaxis(q, 1, 3).reshape(len(q), q.shape[2], -1, q.shape[-1])


def _ungrouped(out: Grouped, new: int) -> Queries:
    return jnp.moveaxis(out.reshape(*out.shape[:2], -1, new, out.shape[-1]), 3, 1)


def _last_keys(q: Queries, lengths: Array) -> Array:
    """For each of the grouped queries."""
    return lengths[:, None] + jnp.tile(jnp.arange(q.shape[1]), q.shape[3])


def _key_bias(image: ImageKeys | None, keys: int) -> Float[Array, "rows keys"] | None:
    return None if image is None or image.bias is None else image.by_key(image.bias, keys)


def _by_row(
    q: Queries,
    cached: AttentionCache,
    tables: Array,
    lengths: Array,
    image: ImageKeys | None = None,
    dense: Callable[..., Array] = attend,
) -> Queries:
    """Gathers each row's context, a few rows at a time, for a dense kernel."""
    new, length = q.shape[1], tables.shape[1] * BLOCK_SIZE
    together = math.gcd(len(q), max(_MOST_GATHERED // length, 1))

    def of_rows(some: tuple[Array, Array, Array, Array | None]) -> Array:
        q, tables, last, bias = some
        k, v = cached.read(tables)
        k, v = (x.swapaxes(1, 2).reshape(*q.shape[:2], length, -1) for x in (k.swapaxes(3, 4), v))
        if new % BLOCK_SIZE:  # the rest of a block may hold a NaN, which an added mask lets through
            k = jnp.where(jnp.arange(length)[:, None] <= last[:, None, -1:, None], k, 0)
        return dense(q, k, v, last, bias)

    whole = _grouped(q), tables, _last_keys(q, lengths), _key_bias(image, length)
    parts = jax.tree.map(lambda x: x.reshape(-1, together, *x.shape[1:]), whole)
    return _ungrouped(jax.lax.map(of_rows, parts).reshape(whole[0].shape), new)


def _by_kernel(q: Queries, cached: InterleavedKVBlocks, tables: Array, lengths: Array) -> Queries:
    kernels = tpu_attention if jax.default_backend() == "tpu" else hopper_attention
    heads, whole = PartitionSpec(None, None, "model"), PartitionSpec()
    run = sharding.on_each_chip(kernels.attend_to_blocks, (heads, heads, whole, whole))
    return run(q.astype(cached.dtype), cached.tokens, tables, lengths).astype(jnp.float32)


def kernel_error(kv_heads: int, group: int, head_dim: int, new: int) -> float:
    """The largest difference from the reference, on rows of several lengths that share blocks."""
    rng, lengths = np.random.default_rng(0), np.array([0, 63, 1100], np.int32)
    tables = rng.integers(0, 8, (len(lengths), 24), np.int32)
    q, pool = (
        rng.standard_normal((*shape, head_dim)).astype(jnp.bfloat16)
        for shape in ((len(lengths), new, kv_heads, group), (8, BLOCK_SIZE, 2 * kv_heads))
    )
    return largest(_difference(q, InterleavedKVBlocks(sharding.put(pool)), tables, lengths))


@jax.jit
def _difference(q: Queries, cached: InterleavedKVBlocks, tables: Array, lengths: Array) -> Array:
    expected = _by_row(q, cached, tables, lengths, dense=plain_attention)
    return sharding.constrain(_by_kernel(q, cached, tables, lengths) - expected)


def has_kernel(kv_heads: int, group: int, head_dim: int, dtype: DTypeLike) -> bool:
    """Whether a kernel suits this device and these heads, and passes a step, drafts and prefill."""
    is_hopper = getattr(jax.local_devices()[0], "compute_capability", None) == "9.0"
    head_dims = (64, 128) if is_hopper else (128,) if jax.default_backend() == "tpu" else ()
    if dtype != jnp.bfloat16 or head_dim not in head_dims:
        return False
    errors = (kernel_error(kv_heads, group, head_dim, new) for new in (1, 1 + DRAFTED, BLOCK_SIZE))
    return passes_check("The paged-attention kernel", lambda: np.max([*errors]))
