"""Rows that are given in Python, saved as a data file, so that a run can find them again."""

import datetime
import hashlib
import io
import itertools
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from lead_jax.core.errors import InputError
from lead_jax.inputs import images, pixels
from lead_jax.inputs.cells import validate_depth
from lead_jax.inputs.columns import Columns
from lead_jax.inputs.request import Request
from lead_jax.runs.records import DataSource
from lead_jax.runs.rewritten_images import preserve_rewritten_images
from lead_jax.runs.writer import replace_file

_ASKED = ("id", "question", "images", "messages", "options", "enable_thinking")
_PER_REQUEST = ("method", "sampling", "max_new_tokens", "sample")


def saved(
    rows: Any, folder: Path, limit: int | None, columns: Columns, image_root: Path | None
) -> DataSource:
    """Files are named by their content, so nothing that an earlier run needs is replaced.

    Args:
        rows: dicts, questions or `Request`s, or a table of pandas, Polars or pyarrow.
        limit: no more are read, unless an earlier start saved more: its answers are checked too.
    """
    earlier = (path.read_bytes().count(b"\n") for path in folder.glob("*.jsonl"))
    rows = _records(rows)
    selected = itertools.islice(rows, limit and max(limit, *earlier, 0))
    records: Iterable[dict[str, Any]] = _serialize_rows(selected, folder)
    if not isinstance(rows, list | tuple):
        records = preserve_rewritten_images(
            records, columns, image_root, lambda content: _as_json(content, folder)
        )
    lines = [json.dumps(record) + "\n" for record in records]
    if not lines:
        raise InputError("there are no rows")
    return DataSource(_keep("".join(lines).encode(), folder, ".jsonl"), relative_to=str(Path.cwd()))


def _serialize_rows(rows: Iterable[Any], folder: Path) -> Iterator[dict[str, Any]]:
    for number, row in enumerate(rows, start=1):
        try:
            validate_depth(fields := dict(_fields(row)), "the row")
            yield _as_json(fields, folder)
        except InputError as error:
            raise InputError(f"row {number}: {error}") from None


def _records(rows: Any) -> Iterable[Any]:
    if hasattr(rows, "to_pylist"):
        return rows.to_pylist()
    if hasattr(rows, "to_dicts"):
        return rows.to_dicts()
    if hasattr(rows, "itertuples"):
        rows = rows.reset_index([x for x in rows.index.names if x and x not in rows.columns])
        return rows.astype(object).where(rows.notna(), None).to_dict("records")
    if isinstance(rows, Mapping) or not isinstance(rows, Iterable):
        raise InputError(f"data is a file, a hub id, a table or a list of rows, not {rows!r:.80}")
    return rows


def _fields(row: Any) -> Mapping[str, Any]:
    if isinstance(row, str):
        return {"question": row}
    if not isinstance(row, Request | Mapping):
        raise InputError(f"a row is a Request, a dict or a question, not {row!r:.80}")
    given = vars(row) if isinstance(row, Request) else {**row, "sample": None}
    if own := [name for name in _PER_REQUEST if given.get(name) not in (None, 0)]:
        raise InputError(f"a run has one {own[0]} for all rows; give it to run, or use sweep")
    if not isinstance(row, Request):
        return row
    asked = {**vars(row), "images": row.image_list, "enable_thinking": row.thinking}
    return {**row.fields, **{x: asked[x] for x in _ASKED if asked[x] not in (None, (), [])}}


def _as_json(value: Any, folder: Path) -> Any:
    """An image becomes the path of a file."""
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, Mapping):
        if isinstance(value.get("bytes"), bytes):  # the hub's form of an image
            return _as_json(value["bytes"], folder)
        return {str(name): _as_json(item, folder) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(item, folder) for item in value]
    if isinstance(value, os.PathLike | datetime.date):
        return str(value)
    if isinstance(value, bytes | bytearray | memoryview | io.BytesIO):
        content: Any = images.snapshot(value)
        return _keep(content, folder, _suffix(content))
    if isinstance(value, Image.Image) or _is_pixels(value):
        file = io.BytesIO()  # the round trip through an array drops the metadata
        Image.fromarray(np.asarray(images.snapshot(value))).save(file, "PNG", compress_level=1)
        return _keep(file.getvalue(), folder, ".png")
    if hasattr(value, "__array__"):
        return _as_json(np.asarray(value).tolist(), folder)
    raise InputError(f"a {type(value).__name__} cannot be saved with the run; make it a text")


def _is_pixels(value: Any) -> bool:
    """Other arrays, such as a list of boxes, stay numbers."""
    ndim = getattr(value, "ndim", 0)
    return ndim == 3 or (ndim == 2 and np.asarray(value).dtype == np.uint8)


def _suffix(content: bytes) -> str:
    """An image in a column that is not read is then refused, as in a file."""
    try:
        return f".{pixels.open_image(content).format}".lower()
    except OSError, Image.DecompressionBombError:
        return ".bin"


def _keep(content: bytes, folder: Path, suffix: str) -> str:
    path = folder.absolute() / (hashlib.sha256(content).hexdigest()[:16] + suffix)
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        replace_file(path, [content])
    return str(path)
