"""Qwen2-VL and Qwen2.5-VL, which differ only in their towers."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image
lazy from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import (
    Qwen2VLImageProcessorPil,
    smart_resize,
)

from lead_jax.models.backbone import Backbone, PreparedImage, boxes
from lead_jax.models.config import DecoderConfig
from lead_jax.models.qwen_tower import QwenLayout, QwenTower
from lead_jax.models.vision import PixelScale, VisionConfig

_MOST_ELONGATED = 200  # the ratio of sides past which `smart_resize` refuses


class Qwen2VL(Backbone):
    image_token = "<|image_pad|>"
    end_tokens = ("<|im_end|>", "<|endoftext|>")
    tower: QwenTower

    def __init__(self, config: Any, preprocessing: Mapping[str, Any]) -> None:
        settings = {name: value for name, value in preprocessing.items() if value is not None}
        # The pixel limits have three spellings. Those outside `size` win, as in transformers.
        size = {**Qwen2VLImageProcessorPil.size, **settings.pop("size", {})}
        self.min_pixels, self.max_pixels = (
            settings.get(name)
            or size.get(name)
            or size[edge]
            or Qwen2VLImageProcessorPil.size[edge]
            for name, edge in (("min_pixels", "shortest_edge"), ("max_pixels", "longest_edge"))
        )
        self.processor = Qwen2VLImageProcessorPil.from_dict(settings)
        self.decoder = self._decoder(config)
        self.tower = self._tower(config.vision_config)
        self.side = self.tower.config.patch * self.tower.config.merge

    def _decoder(self, config: Any) -> DecoderConfig:
        text = config.text_config
        sections = text.rope_parameters.get("mrope_section", (16, 24, 24))
        axes = tuple(axis for axis, count in enumerate(sections) for _ in range(count))
        return DecoderConfig.from_transformers(text, qkv_bias=True, rope_axes=axes)

    def _tower(self, vision: Any) -> QwenTower:
        inner = int(vision.embed_dim * vision.mlp_ratio)
        config = self._vision_config(vision, vision.embed_dim, inner, gated=False)
        return QwenTower(config, vision.temporal_patch_size)

    def _vision_config(self, vision: Any, width: int, inner: int, gated: bool) -> VisionConfig:
        return VisionConfig(
            hidden_size=width,
            num_layers=vision.depth,
            num_heads=vision.num_heads,
            intermediate_size=inner,
            activation=vision.hidden_act,
            gated=gated,
            epsilon=1e-6,
            patch=vision.patch_size,
            merge=vision.spatial_merge_size,
            outputs=self.decoder.hidden_size,
            scale=PixelScale.from_transformers(self.processor),
        )

    def prepare(self, image: Image.Image, max_tokens: int | None) -> PreparedImage:
        rows, columns = self._grid(image, max_tokens)
        resized = image.resize((columns * self.side, rows * self.side), self.processor.resample)
        patches, layout = self.tower.lay_out(np.asarray(resized))
        tokens, grid = rows * columns, (rows, columns)
        text = self.image_token * tokens
        return PreparedImage(text, tokens, grid, patches, layout, boxes(*grid))

    @property
    def patch_kernel_shape(self) -> tuple[int, ...]:
        width, channels, *patch = super().patch_kernel_shape
        return width, channels, self.tower.frames, *patch

    def example_tile(self) -> tuple[np.ndarray, QwenLayout]:
        return self.tower.lay_out(np.zeros((self.side, self.side, 3), np.uint8))

    def _grid(self, image: Image.Image, max_tokens: int | None) -> tuple[int, int]:
        most = min(self.max_pixels, (max_tokens or math.inf) * self.side**2)
        shortest = math.ceil(max(image.size) / _MOST_ELONGATED)
        sides = max(image.height, shortest), max(image.width, shortest)
        height, width = smart_resize(*sides, self.side, min(self.min_pixels, most), most)
        rows, columns = height // self.side, width // self.side
        # `smart_resize` rounds thin and tiny images up, past the limit.
        while max_tokens and rows * columns > max_tokens:
            rows, columns = (rows - 1, columns) if rows > columns else (rows, columns - 1)
        return rows, columns


class Qwen25VL(Qwen2VL):
    def _tower(self, vision: Any) -> QwenTower:
        return QwenTower(
            self._vision_config(vision, vision.hidden_size, vision.intermediate_size, gated=True),
            vision.temporal_patch_size,
            window=vision.window_size // vision.patch_size // vision.spatial_merge_size,
            full_blocks=tuple(vision.fullatt_block_indexes),
        )
