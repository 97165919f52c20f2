"""Writes a file of checks so that it resumes, and never loses or mixes finished lines."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock

from lead_jax.core.errors import InputError
from lead_jax.runs.checks import Checked, read_checks
from lead_jax.runs.folder import Key, differing_settings
from lead_jax.runs.showing import note
from lead_jax.runs.texts import Text, TextSource
from lead_jax.runs.writer import replace_file

_ADVICE = "delete it or choose another --out"


class CheckFile:
    """The output of one `check`. Nothing is written before the first `append_row`.

    Lines of another release cannot be continued, since its claims differ. The texts are then
    checked into a staging file, which replaces the old one once it has all of that one's rows.

    Args:
        model: what each line records of the model. A file with another value is refused.
        replaces_stale: drop a line whose text or image is not in `source`. Otherwise it shows
            that the file belongs to another input, and the file is refused.

    Attributes:
        finished_rows: the file's results that need no new check.
    """

    def __init__(
        self, path: Path, source: TextSource, model: Mapping[str, Any], replaces_stale: bool
    ) -> None:
        self._path = self._write_path = path
        self._required_keys, self._has_started = set[Key](), False
        rows = _read_finished_rows(path, source, replaces_stale)
        if not _has_same_release(rows.values(), model):
            self._required_keys, self._write_path = set(rows), path.with_name(f"{path.name}.new")
            rows = _read_finished_rows(self._write_path, source, replaces_stale)
            rows = rows if _has_same_release(rows.values(), model) else {}
        for row in rows.values():
            _validate_model(self._write_path, row.model or {}, model)
        self.finished_rows = rows

    def append_row(self, row: Checked) -> None:
        if not self._has_started:  # drops a truncated line, and those that are checked again
            _write_rows(self._write_path, self.finished_rows.values())
            self._has_started = True
        with self._write_path.open("a", encoding="utf-8") as file:
            file.write(row.line())

    def commit_rows(self, rows: Sequence[Checked]) -> None:
        """Rewrite the file in the order of `rows`, followed by finished rows past their limit."""
        rows_by_key = {row.key: row for row in itertools.chain(rows, self.finished_rows.values())}
        _write_rows(self._write_path, rows_by_key.values())
        if self._write_path == self._path:
            return
        finished_keys = {key for key, row in rows_by_key.items() if _is_finished(row)}
        if missing_keys := self._required_keys - finished_keys:
            note(
                f"{self._path} is from another release, and is kept because {len(missing_keys):,} "
                f"of its texts were not checked again; the new lines are in {self._write_path}"
            )
        else:
            self._write_path.replace(self._path)


@contextlib.contextmanager
def open_check_file(
    path: Path, source: TextSource, model: Mapping[str, Any], replaces_stale: bool
) -> Iterator[CheckFile]:
    """Lock `path` against other checks, and yield its `CheckFile`."""
    if path.exists() and not path.is_file():
        raise InputError(f"--out must be a regular file, and {path} is not; --json prints lines")
    path = path.resolve() if path.is_symlink() else path
    path.parent.mkdir(parents=True, exist_ok=True)
    lock_path = path.with_name(f".{path.name}.lock")
    try:
        lock = filelock.FileLock(lock_path).acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"another process is writing {path}") from None
    with lock:
        try:
            yield CheckFile(path, source, model, replaces_stale)
        finally:
            lock_path.unlink(missing_ok=True)


def _read_finished_rows(path: Path, source: TextSource, replaces_stale: bool) -> dict[Key, Checked]:
    """Return the file's finished rows whose text and images are still those of `source`."""
    if not path.exists():
        return {}
    try:
        stored_rows = {row.key: row for row in read_checks(path) if _is_finished(row)}
    except InputError as error:
        raise InputError(f"{path} exists and holds something else ({error}); {_ADVICE}") from None
    matching_rows = {}
    for text in source.read_all() if stored_rows else ():
        if (row := stored_rows.get(text.key)) and _is_check_of(row, text):
            matching_rows[text.key] = stored_rows.pop(text.key)
            if not stored_rows:
                break
    if stored_rows and not replaces_stale:
        raise InputError(
            f"{path} holds the checks of another input: id {next(iter(stored_rows))[0]} now has "
            f"another text or image, or is missing; {_ADVICE}"
        )
    return matching_rows


def _is_finished(row: Checked) -> bool:
    """An error is retried, and a blank text took no work."""
    return row.error is None and bool(row.text.strip())


def _is_check_of(row: Checked, text: Text) -> bool:
    """An image that can no longer be read is compared by its file name."""
    if row.text != text.text:
        return False
    if not row.images or (text.fault and not text.images):  # one side does not know its images
        return True
    return len(row.images) == len(text.images) and all(
        stored["digest"] == current["digest"]
        if current["digest"]
        else stored["name"] == current["name"]
        for stored, current in zip(row.images, text.describe_images(), strict=True)
    )


def _has_same_release(rows: Iterable[Checked], model: Mapping[str, Any]) -> bool:
    return all(row.model and row.model.get("release") == model["release"] for row in rows)


def _validate_model(path: Path, stored: Mapping[str, Any], current: Mapping[str, Any]) -> None:
    """The `name` may differ, since a model may move and its digests identify it."""
    changes = [
        f"{name} changed from {stored.get(name)!r} to {current.get(name)!r}"
        for name in differing_settings(stored, current)
        if name != "name"
    ]
    if changes:
        raise InputError(
            f"{path} holds checks by another model or with other settings ({stored.get('name')}): "
            f"{'; '.join(changes)}; {_ADVICE}"
        )


def _write_rows(path: Path, rows: Iterable[Checked]) -> None:
    replace_file(path, (row.line().encode() for row in rows))
