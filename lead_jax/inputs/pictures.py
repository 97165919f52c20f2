"""Images by content, so that each is resized and encoded once for all its questions."""

import copy
import hashlib
import math
import threading
from collections.abc import Callable
from typing import NamedTuple

import cachetools
import numpy as np
from PIL import Image

from lead_jax.inputs import images
from lead_jax.models.backbone import Backbone, PreparedImage

_MOST_BYTES = 2**28

type Weaken = Callable[[np.ndarray, np.random.Generator], np.ndarray]


class Uncropped(NamedTuple):
    """An image that the model must see whole, even if its processor would crop it."""

    image: images.ImageLike


class Picture:
    """A prepared image. Its pixels are large, so they are dropped after prefill.

    Attributes:
        key: of the content and the resize settings.
        nbytes: the most that it holds.
    """

    def __init__(
        self, key: bytes, prepared: PreparedImage, remake: Callable[[], np.ndarray], held: int = 0
    ) -> None:
        """`remake` gives the pixels again, from the `held` bytes that it keeps."""
        self.key, self._remake, self.nbytes = key, remake, prepared.pixels.nbytes + held
        self.prepared = prepared._replace(pixels=np.empty(0))
        self._pixels: np.ndarray | None = prepared.pixels

    def pixels(self) -> np.ndarray:
        pixels = self._pixels
        return self._remake() if pixels is None else pixels

    def drop_pixels(self) -> None:
        self._pixels = None


class Pictures:
    """Safe to call from many threads. The least recently used pictures are forgotten."""

    def __init__(self, backbone: Backbone) -> None:
        self._backbone = backbone
        kept = cachetools.LRUCache[bytes, Picture](_MOST_BYTES, lambda picture: picture.nbytes)
        self._kept = cachetools.cached(
            kept, key=lambda key, _: key, condition=threading.Condition()
        )(lambda key, make: make(key))

    def get(self, image: images.ImageLike | Uncropped, max_tokens: int | None) -> Picture:
        backbone, prepare_image = self._backbone, self._backbone.prepare
        variant = f"{max_tokens};"
        if isinstance(image, Uncropped):
            image = image.image
            if backbone.crops_images:
                prepare_image, variant = backbone.prepare_uncropped, f"{variant}uncropped;"
        # A follow-up's file may have been rewritten, so it is read only on a cache miss.
        loaded, digest = (
            (None, image.digest) if isinstance(image, images.FileSnapshot) else images.read(image)
        )
        name = images.label(image)

        def make(key: bytes) -> Picture:
            content = images.read(image)[0] if loaded is None else loaded
            held = 4 * math.prod(content.size) if isinstance(content, Image.Image) else len(content)

            def prepare() -> PreparedImage:
                return prepare_image(images.decode(content, name), max_tokens)

            return Picture(key, prepare(), lambda: prepare().pixels, held)

        return self._kept(digest + variant.encode(), make)

    def weakened(self, picture: Picture, weaken: Weaken, rng: np.random.Generator) -> Picture:
        """Keyed on the changed pixels, so that blank images of one shape are encoded once."""
        normalise, rng_before = self._backbone.tower.config.scale.apply, copy.deepcopy(rng)

        def change(rng: np.random.Generator) -> np.ndarray:
            tiles = [weaken(normalise(tile), rng) for tile in picture.pixels()]
            return np.stack(tiles, dtype=np.float32)

        prepared = picture.prepared._replace(pixels=change(rng))
        key = hashlib.sha256(prepared.boxes.tobytes() + prepared.pixels.tobytes()).digest()
        return Picture(key, prepared, lambda: change(copy.deepcopy(rng_before)))
