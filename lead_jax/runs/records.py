"""Streams of records, from every kind of data file and from the hub."""

import contextlib
import dataclasses
import json
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TextIO

import webencodings
lazy import pyarrow.parquet

from lead_jax.checkpoints_convert.source import user_path
from lead_jax.core.errors import InputError
from lead_jax.inputs.cells import validate_depth
from lead_jax.runs import limits, tables
from lead_jax.runs.tables import IsHeader, Record

_JSON, _DELIMITED = (".jsonl", ".json", ".ndjson"), (".csv", ".tsv", ".txt")
_KINDS = (*_JSON, *_DELIMITED, ".xlsx", ".parquet")
_BETWEEN_RECORDS = re.compile(r"[\s\ufeff,\[\]]*")
_QUESTION_COLUMN = "a question column; name yours with --column question=NAME"


@dataclasses.dataclass(frozen=True)
class DataSource:
    """A file, a folder of a data set, or a hub id. `split` and `subset` are for the last two."""

    name: str
    encoding: str = "utf-8"  # of a text file without a byte-order mark
    split: str | None = None
    subset: str | None = None
    relative_to: str | None = None  # for image paths, in place of the data's own folder

    @property
    def folder(self) -> Path:
        """What relative image paths start from."""
        path = user_path(self.relative_to or self.name)
        return path if self.relative_to or path.is_dir() else path.parent

    @property
    def is_table(self) -> bool:
        return Path(self.name).suffix.lower() in (*_DELIMITED, ".xlsx")

    def records(self, is_header: IsHeader, sought: str = _QUESTION_COLUMN) -> Iterator[Record]:
        """`sought` says, for a message, which column `is_header` looks for."""
        with self._named_errors():
            try:
                for location, record in self._records(user_path(self.name), is_header):
                    validate_depth(record, location)
                    yield location, record
            except tables.NoHeaderError:
                raise InputError(f"no header names {sought}") from None

    def read_text(self) -> str:
        with self._named_errors(), self._open_text() as file:
            return file.read().removeprefix("\ufeff")

    @contextlib.contextmanager
    def _named_errors(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError:
            raise InputError(
                f"{self.name} is not {self.encoding} text; save it as UTF-8, or name its encoding "
                "(Excel on Windows often writes --encoding windows-1252)"
            ) from None
        except (zipfile.BadZipFile, zlib.error, SyntaxError) as error:  # the last is XML's
            raise InputError(
                f"{self.name} is not an xlsx workbook, or is damaged: {error}"
            ) from None
        except InputError as error:
            raise InputError(f"{self.name}: {error}") from None

    def _records(self, path: Path, is_header: IsHeader) -> Iterator[Record]:
        kind = path.suffix.lower()
        is_hub_id = kind not in _KINDS and re.fullmatch(r"\w[\w.-]*/[\w.-]+", self.name)
        if path.is_dir() or (is_hub_id and not path.exists()):
            yield from _numbered(self._data_set_batches())
        elif not path.is_file():
            raise InputError("no such file")
        elif kind == ".parquet":
            yield from _numbered(_parquet_batches(path))
        elif kind == ".xlsx":
            yield from tables.workbook_records(path, is_header)
        elif kind in _JSON:
            with self._open_text() as file:
                yield from _json_records(file)
        elif kind in _DELIMITED:
            with self._open_text() as file:
                yield from tables.delimited_records(file, is_header)
        else:
            raise InputError(f"a data file's name ends in one of {', '.join(_KINDS)}")

    def _open_text(self) -> TextIO:
        path = user_path(self.name)
        try:
            with path.open("rb") as file:
                _, encoding = webencodings.decode(file.read(4), self.encoding)
        except LookupError:
            raise InputError(f"unknown encoding {self.encoding!r}") from None
        return path.open(encoding=encoding.codec_info.name)

    def _data_set_batches(self) -> Iterator[Any]:
        try:
            import datasets
        except ImportError:
            raise InputError("no such file; a hub data set needs lead_jax's `hub` extra") from None
        try:
            splits = datasets.load_dataset(self.name, self.subset, split=self.split)
        except (OSError, ValueError, datasets.exceptions.DatasetsError) as error:
            raise InputError(f"no such file, and it did not load as a data set: {error}") from None
        if not self.split and len(splits) > 1:
            raise InputError(f"choose a --split from: {', '.join(splits)}")
        data = splits if self.split else next(iter(splits.values()))
        return data.with_format("arrow").iter(limits.MAX_BATCH_ROWS)


def _parquet_batches(path: Path) -> Iterator[Any]:
    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            limits.validate_parquet_size(file.metadata)
            yield from file.iter_batches(limits.choose_parquet_batch_size(file.metadata))
    except pyarrow.ArrowException as error:
        raise InputError(f"it is not a readable Parquet file: {error}") from None


def _numbered(batches: Iterable[Any]) -> Iterator[Record]:
    first_number = 1
    for batch in batches:
        for index in range(len(batch)) if batch.nbytes > limits.MAX_ROW_CHARACTERS else ():
            limits.validate_row_size(batch.slice(index, 1).nbytes, f"row {first_number + index}")
        for number, row in enumerate(batch.to_pylist(), start=first_number):
            yield f"row {number}", row
        first_number += len(batch)


def _json_records(file: TextIO) -> Iterator[Record]:
    """The objects of a JSON list or of JSON lines, however they are indented."""
    decoder, text, at, line, depth = json.JSONDecoder(), "", 0, 1, 0
    while True:
        gap = _BETWEEN_RECORDS.match(text, at)[0]  # type: ignore[index]
        at, line = at + len(gap), line + gap.count("\n")
        depth += gap.count("[") - gap.count("]")
        if text[at : at + 1] not in ("{", ""):
            raise InputError(f"line {line} is not a JSON object: {text[at : at + 40]!r}")
        try:
            record, end = decoder.raw_decode(text, at)
        except (json.JSONDecodeError, RecursionError) as error:
            # A fault in the last line read may only mean that the record goes on.
            fault = getattr(error, "pos", at)
            if text.find("\n", fault) < 0:
                size = len(text) - at
                limits.validate_row_size(size, f"line {line}")
                if more := file.read(min(max(size, 2**16), limits.MAX_ROW_CHARACTERS + 1 - size)):
                    text, at = text[at:] + more, 0
                    continue
            if at < len(text):
                reason = getattr(error, "msg", "it is nested too deeply")
                raise InputError(f"the record at line {line} is not valid JSON: {reason}") from None
            if depth:
                raise InputError("the JSON list is not closed; the file may be cut short") from None
            return
        yield f"line {line}", record
        at, line = end, line + text.count("\n", at, end)
