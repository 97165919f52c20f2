"""A data file as texts to check, each with its images."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from lead_jax.core.errors import InputError
from lead_jax.inputs import images
from lead_jax.inputs.cells import is_empty
from lead_jax.inputs.columns import Columns, plain_name
from lead_jax.inputs.request import Request
from lead_jax.runs.data import Data
from lead_jax.runs.folder import Key
from lead_jax.runs.records import DataSource

_OURS = "model_answer"  # it wins over the others, since beside it `text` is often the question
_NAMES = (_OURS, "text", "caption", "response", "description", "output", "prediction", "answer")


class Text(NamedTuple):
    id: Any
    sample: int
    text: str
    images: list[Any]
    fault: str | None = None

    @property
    def key(self) -> Key:
        return str(self.id), self.sample

    def describe_images(self) -> list[dict[str, str | None]]:
        """Return each image's file name and content digest. Either is None if there is none."""
        return [{"name": _get_file_name(x), "digest": _compute_digest(x)} for x in self.images]


class TextSource(NamedTuple):
    """The input of a check.

    Attributes:
        inputs: its paths and literal texts, which identify it in a page.
        read_all: returns a new iterator over its texts, with no limit.
    """

    inputs: list[str | Path]
    read_all: Callable[[], Iterator[Text]]

    @classmethod
    def from_text(cls, text: str, image_paths: list[str]) -> TextSource:
        return cls([text, *map(Path, image_paths)], lambda: iter([Text(0, 0, text, image_paths)]))

    @classmethod
    def from_file(
        cls,
        source: DataSource,
        mapping: Mapping[str, str],
        image_root: Path | None,
        limit: int | None,
    ) -> TextSource:
        """Validate the rows up to `limit` now. The texts are read on demand."""
        mapping = {plain_name(ours): theirs for ours, theirs in mapping.items()}
        column = mapping.pop("text", None) or _find_text_column(source)
        unread = dict.fromkeys(("hint", "options", "messages", "system_prompt"), "none")
        columns = Columns(unread | mapping | {"question": column}, strict=False)
        data = Data(source, columns, image_root, limit)
        if data.without_images == len(data.ids):
            raise InputError(f"{source.name} has no images; name them with --column image=NAME")
        return cls(
            [Path(source.name)], lambda: (_read_text(row, column) for row in data.all_requests())
        )


def _read_text(row: Request, column: str) -> Text:
    """A list or an object is checked as its JSON."""
    # The text is mapped to `question`, where a row that lacks `column` may have a real question.
    sources = column.split("+")
    names = [name for name in row.fields if Columns.has(name, sources)]
    if len(names) > len(sources):
        return Text(row.id, 0, "", row.all_images, f"the columns {names} differ only in spelling")
    if not names or (cell := row.fields["question"]) is None:
        return Text(row.id, 0, "", row.all_images, row.fault or f"column {column!r} has no text")
    text = cell if isinstance(cell, str) else json.dumps(cell, ensure_ascii=False, default=str)
    return Text(row.id, 0, text, row.all_images, row.fault)


def _find_text_column(source: DataSource) -> str:
    sought = "a column of texts; name yours with --column text=NAME"
    records = source.records(lambda cells: any(Columns.has(x, _NAMES) for x in cells), sought)
    filled = {plain_name(str(x)) for _, row in records for x in row if not is_empty(row[x])}
    found = [name for name in _NAMES if name in filled]
    if not found:
        raise InputError(f"{source.name} has no row that fills {sought}")
    if len(found) > 1 and found[0] != _OURS:
        raise InputError(
            f"{source.name} has both {found[0]!r} and {found[1]!r}; choose with --column text=NAME"
        )
    return found[0]


def _get_file_name(image: Any) -> str | None:
    is_path = isinstance(image, str | os.PathLike) and not str(image).startswith("data:")
    return Path(image).name if is_path else None


def _compute_digest(image: Any) -> str | None:
    try:
        return images.read(image)[1].hex()[:16]
    except InputError:
        return None
