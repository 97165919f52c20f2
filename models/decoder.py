"""The text decoder that all families share: a Llama or Qwen stack with multi-axis rotary."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from lead_jax.core.block import Attention, Block
from lead_jax.core.errors import InputError
from lead_jax.models.attention import MASKED
from lead_jax.models.block_attention import ImageKeys
from lead_jax.models.config import DecoderConfig
from lead_jax.models.delta_net import GatedDeltaNet
from lead_jax.models.kv_cache import (
    AttentionCache,
    AttentionMetadata,
    KVCache,
    NewKeys,
    RecurrentState,
    StateSlots,
)
from lead_jax.models.layers import (
    FeedForward,
    Linear,
    call_compiled,
    rotate,
    rotation,
)
from lead_jax.models.open_attention import Scored, score, weigh
from lead_jax.models.paged_attention import Queries, causal_attention
from lead_jax.models.sharding import constrain

type States = Float[Array, "rows new hidden"]
type Gate = Queries | None  # on the attention's output, before its sigmoid
type Hook = Callable[[Block], Block]  # called after each block, with all rows and positions
type Attend = Callable[[Attention], Attention]  # the same, on each block's attention scores


class _Residual(nn.Module):
    """A block, less the part that mixes positions."""

    config: DecoderConfig

    def setup(self) -> None:
        c = self.config
        self.attention_norm, self.mlp_norm = c.norm(), c.norm()
        sizes = c.intermediate_size, c.hidden_size
        self.mlp = FeedForward(*sizes, c.activation, gated=True, bias=False)

    def _feed_forward(self, x: States, on_image: Any = None) -> Block:
        normed = self.mlp_norm(x)
        fed = self.mlp(normed)
        return Block(x + fed, ffn_input=normed, ffn_output=fed, image_attention=on_image)


class RecurrentBlock(_Residual):
    def setup(self) -> None:
        super().setup()
        assert self.config.delta_net is not None
        self.delta_net = GatedDeltaNet(self.config.delta_net)

    def __call__(
        self, x: States, slots: StateSlots | None, cached: RecurrentState | None
    ) -> tuple[Block, RecurrentState | None]:
        out, state = self.delta_net(self.attention_norm(x), cached, slots)
        return self._feed_forward(x + out), cached and state


class DecoderBlock(_Residual):
    def setup(self) -> None:
        super().setup()
        c = self.config
        self.q_norm, self.k_norm = c.norm(), c.norm()
        # One matmul: for each key-value head, its group of queries, its key and its value.
        group = c.num_heads // c.num_kv_heads * (2 if c.gated_attention else 1)
        self.qkv = Linear((c.num_kv_heads, group + 2, c.head_dim), c.qkv_bias)
        self.out = Linear((c.hidden_size,), bias=False)

    def __call__(
        self,
        x: States,
        cos_sin: tuple[Array, Array],
        metadata: AttentionMetadata | None,
        image: ImageKeys | None,
        cached: AttentionCache | None,
    ) -> tuple[Block, AttentionCache | None]:
        """The `Block` holds more than the output only if `image` is given."""
        qkv, gate = self._qkv(x, cos_sin)
        out, cached, on_image = causal_attention(*qkv, cached, metadata, image)
        work = self._after_attention(x, gate, out, on_image)
        return Block(work.output) if image is None else work, cached

    def up_to_scores(
        self,
        x: States,
        cos_sin: tuple[Array, Array],
        metadata: AttentionMetadata | None,
        image: ImageKeys,
        cached: AttentionCache | None,
    ) -> tuple[Scored, Gate, AttentionCache | None]:
        qkv, gate = self._qkv(x, cos_sin)
        scored, cached = score(*qkv, cached, metadata, image)
        return scored, gate, cached

    def from_scores(self, x: States, scored: Scored, gate: Gate, image: ImageKeys) -> Block:
        return self._after_attention(x, gate, *weigh(scored, image))

    def _qkv(
        self, x: States, cos_sin: tuple[Array, Array]
    ) -> tuple[tuple[Queries, NewKeys, NewKeys], Gate]:
        qkv, gate = self.qkv(self.attention_norm(x)), None
        dtype = self.attention_norm.variables["params"]["weight"].dtype  # the model's, even in int8
        qk = qkv[..., :-1, :]
        if self.config.gated_attention:  # queries and gates take turns, and then comes the key
            qk, gate = qk[..., ::2, :], qk[..., 1::2, :]
        if self.config.qk_norm:
            q, k = self.q_norm(qk[..., :-1, :]), self.k_norm(qk[..., -1:, :])
            qk = jnp.concatenate([q, k], axis=-2)
        qk = rotate(qk, cos_sin)
        k, v = (part[..., -1, :].astype(dtype) for part in (qk, qkv))
        return (qk[..., :-1, :], k, v), gate

    def _after_attention(self, x: States, gate: Gate, out: Queries, on_image: Any) -> Block:
        out = out if gate is None else out * jax.nn.sigmoid(gate)
        return self._feed_forward(x + constrain(self.out(out.reshape(*x.shape[:-1], -1))), on_image)


class Decoder(nn.Module):
    """Embeddings to hidden states: the one call for prefill, decoding and teacher forcing."""

    config: DecoderConfig

    @nn.compact
    def __call__(
        self,
        x: States,
        positions: Int[ArrayLike, "rows new 3"],
        cache: KVCache | None = None,
        *,
        deep: Sequence[States] = (),
        hook: Hook | None = None,
        attend: Attend | None = None,
        image_indices: Int[Array, "rows positions"] | None = None,
    ) -> tuple[States, KVCache | None]:
        """Runs any number of new positions for each row.

        Args:
            x: their embeddings.
            positions: their rotary time, height and width.
            cache: what came before them. With none, this is plain causal attention. Outside
                `jax.jit`, its arrays are donated.
            deep: image embeddings to add after the first blocks, one array for each.
            hook: reads or changes each block's work.
            attend: reads or changes each block's attention scores. It needs `image_indices`.
            image_indices: of the image's tokens in each row, padded with -1, for a hook that
                reads or changes the attention on them.

        Returns:
            The states after the final norm, and the cache with the new positions in it.
        """
        c = self.config
        cos_sin = rotation(positions, c.rope_axes, c.rope_frequencies)
        kinds = DecoderBlock(c, parent=None), RecurrentBlock(c, parent=None)
        layers, metadata = cache or ((None,) * c.num_layers, None)
        image = None if image_indices is None else ImageKeys(image_indices)
        image_mask = None if image_indices is None else image_indices >= 0
        visible, written = None, []
        for index, cached in enumerate(layers):
            is_recurrent = index in c.recurrent_layers
            run = functools.partial(call_compiled, self, f"blocks_{index}", kinds[is_recurrent], x)
            if is_recurrent:
                work, cached = run(metadata and metadata.slots, cached=cached)
            elif attend:
                arguments = cos_sin, metadata, image
                scored, gate, cached = run(*arguments, cached=cached, method="up_to_scores")
                changed = attend(scored.attention.replace(index=index, depth=c.num_layers))
                attention = scored.attention.replace(scores=changed.scores)
                work = run(scored._replace(attention=attention), gate, image, method="from_scores")
            else:
                work, cached = run(cos_sin, metadata, image, cached=cached)
            written.append(cached)
            if hook:
                about = {"index": index, "depth": c.num_layers, "tied": c.tied}
                work = hook(
                    work.replace(input=x, image_mask=image_mask, image_visible=visible, **about)
                )
                visible, image = work.image_visible, image and image._replace(bias=_bias(work))
                if visible is not None and c.recurrent_layers:
                    raise InputError("image_visible cannot hide an image from recurrent layers")
            x = work.output + deep[index] if index < len(deep) else work.output
        x = call_compiled(self, "norm", c.norm(parent=None), x)
        if metadata is None:
            return x, None
        return x, KVCache(tuple(written), metadata._replace(lengths=metadata.lengths + x.shape[1]))


def _bias(work: Block) -> Float[Array, "rows positions"] | None:
    """What a hook's changes add to the next block's scores on the image."""
    if work.image_visible is None and work.image_bias is None:
        return None
    bias = 0.0 if work.image_bias is None else jnp.asarray(work.image_bias)[..., None]
    visible = work.image_mask if work.image_visible is None else work.image_visible
    return jnp.where(visible, bias, MASKED).astype(jnp.float32)
