"""Preserves the images of rows from an iterator that rewrites or deletes its files."""

import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from lead_jax.core.errors import InputError
from lead_jax.inputs import images
from lead_jax.inputs.cells import parsed, tidy
from lead_jax.inputs.columns import Columns
from lead_jax.inputs.image_cells import ImageFinder, location
from lead_jax.inputs.rows import read_row

type Record = dict[str, Any]


def preserve_rewritten_images(
    records: Iterable[Record],
    columns: Columns,
    image_root: Path | None,
    save_image: Callable[[bytes], str],
) -> list[Record]:
    """Consume `records`, and replace each path whose file changed meanwhile with a saved copy.

    A run reads its images only after the last record, so each file is copied to a temporary
    directory as its record arrives. Files that stay the same keep their paths.

    Args:
        records: rows as JSON data.
        columns: identifies the image columns.
        image_root: resolves relative paths, as for a data file.
        save_image: stores a file's content permanently, and returns its new path.
    """

    def read_image(path: str) -> tuple[Any, bytes]:
        try:
            return images.read(ImageFinder(Path(), image_root).find(path))
        except InputError:  # the run reports it for the row
            return b"", b""

    with tempfile.TemporaryDirectory() as temporary_directory:
        captured: list[tuple[Record, dict[str, bytes]]] = []
        for record in records:
            digests = {}
            for path in _list_image_paths(record, columns):
                content, digests[path] = read_image(path)
                if not (copy := Path(temporary_directory, f"_{digests[path].hex()}")).exists():
                    copy.write_bytes(content)
            captured.append((record, digests))

        versions = {version for _, digests in captured for version in digests.items()}
        final_digests = {path: read_image(path)[1] for path in dict(versions)}
        rewritten = {path for path, digest in versions if digest != final_digests[path]}
        saved_paths = {
            digest: save_image(Path(temporary_directory, f"_{digest.hex()}").read_bytes())
            for path, digest in versions
            if path in rewritten
        }
    return [
        _replace_paths(record, {x: saved_paths[digests[x]] for x in rewritten & digests.keys()})
        for record, digests in captured
    ]


def _list_image_paths(record: Record, columns: Columns) -> list[str]:
    try:
        request = read_row(columns.fields(tidy(record), "the row"), columns)
    except InputError:  # the run reports it, with the row's number
        return []
    return [path for path in map(location, request.all_images) if path]


def _replace_paths(value: Any, replacements: dict[str, str]) -> Any:
    if not replacements:
        return value
    if isinstance(value, dict):
        return {
            key: item if key == "id" else _replace_paths(item, replacements)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [_replace_paths(item, replacements) for item in value]
    if (container := parsed(value)) is not value:  # a list or messages, serialized in one cell
        replaced = _replace_paths(container, replacements)
        return value if replaced == container else replaced
    return replacements.get(value.strip(), value) if isinstance(value, str) else value
