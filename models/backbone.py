"""What the engine needs from a model family."""

import abc
import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
from jax import Array
from PIL import Image

from lead_jax.models.config import DecoderConfig
from lead_jax.models.vlm import VisionLanguageModel


class PreparedImage(NamedTuple):
    text: str  # what replaces the chat template's image token
    tokens: int  # how many image tokens that text holds
    grid: tuple[int, int] | None  # their rows and columns, if they take 2-D positions
    pixels: np.ndarray  # [tiles, patches, channels, pixels], bytes; any padding comes last
    layout: Any  # what else the tower needs to know, as arrays with the tiles first
    boxes: np.ndarray  # [tokens, 4]: each one's left, top, width and height, as shares of the image


class Backbone(abc.ABC):
    """One model's shapes and image handling, without weights."""

    image_token: ClassVar[str]
    end_tokens: ClassVar[tuple[str, ...]]  # they end a turn even if no config lists them
    reads_images: ClassVar[bool] = True
    crops_images = False  # whether `prepare` may discard part of an image
    decoder: DecoderConfig
    tower: Any  # a Flax module with a `VisionConfig`, giving [all tokens, image_levels * hidden]

    @abc.abstractmethod
    def __init__(self, config: Any, preprocessing: Mapping[str, Any]) -> None:
        """From a transformers config, and the image processor's saved settings."""

    @property
    def module(self) -> VisionLanguageModel:
        return VisionLanguageModel(self.decoder, self.tower)

    @property
    def least_image_tokens(self) -> int:
        return 1

    @property
    def patch_kernel_shape(self) -> tuple[int, ...]:
        """As a checkpoint holds it. The tower flattens all but the first axis."""
        config = self.tower.config
        return config.hidden_size, 3, config.patch, config.patch

    def ignores(self, path: str) -> bool:
        """Whether a checkpoint may hold this tensor, although it is not used."""
        return path.endswith((".rotary_emb.inv_freq", ".position_ids"))  # older releases saved them

    @abc.abstractmethod
    def prepare(self, image: Image.Image, max_tokens: int | None) -> PreparedImage:
        """Resizes and cuts an RGB image, on the host."""

    def prepare_uncropped(self, image: Image.Image, max_tokens: int | None) -> PreparedImage:
        """Like `prepare`, but keep the whole image. A backbone that `crops_images` overrides it."""
        return self.prepare(image, max_tokens)

    @abc.abstractmethod
    def example_tile(self) -> tuple[np.ndarray, Any]:
        """Any patches and layout that the tower takes."""

    def init(self, key: Array, tied: bool = False) -> dict[str, Any]:
        """Random float32 parameters. Under `jax.eval_shape`, the tree that checkpoints fill."""

        def use_every_part(model: VisionLanguageModel) -> None:
            if self.reads_images:
                model.encode(*self.example_tile())
            model.decode(model.embed(np.zeros((1, 1), np.int32)), np.zeros((1, 1, 3), np.int32))

        module = VisionLanguageModel(dataclasses.replace(self.decoder, tied=tied), self.tower)
        return dict(module.init(key, method=use_every_part)["params"])


def cut_patches(pixels: np.ndarray, patch: int, merge: int) -> np.ndarray:
    """[height, width, channels] to [patches, channels, pixels], each token's patches together."""
    height, width, channels = pixels.shape
    side = patch * merge
    cut = pixels.reshape(height // side, merge, patch, width // side, merge, patch, channels)
    return cut.transpose(0, 3, 1, 4, 6, 2, 5).reshape(-1, channels, patch * patch)


def boxes(rows: int, columns: int, inner: int = 1) -> np.ndarray:
    """The boxes of a grid of tiles, in reading order, each cut in turn into `inner` squared."""
    row, column, y, x = np.indices((rows, columns, inner, inner)).reshape(4, -1)
    corners = np.stack([column * inner + x, row * inner + y], axis=1)
    return np.hstack([corners, np.ones_like(corners)]) / np.tile([columns, rows], 2) / inner
