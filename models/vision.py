"""The parts of a vision transformer that all families share."""

import dataclasses
from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from lead_jax.models.attention import attend
from lead_jax.models.layers import FeedForward, Linear, Norm, call_compiled, rotate
from lead_jax.models.sharding import constrain


class PixelScale(NamedTuple):
    """Pixels may reach the device as bytes, a quarter of the memory, to be normalised there."""

    factor: float
    mean: tuple[float, ...]
    deviation: tuple[float, ...]

    @classmethod
    def from_transformers(cls, processor: Any) -> PixelScale:
        factor = processor.rescale_factor if processor.do_rescale else 1.0
        if not processor.do_normalize:
            return cls(factor, (0.0,), (1.0,))
        return cls(factor, tuple(processor.image_mean), tuple(processor.image_std))

    def apply(self, patches: Any) -> Any:
        """[..., channels, pixels], on the host or the device. Floats are normalised already."""
        if patches.dtype != np.uint8:
            return patches
        mean, deviation = (np.array(x, np.float32)[:, None] for x in (self.mean, self.deviation))
        return (patches.astype(np.float32) * self.factor - mean) / deviation


@dataclasses.dataclass(frozen=True)
class VisionConfig:
    hidden_size: int
    num_layers: int
    num_heads: int
    intermediate_size: int
    activation: str
    gated: bool  # a gated tower uses RMSNorm, the others LayerNorm
    epsilon: float
    patch: int  # pixels along a patch's side
    merge: int  # patches along a token's side
    outputs: int
    scale: PixelScale

    @classmethod
    def from_transformers(
        cls, vision: Any, processor: Any, *, merge: int, outputs: int
    ) -> VisionConfig:
        """From the config of a CLIP or SigLIP tower."""
        return cls(
            hidden_size=vision.hidden_size,
            num_layers=vision.num_hidden_layers,
            num_heads=vision.num_attention_heads,
            intermediate_size=vision.intermediate_size,
            activation=vision.hidden_act,
            gated=False,
            epsilon=vision.layer_norm_eps,
            patch=vision.patch_size,
            merge=merge,
            outputs=outputs,
            scale=PixelScale.from_transformers(processor),
        )

    def norm(self, name: str) -> Norm:
        return Norm(self.epsilon, centred=not self.gated, name=name)


class Windows(NamedTuple):
    """Groups of patches that attend only within the group."""

    members: Array | np.ndarray  # [tiles, windows, size]: patch indices, then -1 for padding
    place: Array | np.ndarray  # [tiles, patches]: each one's index in its flattened `members`

    def joined(self) -> tuple[Array, Array]:
        """Both, for the tiles laid end to end."""
        (tiles, windows, size), patches = self.members.shape, self.place.shape[1]
        tile = jnp.arange(tiles)[:, None]
        members = jnp.where(self.members < 0, -1, self.members + patches * tile[:, None])
        return members.reshape(-1, size), (self.place + windows * size * tile).ravel()


class VisionBlock(nn.Module):
    config: VisionConfig
    tiles: int

    @nn.compact
    def __call__(
        self,
        x: Array,
        cos_sin: tuple[Array, Array] | None = None,
        valid: Array | None = None,
        windows: Windows | None = None,
    ) -> Array:
        """x is [tiles * patches, hidden]. The first `valid` patches of each tile are real."""
        c = self.config
        fused = Linear((3, c.num_heads, c.hidden_size // c.num_heads), name="qkv")
        q, k, v = jnp.unstack(fused(c.norm("attention_norm")(x)), axis=1)
        if cos_sin is not None:
            q, k = rotate(q, cos_sin), rotate(k, cos_sin)
        qkv = [part.astype(fused.variables["params"]["weight"].dtype) for part in (q, k, v)]

        if windows is None:
            # In this order XLA keeps the transposes apart from the matmuls, which stay bfloat16.
            shape = c.num_heads, self.tiles, -1, q.shape[-1]
            q, k, v = (part.swapaxes(0, 1).reshape(shape).swapaxes(0, 1) for part in qkv)
            out = attend(q, k, v, None if valid is None else valid[:, None] - 1)
        else:
            members, place = windows.joined()
            q, k, v = (part[members].swapaxes(1, 2) for part in qkv)
            out = attend(q, k, v, (members[:, 1:] >= 0).sum(axis=1, keepdims=True))
        out = out.swapaxes(1, 2).reshape(-1, c.hidden_size)

        x += constrain(Linear((c.hidden_size,), name="out")(out if windows is None else out[place]))
        mlp = FeedForward(
            c.intermediate_size, c.hidden_size, c.activation, c.gated, bias=True, name="mlp"
        )
        return x + mlp(c.norm("mlp_norm")(x))


def through_blocks(tower: nn.Module, config: VisionConfig, tiles: int, x: Array) -> Array:
    """A tower's blocks, where each tile is whole and has no rotary positions."""
    block = VisionBlock(config, tiles, parent=None)
    for index in range(config.num_layers):
        x = call_compiled(tower, f"blocks_{index}", block, x)
    return x
