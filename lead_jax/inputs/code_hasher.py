"""Hashes loaded Python code together with the values that it reads.

Tracing would not do: host-side hooks are never traced, and a jitted helper would return its cached
jaxpr after an edit.
"""

import argparse
import collections
import contextlib
import dataclasses
import dis
import functools
import hashlib
import importlib
import inspect
import itertools
import operator
import re
import sys
import types
from collections.abc import Iterator, Mapping, MutableMapping, MutableSequence, MutableSet
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

_SCALAR_TYPES = str | bytes | bytearray | int | float | complex | None
# Installed packages are told by their directory. These count even as editable installs.
_LIBRARIES = {"lead_jax", "jax", "flax", "optax", "numpy", "scipy", "torch", "transformers"}
# Python and dataclasses generate most other special methods.
_HASHED_DUNDERS = {"__init__", "__post_init__", "__call__", "__iter__", "__wrapped__"} | {
    name for name, value in vars(operator).items() if isinstance(value, types.BuiltinFunctionType)
}
_STDLIB_DIR = str(Path(dis.__file__).parent)
_LOGGING_METHODS = ("append", "extend")  # a list that only receives these calls is not read


def is_lead_jax_module(name: str) -> bool:
    return name.partition(".")[0] == "lead_jax"


def is_user_module(name: str | None) -> bool:
    """Return whether a module is neither in the standard library nor in an installed package."""
    package = (name or "__main__").partition(".")[0]
    if package == "__main__":
        return True
    if package in _LIBRARIES:
        return False
    module = sys.modules.get(name or "") or sys.modules.get(package)
    location = getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", ())), "")
    if package in sys.stdlib_module_names and (not location or location.startswith(_STDLIB_DIR)):
        return False
    return not re.search(r"[\\/](site|dist)-packages[\\/]", location)


class CodeHasher:
    """Follows the user's functions and classes. Those of libraries count by name.

    The digest is stable across processes. It excludes file names and line numbers, so a notebook
    cell may be run again or moved.

    Args:
        user_packages: top-level packages to follow even if they are installed.
    """

    def __init__(self, user_packages: set[str]) -> None:
        self._user_packages = user_packages
        self._memo: dict[int, tuple[Any, bytes]] = {}  # holds each value, so its id is not reused

    def hash_value(self, value: Any) -> bytes:
        if isinstance(value, _SCALAR_TYPES):
            return f"{value!r};".encode()
        if id(value) not in self._memo:
            # A cycle back to this value sees only its name.
            name = value.__qualname__ if isinstance(value, type | types.FunctionType) else ""
            self._memo[id(value)] = value, f"<{name}>".encode()
            digests = [*map(self.hash_value, self._list_components(value))]
            if isinstance(value, set | frozenset):  # their order differs between processes
                digests.sort()
            self._memo[id(value)] = value, hashlib.sha256(b"".join(digests)).digest()
        return self._memo[id(value)][1]

    def _is_followed(self, module_name: str | None) -> bool:
        package = (module_name or "").partition(".")[0]
        return package in self._user_packages or is_user_module(module_name)

    def _list_components(self, value: Any) -> tuple[Any, ...]:
        match value:
            case jax.core.Tracer():
                return ()
            case tuple() | list() | set() | frozenset() | collections.deque():
                return type(value), *value
            case Mapping():
                return type(value), *value.items()
            case types.ModuleType():
                members = vars(value) if self._is_followed(value.__name__) else {}
                return value.__name__, _filter_members(members)
            case types.CodeType():
                return value.co_code, value.co_consts, value.co_names, value.co_exceptiontable
            case types.FunctionType():
                return self._list_function_components(value)
            case types.MethodType():
                return value.__func__, value.__self__
            case types.BuiltinMethodType():
                is_logging = value.__name__ in _LOGGING_METHODS
                return value.__qualname__, None if is_logging else value.__self__
            case property():
                return (value.fget,)
            case functools.cached_property():
                return (value.func,)
            case functools.partial() | functools.partialmethod():
                return value.func, value.args, value.keywords
            case type() if self._is_followed(value.__module__):
                return value.__bases__, _filter_members(vars(value))
            case type():
                return (_get_qualified_name(value.__module__, value.__qualname__),)
        return type(value), self._get_instance_state(value)

    def _list_function_components(self, function: types.FunctionType) -> tuple[Any, ...]:
        # Unlike `__module__` and `__qualname__`, these are not replaced by `functools.wraps`.
        module_name, code = function.__globals__.get("__name__"), function.__code__
        if self._is_followed(module_name):
            references = [*self._resolve_references(function)]
            return code, function.__defaults__, function.__kwdefaults__, references
        if is_lead_jax_module(module_name or "") and hasattr(function, "__wrapped__"):
            return (function.__wrapped__,)
        # The result of a transformation such as `jax.vmap` holds its arguments in its closure.
        # Mutable containers there are the library's caches.
        arguments = [
            value
            for value in _read_closure(function).values()
            if not isinstance(value, MutableMapping | MutableSequence | MutableSet)
        ]
        return _get_qualified_name(module_name, code.co_qualname), arguments

    def _get_instance_state(self, value: Any) -> Any:
        cls = type(value)
        if dataclasses.is_dataclass(cls):
            return [getattr(value, field.name, None) for field in dataclasses.fields(cls)]
        if hasattr(cls, "__array__") or hasattr(cls, "__array_interface__"):
            return _describe_array(value)
        is_namespace = isinstance(value, types.SimpleNamespace | argparse.Namespace)
        if is_namespace or self._is_followed(cls.__module__):
            slots = dict(inspect.getmembers_static(cls, inspect.ismemberdescriptor))
            state = getattr(value, "__dict__", {}) | {x: getattr(value, x, None) for x in slots}
            return {
                name: item
                for name, item in _filter_members(state).items()
                if not isinstance(getattr(cls, name, None), functools.cached_property)
            }
        if (wrapped := getattr(value, "__wrapped__", None)) is not None:  # as from `jax.jit`
            return wrapped
        if isinstance(value, re.Pattern):  # its repr is truncated
            return value.pattern, value.flags
        attributes = getattr(value, "__dict__", {})
        if attributes and all(isinstance(x, _SCALAR_TYPES | tuple) for x in attributes.values()):
            return attributes  # a configuration object, such as a Pillow filter
        # Callables such as `jnp.maximum`, and immutable values such as dtypes, show in their repr.
        # Any other library object may be large, or hold caches.
        is_immutable = cls.__hash__ not in (None, object.__hash__)
        return re.sub(r"0x\w+", "", repr(value)) if callable(value) or is_immutable else None

    def _resolve_references(self, function: types.FunctionType) -> Iterator[Any]:
        """Yield each global, closure variable and module attribute that a function reads."""
        scopes = {"LOAD_GLOBAL": function.__globals__, "LOAD_DEREF": _read_closure(function)}
        for opname, name, attributes in _find_references(function.__code__):
            if opname == "IMPORT_NAME":
                value = _import_module(name, function.__globals__.get("__package__"))
            elif name in scopes[opname]:
                value = scopes[opname][name]
            else:
                continue
            value = _resolve_lazy_import(value)
            while attributes and self._has_followed_attribute(value, attributes[0]):
                value, attributes = getattr(value, attributes[0]), attributes[1:]
            if not (attributes and attributes[0] in _LOGGING_METHODS and isinstance(value, list)):
                yield value

    def _has_followed_attribute(self, value: Any, name: str) -> bool:
        is_module = isinstance(value, types.ModuleType)
        return is_module and self._is_followed(value.__name__) and hasattr(value, name)


class _Reference(NamedTuple):
    opname: str
    name: str
    attributes: tuple[str, ...]  # `helpers.table.size` has ("table", "size")


@functools.lru_cache(4096)
def _find_references(code: types.CodeType) -> list[_Reference]:
    """Return the non-local names that `code`, or a code object nested in it, loads or imports."""
    references: list[_Reference] = []
    instructions = [x for x in dis.get_instructions(code) if x.opname != "EXTENDED_ARG"]
    for index, instruction in enumerate(instructions):
        if instruction.opname == "IMPORT_NAME":
            level = instructions[index - 2].argval  # the operands are the level and the names
            references.append(_Reference("IMPORT_NAME", "." * level + instruction.argval, ()))
        elif instruction.opname in ("LOAD_GLOBAL", "LOAD_DEREF"):
            loads = itertools.takewhile(
                lambda x: x.opname == "LOAD_ATTR", instructions[index + 1 :]
            )
            attributes = tuple(load.argval for load in loads)
            references.append(_Reference(instruction.opname, instruction.argval, attributes))
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            references += _find_references(constant)
    return references


def _import_module(name: str, package: str | None) -> types.ModuleType | None:
    """Import it now, so that the digest is the same before and after the function first runs."""
    with contextlib.suppress(ImportError):
        return importlib.import_module(name, package)
    return None


def _resolve_lazy_import(value: Any) -> Any:
    with contextlib.suppress(ImportError):  # an optional dependency that is not installed
        return value.resolve() if isinstance(value, types.LazyImportType) else value
    return None


def _read_closure(function: types.FunctionType) -> dict[str, Any]:
    variables = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # not assigned yet
            variables[name] = cell.cell_contents
    return variables


def _filter_members(members: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: _resolve_lazy_import(value)
        for name, value in members.items()
        if not name.startswith("__") or name in _HASHED_DUNDERS
    }


def _get_qualified_name(module_name: str | None, name: str) -> str:
    """Omit the submodule of lead_jax's own names, which may move between releases."""
    return name if is_lead_jax_module(module_name or "") else f"{module_name}.{name}"


def _describe_array(value: Any) -> tuple[Any, ...]:
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    array = np.asarray(value)
    content = [*array.flat] if array.dtype.hasobject else hashlib.sha256(array.tobytes()).digest()
    return array.shape, str(array.dtype), content
