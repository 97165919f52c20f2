"""The one error that a user's mistake raises."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Any

from lead_jax.core.escaping import escape_control_characters


class InputError(ValueError):
    """A request, setting, file or checkpoint cannot be used. The message names the cause."""

    def __str__(self) -> str:
        # Messages quote ids and names from files, and a traceback prints them.
        return escape_control_characters(super().__str__())


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that is not one of `known`."""
    names = sorted(known)
    close = difflib.get_close_matches(name, names, n=1)
    hint = f" (did you mean {close[0]!r}?)" if close else ""
    return InputError(f"unknown {kind} {name!r}{hint}; choose from: {', '.join(names)}")


def checked_options(options: Mapping[str, Any], kind: Any) -> Any:
    """The options, unless one of them is no key of the TypedDict `kind`."""
    for name in options.keys() - kind.__annotations__.keys():
        raise unknown("option", name, kind.__annotations__)
    return options
