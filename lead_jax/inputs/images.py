"""Reads what a user passes as an image, and detaches it from the user's buffers and files."""

import base64
import functools
import hashlib
import io
import mimetypes
import os
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image

from lead_jax.checkpoints_convert.source import user_path
from lead_jax.core.errors import InputError
from lead_jax.core.needs import Turn
from lead_jax.inputs import pixels

type ImageLike = (
    str | os.PathLike[str] | bytes | bytearray | memoryview | io.BytesIO | Image.Image | np.ndarray
)

MOST_BYTES = 2**30


class FileSnapshot:
    """A path, with the content that its file had when the request was read.

    Each instance is also a `str` or a `Path`, so that messages hold what the user passed.
    """

    _content: bytes | None = None
    _read_error: str | None = None

    def capture_content(self) -> Self:
        """Read the file now. An error is deferred, since a dry run needs no image."""
        try:
            self._content = _read_location(str(self))
        except InputError as error:
            self._read_error = str(error)
        return self

    @functools.cached_property
    def digest(self) -> bytes:
        return hashlib.sha256(self.read_content()).digest()

    def read_content(self) -> bytes:
        if self._read_error:
            raise InputError(self._read_error)
        if self._content is not None:
            return self._content
        content = _read_location(str(self))
        if hashlib.sha256(content).digest() != self.digest:
            raise InputError(
                f"{label(str(self))} has changed since the earlier turn that used it; pass bytes "
                "instead of the path of a file that is rewritten"
            )
        return content

    def release_content(self) -> ImageLike:
        """Return a copy that keeps only the digest, and verifies the file against it."""
        if self._read_error:
            return Path(self) if isinstance(self, Path) else str(self)
        released = (_PathSnapshot if isinstance(self, Path) else _StrSnapshot)(str(self))
        released.digest = self.digest
        return released


class _StrSnapshot(FileSnapshot, str):
    pass


class _PathSnapshot(FileSnapshot, Path):
    def with_segments(self, *segments: Any) -> Any:
        return Path(*segments)  # a derived path names another file

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self),), vars(self)  # `Path` would drop the content and digest


def snapshot(image: Any) -> Any:
    """Return an image that stays the same whatever its owner then does to the original."""
    if isinstance(image, FileSnapshot | bytes):
        return image
    if isinstance(image, str | os.PathLike):
        if isinstance(image, Path):
            return _PathSnapshot(image).capture_content()
        path = os.fspath(image)
        return path if path.startswith("data:") else _StrSnapshot(path).capture_content()
    if isinstance(image, io.BytesIO):
        return image.getvalue()
    if isinstance(image, bytearray | memoryview):
        return bytes(image)
    if isinstance(image, Image.Image):
        return pixels.copy_image(image)
    if hasattr(image, "__array__"):
        return pixels.convert_array(np.asarray(image))
    raise InputError(
        f"an image is a path, bytes, a PIL image or an array, not {type(image).__name__}"
    )


def release_file_contents(turns: list[Turn]) -> list[Turn]:
    """Return the turns without their image files' bytes, for results that outlive a request."""

    def release_part(part: dict[str, Any]) -> dict[str, Any]:
        image: Any = part.get("image")
        is_file = isinstance(image, FileSnapshot)
        return part | {"image": image.release_content()} if is_file else part

    return [turn | {"content": [*map(release_part, turn["content"])]} for turn in turns]


def label(image: ImageLike) -> str:
    """How messages name an image."""
    is_path = isinstance(image, str | os.PathLike) and not str(image).startswith("data:")
    return f"the image {str(image)[:300]}" if is_path else "an embedded image"


def read(image: ImageLike) -> tuple[bytes | Image.Image, bytes]:
    """Return the image's content, as file bytes or as RGB pixels, and its SHA-256 digest."""
    image = snapshot(image)
    if isinstance(image, FileSnapshot):
        return image.read_content(), image.digest
    if isinstance(image, Image.Image):
        return image, hashlib.sha256(str(image.size).encode() + image.tobytes()).digest()
    content = image if isinstance(image, bytes) else _read_location(image)
    return content, hashlib.sha256(content).digest()


def decode(content: bytes | Image.Image, name: str) -> Image.Image:
    return content if isinstance(content, Image.Image) else pixels.decode_image(content, name)


def data_url(image: ImageLike, longest_side: int) -> str:
    """The image as the model sees it, upright and in RGB, as a JPEG no larger than that."""
    picture, file = decode(read(image)[0], label(image)).copy(), io.BytesIO()
    picture.thumbnail((longest_side, longest_side))
    picture.save(file, "JPEG", quality=80)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"


def _read_location(location: str) -> bytes:
    if (mimetypes.guess_type(location[:4096])[0] or "").startswith("video/"):
        raise InputError(f"video is not supported: {location[:300]}")
    if location.startswith(("http://", "https://")):
        raise InputError(f"{label(location)} is a URL, and URLs are never downloaded")
    try:
        if location.startswith("data:"):
            return base64.b64decode(location.partition(",")[2])
        with user_path(location.removeprefix("file://")).open("rb") as file:
            data = file.read(MOST_BYTES + 1)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise InputError(f"cannot read {label(location)}: {reason}") from None
    if len(data) > MOST_BYTES:
        raise InputError(f"{label(location)} is too large: the limit is {MOST_BYTES:,} bytes")
    return data
