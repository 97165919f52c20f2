"""Array operations that several methods share."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

_CPU_BLOCK, _ACCELERATOR_BLOCK = 128, 512  # image positions scored in one read of the head
_GROUP = 64  # neighbouring values, in `top_k`


def matmul(subscripts: str, values: Array, weights: Array) -> Array:
    """An einsum in the weights' dtype, summed in float32; full precision for float32 weights."""
    precision = jax.lax.Precision.HIGHEST if weights.dtype == jnp.float32 else None
    return jnp.einsum(
        subscripts,
        values.astype(weights.dtype),
        weights,
        precision=precision,
        preferred_element_type=jnp.float32,
    )


def in_blocks(states: Array, mask: Array) -> tuple[Array, Array]:
    """Image states as [blocks, positions, width] and their mask as [blocks, positions, 1]."""
    most = _CPU_BLOCK if jax.default_backend() == "cpu" else _ACCELERATOR_BLOCK
    size = min(most, max(len(states), 1))
    padding = -len(states) % size
    return (
        jnp.pad(states, ((0, padding), (0, 0))).reshape(-1, size, states.shape[-1]),
        jnp.pad(mask, (0, padding)).reshape(-1, size, 1),
    )


def entropy(logits: Float[Array, "... vocab"]) -> Float[Array, "..."]:
    """The entropy of softmax(logits) over the last axis, in nats. Logits may be -inf."""
    peak, total = softmax_terms(logits)
    shifted = logits - peak[..., None]
    # This sum does not need `total`, so one pass over the logits gives both.
    moment = jnp.sum(jnp.exp(shifted) * jnp.where(jnp.isneginf(shifted), 0, shifted), axis=-1)
    return jnp.log(total) - moment / total


def softmax_terms(logits: Float[Array, "... vocab"]) -> tuple[Array, Array]:
    """The softmax is exp(logits - peak) / total. The compiler finds these once for all callers."""
    peak = jax.lax.stop_gradient(logits.max(axis=-1).astype(jnp.float32))
    return peak, jnp.exp(logits - peak[..., None]).sum(axis=-1)


def likeliest(logits: Array) -> Array:
    """The argmax of one row, as two plain reductions: XLA's own is ten times slower on a CPU."""
    ids = jnp.arange(len(logits), dtype=jnp.float32)
    return jnp.min(jnp.where(logits == logits.max(), ids, ids[-1])).astype(jnp.int32)


def top_k(values: Array, k: int) -> tuple[Array, Array]:
    """The k largest of one row in falling order, and their indices. Ties go to the first.

    They lie in the k groups with the largest maxima, so a long row is read just once.
    """
    if len(values) < 4 * k * _GROUP:
        return _top_k(values, k)
    groups = jnp.pad(values, (0, -len(values) % _GROUP), constant_values=-jnp.inf)
    groups = groups.reshape(-1, _GROUP)
    chosen = jnp.sort(_top_k(groups.max(axis=1), k)[1])
    largest, places = _top_k(groups[chosen].ravel(), k)
    return largest, chosen[places // _GROUP] * _GROUP + places % _GROUP


def _top_k(values: Array, k: int) -> tuple[Array, Array]:
    # Without barriers, XLA merges later slices into the top-k and then sorts everything.
    largest, indices = map(jax.lax.optimization_barrier, jax.lax.top_k(values, min(k, len(values))))
    return largest, indices


@jax.custom_batching.custom_vmap
def any_row(flag: Array) -> Array:
    """`flag` for one row; under `vmap`, one flag that says whether any row has it.

    `vmap` turns a `lax.cond` on a per-row flag into a select that runs both branches. A cond on
    `any_row(flag)` stays a cond, so costly work is skipped when no row needs it.
    """
    return flag


@any_row.def_vmap
def _any_of_batch(axis_size: int, in_batched: list[bool], flags: Array) -> tuple[Array, bool]:
    return any_row(jnp.any(flags)), False
