"""Guarding a command's summary files against replacement by those of another input."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from lead_jax.core.errors import InputError


def validate_replaceable(paths: Sequence[Path], has_same_input: Callable[[Any], bool]) -> None:
    """Raise `InputError` if writing `paths` would replace files of another command or input.

    Args:
        paths: the files that one command writes. The first is JSON, and identifies the input.
        has_same_input: called with that file's parsed content.
    """
    if not (existing := [path for path in paths if path.exists()]):
        return
    try:
        is_replaceable = has_same_input(json.loads(paths[0].read_bytes()))
    except OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError:
        is_replaceable = False  # the file is missing, or another program's
    if not is_replaceable:
        raise InputError(
            f"{existing[0]} exists, and this command did not write it for the same input; "
            f"choose another --out, or delete {', '.join(path.name for path in existing)}"
        )
