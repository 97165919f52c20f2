"""Writing a run's folder, so that it can be resumed from any point at which the writing stops."""

import contextlib
import itertools
import json
import os
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import filelock

from lead_jax.checkpoints_convert.source import user_path
from lead_jax.core.errors import InputError
from lead_jax.engine.result import Result
from lead_jax.runs import traces
from lead_jax.runs.folder import FORMAT_VERSION, RESULTS, RUN, TRACES, Run

_SYNC_SECONDS = 5  # a mounted bucket uploads the whole file at every sync


def local_folder(name: str | os.PathLike[str]) -> Path:
    if "://" in os.fspath(name):
        raise InputError(f"{name} is a URL; mount the bucket (with gcsfuse, say) and give its path")
    folder = user_path(name)
    if folder.is_file():
        raise InputError(f"{folder} is a file, and a run needs a folder")
    return folder


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The system lets go of the lock when its process ends, however it ends."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"another process is already running in {folder}") from None
    with lock:
        yield


def existing_run(folder: Path) -> Run | None:
    if (folder / RUN).exists():
        return Run(folder)
    if (folder / RESULTS).exists() or (folder / TRACES).exists():
        raise InputError(f"{folder} holds results but no {RUN}; choose another folder")
    return None


def create_run(folder: Path, info: dict[str, Any]) -> Run:
    text = json.dumps({"format_version": FORMAT_VERSION, **info}, indent=2) + "\n"
    replace_file(folder / RUN, [text.encode()])
    return Run(folder)


def mend(run: Run, keep: Callable[[dict[str, Any]], bool]) -> None:
    """Drops what was half written, and the results that `keep` turns down."""
    path = run.folder / RESULTS

    def kept() -> Iterator[bytes]:
        return (text.rstrip(b"\n") + b"\n" for line, text in run.lines() if keep(line))

    if path.exists():
        with path.open("rb") as file:
            same = all(a == b for a, b in itertools.zip_longest(kept(), file))
        if not same:
            replace_file(path, kept())
    with (run.folder / TRACES).open("ab+") as records:
        records.truncate(traces.end_of_records(records))


class Appender:
    """Made by `appending`."""

    def __init__(self, trace_file: BinaryIO, lines: BinaryIO) -> None:
        self._traces, self._lines, self._synced = trace_file, lines, time.monotonic()

    def trace(self, result: Result) -> None:
        if result.trace:
            self._traces.write(traces.record(result.id, result.sample, result.trace))
            self._traces.flush()

    def line(self, result: Result) -> dict[str, Any]:
        line = result.to_dict()
        self._lines.write(json.dumps(line, default=str).encode() + b"\n")
        self._lines.flush()
        if time.monotonic() > self._synced + _SYNC_SECONDS:
            _sync(self._traces, self._lines)
            self._synced = time.monotonic()
        return line


@contextlib.contextmanager
def appending(run: Run) -> Iterator[Appender]:
    with (run.folder / TRACES).open("ab") as trace_file, (run.folder / RESULTS).open("ab") as lines:
        yield Appender(trace_file, lines)
        _sync(trace_file, lines)


def _sync(*files: BinaryIO) -> None:
    for file in files:
        file.flush()
        os.fsync(file.fileno())


def replace_file(path: Path, content: Iterable[bytes]) -> None:
    draft = path.with_name(f".{path.name}.partial")
    try:
        with draft.open("wb") as file:
            file.writelines(content)
            _sync(file)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
