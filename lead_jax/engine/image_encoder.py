"""Pictures to embeddings, which stay on the device for the next question about them."""

import collections
import contextlib
import functools
import threading
from collections.abc import Hashable, Iterable, Iterator, Sequence
from operator import itemgetter
from typing import NamedTuple

import cachetools
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from lead_jax.inputs.pictures import Picture
from lead_jax.models.buckets import bucket_below
from lead_jax.models.layers import Params, apply
from lead_jax.models.sharding import put
from lead_jax.models.vlm import VisionLanguageModel

_KEPT_BYTES = 2**28
_MOST_PATCHES, _MOST_TILES = 2**14, 16  # in one call of the tower on an accelerator

# One array for each tile. Only the last may end in padding.
type Embeddings = list[Float[Array, "tokens levels*hidden"]]


class _Tile(NamedTuple):
    pixels: np.ndarray
    layout: PyTree


class ImageEncoder:
    def __init__(self, module: VisionLanguageModel, params: Params) -> None:
        self._tower = functools.partial(apply, module, params, method="encode")
        self._dtype = params["embedding"].dtype
        self._kept = cachetools.LRUCache[bytes, Embeddings](_KEPT_BYTES, _nbytes)
        self._lock = threading.Lock()

    def __call__(self, pictures: Iterable[Picture]) -> dict[bytes, Embeddings]:
        """By the pictures' keys. Tiles of one shape go through the tower together."""
        by_key = {picture.key: picture for picture in pictures}
        with self._lock:
            found = {key: self._kept.get(key, []) for key in by_key}
        missing = [picture for key, picture in by_key.items() if not found[key]]

        by_shape = collections.defaultdict[Hashable, list[tuple[bytes, _Tile]]](list)
        for picture in missing:
            whole = _Tile(picture.pixels(), picture.prepared.layout)
            kind = tuple((leaf.shape[1:], leaf.dtype) for leaf in jax.tree.leaves(whole))
            for index in range(len(whole.pixels)):
                by_shape[kind].append((picture.key, jax.tree.map(itemgetter(index), whole)))
        for waiting in by_shape.values():
            keys, tiles = zip(*waiting, strict=True)
            for key, embeddings in zip(keys, self._encode(tiles), strict=True):
                found[key].append(embeddings)

        for picture in missing:
            with self._lock, contextlib.suppress(ValueError):  # too large to keep
                self._kept[picture.key] = found[picture.key]
        return found

    def forget(self) -> None:
        with self._lock:
            self._kept.clear()

    def _encode(self, tiles: Sequence[_Tile]) -> Iterator[Array]:
        """Singly or in full batches, so that a shape is compiled twice at most."""
        most = tiles_in_a_call(len(tiles[0].pixels))
        while tiles:
            size = most if 2 * len(tiles) >= most else 1
            some, tiles = tiles[:size], tiles[size:]
            batch = jax.tree.map(lambda *x: np.stack(x), *some, *[some[0]] * (size - len(some)))
            yield from _apart(self._tower(*put(batch)), size, self._dtype)[: len(some)]


def tiles_in_a_call(patches: int) -> int:
    """One tile is enough to keep a CPU busy."""
    most = 1 if jax.default_backend() == "cpu" else _MOST_TILES
    return min(bucket_below(_MOST_PATCHES // patches), most)


@functools.partial(jax.jit, static_argnames=("tiles", "dtype"))
def _apart(embeddings: Array, tiles: int, dtype: np.dtype) -> list[Array]:
    return jnp.split(embeddings.astype(dtype), tiles)


def _nbytes(embeddings: Embeddings) -> int:
    return sum(tile.nbytes for tile in embeddings) + 2**16  # with a share for the bookkeeping
