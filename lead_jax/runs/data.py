"""A data file as requests."""

import contextlib
import dataclasses
import hashlib
import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from lead_jax.core.errors import InputError
from lead_jax.inputs import images
from lead_jax.inputs.cells import is_empty, tidy
from lead_jax.inputs.columns import Columns
from lead_jax.inputs.image_cells import ImageFinder, is_reference, location
from lead_jax.inputs.request import Request
from lead_jax.inputs.rows import read_row, with_images
from lead_jax.runs.records import DataSource
from lead_jax.runs.tables import CutShort, Flawed

# Run folders hold digests without these fields, so the list cannot change.
_UNDIGESTED = {"decoded_image", "images", "image", "image_path", "image_src", "path", "image_id"}
_UNDIGESTED |= {"messages", "request_digest"}


class DataRow(NamedTuple):
    place: str
    id: Any
    fields: dict[str, Any]
    flawed: Flawed | None


class Data:
    """Checks the rows up to `limit` when it is made, and reads them anew on each iteration.

    Attributes:
        ids: of those rows, as text. Shard (i, n) has every nth, from row i.
        total: the rows of every shard, past the limit too.
        lacking_images: how many of those in `ids` name an image that is not there.
        without_images: how many of them name none.
        notes: what the user should know of them.
    """

    def __init__(
        self,
        source: DataSource,
        columns: Columns = Columns(),
        image_root: Path | None = None,
        limit: int | None = None,
        shard: tuple[int, int] = (0, 1),
    ) -> None:
        if image_root and not image_root.is_dir():
            raise InputError(f"the image root {image_root} is not a folder")
        self.source, self.columns, self.limit, self.shard = source, columns, limit, shard
        self._finder = ImageFinder(source.folder, image_root)
        self.notes: list[str] = []
        self._check_columns()
        self._check_rows()

    def __iter__(self) -> Iterator[Request]:
        index, count = self.shard
        return map(self._found, itertools.islice(self._rows(), index, self.limit, count))

    def all_requests(self) -> Iterator[Request]:
        """Of every shard, past the limit too."""
        return map(self._found, self._rows())

    def as_written(self) -> Iterator[Request]:
        """Of every shard, with the rows' cells for images."""
        return map(self._request, itertools.islice(self._rows(), self.limit))

    def describe_row(self, row_id: Any) -> str:
        """Return the file, location and id of a row in `ids`, for an error message."""
        return f"{self.source.name}: {self.ids[str(row_id)]} (id {row_id})"

    def _rows(self) -> Iterator[DataRow]:
        for number, (place, record) in enumerate(self.source.records(self.columns.is_header)):
            fields = self.columns.fields(tidy(record), f"{self.source.name}: {place}")
            own = self.columns.value("id", fields)
            if self.source.is_table and re.fullmatch(r"0|[1-9]\d{0,14}", str(own)):
                own = int(own)  # a table's cells are all text, and its 7 is JSON's 7
            flawed = record if isinstance(record, Flawed) else None
            yield DataRow(place, number if own is None else own, fields, flawed)

    def _request(self, row: DataRow) -> Request:
        try:
            request = read_row(row.fields, self.columns)
        except InputError as error:
            raise InputError(f"{self.source.name}: {row.place}: {error}") from None
        fault = request.fault
        if self.columns.strict and not (request.question or request.messages):
            fault = fault or "the row has no question"
        if row.flawed is not None and self._spoils(row.flawed, request):
            fault = f"{row.place} has {row.flawed.reason}"
        return dataclasses.replace(request, id=row.id, fault=fault)

    def _spoils(self, flawed: Flawed, request: Request) -> bool:
        """Whether the cells that cannot be read would have been a part of the request."""
        if isinstance(flawed, CutShort):
            return True
        filled = self.columns.fields(flawed | dict.fromkeys(flawed.columns, "\0"), "")
        try:
            whole = read_row(filled, self.columns)
        except InputError:
            return True
        return dataclasses.replace(whole, fields=request.fields) != request

    def _found(self, row: DataRow) -> Request:
        return with_images(self._request(row), self._finder.find)

    def _check_columns(self) -> None:
        name, columns = self.source.name, self.columns
        seen: dict[str, None] = {}
        places: dict[str, str] = {}
        asks, has_images = bool(columns.question), False
        for row in itertools.islice(self._rows(), self.limit):
            if first := places.get(str(row.id)):
                raise InputError(
                    f"{name}: the id {row.id!r} stands at both {first} and {row.place}; name "
                    "another column with --column id=NAME, or number the rows with --column id=none"
                )
            places[str(row.id)] = row.place
            seen |= dict.fromkeys(row.fields)
            asks = asks or any(columns.find(x, row.fields) for x in ("question", "messages"))
            has_images = has_images or not is_empty(row.fields.get("image"))

        if not places:
            raise InputError(f"{name} has no rows")
        self.ids = dict([*places.items()][self.shard[0] :: self.shard[1]])  # each with its place
        names = ", ".join(seen)
        for ours, sources in columns.sources.items():
            if unknown := [x for x in sources if not columns.has(x, seen)]:
                raise InputError(f"{name} has no column {unknown[0]!r} for {ours}; it has: {names}")
        if not asks:
            raise InputError(f"{name} has no questions; use --column question=NAME with: {names}")
        may_be_pasted = "image" in seen and name.lower().endswith(".xlsx") and not has_images
        if may_be_pasted and "image" not in columns.mapping:
            raise InputError(
                f"{name}: pasted pictures are not read; give paths, or go without by --column "
                "image=none"
            )

    def _check_rows(self) -> None:
        """Reads past the limit too: which file a path means must not depend on it."""
        paths: dict[str, None] = {}
        own: list[list[str | None]] = []  # each row's images; None for one that is embedded
        faults, references, self.total = [], set(), 0
        for row in self._rows():
            request, self.total = self._request(row), self.total + 1
            written = [*map(location, request.all_images)]
            paths |= dict.fromkeys(filter(None, written))
            references |= {x for x in written if "index" in row.fields and is_reference(x)}
            if self.ids.get(str(row.id)) == row.place:
                own += [] if request.fault else [written]
                faults += [f"{self.describe_row(row.id)}: {request.fault}"] if request.fault else []
                if row.flawed and not request.fault and not self.notes:
                    self.notes.append(f"{row.place} has {row.flawed.reason}")
        if references:
            self._share_images(references)
        try:
            self._finder.settle(paths)
        except InputError as error:
            raise InputError(f"{self.source.name}: {error}") from None

        self.lacking_images = sum(any(map(self._finder.lacks, filter(None, x))) for x in own)
        self.without_images = own.count([])
        rows = f"of {len(self.ids):,} rows"
        if faults:
            self.notes.append(f"{len(faults):,} {rows} will be errors, such as {faults[0]}")
        if 0 < self.without_images < len(own):
            self.notes.append(f"{self.without_images:,} {rows} have no image, and the others do")
        if replaced := self._finder.replaced:
            self.notes.append(
                f"{replaced:,} images are taken from the image root, though the rows' own paths "
                "lead to other files"
            )

    def _share_images(self, wanted: set[Any]) -> None:
        """In VLMEvalKit's files, a short image cell is the `index` of the row with the image."""
        holders = (row for row in self._rows() if str(row.fields.get("index")) in wanted)
        self._finder.share(
            (str(row.fields["index"]), cell)
            for row in holders
            for cell in self._request(row).image_list
        )


def request_digest(request: Request) -> str:
    """Of the row and its images' content, not of their paths."""

    def content(image: Any) -> str:
        with contextlib.suppress(InputError):
            if isinstance(image, bytes | Path):
                return images.read(image)[1].hex()
        return str(image)

    own = {name: x for name, x in request.fields.items() if name not in _UNDIGESTED}
    asked = [request.question, request.options, request.messages, request.images, own]
    text = json.dumps(asked, sort_keys=True, default=content)
    return hashlib.sha256(text.encode()).hexdigest()[:16]
