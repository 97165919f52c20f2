"""The points of a sweep."""

import itertools
import math
import urllib.parse
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from lead_jax.core.errors import InputError
from lead_jax.core.method import Method
from lead_jax.inputs.method_text import has_setting, name_of
from lead_jax.methods.chain import Chain
from lead_jax.methods.plain import Plain

_MOST_POINTS = 256  # each keeps three files open


class Point(NamedTuple):
    label: dict[str, str]  # by axis, without those that its method lacks
    method: Method | str
    settings: dict[str, Any]

    @property
    def folder_name(self) -> str:
        return format_directory_name(self.label)


def format_directory_name(label: Mapping[str, str]) -> str:
    return urllib.parse.quote(",".join(map("=".join, label.items())), safe="=,+")


def points(
    grid: Mapping[str, Any], method: Method | str, settings: Mapping[str, Any]
) -> list[Point]:
    """A setting goes to the methods that have it, so a baseline without it is one point."""
    if not isinstance(grid, Mapping):
        raise InputError(f"a grid is a dict from settings to their values, not {grid!r:.80}")
    axes = {name: _labelled(name, values) for name, values in grid.items()}
    count = math.prod(map(len, axes.values())) * bool(axes)
    if not 0 < count <= _MOST_POINTS:
        raise InputError(f"a grid has from 1 to {_MOST_POINTS} points, and this one has {count:,}")
    methods = [*axes.get("method", {"": method}).values()]
    # One that no method has is kept, and then refused by name.
    known = {key for key in (*settings, *axes) if any(has_setting(x, key) for x in methods)}

    found = {}
    for labels in itertools.product(*axes.values()):
        label = dict(zip(axes, labels, strict=True))
        values = {**settings, **{name: axes[name][text] for name, text in label.items()}}
        own = values.pop("method") if "method" in axes else method
        lacked = {key for key in known if not has_setting(own, key)}
        label, values = ({x: y for x, y in z.items() if x not in lacked} for z in (label, values))
        found[*label.items()] = Point(label, own, values)
    return [*found.values()]


def _labelled(axis: str, values: Any) -> dict[str, Any]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise InputError(f"the grid's {axis} needs a list of values, not {values!r:.80}")
    found: dict[str, Any] = {}
    for value in values:
        label = _label(value)
        if label in found and not isinstance(value, str | int | float | None):
            raise InputError(f"the grid's {axis} has {label} twice; give its settings an axis")
        found[label] = value
    return found


def _label(value: Any) -> str:
    if isinstance(value, Chain):
        return "+".join(_label(x) for x in value.methods if type(x) is not Plain) or "plain"
    if isinstance(value, Method):
        return name_of(value)
    return "none" if value is None else str(value)
