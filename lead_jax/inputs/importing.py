"""A user's own method, by `module:name` or `file.py:name`."""

import dataclasses
import functools
import hashlib
import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from lead_jax.core.errors import InputError
from lead_jax.core.method import Method


def import_method(reference: str) -> Method:
    """`name` is a subclass of `Method`, or an instance. The current folder is searched first."""
    module, _, name = reference.rpartition(":")
    path = Path(module).expanduser().resolve() if module.endswith(".py") else None
    sys.path.insert(0, str(path.parent if path else Path.cwd()))
    try:
        loaded = _load_file(path, path.read_bytes()) if path else importlib.import_module(module)
        method = getattr(loaded, name)
        if isinstance(method, type) and issubclass(method, Method):
            method = _instantiate_method(method)
    except Exception as error:  # whatever the user's module raises
        raise InputError(f"cannot load {reference}: {type(error).__name__}: {error}") from error
    finally:
        sys.path.pop(0)
    if not isinstance(method, Method):
        raise InputError(f"{reference} is neither a subclass nor an instance of lead_jax.Method")
    return method


def _instantiate_method(method_class: type[Method]) -> Method:
    """Pass None for each field without a default, so that `settings` can assign it afterwards."""
    required_names = [
        name
        for name, field in method_class.fields().items()
        if field.default is field.default_factory is dataclasses.MISSING
    ]
    return method_class(**dict.fromkeys(required_names))


@functools.cache
def _load_file(path: Path, source: bytes) -> ModuleType:
    """Execute `source` as a module. The name hashes the path, since stems may collide."""
    name = f"{path.stem}_{hashlib.sha256(bytes(path)).hexdigest()[:8]}"
    spec: Any = importlib.util.spec_from_file_location(name, path)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    # The loader's bytecode cache misses an edit that keeps the size within the same second.
    exec(compile(source, path, "exec"), vars(module))
    return module
