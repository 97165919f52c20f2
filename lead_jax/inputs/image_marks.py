"""Marks such as `<image>` and `<image 2>`, by which a row's text says where its images go."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from lead_jax.core.errors import InputError

_MARK = re.compile(r"<\|?image(?:([ _]?)(\d{1,4}))?\|?>(?(2)|\n?)", re.IGNORECASE)


def has_marks(text: str, images: int) -> bool:
    """MathVision's `<image1>`, `<image2>` name the parts of one picture, and stay text."""
    return any(images != 1 or mark[1] != "" for mark in _MARK.finditer(text))


def placed(
    texts: Sequence[str], numbers: Sequence[int], spare: Sequence[int]
) -> list[list[str | int]]:
    """Each text in pieces, with the index of an image in place of each mark.

    Args:
        numbers: what `<image N>` calls each image.
        spare: the indices of the images that marks without a number take, in order.
    """
    bare = sum(mark[2] is None for text in texts for mark in _MARK.finditer(text))
    if bare and bare != len(spare) and not (bare == 1 and spare):
        raise InputError(f"the text has {bare} <image> marks, and the row has {len(spare)} images")
    shares = iter([spare] if bare == 1 else ([index] for index in spare))

    def pieces(text: str) -> Iterator[str | int]:
        at = 0
        for mark in _MARK.finditer(text):
            yield text[at : mark.start()]
            yield from [_index_of(mark, numbers)] if mark[2] else next(shares)
            at = mark.end()
        yield text[at:]

    return [[piece for piece in pieces(text) if piece != ""] for text in texts]


def _index_of(mark: re.Match[Any], numbers: Sequence[int]) -> int:
    if (count := numbers.count(int(mark[2]))) != 1:
        raise InputError(f"the text names {mark[0]}, and the row has {count} images of that number")
    return numbers.index(int(mark[2]))
