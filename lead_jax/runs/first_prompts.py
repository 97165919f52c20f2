"""What the rows of a run folder with prompt version 1 were asked, so that it still opens whole."""

import dataclasses
import re
from collections.abc import Iterable

from lead_jax.inputs.columns import Columns
from lead_jax.inputs.request import Request
from lead_jax.inputs.rows import OPTION_COLUMN, options_of

_UNREAD = re.compile(rf"system_prompt|unit|image_url|image_?\d\d+|{OPTION_COLUMN.pattern}")


def unread_columns(names: Iterable[str], benchmark: str | None) -> dict[str, str]:
    """A `--column` mapping that passes over those of `names` that were not read then."""
    unread = [*filter(_UNREAD.fullmatch, names), *["choices"] * (benchmark == "mathvista")]
    return dict.fromkeys(unread, "none")


def forms_of(request: Request, columns: Columns) -> list[Request]:
    """One of these was asked. Marks stayed text, and options came even if the question had them."""
    options = options_of(request.fields, columns), columns.value("options", request.fields)
    return [dataclasses.replace(request, options=x, image_numbers=None) for x in options]
