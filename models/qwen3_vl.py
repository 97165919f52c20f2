"""Qwen3-VL (dense): a tower with learned positions, which feeds the first few text blocks too."""

import math
from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from lead_jax.models.config import DecoderConfig
from lead_jax.models.layers import call_compiled
from lead_jax.models.qwen2_vl import Qwen2VL
from lead_jax.models.qwen_tower import FrameEmbedding, Merger, QwenLayout, QwenTower
from lead_jax.models.vision import VisionConfig


class LearnedPositions(nn.Module):
    """A square table, stretched bilinearly over the image from corner to corner."""

    config: VisionConfig
    side: int

    @nn.compact
    def __call__(self, x: Array, positions: Array) -> Array:
        side = self.side
        table = self.param(
            "weight", nn.initializers.normal(), (side * side, self.config.hidden_size)
        )
        places = positions * (side - 1) / jnp.maximum(positions.max(axis=1, keepdims=True), 1)
        places = places.reshape(len(x), 2)
        before = jnp.minimum(places.astype(jnp.int32), side - 2)
        for corner in ((0, 0), (0, 1), (1, 0), (1, 1)):
            near = before + jnp.array(corner)
            weight = jnp.prod(1 - jnp.abs(places - near), axis=1, keepdims=True)
            x += weight * table[near[:, 0] * side + near[:, 1]]
        return x


class Qwen3Tower(QwenTower):
    side: int = 48
    deep_blocks: tuple[int, ...] = ()  # whose outputs are merged for the decoder as well

    @nn.compact
    def __call__(self, patches: Array, layout: QwenLayout) -> Array:
        c = self.config
        embedding = FrameEmbedding(c, self.frames, bias=True, parent=None)
        x = call_compiled(self, "embedding", embedding, patches)
        positions = LearnedPositions(c, self.side, parent=None)
        x = call_compiled(self, "positions", positions, x, layout.positions)
        levels: list[Array] = []
        for index, output in enumerate(self.block_outputs(x, layout)):
            if index in self.deep_blocks:
                merger = Merger(c, norm_after_joining=True, parent=None)
                levels.append(call_compiled(self, f"deep_{len(levels)}", merger, output))
        merged = call_compiled(self, "merger", Merger(c, parent=None), output)
        return jnp.concatenate([merged, *levels], axis=-1)


def interleaved_axes(sections: Sequence[int], frequencies: int) -> tuple[int, ...]:
    """Time, height and width take turns, and time has the frequencies that are left."""
    return tuple(i % 3 if i < 3 * sections[i % 3] else 0 for i in range(frequencies))


class Qwen3VL(Qwen2VL):
    def _decoder(self, config: Any) -> DecoderConfig:
        text = config.text_config
        sections = text.rope_parameters.get("mrope_section", (24, 20, 20))
        return DecoderConfig.from_transformers(
            text,
            rope_axes=interleaved_axes(sections, text.head_dim // 2),
            qk_norm=True,
            image_levels=1 + len(config.vision_config.deepstack_visual_indexes),
        )

    def _tower(self, vision: Any) -> QwenTower:
        return Qwen3Tower(
            self._vision_config(vision, vision.hidden_size, vision.intermediate_size, gated=False),
            vision.temporal_patch_size,
            side=math.isqrt(vision.num_position_embeddings),
            deep_blocks=tuple(getattr(vision, "deepstack_visual_indexes", ())),
        )
