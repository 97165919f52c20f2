"""Groups of options, each a dataclass that several commands take."""

import dataclasses
import functools
import inspect
import re
from collections.abc import Callable
from typing import Any

from lead_jax.core.errors import InputError


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Shows typer each parameter that is a dataclass as its fields."""
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        x: p.annotation for x, p in own.items() if dataclasses.is_dataclass(p.annotation)
    }
    parameters = {name: parameter for name, parameter in own.items() if name not in groups}
    for group in groups.values():
        parameters |= inspect.signature(group).parameters

    @functools.wraps(command)
    def wrapper(**given: Any) -> None:
        made = {
            name: group(**{field.name: given[field.name] for field in dataclasses.fields(group)})
            for name, group in groups.items()
        }
        command(**{name: made[name] if name in made else given[name] for name in own})

    listed = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters.values()]
    wrapper.__signature__ = inspect.Signature(listed)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in listed}
    return wrapper


def assignments(flag: str, pairs: list[str] | None) -> dict[str, str]:
    for pair in pairs or []:
        if "=" not in pair:
            raise InputError(f"{flag} takes NAME=VALUE, not {pair!r}")
    return dict(pair.split("=", 1) for pair in pairs or [])


def fraction(flag: str, text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", text)
    if not match or int(match[1]) >= int(match[2]):
        raise InputError(f"{flag} takes I/N, with I from 0 to N - 1, not {text!r}")
    return int(match[1]), int(match[2])
