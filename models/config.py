"""A text decoder's shapes, and those of its cache."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from lead_jax.core.errors import InputError
from lead_jax.models.delta_net import DeltaNetConfig
from lead_jax.models.kv_cache import (
    BLOCK_SIZE,
    AttentionCache,
    InterleavedKVBlocks,
    KVBlocks,
    LayerCache,
)
from lead_jax.models.layers import Llama3Scaling, Norm, rotary_frequencies
from lead_jax.models.paged_attention import has_kernel


@dataclasses.dataclass(frozen=True)
class DecoderConfig:
    vocab_size: int
    hidden_size: int
    num_layers: int
    num_heads: int
    num_kv_heads: int
    head_dim: int
    intermediate_size: int
    activation: str
    epsilon: float
    context_length: int
    rope_theta: float
    rope_axes: tuple[int, ...]  # for each rotary frequency: time 0, height 1 or width 2
    rope_scaling: Llama3Scaling | None = None
    qkv_bias: bool = False
    qk_norm: bool = False
    gated_attention: bool = False  # each query comes with a gate on its output
    norm_offset: int = 0
    delta_net: DeltaNetConfig | None = None
    tied: bool = False  # whether the head is the input table
    image_levels: int = 1  # an image's embeddings; those past the first are added after a block

    @classmethod
    def from_transformers(cls, text: Any, **own: Any) -> DecoderConfig:
        """`own` is what a family knows beyond the fields that all configs have."""
        rope, scaling = text.rope_parameters, None
        if rope["rope_type"] == "llama3":
            scaling = Llama3Scaling(*map(rope.get, Llama3Scaling._fields))
        elif rope["rope_type"] != "default":
            raise InputError(f"the rotary scaling {rope['rope_type']!r} is not supported")
        if "sliding_attention" in (getattr(text, "layer_types", None) or ()):
            raise InputError("sliding-window attention in the text decoder is not supported")
        head_dim = getattr(text, "head_dim", None) or text.hidden_size // text.num_attention_heads
        return cls(
            vocab_size=text.vocab_size,
            hidden_size=text.hidden_size,
            num_layers=text.num_hidden_layers,
            num_heads=text.num_attention_heads,
            num_kv_heads=text.num_key_value_heads,
            head_dim=head_dim,
            intermediate_size=text.intermediate_size,
            activation=text.hidden_act,
            epsilon=text.rms_norm_eps,
            context_length=text.max_position_embeddings,
            rope_theta=rope["rope_theta"],
            rope_scaling=scaling,
            **{"rope_axes": (0,) * (head_dim // 2), **own},
        )

    @property
    def recurrent_layers(self) -> tuple[int, ...]:
        return self.delta_net.layers if self.delta_net else ()

    @property
    def rope_frequencies(self) -> tuple[float, ...]:
        plain = rotary_frequencies(self.rope_theta, len(self.rope_axes))
        return tuple(map(self.rope_scaling.apply, plain)) if self.rope_scaling else plain

    def norm(self, **module: Any) -> Norm:
        return Norm(self.epsilon, offset=self.norm_offset, **module)

    def empty_cache(
        self, blocks: int, dtype: DTypeLike, for_kernel: bool = False, states: int = 1
    ) -> tuple[LayerCache, ...]:
        """The `layers` of a `KVCache`. With those `for_kernel`, attention has no gradient."""
        kind = InterleavedKVBlocks if for_kernel else KVBlocks
        shape = blocks, self.num_kv_heads, self.head_dim
        return tuple(
            _empty_state(self.delta_net, states)
            if index in self.recurrent_layers
            else _empty_layer(kind, shape, dtype)
            for index in range(self.num_layers)
        )

    def has_attention_kernel(self, dtype: DTypeLike) -> bool:
        group = self.num_heads // self.num_kv_heads
        return has_kernel(self.num_kv_heads, group, self.head_dim, jnp.dtype(dtype))

    def block_bytes(self, dtype: DTypeLike) -> int:
        """What one block of the cache takes, in all layers."""
        layers = self.num_layers - len(self.recurrent_layers)
        token = 2 * layers * self.num_kv_heads * self.head_dim
        return token * BLOCK_SIZE * jnp.dtype(dtype).itemsize

    @property
    def state_bytes(self) -> int:
        """What one row's recurrent state takes, in all layers."""
        return len(self.recurrent_layers) * (self.delta_net.state_bytes if self.delta_net else 0)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _empty_layer(
    kind: type[AttentionCache], shape: tuple[int, int, int], dtype: DTypeLike
) -> AttentionCache:
    return kind.zeros(*shape, dtype)


_empty_state = jax.jit(DeltaNetConfig.empty_state, static_argnums=(0, 1))
