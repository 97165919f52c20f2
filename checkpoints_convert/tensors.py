"""Reading safetensors files a slice at a time, so that loading needs little beyond the weights."""

import hashlib
import itertools
import json
import math
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import safetensors
from jax.typing import DTypeLike

from lead_jax.checkpoints_convert.quantise import SCALE_SUFFIX, quantise
from lead_jax.core.errors import InputError
from lead_jax.models.cpu import aligned_empty

_SLICE = 2**21  # values read at once
ALL = slice(None)
THREAD_COUNT = min(os.cpu_count() or 1, 16)  # of tensors that are read at once
FLOAT_DTYPES = {"BF16": "bfloat16", "F16": "float16", "F32": "float32", "F64": "float64"}
_DTYPES = FLOAT_DTYPES | {"I8": "int8"}

Rows = np.ndarray  # rising indices


class Tensor(NamedTuple):
    file: Path
    name: str
    shape: tuple[int, ...]
    dtype: str  # as safetensors names it
    offset: int  # of its first byte in the file
    update: tuple[np.ndarray, np.ndarray] | None = None  # LoRA's (B, A), whose product is added
    scale: np.ndarray | None = None  # of each row, if it is stored in int8

    def read(self, dtype: DTypeLike, rows: Rows | None = None, columns: slice = ALL) -> np.ndarray:
        """The tensor, or some rows and columns of a matrix."""
        out = aligned_empty(self._shape_of(rows, columns), dtype)
        for place, values in self._values(rows, columns):
            out[place] = values
        return out

    def read_int8(
        self, rows: Rows | None = None, columns: slice = ALL
    ) -> tuple[np.ndarray, np.ndarray]:
        """The same in int8, and each row's scale."""
        if self.scale is not None and self.update is None:
            stored = self._replace(scale=None).read(np.int8, rows, columns)
            return stored, self.scale if rows is None else self.scale[rows]
        out = aligned_empty(self._shape_of(rows, columns), np.int8)
        scale = np.empty(len(out), np.float32)
        for place, values in self._values(rows, ALL):  # a scale depends on its whole row
            rounded, scale[place] = quantise(values)
            out[place] = rounded[:, columns]
        return out, scale

    def digest(self) -> bytes:
        """Of what is stored. A merged update would depend on how a machine rounds."""
        digest = hashlib.sha256()
        stored = (x for _, x in self._replace(update=None, scale=None)._values(None, ALL))
        for values in itertools.chain(stored, self.update or (), [self.scale]):
            if values is not None:
                digest.update(np.ascontiguousarray(values).view(np.uint8).data)
        return digest.digest()

    def _shape_of(self, rows: Rows | None, columns: slice) -> tuple[int, ...]:
        return self.shape if rows is None else (len(rows), len(range(self.shape[1])[columns]))

    def _values(self, rows: Rows | None, columns: slice) -> Iterator[tuple[slice, np.ndarray]]:
        """Runs of neighbouring rows, each with its place among `rows`."""
        rows = np.arange(self.shape[0]) if rows is None else rows
        step = max(_SLICE // math.prod(self.shape[1:]), 1)
        cuts = {*range(0, len(rows), step), *np.flatnonzero(np.diff(rows) != 1) + 1, len(rows)}
        for start, stop in itertools.pairwise(sorted(cuts)):
            run = slice(int(rows[start]), int(rows[stop - 1]) + 1)
            values = self._read_rows(run)[..., columns]
            if self.scale is not None:
                values = values * self.scale[run, None]
            if self.update is not None:
                change = self.update[0][run] @ self.update[1][:, columns]
                values = values.astype(np.float32) + change.reshape(values.shape)
            yield slice(start, stop), values

    def _read_rows(self, rows: slice) -> np.ndarray:
        """Read with NumPy: safetensors holds the GIL while it copies, and keeps pages mapped."""
        if self.dtype not in _DTYPES:
            raise InputError(f"{self.name} in {self.file} has the unsupported dtype {self.dtype}")
        dtype, row_size = jnp.dtype(_DTYPES[self.dtype]), math.prod(self.shape[1:])
        row_count, row_bytes = rows.stop - rows.start, row_size * dtype.itemsize
        offset = self.offset + rows.start * row_bytes
        data = np.fromfile(self.file, np.uint8, row_count * row_bytes, offset=offset)
        return data.view(dtype).reshape(row_count, *self.shape[1:])


def list_tensors(files: Iterable[Path]) -> dict[str, Tensor]:
    tensors = {}
    for path in files:
        try:
            with safetensors.safe_open(path, framework="numpy") as validated_file:
                names = validated_file.offset_keys()
        except safetensors.SafetensorError as error:
            raise InputError(f"{path} is damaged or incomplete: {error}") from None
        with path.open("rb") as file:  # safetensors does not expose the offsets
            header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            for name in names:
                entry = header[name]
                offset = file.tell() + entry["data_offsets"][0]
                tensors[name] = Tensor(path, name, tuple(entry["shape"]), entry["dtype"], offset)
    return tensors


def with_scales(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """A converted folder's tensors, each scale folded into the int8 tensor that it belongs to."""
    joined = {name: x for name, x in tensors.items() if not name.endswith(SCALE_SUFFIX)}
    for name, tensor in joined.items():
        if scale := tensors.get(name + SCALE_SUFFIX):
            joined[name] = tensor._replace(scale=scale.read(np.float32))
    return joined
