"""Attention of many queries at once, in memory that is linear in the number of keys."""

import functools
import warnings
from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec
from jaxtyping import Array, Float, Int

from lead_jax.core.numerics import matmul
from lead_jax.models import cpu, sharding
lazy from lead_jax.models.tpu_attention import attend_to_patches  # Pallas is slow to import

MASKED = -1e30  # finite, so that a row with no keys gives numbers
_MOST_SCORES = 2**22  # held at once
_MOST_MASKED_QUERIES = 1024  # for cuDNN, which takes a mask as a dense array
_MOST_CHECKED = 512  # queries and keys; one check of this size stands for all longer ones

type Kernel = Literal["cudnn", "splash", "xla"]  # XLA's is called as cuDNN's is
type Queries = Float[Array, "batch heads queries head_dim"]
type Keys = Float[Array, "batch heads keys head_dim"]
type Last = Int[Array, "batch queries"] | None  # one query stands for all
type Bias = Float[Array, "batch keys"] | None


def attend(q: Queries, k: Keys, v: Keys, last: Last = None, bias: Bias = None) -> Queries:
    """Softmax attention in the dtype of the keys: by a fused kernel where one works, else by XLA.

    Args:
        last: the index of the last key that a query sees.
        bias: added to every query's scores.
    """
    masked = 0 if last is None else last.shape[1]
    if bias is None and k.dtype == jnp.bfloat16 and (kernel := _suitable_kernel(q, k, masked)):
        queries, keys = (min(x.shape[2], _MOST_CHECKED + x.shape[2] % 2) for x in (q, k))
        if kernel_works(kernel, queries, keys, q.shape[-1], queries if masked > 1 else masked):
            return _by_kernel(kernel, q, k, v, last)
    if jax.default_backend() == "cpu" and cpu.gains_by_widening(q.shape[2], k):
        k, v = map(cpu.widened, (k, v))
    return plain_attention(q, k, v, last, bias)


def _suitable_kernel(q: Queries, k: Keys, masked: int) -> Kernel | None:
    *_, queries, head_dim = q.shape
    if jax.default_backend() == "gpu":
        suits = head_dim % 8 == 0 and head_dim <= 128 and masked <= _MOST_MASKED_QUERIES
        return "cudnn" if suits else None
    # A Pallas kernel must be told how it is split, and under a user's own `jit` we do not know.
    can_place = sharding.in_use() or jax.device_count() == 1
    suits = masked <= 1 and queries == k.shape[2] >= _MOST_CHECKED
    return "splash" if jax.default_backend() == "tpu" and suits and can_place else None


def plain_attention(q: Queries, k: Keys, v: Keys, last: Last = None, bias: Bias = None) -> Queries:
    """The reference. Queries go in parts, whose scores a gradient computes again."""
    batch, heads, queries, head_dim = q.shape
    own_last = last is not None and last.shape[1] > 1
    size = max(_MOST_SCORES // (batch * heads * k.shape[2]), 512 if own_last else 256)
    if queries <= size:
        return _attend_whole(q, k, v, last, bias)
    count = -(-queries // size)

    def in_parts(x: Array, axis: int) -> Array:
        x = jnp.pad(x, [(0, -queries % count * (i == axis)) for i in range(x.ndim)])
        return jnp.moveaxis(x.reshape(*x.shape[:axis], count, -1, *x.shape[axis + 1 :]), axis, 0)

    @functools.partial(jax.checkpoint, prevent_cse=False)
    def of_part(part: tuple[Array, Last]) -> Array:
        return _attend_whole(part[0], k, v, part[1] if own_last else last, bias)

    lasts = in_parts(last, 1) if last is not None and own_last else None
    out = jax.lax.map(of_part, (in_parts(q, 2), lasts))
    return jnp.moveaxis(out, 0, 2).reshape(batch, heads, -1, head_dim)[:, :, :queries]


def _attend_whole(q: Queries, k: Keys, v: Keys, last: Last, bias: Bias) -> Queries:
    scores = matmul("bhqd,bhkd->bhqk", q, k) * q.shape[-1] ** -0.5
    added = None if bias is None else bias[:, None]
    if last is not None:
        visible = jnp.arange(k.shape[2]) <= last[..., None]
        added = jnp.where(visible, 0.0 if added is None else added, MASKED)
    if added is not None:
        # Added, not selected: XLA's CPU back end then fuses all of this into one kernel.
        scores += added[:, None]
    weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(axis=-1, keepdims=True)))
    return matmul("bhqk,bhkd->bhqd", weights, v) / weights.sum(axis=-1, keepdims=True)


def fused_attention(kernel: Kernel, q: Queries, k: Keys, v: Keys, last: Last) -> Queries:
    if kernel == "splash":
        last = jnp.full((len(q), 1), k.shape[2] - 1) if last is None else last
        heads = PartitionSpec(None, sharding.axes_for("heads", q.shape[1]))
        run = sharding.on_each_chip(attend_to_patches, (heads, heads, heads, PartitionSpec()))
        return run(q, k, v, last).astype(jnp.float32)
    q, k, v = (x.astype(k.dtype).swapaxes(1, 2) for x in (q, k, v))
    mask = lengths = None
    if last is not None and last.shape[1] == 1:
        lengths = last[:, 0] + 1
    elif last is not None:
        mask = jnp.arange(k.shape[1]) <= last[:, None, :, None]
    out = jax.nn.dot_product_attention(
        q, k, v, mask=mask, key_value_seq_lengths=lengths, implementation=kernel
    )
    return out.swapaxes(1, 2).astype(jnp.float32)


# The gradient is the reference's, since only the forward kernel is checked at start-up.
_by_kernel = jax.custom_jvp(fused_attention, nondiff_argnums=(0,))
_by_kernel.defjvp(lambda kernel, *arguments: jax.jvp(plain_attention, *arguments))


def fused_error(kernel: Kernel, queries: int, keys: int, head_dim: int, masked: int) -> float:
    """The largest difference from the reference. `masked` is the width of `last`, or 0 for none."""
    rng = np.random.default_rng(0)
    q, k, v = (
        rng.standard_normal((2, 2, length, head_dim)).astype(jnp.bfloat16)
        for length in (queries, keys, keys)
    )
    last = rng.integers(0, keys, (2, masked), np.int32) if masked else None
    return largest(_difference(kernel, q, k, v, last))


@functools.partial(jax.jit, static_argnames="kernel")
def _difference(kernel: Kernel, *problem: Any) -> Array:
    return sharding.constrain(fused_attention(kernel, *problem) - plain_attention(*problem))


def largest(difference: Array) -> float:
    return float(np.abs(np.asarray(difference)).max())  # XLA's maximum may pass over a NaN


@functools.cache
def kernel_works(kernel: Kernel, *shape: int) -> bool:
    """For a shape as `fused_error` takes it. cuDNN's does not on cards before Ampere."""
    return passes_check(f"The {kernel} attention kernel", lambda: fused_error(kernel, *shape))


def passes_check(kernel: str, measure_error: Callable[[], float]) -> bool:
    """Whether a kernel runs here and agrees with the reference. If not, it warns."""
    try:
        with jax.core.eval_context():  # the first call comes while a block is being traced
            error = measure_error()
        fault = None if error < 0.05 else f"it is off by {error:.2g}"
    except Exception as refusal:  # compilers refuse in many ways
        fault = str(refusal)
    if fault is not None:
        warnings.warn(f"{kernel} is not used, so the model is slower: {fault}", stacklevel=1)
    return fault is None
