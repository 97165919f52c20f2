"""Flexible Association Control (arXiv 2510.11190): steering the residual stream."""

import dataclasses
import zipfile
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from lead_jax.core.block import Block
from lead_jax.core.errors import InputError
from lead_jax.core.method import Method
from lead_jax.core.settings import Number, number, static
from lead_jax.core.shapes import State

_HOW = "make them with `lead-jax calibrate flexac PAIRS --out FILE`, then --set vectors=FILE"


def read_vectors(path: str) -> np.ndarray:
    try:
        return np.asarray(np.load(Path(path).expanduser(), allow_pickle=False), np.float32)
    except OSError, ValueError, EOFError, zipfile.BadZipFile:
        raise InputError(f"{path} is not a .npy file of FlexAC's vectors; {_HOW}") from None


class FlexAC(Method):
    """Steers the residual stream along a vector that is calibrated for the model.

    With v = k v_l, h becomes h + sigmoid(100 max(0, -cos(h, v))) v, at the length of h.

    It acts on the last two positions of the prompt, and on all that follow.

    Attributes:
        vectors: [depth, width], from `steering_vectors` on this model.
        strength: k. Below 0 steers towards grounded text.
        blocks: which are steered. By default, 15 to 17 of 32, scaled to the depth.
    """

    vectors: Any = dataclasses.field(default=None, metadata={"read": read_vectors})
    strength: Number = number(default=-1, low=-1e6)
    blocks: tuple[int, ...] = static(default=())

    prompt_steps = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self)["blocks"] = tuple(self.blocks)

    def check(self, depth: int, width: int) -> None:
        if self.vectors is None:
            raise InputError(f"flexac needs steering vectors from this model; {_HOW}")
        if np.shape(self.vectors) != (depth, width) or not np.isfinite(self.vectors).all():
            raise InputError(
                f"flexac's vectors are {np.shape(self.vectors)}, and this model needs "
                f"{(depth, width)} finite numbers; {_HOW}"
            )
        if not all(index in range(depth) for index in self.blocks):
            raise InputError(f"blocks must lie from 0 to {depth - 1}, not {list(self.blocks)}")

    def tap(self, state: State, block: Block) -> tuple[State, Block]:
        first, last = (round(index * block.depth / 32) for index in (15, 17))
        if block.index not in (self.blocks or range(first, last + 1)):
            return state, block
        h, v = block.output, self.strength * self.vectors[block.index]
        cosine = jnp.sum(h * v) / (_length(h) * _length(v))
        steered = h + jax.nn.sigmoid(100 * jnp.maximum(-cosine, 0)) * v
        return state, block.replace(output=steered * (_length(h) / _length(steered)))


def steering_vectors(grounded: Array, hallucinated: Array, pairs: int = 50) -> Array:
    """For each block, the mean of hallucinated - grounded over the pairs least alike by cosine.

    Both are last-token states, [pairs, depth, width].
    """
    cosine = jnp.sum(grounded * hallucinated, axis=-1) / (_length(grounded) * _length(hallucinated))
    chosen = cosine.argsort(axis=0)[:pairs, :, None]
    return jnp.take_along_axis(hallucinated - grounded, chosen, axis=0).mean(axis=0)


def _length(x: Array) -> Array:
    return jnp.sqrt(jnp.square(x).sum(axis=-1) + 1e-20)  # a gradient at 0 too
