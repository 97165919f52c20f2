"""Methods and their settings, as a user types them."""

import dataclasses
import json
import numbers
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from lead_jax.core.errors import InputError, unknown
from lead_jax.core.method import Method
from lead_jax.core.sampling import Sampling
from lead_jax.inputs.code_hasher import is_lead_jax_module
from lead_jax.inputs.importing import import_method
from lead_jax.methods.chain import Chain, chain
from lead_jax.methods.registry import METHODS


def parse_method(
    method: Method | str, settings: Mapping[str, Any] = {}, defaults: Mapping[str, Any] = {}
) -> Chain:
    """The chain for an instance, or for names such as `visual-entropy+lead` or `my_module:Mine`.

    Args:
        settings: values, or texts as typed, under `NAME` or `METHOD.NAME`.
        defaults: a profile's values, under such keys too, for the fields that are not set.
    """
    if not isinstance(method, str) and not settings:
        return chain(*(_apply_defaults(part, defaults) for part in chain(method).methods))
    parts = {name: _apply_defaults(part, defaults) for name, part in _parts(method).items()}
    for key, value in settings.items():
        owner, setting = _split(key)
        name = _owner(parts, owner, setting)
        parts[name] = with_setting(parts[name], setting, value)
    for part in parts.values() if isinstance(method, str) else ():
        _check_required_fields(part)
    return chain(*parts.values())


def _apply_defaults(method: Method, defaults: Mapping[str, Any]) -> Method:
    """Apply `defaults` to the fields that `method` has from a built-in class."""
    values = {}
    for key, value in defaults.items():
        owner, name = _split(key)
        factories = [METHODS[owner]] if owner else METHODS.values()
        classes = [x for x in factories if isinstance(x, type) and issubclass(x, Method)]
        field = method.fields().get(name)
        if field and any(cls.fields().get(name) is field for cls in classes):
            values[name] = value
    return method.with_defaults(**values)


def _check_required_fields(method: Method) -> None:
    for name, field in method.fields().items():
        is_required = field.default is field.default_factory is dataclasses.MISSING
        if is_required and getattr(method, name) is None:
            raise InputError(f"{type(method).__name__} has no default {name}; --set {name}=VALUE")


def has_setting(method: Method | str, key: str) -> bool:
    """Whether `NAME` or `METHOD.NAME` means anything to this method."""
    (owner, setting), parts = _split(key), _parts(method)
    is_own = any(setting in x.fields() for name, x in parts.items() if owner in ("", name))
    return is_own or sampling_setting(key) is not None


def sampling_setting(key: str) -> str | None:
    owner, setting = _split(key)
    return setting if owner in ("", "plain") and setting in Sampling.fields() else None


def name_of(method: Method) -> str:
    """As `--set METHOD.NAME` takes it."""
    names = (name for name, make in METHODS.items() if make is type(method))
    return next(names, _tidy(type(method).__name__))


def _split(key: str) -> tuple[str, str]:
    owner, _, setting = key.strip().lower().replace("-", "_").rpartition(".")
    return _tidy(owner), setting


def _parts(method: Method | str) -> dict[str, Method]:
    if isinstance(method, str):
        named = [x for typed in method.split("+") for x in _named(typed.strip())]
    else:
        named = [(name_of(part), part) for part in chain(method).methods]
    parts: dict[str, Method] = {}
    for name, part in named:
        if name in parts:
            raise InputError(f"the chain {method!r:.80} names {name} twice")
        parts[name] = part
    try:
        completed = chain(*parts.values()).methods
    except InputError as error:
        raise InputError(f"cannot chain {method}: {error}") from None
    return parts | dict(_named("plain") if len(completed) > len(parts) else ())


def _named(typed: str) -> list[tuple[str, Method]]:
    if ":" in typed:
        method = import_method(typed)
        parts = method.methods if isinstance(method, Chain) else [method]
        return [(_tidy(type(part).__name__), part) for part in parts]
    if _tidy(typed) not in METHODS:
        raise unknown("method", _tidy(typed), METHODS)
    return [(_tidy(typed), METHODS[_tidy(typed)]())]


def _tidy(name: str) -> str:
    return name.lower().replace("_", "-")


def _owner(parts: Mapping[str, Method], owner: str, setting: str) -> str:
    if owner and owner not in parts:
        raise unknown("method in a setting", owner, parts)
    searched = [owner] if owner else list(parts)
    owners = [name for name in searched if setting in parts[name].fields()]
    if not owners:
        raise unknown("setting", setting, {key for n in searched for key in parts[n].fields()})
    if len(owners) > 1:
        raise InputError(f"{' and '.join(owners)} share {setting}: write {owners[0]}.{setting}")
    return owners[0]


def with_setting(settings: Any, name: str, text: Any) -> Any:
    """`settings` with one value changed: to what a user typed, or to any other value as it is."""
    has_type = getattr(settings, name) is not None
    if isinstance(text, os.PathLike) or (has_type and isinstance(text, numbers.Number | None)):
        text = str(text)
    if not isinstance(text, str):
        return settings.replace(**{name: tuple(text) if isinstance(text, list) else text})
    current, word = getattr(settings, name), text.strip().lower()
    metadata = settings.fields()[name].metadata
    if "read" in metadata:
        return settings.replace(
            **{name: None if word == "none" else metadata["read"](text.strip())}
        )
    is_array_field = current is None or hasattr(current, "shape")
    is_user_file = word.endswith(".npy") and not is_lead_jax_module(type(settings).__module__)
    if not metadata.get("static") and (is_array_field or is_user_file):
        return settings.replace(**{name: _parse_array(name, text.strip())})
    choices = metadata.get("choices") or ()
    value: Any
    try:
        if choices:
            value = {str(choice).lower(): choice for choice in choices}.get(word, text)
        elif isinstance(current, bool):
            value = bool(["false", "true"].index(word))
        elif isinstance(current, str):
            value = text.replace("\\n", "\n")
        elif isinstance(current, tuple):
            value = () if word == "none" else tuple(json.loads(text))
        else:
            value = None if word == "none" and "rules" in metadata else type(current)(text)
    except TypeError, ValueError:
        kinds = {tuple: "a JSON list", int: "a whole number", bool: "true or false"}
        kind = kinds.get(type(current), "a number")
        raise InputError(f"{name} must be {kind}, not {text!r}") from None
    return settings.replace(**{name: value})


def _parse_array(name: str, text: str) -> Any:
    """Load a `.npy` file, or parse a number, a JSON list of numbers or `none`."""
    if text.lower() == "none":
        return None
    try:
        if not text.lower().endswith(".npy"):
            array = np.asarray(json.loads(text), np.float32)
            return array if array.ndim else float(text)
        with Path(text).expanduser().open("rb") as file:
            array = np.lib.format.read_array(file, allow_pickle=False)
        if array.dtype.kind not in "biuf":
            raise ValueError(f"its dtype is {array.dtype}")
    except (OSError, TypeError, ValueError) as error:
        raise InputError(
            f"{name} must be a number, a JSON list or a .npy file of numbers, not {text!r}: {error}"
        ) from None
    return array.astype(array.dtype.newbyteorder("="), copy=False)  # JAX requires native order
