"""Qwen's vision tower: patches at the image's own resolution, with 2-D rotary and windows."""

import collections
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from lead_jax.models.backbone import cut_patches
from lead_jax.models.buckets import bucket
from lead_jax.models.layers import FeedForward, Linear, call_compiled, rotary_frequencies, rotation
from lead_jax.models.vision import VisionBlock, VisionConfig, Windows


class QwenLayout(NamedTuple):
    """Of images that are padded to the same bucket of patches. Each is one tile."""

    positions: Array | np.ndarray  # [tiles, patches, 2]: row and column
    valid: ArrayLike  # [tiles]: how many patches are real
    windows: Windows | None


class FrameEmbedding(nn.Module):
    config: VisionConfig
    frames: int
    bias: bool = False

    @nn.compact
    def __call__(self, patches: Array) -> Array:
        c = self.config
        # The tower embeds video; a still image is that many equal frames.
        x = jnp.tile(c.scale.apply(patches), self.frames).reshape(math.prod(patches.shape[:2]), -1)
        return Linear((c.hidden_size,), self.bias, name="patch")(x)


class Merger(nn.Module):
    config: VisionConfig
    norm_after_joining: bool = False

    @nn.compact
    def __call__(self, x: Array) -> Array:
        c = self.config
        width = c.hidden_size * c.merge**2
        mlp = FeedForward(width, c.outputs, "gelu", gated=False, bias=True, name="mlp")
        x = x.reshape(-1, width) if self.norm_after_joining else x
        return mlp(c.norm("norm")(x).reshape(-1, width))


class QwenTower(nn.Module):
    config: VisionConfig
    frames: int
    window: int | None = None  # tokens along a window's side
    full_blocks: tuple[int, ...] = ()  # the blocks that see past their window

    @nn.compact
    def __call__(self, patches: Array, layout: QwenLayout) -> Array:
        embedding = FrameEmbedding(self.config, self.frames, parent=None)
        x = call_compiled(self, "embedding", embedding, patches)
        (last,) = collections.deque(self.block_outputs(x, layout), maxlen=1)
        return call_compiled(self, "merger", Merger(self.config, parent=None), last)

    @nn.nowrap
    def block_outputs(self, x: Array, layout: QwenLayout) -> Iterator[Array]:
        c = self.config
        count = c.hidden_size // c.num_heads // 4
        axes, frequencies = (0,) * count + (1,) * count, rotary_frequencies(10_000, count) * 2
        cos_sin = rotation(layout.positions.reshape(-1, 2), axes, frequencies)
        block = VisionBlock(c, len(layout.positions), parent=None)
        for index in range(c.num_layers):
            windows = None if index in self.full_blocks else layout.windows
            x = call_compiled(self, f"blocks_{index}", block, x, cos_sin, layout.valid, windows)
            yield x

    @nn.nowrap
    def lay_out(self, pixels: np.ndarray) -> tuple[np.ndarray, QwenLayout]:
        """The input for [height, width, channels] bytes whose sides are whole tokens."""
        patch, merge = self.config.patch, self.config.merge
        patches = cut_patches(pixels, patch, merge)
        grid = np.indices((len(pixels) // patch, pixels.shape[1] // patch), np.int32)
        positions = cut_patches(grid.transpose(1, 2, 0), 1, merge)[..., 0]
        size = padded_tokens(len(patches) // merge**2) * merge**2
        windows = _windows(positions, self.window * merge, size) if self.window else None
        padding = (0, size - len(patches))
        layout = QwenLayout(np.pad(positions, (padding, (0, 0))), np.int32(len(patches)), windows)
        tile = np.pad(patches, (padding, (0, 0), (0, 0))), layout
        return jax.tree.map(lambda leaf: leaf[None], tile)


def padded_tokens(tokens: int) -> int:
    """On an accelerator, one of 23 sizes up to 16,384. A CPU would rather compile than pad."""
    if jax.default_backend() == "cpu":
        return bucket(tokens, least=16, per_octave=8)
    octaves = (size << octave for octave in itertools.count() for size in (128, 160, 208))
    return next(size for size in itertools.chain([64], octaves) if size >= tokens)


def _windows(positions: np.ndarray, side: int, size: int) -> Windows:
    (row, column), (inner_row, inner_column) = np.divmod(positions.T, side)
    window = row * (column.max() + 1) + column
    width = np.minimum(positions[:, 1].max() + 1 - column * side, side)
    place = window * side**2 + inner_row * width + inner_column
    # Windows at the edges are not full. Room for half as many again suits all but thin images.
    count = -(-3 * size // (2 * side**2))
    count *= bucket(-(-(int(window.max()) + 1) // count))
    members = np.full(count * side**2, -1, np.int32)
    members[place] = np.arange(len(place))
    return Windows(members.reshape(count, -1), np.pad(place, (0, size - len(place))))
