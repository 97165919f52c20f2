"""The matmul of activations with a weight matrix, which is nearly all of a step's time."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from lead_jax.core.numerics import matmul
from lead_jax.models import cpu, sharding

_SHORT_MATMUL = 128  # rows, up to which the CPU's int8 kernel likes the weights on its left


class Matrix(NamedTuple):
    """Weights as they are, or in int8 with a float32 scale for each output."""

    weight: Array  # [*outputs, inputs]
    scale: Array | None = None

    def dense(self, dtype: jax.typing.DTypeLike) -> Array:
        return (
            self.weight
            if self.scale is None
            else (self.weight * self.scale[..., None]).astype(dtype)
        )


def project(x: Array, matrix: Matrix, may_round: bool = False) -> Array:
    """[rows, inputs] to float32 [rows, *outputs].

    With `may_round`, an accelerator writes a bfloat16 matmul's result in bfloat16: half the bytes.
    """
    weight, scale = matrix
    if cpu.suits_sums(len(x), weight.size // x.shape[1]):
        y = cpu.project_by_sums(x, weight.reshape(-1, x.shape[1])).reshape(-1, *weight.shape[:-1])
    else:
        on_accelerator = functools.partial(_on_accelerator, may_round=may_round)
        y = jax.lax.platform_dependent(x, weight, cpu=_on_cpu, default=on_accelerator)
    return y if scale is None else y * scale


@jax.custom_jvp
def project_folded(x: Array, matrix: Matrix) -> Array:
    """`project`, for a `vmap` over `x` alone, whose axis it folds into the rows.

    Given two axes of length one, XLA's CPU back end would widen the whole matrix on every call.
    """
    return _folded(x, matrix)


project_folded.defjvp(functools.partial(jax.jvp, project))  # `custom_vmap` has no reverse mode
_folded = jax.custom_batching.custom_vmap(lambda x, matrix: project(x, matrix))


@_folded.def_vmap
def _fold(axis_size: int, in_batched: Any, x: Array, matrix: Matrix) -> tuple[Array, bool]:
    y = _folded(x.reshape(-1, x.shape[-1]), matrix)
    return y.reshape(*x.shape[:2], *y.shape[1:]), True


def _whole(x: Array, weight: Array) -> Array:
    return matmul("ni,...i->n...", x, weight)


def _on_cpu(x: Array, weight: Array) -> Array:
    """Given several output axes, XLA would transpose the weights on every call."""
    kernel = _in_integers if weight.dtype == jnp.int8 else _as_two_rows if len(x) == 1 else _whole
    if cpu.gains_by_widening(len(x), weight):
        kernel = _widened
    if sharding.in_use():  # merged axes would no longer be split
        return kernel(x, weight)
    return kernel(x, weight.reshape(-1, x.shape[1])).reshape(len(x), *weight.shape[:-1])


def _widened(x: Array, weight: Array) -> Array:
    x, weight = jax.lax.optimization_barrier((x, weight))  # or a loop keeps copies of all weights
    return _whole(x, cpu.widened(weight))


def _as_two_rows(x: Array, weight: Array) -> Array:
    """For the CPU, which is many times slower with one. The barrier keeps the second row in."""
    return jax.lax.optimization_barrier(_whole(jnp.tile(x, (2, 1)), weight))[:1]


def _on_accelerator(x: Array, weight: Array, may_round: bool = False) -> Array:
    """Their compilers widen int8 weights inside the matmul."""
    weight = weight.astype(jnp.promote_types(weight.dtype, jnp.bfloat16))
    if may_round and weight.dtype == jnp.bfloat16:
        return jnp.inner(x.astype(weight.dtype), weight).astype(jnp.float32)
    return _whole(x, weight)


@jax.custom_jvp
def _in_integers(x: Array, weight: Array) -> Array:
    """For the CPU, which would widen the whole matrix first.

    Activations have outliers that 8 bits cannot hold, so each is two int8 digits, 15 bits in all.
    """
    unit = jnp.maximum(jnp.abs(x).max(axis=1, keepdims=True), 1e-30) / 127
    high = jnp.round(x / unit)
    digits = jnp.concatenate([high, jnp.round((x / unit - high) * 254)]).astype(jnp.int8)
    inputs = weight.ndim - 1
    if len(digits) <= _SHORT_MATMUL:
        y = jnp.tensordot(weight, digits, (inputs, 1), preferred_element_type=jnp.int32)
        y = jnp.moveaxis(y[..., : len(x)] + y[..., len(x) :] / 254, -1, 0)
    else:
        y = jnp.tensordot(digits, weight, (1, inputs), preferred_element_type=jnp.int32)
        y = y[: len(x)] + y[len(x) :] / 254
    unit += 0 * x.sum(axis=1, keepdims=True)  # integers would swallow a NaN
    return y * unit.reshape(-1, *(1,) * inputs)


# Rounding has no gradient; that of the matmul which it stands for is used.
_in_integers.defjvps(lambda tangent, _, x, weight: _on_accelerator(tangent, weight), None)
