"""The layers that every backbone is made of. Activations are float32, whatever the weights are."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from lead_jax.models.projection import Matrix, project
from lead_jax.models.sharding import constrain

type Params = dict[str, Any]  # nested, as Flax has them

ACTIVATIONS: Mapping[str, Callable[[Array], Array]] = {
    "silu": jax.nn.silu,
    "gelu": functools.partial(jax.nn.gelu, approximate=False),
    "gelu_pytorch_tanh": jax.nn.gelu,
    "quick_gelu": lambda x: x * jax.nn.sigmoid(1.702 * x),
}


class Linear(nn.Module):
    """Weights are [*features, inputs], as checkpoints store them."""

    features: tuple[int, ...]
    bias: bool = True

    @nn.compact
    def __call__(self, x: Array) -> Array:
        inputs = x.shape[-1]
        init = nn.initializers.normal(inputs**-0.5)
        weight = self.param("weight", init, (*self.features, inputs))
        scale: Array | None = self.get_variable("params", "weight_scale")  # of int8 weights
        y = project(x.reshape(-1, inputs), Matrix(weight, scale), may_round=True)
        y = y.reshape(*x.shape[:-1], *self.features)
        return y + self.param("bias", nn.initializers.zeros, self.features) if self.bias else y


class Norm(nn.Module):
    """RMSNorm, or LayerNorm if `centred`."""

    epsilon: float
    centred: bool = False
    offset: int = 0  # added to the weight, which Qwen3.5 stores less one

    @nn.compact
    def __call__(self, x: Array) -> Array:
        width = x.shape[-1:]
        if self.centred:
            x -= x.mean(axis=-1, keepdims=True)
        x *= jax.lax.rsqrt(jnp.square(x).mean(axis=-1, keepdims=True) + self.epsilon)
        weight = self.param("weight", nn.initializers.constant(1 - self.offset), width)
        x *= weight.astype(jnp.float32) + self.offset if self.offset else weight
        return x + self.param("bias", nn.initializers.zeros, width) if self.centred else x


class FeedForward(nn.Module):
    intermediate_size: int
    outputs: int
    activation: str
    gated: bool
    bias: bool

    @nn.compact
    def __call__(self, x: Array) -> Array:
        activation = ACTIVATIONS[self.activation]
        if self.gated:
            both = Linear((2, self.intermediate_size), self.bias, name="gate_up")(x)
            x = activation(both[..., 0, :]) * both[..., 1, :]
        else:
            x = activation(Linear((self.intermediate_size,), self.bias, name="up")(x))
        return constrain(Linear((self.outputs,), self.bias, name="down")(x))


@functools.partial(jax.jit, static_argnames=("axes", "frequencies"))
def rotation(
    positions: Array, axes: tuple[int, ...], frequencies: tuple[float, ...]
) -> tuple[Array, Array]:
    """The cosines and sines for positions [..., axes]: frequency i turns with `axes[i]`."""
    angles = positions[..., axes].astype(jnp.float32) * jnp.array(frequencies, jnp.float32)
    return jnp.cos(angles), jnp.sin(angles)


def rotary_frequencies(theta: float, count: int) -> tuple[float, ...]:
    return tuple(math.pow(theta, -i / count) for i in range(count))


class Llama3Scaling(NamedTuple):
    """Slows the rotary frequencies that made few turns within the context of pre-training."""

    factor: float
    low_freq_factor: float  # with fewer turns, a frequency is divided by `factor`
    high_freq_factor: float  # with more, it is kept
    original_max_position_embeddings: int

    def apply(self, frequency: float) -> float:
        turns = self.original_max_position_embeddings * frequency / math.tau
        kept = (turns - self.low_freq_factor) / (self.high_freq_factor - self.low_freq_factor)
        kept = min(max(kept, 0), 1)
        return frequency * (kept + (1 - kept) / self.factor)


def rotate(x: Array, cos_sin: tuple[Array, Array]) -> Array:
    """Rotary embedding of [*positions, *heads, size]. The angles may cover only its start."""
    cos, sin = (jnp.expand_dims(part, range(part.ndim - 1, x.ndim - 1)) for part in cos_sin)
    first, second, rest = jnp.split(x, [cos.shape[-1], 2 * cos.shape[-1]], axis=-1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin, rest], axis=-1)


def apply(module: nn.Module, params: Params, *args: Any, **kwargs: Any) -> Any:
    return module.apply({"params": params}, *args, **kwargs)


def call_compiled(
    parent: nn.Module,
    name: str,
    child: nn.Module,
    *args: Any,
    method: str = "__call__",
    **donated: Any,
) -> Any:
    """Calls `child` as the submodule `name`, under a `jit` that equal modules share.

    A stack of blocks is then traced once. Applied with no outer `jit`, it is also compiled once,
    so a new image or prompt shape costs the compilation of one block, not of all of them.
    A gradient keeps only each child's inputs, and computes the rest again.
    """
    if parent.is_initializing():
        params = _init(child, parent.make_rng("params"), args, donated)
        parent.put_variable("params", name, params)
    return _apply(child, method, parent.get_variable("params", name), args, donated)


@functools.partial(jax.jit, static_argnames="module")
def _init(module: nn.Module, key: Array, args: Any, donated: Any) -> Any:
    return module.init(key, *args, **donated)["params"]


@functools.partial(jax.jit, static_argnames=("module", "method"), donate_argnames="donated")
def _apply(module: nn.Module, method: str, params: Params, args: Any, donated: Any) -> Any:
    return jax.checkpoint(functools.partial(apply, module, method=method))(params, *args, **donated)
