"""Gated DeltaNet (arXiv 2412.06464): a recurrent layer in place of attention.

Each head keeps a matrix S from keys to values. A token makes it α S + β k (v - α Sᵀ k)ᵀ, and then
reads Sᵀ q. Many tokens go a chunk at a time, so that nearly all of the work is in matmuls.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PyTree

from lead_jax.core.numerics import matmul
from lead_jax.models.kv_cache import BLOCK_SIZE, RecurrentState, StateSlots
from lead_jax.models.layers import ACTIVATIONS, Linear, Norm
from lead_jax.models.sharding import constrain

type Memory = Float[Array, "... heads key_dim value_dim"]


@dataclasses.dataclass(frozen=True)
class DeltaNetConfig:
    layers: tuple[int, ...]  # the blocks that have one
    key_heads: int
    value_heads: int
    key_dim: int
    value_dim: int
    kernel: int  # of the convolution
    activation: str
    epsilon: float

    @property
    def channels(self) -> int:
        """Of the queries, keys and values together."""
        return 2 * self.key_heads * self.key_dim + self.value_heads * self.value_dim

    @property
    def state_bytes(self) -> int:
        return 4 * sum(map(math.prod, self._state_shapes))

    def empty_state(self, slots: int) -> RecurrentState:
        arrays = (jnp.zeros((slots, *shape), jnp.float32) for shape in self._state_shapes)
        return RecurrentState(*arrays).constrained()

    @property
    def _state_shapes(self) -> tuple[tuple[int, ...], ...]:
        return (self.kernel - 1, self.channels), (self.value_heads, self.key_dim, self.value_dim)


class _Tokens(NamedTuple):
    q: Float[Array, "... key_dim"]
    k: Float[Array, "... key_dim"]
    v: Float[Array, "... value_dim"]
    beta: Float[Array, "... 1"]
    log_alpha: Float[Array, "... 1"]


class GatedDeltaNet(nn.Module):
    config: DeltaNetConfig

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "rows new hidden"],
        state: RecurrentState | None,
        slots: StateSlots | None,
    ) -> tuple[Float[Array, "rows new hidden"], RecurrentState]:
        c, (rows, new, hidden_size) = self.config, x.shape
        window, memory = state or c.empty_state(rows)
        counts = slots.counts if slots else jnp.full(rows, new)
        kernel = self.param("convolution", nn.initializers.normal(), (c.channels, 1, c.kernel))
        qkv = constrain(Linear((c.channels,), bias=False, name="in_proj")(x))
        window, qkv = _convolve(window, slots, counts, qkv, kernel[:, 0])

        keys = c.key_heads * c.key_dim
        q, k, v = jnp.split(ACTIVATIONS[c.activation](qkv), [keys, 2 * keys], axis=-1)
        q, k = (
            _unit(part.reshape(rows, new, -1, c.key_dim)).repeat(c.value_heads // c.key_heads, 2)
            for part in (q, k)
        )
        v, is_real = v.reshape(rows, new, -1, c.value_dim), jnp.arange(new) < counts[:, None]
        gates = (jnp.where(is_real[..., None], gate, 0)[..., None] for gate in self._gates(x))
        # Fused into the passes over the memory, these would take a GPU a minute to compile.
        tokens = jax.lax.optimization_barrier(_Tokens(q * c.key_dim**-0.5, k, v, *gates))
        if new == 1:
            memory, out = _over_rows(_one_token, memory, slots, tokens)
        else:
            memory, out = _in_chunks(memory, slots, tokens)

        z = Linear((c.value_heads, c.value_dim), bias=False, name="z")(x)
        out = Norm(c.epsilon, name="norm")(out) * jax.nn.silu(z)
        out = Linear((hidden_size,), bias=False, name="out")(out.reshape(rows, new, -1))
        return constrain(out), RecurrentState(window, memory).constrained()

    def _gates(self, x: Array) -> tuple[Array, Array]:
        """β and ln α. At 0, both leave the memory as it is."""
        heads = (self.config.value_heads,)
        b, a = jnp.unstack(Linear((2, *heads), bias=False, name="beta_alpha")(x), axis=-2)
        log_rate, bias = (self.param(x, nn.initializers.zeros, heads) for x in ("A_log", "dt_bias"))
        return jax.nn.sigmoid(b), -jnp.exp(log_rate.astype(jnp.float32)) * jax.nn.softplus(a + bias)


def _unit(x: Array) -> Array:
    return x * jax.lax.rsqrt(jnp.square(x).sum(axis=-1, keepdims=True) + 1e-6)


def _over_rows(
    advance: Callable[[Array, Any], tuple[Array, Array]],
    states: Array,
    slots: StateSlots | None,
    rows: PyTree,
) -> tuple[Array, Array]:
    """`advance` takes one row's state and inputs, and gives its next state and its output."""
    if slots is None:
        return jax.vmap(advance)(states, rows)

    def in_turn(states: Array, row: tuple[StateSlots, PyTree]) -> tuple[Array, Array]:
        (source, target, _), inputs = row
        state, out = advance(states.at[source].get(mode="fill", fill_value=0), inputs)
        return states.at[target].set(state, mode="drop"), out

    return jax.lax.scan(in_turn, states, (slots, rows))


def _convolve(
    windows: Array,
    slots: StateSlots | None,
    counts: Int[Array, " rows"],
    x: Float[Array, "rows new channels"],
    kernel: Float[Array, "channels kernel"],
) -> tuple[Array, Float[Array, "rows new channels"]]:
    """Causal, and each channel by itself."""

    def slide(window: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        joined = jnp.concatenate([window, row[0]])
        return jax.lax.dynamic_slice_in_dim(joined, row[1], len(window)), window

    windows, before = _over_rows(slide, windows, slots, (x, counts))
    joined, new = jnp.concatenate([before, x], axis=1), x.shape[1]
    terms = (joined[:, i : i + new] * tap for i, tap in enumerate(kernel.T))
    return windows, functools.reduce(jnp.add, terms)


def _one_token(memory: Memory, token: _Tokens) -> tuple[Memory, Array]:
    """The output comes from the old memory, so one pass over it serves both readings."""
    q, k, v, beta, log_alpha = (x[0] for x in token)
    alpha = jnp.exp(log_alpha)
    by_query, by_key = (alpha * jnp.sum(x[..., None] * memory, axis=-2) for x in (q, k))
    change = beta * (v - by_key)
    out = by_query + jnp.sum(q * k, axis=-1, keepdims=True) * change
    change, out = jax.lax.optimization_barrier((change, out))  # so that the update is in place
    return alpha[..., None] * memory + k[..., None] * change[:, None], out[None]


class _Chunk(NamedTuple):
    """What is known of a chunk before the memory at its start, S."""

    written: Float[Array, "... size value_dim"]  # the tokens write `written - erased @ S`
    erased: Float[Array, "... size key_dim"]
    q: Float[Array, "... size key_dim"]  # decayed from the chunk's start
    k: Float[Array, "... size key_dim"]  # decayed to its end
    scores: Float[Array, "... size size"]
    decay: Float[Array, "... 1 1"]  # over the whole chunk


def _in_chunks(memory: Memory, slots: StateSlots | None, tokens: _Tokens) -> tuple[Memory, Array]:
    rows, new, heads, _ = tokens.q.shape
    size = min(new, BLOCK_SIZE)

    def cut(x: Array) -> Float[Array, "rows chunks heads size features"]:
        x = jnp.pad(x, ((0, 0), (0, -new % size), (0, 0), (0, 0)))
        return x.reshape(rows, -1, size, *x.shape[2:]).swapaxes(2, 3)

    chunks = _prepare(_Tokens(*map(cut, tokens)))
    memory, out = _over_rows(lambda *row: jax.lax.scan(_one_chunk, *row), memory, slots, chunks)
    return memory, out.swapaxes(2, 3).reshape(rows, -1, heads, out.shape[-1])[:, :new]


def _prepare(tokens: _Tokens) -> _Chunk:
    """What a token writes depends on what those before it wrote: a triangular system."""
    q, k, v, beta, log_alpha = tokens
    logs = log_alpha.cumsum(axis=-2)
    between = jnp.exp(jnp.where(jnp.tri(q.shape[-2], dtype=bool), logs - logs.mT, -jnp.inf))
    overlaps, scores = (matmul("...id,...jd->...ij", x, k) * between for x in (beta * k, q))
    targets = beta * jnp.concatenate([v, k * jnp.exp(logs)], axis=-1)
    solved = jax.scipy.linalg.solve_triangular(overlaps, targets, lower=True, unit_diagonal=True)
    (written, erased), last = jnp.split(solved, [v.shape[-1]], axis=-1), logs[..., -1:, :]
    q, k = q * jnp.exp(logs), k * jnp.exp(last - logs)
    return _Chunk(written, erased, q, k, scores, jnp.exp(last))


def _one_chunk(memory: Memory, chunk: _Chunk) -> tuple[Memory, Array]:
    change = chunk.written - matmul("hik,hkv->hiv", chunk.erased, memory)
    out = matmul("hik,hkv->hiv", chunk.q, memory) + matmul("hij,hjv->hiv", chunk.scores, change)
    return chunk.decay * memory + matmul("hik,hiv->hkv", chunk.k, change), out
