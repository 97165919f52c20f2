"""Idefics3, SmolVLM and SmolVLM2: a SigLIP tower over square tiles, and a pixel shuffle."""

import math
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import numpy as np
from jax import Array
from PIL import Image

# The top-level name is a placeholder that asks for torch, which the class does not need.
lazy from transformers.models.idefics3.image_processing_pil_idefics3 import (
    Idefics3ImageProcessorPil,
)

from lead_jax.core.errors import InputError
from lead_jax.models.backbone import Backbone, PreparedImage, boxes, cut_patches
from lead_jax.models.layers import Linear, call_compiled
from lead_jax.models.text_only import text_decoder
from lead_jax.models.vision import VisionConfig, through_blocks

_BOUNDARY = "<fake_token_around_image>"


class TileEmbedding(nn.Module):
    config: VisionConfig

    @nn.compact
    def __call__(self, patches: Array) -> Array:
        c = self.config
        x = c.scale.apply(patches).reshape(*patches.shape[:2], -1)
        x = Linear((c.hidden_size,), name="patch")(x)
        x += self.param("position", nn.initializers.normal(), x.shape[1:])
        return x.reshape(-1, c.hidden_size)


class Connector(nn.Module):
    config: VisionConfig
    tiles: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        c = self.config
        side = math.isqrt(len(x) // self.tiles) // c.merge
        x = c.norm("norm")(x).reshape(-1, c.merge, side, c.merge * c.hidden_size).swapaxes(1, 2)
        return Linear((c.outputs,), bias=False, name="projection")(
            x.reshape(self.tiles * side**2, -1)
        )


class SiglipTower(nn.Module):
    config: VisionConfig

    @nn.compact
    def __call__(self, patches: Array, layout: None) -> Array:
        c = self.config
        x = call_compiled(self, "embedding", TileEmbedding(c, parent=None), patches)
        x = through_blocks(self, c, len(patches), x)
        return call_compiled(self, "merger", Connector(c, len(patches), parent=None), x)


class Idefics3(Backbone):
    image_token = "<image>"
    end_tokens = ("<end_of_utterance>",)
    tower: SiglipTower

    def __init__(self, config: Any, preprocessing: Mapping[str, Any]) -> None:
        self.processor = Idefics3ImageProcessorPil.from_dict(dict(preprocessing))
        vision, text = config.vision_config, config.text_config
        self.tile = vision.image_size
        if self.processor.max_image_size["longest_edge"] != self.tile:
            raise InputError(f"the image processor's tiles are not the tower's {self.tile} pixels")
        self.tile_tokens = (self.tile // vision.patch_size // config.scale_factor) ** 2
        self.decoder = text_decoder(text)
        sizes = {"merge": config.scale_factor, "outputs": text.hidden_size}
        self.tower = SiglipTower(VisionConfig.from_transformers(vision, self.processor, **sizes))

    @property
    def least_image_tokens(self) -> int:
        return self.tile_tokens

    def prepare(self, image: Image.Image, max_tokens: int | None) -> PreparedImage:
        out = self.processor(
            [[image]],
            do_rescale=False,
            do_normalize=False,
            do_pad=False,
            return_row_col_info=True,
            **self._tiling(image, max_tokens),
        )
        slots = self.image_token * self.tile_tokens
        rows = [
            "".join(
                f"{_BOUNDARY}<row_{row + 1}_col_{column + 1}>{slots}"
                for column in range(out["cols"][0][0])
            )
            for row in range(out["rows"][0][0])
        ]
        overview = f"{_BOUNDARY}<global-img>{slots}{_BOUNDARY}"
        text = "\n".join([*rows, "", overview]) if rows else overview
        tiles = [self._patches(tile.transpose(1, 2, 0)) for tile in out["pixel_values"][0]]
        side = math.isqrt(self.tile_tokens)
        places = np.vstack([boxes(len(rows), out["cols"][0][0], side), boxes(1, 1, side)])
        tokens = len(tiles) * self.tile_tokens
        return PreparedImage(text, tokens, None, np.stack(tiles), None, places)

    def example_tile(self) -> tuple[np.ndarray, None]:
        return self._patches(np.zeros((self.tile, self.tile, 3), np.uint8))[None], None

    def _patches(self, tile: np.ndarray) -> np.ndarray:
        side = self.tile - self.tile % self.tower.config.patch  # all that the convolution reads
        return cut_patches(tile[:side, :side], self.tower.config.patch, merge=1)

    def _tiling(self, image: Image.Image, max_tokens: int | None) -> dict[str, Any]:
        """The processor's settings for the most tiles that fit in `max_tokens`."""
        if max_tokens is None:
            return {}
        edge = self.processor.size["longest_edge"]
        while edge > self.tile:
            settings = {"size": {"longest_edge": edge}}
            tiles, _, _ = self.processor.get_number_of_image_patches(
                image.height, image.width, settings
            )
            if tiles * self.tile_tokens <= max_tokens:
                return settings
            edge -= self.tile
        return {"do_image_splitting": False}
