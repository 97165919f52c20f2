"""Frozen pytrees of settings, whose numbers are leaves and so never cause a compilation."""

import dataclasses
import math
import numbers
from collections.abc import Iterable, Mapping
from typing import Any, Self, dataclass_transform

import jax

from lead_jax.core.errors import InputError, unknown

# A Python number or None on the way in; a scalar or one value per row once traced.
type Number = Any


def number(
    *,
    default: float | None,
    low: float = 0.0,
    high: float = math.inf,
    whole: bool = False,
    none: float | None = None,
) -> Any:
    """A traced setting in [low, high]. `none` is the infinity that stands for None, if allowed."""
    rules = {"low": low, "high": high, "whole": whole, "none": none}
    return dataclasses.field(default=default, metadata={"rules": rules})


def static(*, default: Any, choices: tuple[Any, ...] | None = None) -> Any:
    """A hashable setting that shapes the compiled executable."""
    return dataclasses.field(default=default, metadata={"static": True, "choices": choices})


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(number, static))
class Settings:
    """Subclasses are frozen dataclasses and pytrees, checked when made from plain values."""

    # Fields that no argument has set. A tree that JAX has rebuilt has none.
    _unset_fields: tuple[str, ...]

    def __new__(cls, *_: Any, **arguments: Any) -> Self:
        self = super().__new__(cls)
        vars(self)["_unset_fields"] = tuple(x for x in cls.fields() if x not in arguments)
        return self

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, kw_only=True)(cls)
        fields = cls.fields().values()
        fixed = [field.name for field in fields if field.metadata.get("static")]
        traced = [field.name for field in fields if field.name not in fixed]

        def flatten(self: Settings) -> tuple[list[Any], tuple[Any, ...]]:
            leaves = [(jax.tree_util.GetAttrKey(name), getattr(self, name)) for name in traced]
            return leaves, tuple(getattr(self, name) for name in fixed)

        def unflatten(values: tuple[Any, ...], leaves: Iterable[Any]) -> Settings:
            # Skips the checks: JAX rebuilds trees around tracers, axes and placeholders.
            self = object.__new__(cls)
            vars(self).update(
                zip(fixed + traced, (*values, *leaves), strict=True), _unset_fields=()
            )
            return self

        jax.tree_util.register_pytree_with_keys(cls, flatten, unflatten)

    def __post_init__(self) -> None:
        for name, field in self.fields().items():
            value = getattr(self, name)
            choices = field.metadata.get("choices")
            if choices and value not in choices:
                allowed = ", ".join(map(str, choices))
                raise InputError(f"{name} must be one of {allowed}, not {value!r}")
            if "rules" in field.metadata:
                vars(self)[name] = _checked(name, value, **field.metadata["rules"])

    @classmethod
    def fields(cls) -> Mapping[str, dataclasses.Field[Any]]:
        return {field.name: field for field in dataclasses.fields(cls)}  # type: ignore[arg-type]

    def replace(self, **changes: Any) -> Self:
        """A copy with some settings changed."""
        for name in changes.keys() - self.fields().keys():
            raise unknown("setting", name, self.fields())
        replaced = dataclasses.replace(self, **changes)  # type: ignore[type-var]
        vars(replaced)["_unset_fields"] = tuple(x for x in self._unset_fields if x not in changes)
        return replaced

    def with_defaults(self, **defaults: Any) -> Self:
        """Return a copy in which each field that no argument has set takes its new default."""
        changes = {name: x for name, x in defaults.items() if name in self._unset_fields}
        return self.replace(**changes) if changes else self


def _checked(
    name: str, value: Any, low: float, high: float, whole: bool, none: float | None
) -> Number:
    if getattr(value, "ndim", 0) or isinstance(value, jax.Array):
        return value
    if none is not None and value in (None, none):
        return none
    if (
        isinstance(value, numbers.Real)
        and low <= float(value) <= high
        and (math.isfinite(value) or none is not None)
        and (not whole or float(value).is_integer())
    ):
        # Always a float, so that 128 and infinity trace alike.
        return float(value)
    kind = "a whole number" if whole else "a number"
    span = f"from {low:g} to {high:g}" if high < math.inf else f"of at least {low:g}"
    raise InputError(f"{name} must be {kind} {span}{', or none' if none else ''}, not {value!r}")
