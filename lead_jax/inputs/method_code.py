"""Digests of a user's methods, so that neither a run nor a compiled program outlives an edit."""

import contextlib
import hashlib
import inspect
from collections.abc import Hashable, Iterable, Iterator
from pathlib import Path
from typing import Any

import jax

from lead_jax.core.method import Method
from lead_jax.core.settings import Settings
from lead_jax.inputs.code_hasher import CodeHasher, is_lead_jax_module, is_user_module
from lead_jax.methods.chain import Chain

_compiled: dict[Hashable, bytes] = {}  # the digest with which each method may have been traced


def current_code(chained: Chain) -> str | None:
    """Return a digest of the user's methods as they are loaded, or None if all are built in.

    JAX would keep running what it traced before a helper or a global was edited. So if the code
    of a known method has changed, this clears JAX's caches.
    """
    digests = []
    for method in chained.methods:
        if roots := tuple(_find_roots(method)):
            packages = {x.__module__.partition(".")[0] for x in _list_user_classes(type(method))}
            digests.append(digest := CodeHasher(packages).hash_value(roots))
            if _compiled.setdefault(roots, digest) != digest:
                jax.clear_caches()
                _compiled[roots] = digest
    return _combine_digests(digests) if digests else None


def source_digest(chained: Chain) -> str | None:
    """Of the modules that define the user's methods. A script's other lines change all the time."""
    files = set()
    for kind in (kind for method in chained.methods for kind in _list_user_classes(type(method))):
        if issubclass(kind, Method) and kind.__module__ != "__main__":
            with contextlib.suppress(OSError, TypeError):  # made by `exec`, so in no file
                files.add(Path(inspect.getfile(kind)).read_bytes())
    return _combine_digests(sorted(files)) if files else None


def _combine_digests(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()[:16]


def _list_user_classes(cls: type) -> list[type]:
    return [x for x in cls.__mro__ if x is not object and not is_lead_jax_module(x.__module__)]


def _find_roots(settings: Settings) -> Iterator[Any]:
    """Yield the user's classes of a method, and the code that its fields hold."""

    def is_leaf(value: Any) -> bool:
        return type(value) not in (tuple, list, dict)

    yield from _list_user_classes(type(settings))
    for name, field in settings.fields().items():
        for value in jax.tree.leaves(getattr(settings, name), is_leaf):
            if isinstance(value, Settings):
                yield from _find_roots(value)
            elif callable(value) or is_user_module(type(value).__module__):
                # A traced field's contents are arguments of the program, not a part of it.
                is_constant = field.metadata.get("static") and isinstance(value, Hashable)
                yield value if is_constant or inspect.isroutine(value) else type(value)
