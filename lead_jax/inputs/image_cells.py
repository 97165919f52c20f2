"""From what a row says in its image column to paths and bytes."""

import base64
import functools
import os
import re
import tempfile
import urllib.parse
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from lead_jax.checkpoints_convert.source import user_path
from lead_jax.core.errors import InputError

_BASE64 = re.compile(r"(?:data:[\w/+.-]*;base64,)?([A-Za-z0-9+/\r\n]++)=*\s*$")
_IMAGE_NAME = re.compile(r"\S.{0,500}\.(jpe?g|png|webp|gif|bmp|tiff?)(\?\S*)?", re.IGNORECASE)
_SIGNATURES = (b"\xff\xd8", b"\x89PNG", b"RIFF", b"GIF8")
_LONGEST_REFERENCE = 64  # VLMEvalKit's rule: a longer cell is an image, a shorter one a row's index


def embedded(cell: Any) -> bytes | None:
    """The image that a cell itself holds, as bytes, in the hub's form or in base64."""
    if isinstance(cell, Mapping):
        cell = cell.get("bytes")
    if isinstance(cell, str) and len(cell) > _LONGEST_REFERENCE and (match := _BASE64.match(cell)):
        try:
            return base64.b64decode(match[1] + "==")
        except ValueError:
            return b""  # cut short; this row alone fails, as an unreadable image
    return cell if isinstance(cell, bytes) else None


def is_base64(cell: Any) -> bool:
    return isinstance(cell, str) and len(cell) > _LONGEST_REFERENCE and bool(_BASE64.match(cell))


def is_reference(cell: Any) -> bool:
    short = isinstance(cell, str | int) and len(str(cell)) <= _LONGEST_REFERENCE
    return short and "." not in str(cell)


def seems_an_image(cell: Any) -> bool:
    if isinstance(cell, Image.Image) or _IMAGE_NAME.fullmatch(location(cell) or ""):
        return True
    return (embedded(cell) or b"").startswith(_SIGNATURES)


def location(cell: Any) -> str | None:
    """The path, URL or row index that a cell holds, if it holds no image itself."""
    if isinstance(cell, Mapping) and cell.get("bytes") is None:
        cell = cell.get("path") or cell.get("url")
    is_written = isinstance(cell, str | int | float | os.PathLike) and not is_base64(cell)
    return str(cell).strip() if is_written and not str(cell).startswith("data:") else None


def is_among(cell: Any, images: Iterable[Any], may_name: bool) -> bool:
    """Whether it is one of these images. With `may_name`, a path may be an embedded one's name."""
    if (written := location(cell)) is None:
        return any(x is cell or (embedded(x) or 0) == embedded(cell) for x in images)
    others = [*map(location, images)]
    if any(other is None or is_reference(other) for other in others):
        return may_name
    own = _parts(written)
    return any(
        own[-len(other) :] == other[-len(own) :] or (_is_url(written) and own[-1] == other[-1])
        for other in map(_parts, filter(None, others))
    )


def _is_url(written: str) -> bool:
    return written.startswith(("http://", "https://"))


def _path(written: str) -> str:
    path = urllib.parse.unquote(re.split("[?#]", written)[0]) if _is_url(written) else written
    return path.removeprefix("file://").replace("\\", "/")


def _parts(written: str) -> list[str]:
    return [part for part in _path(written).split("/") if part not in ("", ".")] or [""]


def without_bytes(value: Any) -> Any:
    """A field as it goes into a result's line."""
    if isinstance(value, Mapping):
        return {key: without_bytes(item) for key, item in value.items()}
    if isinstance(value, list):
        return [without_bytes(item) for item in value]
    is_data = isinstance(value, str) and value.startswith("data:image/")
    return None if is_data or isinstance(value, bytes) else value


class _Files(NamedTuple):
    own: Path | None  # at the path as it is written
    rooted: Path | None  # at its longest tail under the root


class ImageFinder:
    """Relative paths start at `folder`. Under `root`, ever shorter tails of a path are tried.

    Attributes:
        replaced: how many of the settled paths lead to a file, and yet another one is used.
    """

    def __init__(self, folder: Path, root: Path | None = None) -> None:
        self._folder, self._root = folder, root
        self._shared: dict[str, Path] = {}
        self._files = functools.cache(self._look_for)
        self._prefers_own, self.replaced = False, 0

    def settle(self, paths: Iterable[str]) -> None:
        """Given all of a file's paths, sees to it that the root never makes two of them one."""
        if self._root is None:
            return
        files, root = {path: self._files(path) for path in paths}, self._root.resolve()
        owns = {path: x.own.resolve() for path, x in files.items() if x.own}
        # A root among the rows' own folders does not stand in for the others.
        self._prefers_own = any(own.is_relative_to(root) for own in owns.values())
        clash = self._clash(files, owns)
        if clash and not self._prefers_own:  # the rows' own files may tell them apart
            self._prefers_own = True
            clash = self._clash(files, owns)
        if clash:
            raise InputError(
                f"{clash[0]} and {clash[1]} would both become {self.find(clash[0])}; give an "
                "--image-root that holds the folders in which they differ"
            )
        if not self._prefers_own:
            self.replaced = sum(bool(x.own and x.rooted) for x in files.values())

    def _clash(self, paths: Iterable[str], owns: Mapping[str, Path]) -> tuple[str, str] | None:
        def meant(path: str) -> object:
            return owns.get(path) or (path if _is_url(path) else _parts(path))

        first: dict[Path, str] = {}
        for path in paths:
            found = self.find(path)
            if isinstance(found, Path) and meant(first.setdefault(found, path)) != meant(path):
                return first[found], path
        return None

    def share(self, cells: Iterable[tuple[str, Any]]) -> None:
        """Keeps, on disk, the embedded images that other rows name by their row's index."""
        self._scratch = tempfile.TemporaryDirectory()
        for index, cell in cells:
            if data := embedded(cell):
                self._shared[index] = Path(self._scratch.name, str(len(self._shared)))
                self._shared[index].write_bytes(data)

    def lacks(self, cell: Any) -> bool:
        return isinstance(self.find(cell), str)

    def find(self, cell: Any) -> Any:
        """The image. One that is not found is left as text, and fails its row when it is read."""
        if (written := location(cell)) is None:
            return cell if (data := embedded(cell)) is None else data
        if written in self._shared:
            return self._shared[written]
        own, rooted = self._files(written)
        found = (own or rooted) if self._prefers_own else (rooted or own)
        return found or (written if _is_url(written) or self._root else str(self._own(written)))

    def _own(self, written: str) -> Path:
        return self._folder / user_path(_path(written))

    def _look_for(self, written: str) -> _Files:
        parts, own = _parts(written), [] if _is_url(written) else [self._own(written)]
        tails = [self._root.joinpath(*parts[i:]) for i in range(len(parts))] if self._root else []
        return _Files(*(next(filter(os.path.isfile, paths), None) for paths in (own, tails)))
