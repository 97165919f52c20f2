"""8-bit weights: which matrices get them, and how."""

import re

import numpy as np

from lead_jax.core.errors import unknown

SCALE_SUFFIX = "_scale"  # of the tensor that holds an int8 tensor's scales, in a converted folder


def checked_scheme(name: str | None) -> str | None:
    if name is not None and str(name).lower() != "int8":
        raise unknown("quantisation", str(name), ["int8"])
    return name and "int8"


def is_quantised(path: str) -> bool:
    """What every step reads: the decoder's projections and the head. Not the tower or the table.

    A recurrent layer's gates are tiny, and their errors would add up from token to token.
    """
    return bool(re.fullmatch(r"head|decoder\.blocks_\d+\.(?!.*(norm|beta|alpha)).*\.weight", path))


def quantise(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Symmetric rounding to int8, with one float32 scale for each row."""
    rows = rows.astype(np.float32)
    scale = np.maximum(np.maximum(rows.max(axis=1), -rows.min(axis=1)), 1e-30) / 127
    rows /= scale[:, None]
    return np.rint(rows, out=rows).astype(np.int8), scale
