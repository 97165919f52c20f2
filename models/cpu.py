"""What XLA's CPU back end needs in order to be quick, above all in bfloat16."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Shaped
from numpy._core._multiarray_umath import __cpu_features__

FEW_ROWS = 10  # with more, XLA's matmul is quicker than `project_by_sums`
_MANY_ROWS = 256  # which repay a float32 copy of any matrix, where `LACKS_BFLOAT16`
_PARTS = (4, 2, 1)  # outputs that are summed together, and so share their loads of the inputs
# Running sums that fit in the vector registers, beside the operands.
_MOST_SUMS = 10 if __cpu_features__.get("AVX2") and not __cpu_features__["AVX512F"] else 20

# For an executable whose matmuls are `project_by_sums`.
FREE_SUMS = {
    # LLVM may add in any order, which is what vectorises a sum. The rest stays as IEEE has it.
    "xla_cpu_enable_fast_math": True,
    **{f"xla_cpu_fast_math_honor_{x}": True for x in ("infs", "nans", "division", "functions")},
    "xla_cpu_prefer_vector_width": 512,
    # This pass would widen all weights to float32 before the decoding loop.
    "xla_disable_hlo_passes": "while-loop-invariant-code-motion",
}
has_free_sums = jax.make_user_context(False)  # true while such an executable is traced


# There, XLA's float32 matmul has up to twice the rate of its bfloat16 one.
LACKS_BFLOAT16 = __cpu_features__.get("AVX2", False) and not __cpu_features__["AVX512BF16"]


def gains_by_widening(rows: int, weight: Array) -> bool:
    """Whether a float32 copy, made for one matmul, repays itself. A small one stays in cache."""
    least_rows = 32 if weight.size <= 2**22 else _MANY_ROWS
    return LACKS_BFLOAT16 and weight.dtype == jnp.bfloat16 and rows >= least_rows


def widened(x: Array) -> Array:
    return jax.lax.optimization_barrier(x.astype(jnp.float32))  # or the matmul narrows it again


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """An array on a 64-byte boundary, which JAX's CPU device adopts without a copy."""
    size = math.prod(shape) * jnp.dtype(dtype).itemsize
    raw = np.empty(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(jnp.dtype(dtype)).reshape(shape)


def suits_sums(rows: int, outputs: int) -> bool:
    return has_free_sums.value and rows <= FEW_ROWS and outputs % max(_PARTS) == 0


def project_by_sums(
    x: Float[Array, "rows inputs"], weight: Shaped[Array, "outputs inputs"]
) -> Float[Array, "rows outputs"]:
    """One reduction with a sum for each row, which reads the weights at the memory's rate.

    XLA's matmul repacks them on every call, and for a few rows that is most of its time.
    """
    parts = next(count for count in _PARTS if count * len(x) <= _MOST_SUMS)
    x = jax.lax.optimization_barrier(x)  # or it is computed again for each output
    terms = [part.astype(jnp.float32) * row for row in x for part in jnp.split(weight, parts)]
    add = functools.partial(jax.tree.map, jnp.add)
    sums = jax.lax.reduce(terms, [np.float32(0)] * len(terms), add, dimensions=[1])
    return jnp.concatenate(sums).reshape(len(x), -1)
