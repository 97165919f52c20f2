"""JAX's persistent compilation cache, in a folder of our own and for our own executables."""

import contextlib
import functools
import glob
import re
import threading
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import platformdirs
from jax.experimental.compilation_cache import compilation_cache

MOST_BYTES = 2**30

_FOLDER = "jax_compilation_cache_dir"
_SETTINGS = {
    "jax_persistent_cache_min_compile_time_secs": 0,
    # Without this, cuDNN's executables under tensor parallelism have a new key in each process.
    "jax_remove_custom_partitioning_ptr_from_cache_key": True,
}
_UNREADABLE = r"Error reading persistent compilation cache entry for '(.+?)': "

# JAX's setting holds for the whole process: the first thread in sets it, and the last one out
# puts it back.
_lock, _threads_inside, _on_leaving = threading.Lock(), 0, contextlib.ExitStack()


@contextlib.contextmanager
def in_use() -> Iterator[None]:
    """Executables that are compiled within this are kept, unless the user has set up a cache."""
    global _threads_inside
    with _lock:
        if jax.config.values[_FOLDER] is None:
            ours = {_FOLDER: str(_folder()), **_SETTINGS}
            _on_leaving.callback(_configure, {name: jax.config.values[name] for name in ours})
            _configure(ours)
        _threads_inside += 1
    try:
        yield
    finally:
        with _lock:
            _threads_inside -= 1
            if not _threads_inside:
                _on_leaving.close()


def prune(folder: Path, most_bytes: int) -> None:
    """Deletes the entries that were read longest ago."""
    total = 0
    with contextlib.suppress(OSError):  # another process may be pruning too
        entries = [(entry.stat(), entry) for entry in folder.glob("*-cache")]
        for stat, entry in sorted(entries, key=lambda pair: -pair[0].st_atime):
            total += stat.st_size
            if total > most_bytes:
                entry.unlink()


def _configure(settings: dict[str, object]) -> None:
    for name, value in settings.items():
        jax.config.update(name, value)
    compilation_cache.reset_cache()


@functools.cache
def _folder() -> Path:
    folder = platformdirs.user_cache_path("lead_jax") / "programs"
    prune(folder, MOST_BYTES)
    _replace_damaged_entries(folder)
    return folder


def _replace_damaged_entries(folder: Path) -> None:
    """JAX warns of an entry that it cannot read, compiles anew, and never writes over the entry.

    The warning is its only public sign, and names the function but not the file.
    """
    show = warnings.showwarning

    def delete_or_show(message: Warning | str, *where: Any, **more: Any) -> None:
        if damaged := re.match(_UNREADABLE, str(message)):
            for entry in folder.glob(f"{glob.escape(damaged[1])}-*"):
                entry.unlink(missing_ok=True)
        else:
            show(message, *where, **more)

    warnings.filterwarnings("always", _UNREADABLE)
    warnings.showwarning = delete_or_show
