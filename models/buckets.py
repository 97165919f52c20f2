"""Rounding sizes, so that few shapes are ever compiled."""


def bucket(size: int, *, least: int = 1, per_octave: int = 1) -> int:
    """The first of `per_octave` evenly spaced sizes in each doubling that holds `size`."""
    size = max(size, least)
    return size + -size % _spacing(size, per_octave)


def bucket_below(size: int, *, per_octave: int = 1) -> int:
    """The last of those sizes that `size` holds, and at least 1."""
    size = max(size, 1)
    return size - size % _spacing(size, per_octave)


def _spacing(size: int, per_octave: int) -> int:
    return max((1 << (size.bit_length() - 1)) // per_octave, 1)
