"""A prompt as the model reads it."""

import collections
import dataclasses
import functools
import hashlib
import itertools
from typing import NamedTuple

import jax
import numpy as np

from lead_jax.core.method import Method
from lead_jax.inputs.pictures import Picture
from lead_jax.models.buckets import bucket
from lead_jax.models.kv_cache import BLOCK_SIZE

# Two classes may share a name and a file, so each tree structure gets a number.
_NUMBERS = collections.defaultdict[object, int](itertools.count().__next__)


class Attending(NamedTuple):
    """The methods whose `attend` runs while a prompt is prefilled, and in which branch."""

    methods: tuple[Method, ...]
    code: str | None  # their digest
    weak: bool

    @property
    def key(self) -> bytes:
        leaves, structure = jax.tree.flatten(self.methods)
        number = _NUMBERS[structure, self.code, self.weak]
        return b"%d;" % number + b"".join(np.asarray(x).tobytes() for x in leaves)


@dataclasses.dataclass(frozen=True, eq=False)
class Prompt:
    tokens: np.ndarray  # [length]
    positions: np.ndarray  # [length, 3]: time, height and width
    pictures: list[tuple[Picture, np.ndarray]]  # each with the indices of its tokens
    opening: str  # the assistant's turn so far
    fed: int = 1  # how many of the last tokens the loop feeds itself
    visible: np.ndarray | None = None  # [layers, image tokens]: those seen after each layer
    attending: Attending | None = None

    @property
    def cached(self) -> int:
        """How many tokens prefill covers."""
        return len(self.tokens) - self.fed

    @property
    def rope_offset(self) -> int:
        """The rotary position of a new token, less its index."""
        return self.positions[-1, 0] - len(self.positions) + 1

    @functools.cached_property
    def image_indices(self) -> np.ndarray:
        """Of the tokens of all its images."""
        return np.concatenate([np.zeros(0, int), *(at for _, at in self.pictures)], dtype=np.int32)

    @property
    def image_bucket(self) -> int:
        return bucket(len(self.image_indices), least=BLOCK_SIZE, per_octave=4)

    def padded_image_indices(self, size: int) -> np.ndarray:
        return np.pad(self.image_indices, (0, size - len(self.image_indices)), constant_values=-1)

    @functools.cached_property
    def block_keys(self) -> list[bytes]:
        """For prefix caching. Each covers all of the prompt up to its block's end."""
        keys = [b""]
        for start in range(0, self.cached, BLOCK_SIZE):
            keys.append(self.digest(start, min(start + BLOCK_SIZE, self.cached), keys[-1]))
        return keys[1:]

    def digest(self, start: int, stop: int, before: bytes = b"") -> bytes:
        """Of the content from `start` to `stop`, following the digest `before`."""
        digest = hashlib.sha256(before + self.tokens[start:stop].tobytes())
        digest.update(self.positions[start:stop].tobytes())
        if self.attending and not start:
            digest.update(self.attending.key)
        if self.visible is not None:
            first, last = np.searchsorted(self.image_indices, (start, stop))
            digest.update(self.visible[:, first:last].tobytes())
        for picture, indices in self.pictures:
            if start <= indices[0] < stop:
                digest.update(picture.key)
        return digest.digest()
