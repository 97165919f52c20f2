"""LLaVA-1.5: an inner layer of a CLIP tower, over an image cropped or padded to a square."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array
from PIL import Image
lazy from transformers.models.clip.image_processing_pil_clip import CLIPImageProcessorPil

from lead_jax.core.errors import InputError
from lead_jax.models.backbone import Backbone, PreparedImage, boxes, cut_patches
from lead_jax.models.layers import FeedForward, Linear, call_compiled
from lead_jax.models.text_only import text_decoder
from lead_jax.models.vision import VisionConfig, through_blocks

_MOST_ELONGATED = 200  # the ratio of sides past which an image is cropped before it is resized
_MAX_PADDED_SIDE = 4096  # a longer image is scaled down first, since padding squares its side


class ClipEmbedding(nn.Module):
    config: VisionConfig

    @nn.compact
    def __call__(self, patches: Array) -> Array:
        c, init = self.config, nn.initializers.normal()
        x = c.scale.apply(patches).reshape(*patches.shape[:2], -1)
        x = Linear((c.hidden_size,), bias=False, name="patch")(x)
        first = jnp.tile(self.param("class", init, (c.hidden_size,)), (len(x), 1, 1))
        x = jnp.concatenate([first, x], axis=1)
        x += self.param("position", init, x.shape[1:])
        return c.norm("norm")(x).reshape(-1, c.hidden_size)


class ClipTower(nn.Module):
    config: VisionConfig
    projector_activation: str

    @nn.compact
    def __call__(self, patches: Array, layout: None) -> Array:
        c = self.config
        x = call_compiled(self, "embedding", ClipEmbedding(c, parent=None), patches)
        x = through_blocks(self, c, len(patches), x)
        x = x.reshape(len(patches), -1, c.hidden_size)[:, 1:]  # without the class token
        projector = FeedForward(
            c.outputs, c.outputs, self.projector_activation, gated=False, bias=True, parent=None
        )
        return call_compiled(self, "merger", projector, x.reshape(-1, c.hidden_size))


class Llava(Backbone):
    image_token = "<image>"
    end_tokens = ()
    tower: ClipTower

    def __init__(self, config: Any, preprocessing: Mapping[str, Any]) -> None:
        self.processor = CLIPImageProcessorPil.from_dict({**preprocessing, "do_pad": False})
        self.crops_images = not preprocessing.get("do_pad")
        vision, layer = config.vision_config, config.vision_feature_layer
        self.tile, depth = vision.image_size, vision.num_hidden_layers
        size, crop = self.processor.size, self.processor.crop_size
        for fault, what in (
            (vision.model_type != "clip_vision_model", f"the tower {vision.model_type}"),
            (layer not in range(-depth - 1, depth + 1), f"vision_feature_layer {layer}"),
            (config.vision_feature_select_strategy != "default", "the class token as a feature"),
            (
                {size.get("shortest_edge"), crop["height"], crop["width"]} != {self.tile},
                f"an image processor that does not crop to {self.tile} pixels",
            ),
        ):
            if fault:
                raise InputError(f"only LLaVA-1.5's design is supported, and this has {what}")
        self.decoder = text_decoder(config.text_config)
        sizes = {"merge": 1, "outputs": self.decoder.hidden_size}
        whole = VisionConfig.from_transformers(vision, self.processor, **sizes)
        used = dataclasses.replace(whole, num_layers=layer % (depth + 1))
        self.tower = ClipTower(used, config.projector_hidden_act)

    @property
    def least_image_tokens(self) -> int:
        return (self.tile // self.tower.config.patch) ** 2

    def ignores(self, path: str) -> bool:
        """The tower goes on past the layer that is read."""
        block = re.match(r"tower\.blocks_(\d+)\.", path)
        is_late = block is not None and int(block[1]) >= self.tower.config.num_layers
        return is_late or path.startswith("tower.post_layernorm.") or super().ignores(path)

    def prepare(self, image: Image.Image, max_tokens: int | None) -> PreparedImage:
        if not self.crops_images:
            return self.prepare_uncropped(image, max_tokens)
        sides = np.array(image.size)
        kept = np.minimum(sides, _MOST_ELONGATED * sides.min())
        if (kept < sides).any():
            image = image.crop((np.concatenate([sides - kept, sides + kept]) // 2).tolist())
        return self._prepare_square(image, sides.min() / sides)

    def prepare_uncropped(self, image: Image.Image, max_tokens: int | None) -> PreparedImage:
        """Pad to a square with the mean color, as `do_pad` does in `LlavaImageProcessor`."""
        sides = np.array(image.size)
        if sides.max() > _MAX_PADDED_SIDE:
            size = np.maximum(sides * _MAX_PADDED_SIDE // sides.max(), 1)
            image = image.resize(size.tolist(), self.processor.resample)
        side = max(image.size)
        color = tuple(int(255 * mean) for mean in self.processor.image_mean)
        square = Image.new("RGB", (side, side), color)
        square.paste(image, ((side - image.width) // 2, (side - image.height) // 2))
        return self._prepare_square(square, sides.max() / sides)

    def _prepare_square(self, image: Image.Image, extent: np.ndarray) -> PreparedImage:
        """`extent` is the centered square's width and height, relative to the source image's."""
        side = self.tile // self.tower.config.patch
        (square,) = self.processor(image, do_rescale=False, do_normalize=False)["pixel_values"]
        patches = cut_patches(square.transpose(1, 2, 0), self.tower.config.patch, merge=1)
        corners, sizes = np.hsplit(boxes(side, side), 2)
        # Tokens on the padding get empty boxes at the image's edge.
        start, stop = (np.clip(0.5 + (x - 0.5) * extent, 0, 1) for x in (corners, corners + sizes))
        token_boxes = np.hstack([start, stop - start])
        text = self.image_token * side**2
        return PreparedImage(text, side**2, None, patches[None], None, token_boxes)

    def example_tile(self) -> tuple[np.ndarray, None]:
        return self.prepare(Image.new("RGB", (self.tile, self.tile)), None).pixels, None
