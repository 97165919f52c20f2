"""Size limits of data files. Compressed formats are checked before they are decompressed."""

import zipfile
from pathlib import Path
from typing import Any

from lead_jax.core.errors import InputError

MAX_ROW_CHARACTERS = 2**28  # images may be embedded in a row
_MAX_DECOMPRESSED_BYTES = 2**28
_MAX_COMPRESSION_RATIO = 10  # of a larger Parquet column; images reach 1, and prose about 4
MAX_BATCH_ROWS = 32  # converted from Arrow at once; each may hold images


def validate_row_size(size: int, location: str) -> None:
    if size > MAX_ROW_CHARACTERS:
        raise InputError(f"{location} exceeds the limit of {MAX_ROW_CHARACTERS:,} characters")


def validate_workbook_size(path: Path) -> None:
    """Check the declared sizes, which zipfile never reads past. Pictures are not decompressed."""
    with zipfile.ZipFile(path) as archive:
        size = sum(x.file_size for x in archive.infolist() if "/media/" not in x.filename)
    if size > _MAX_DECOMPRESSED_BYTES:
        raise InputError(
            f"the workbook decompresses to {size:,} bytes, and the limit is "
            f"{_MAX_DECOMPRESSED_BYTES:,}; shorten its cells, or save it as CSV"
        )


def validate_parquet_size(metadata: Any) -> None:
    """Refuse a column that may hold an oversized cell; the footer has no sizes of single cells."""
    for chunk in _list_column_chunks(metadata):
        size = chunk.total_uncompressed_size
        is_inflated = size > _MAX_COMPRESSION_RATIO * chunk.total_compressed_size
        if size > _MAX_DECOMPRESSED_BYTES * (1 if is_inflated else max(chunk.num_values, 1)):
            raise InputError(
                f"column {chunk.path_in_schema!r} decompresses to {size:,} bytes in one row group, "
                f"and the limit is {_MAX_DECOMPRESSED_BYTES:,}; shorten its cells, or write "
                "smaller row groups"
            )


def choose_parquet_batch_size(metadata: Any) -> int:
    """Dictionary encoding stores a large cell once, and a batch expands it for every row."""
    sizes = (chunk.total_uncompressed_size for chunk in _list_column_chunks(metadata))
    return max(1, min(MAX_BATCH_ROWS, _MAX_DECOMPRESSED_BYTES // max([1, *sizes])))


def _list_column_chunks(metadata: Any) -> list[Any]:
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    return [group.column(index) for group in groups for index in range(group.num_columns)]
