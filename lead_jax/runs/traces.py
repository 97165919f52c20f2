"""`traces.bin`: one record a result, appended as it ends.

A record is one line of JSON (`id`, `sample`, `steps`, `fields` and `crc`), then `steps` packed
little-endian structs with those fields. One without `fields` has those of the record before, and
one without `crc` is taken on trust.
"""

import json
import mmap
import os
import zlib
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO, NamedTuple

import numpy as np

_OPENING = b'{"id":'  # of every record, and so where reading goes on after damage


class Entry(NamedTuple):
    id: Any
    sample: int
    dtype: np.dtype
    start: int  # of the structs, in the file
    end: int

    def read(self, file: BinaryIO) -> dict[str, np.ndarray]:
        steps = np.frombuffer(
            os.pread(file.fileno(), self.end - self.start, self.start), self.dtype
        )
        return {name: steps[name].copy() for name in self.dtype.names or ()}


def record(own_id: Any, sample: int, trace: Mapping[str, np.ndarray]) -> bytes:
    fields = [(name, x.dtype.newbyteorder("<").str, x.shape[1:]) for name, x in trace.items()]
    steps = np.empty(len(trace["token"]), fields)
    for name, values in trace.items():
        steps[name] = values
    header = {"id": own_id, "sample": sample, "steps": len(steps), "fields": fields}
    structs = steps.tobytes()
    return _line(header | {"crc": zlib.crc32(_line(header) + structs)}) + structs


def _line(header: Mapping[str, Any]) -> bytes:
    return json.dumps(header, separators=(",", ":"), default=str).encode() + b"\n"


def entries(file: BinaryIO) -> Iterator[Entry]:
    """The intact records. One that is damaged or cut short is passed over."""
    if not os.fstat(file.fileno()).st_size:
        return
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        at, dtype = 0, None
        while (at := data.find(_OPENING, at)) >= 0:
            entry = _entry(data, at, dtype)
            if entry:
                yield entry
            at, dtype = (entry.end, entry.dtype) if entry else (at + 1, dtype)


def _entry(data: mmap.mmap, at: int, dtype: Any) -> Entry | None:
    start = data.find(b"\n", at) + 1
    try:
        header = json.loads(data[at:start])
        if "fields" in header or dtype is None:
            dtype = np.dtype([(name, kind, tuple(shape)) for name, kind, shape in header["fields"]])
        end = start + int(header["steps"]) * dtype.itemsize
        entry = Entry(header["id"], int(header["sample"]), dtype, start, end)
    except ValueError, TypeError, KeyError, SyntaxError:  # the last is NumPy's, for a type
        return None
    if not start < end <= len(data) or "token" not in dtype.names or dtype.hasobject:
        return None
    if (crc := header.pop("crc", None)) is None:
        return entry if data.find(_OPENING, start, end) < 0 else None
    return entry if crc == zlib.crc32(_line(header) + data[start:end]) else None


def end_of_records(file: BinaryIO) -> int:
    """The file's size, less a last record that is not whole."""
    end = file.seek(max((entry.end for entry in entries(file)), default=0))
    return end if file.read().count(_OPENING) <= 1 else file.tell()
