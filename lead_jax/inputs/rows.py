"""From a row, of a file or given to `generate`, to a request.

Whatever looks like a part of the request is used, or refused by name.
"""

import dataclasses
import functools
import re
import string
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from lead_jax.core.errors import InputError
from lead_jax.inputs import image_cells
from lead_jax.inputs.cells import is_empty, listed, parsed, squeezed, tidy
from lead_jax.inputs.columns import NUMBERED_IMAGE, ROLES, Columns, plain_name
from lead_jax.inputs.image_marks import has_marks
from lead_jax.inputs.request import Request, image_of_part
from lead_jax.inputs.unread_columns import parse_boolean, refuse_unread

Fields = Mapping[str, Any]

_OVERRIDES = ("method", "sampling", "max_new_tokens")  # that `generate` takes from a row
OPTION_COLUMN = re.compile(
    r"(?:(?:option|choice)s?|opt?)_?((?<!op)[k-rt-z]|[a-j]|\d{1,2})|\(([a-j])\)"
)
_UNSUPPORTED = re.compile(r"(video|audio)s?(?:_?(?:file|path|url)s?)?")


def request_of(value: Request | Fields | str) -> Request:
    """Of an item that `generate` is given. Relative paths start at the working folder."""
    if isinstance(value, Request):
        return value
    if isinstance(value, str):
        return Request(value)
    if not isinstance(value, Mapping):
        raise InputError(f"a request is a Request, a dict or a text, not {value!r:.80}")
    columns, row = Columns(), tidy(dict(value))
    own = {name: x for name in _OVERRIDES if (x := row.pop(name, None)) is not None}
    fields = columns.fields(row, "the request")
    own |= {"id": columns.value("id", fields), "sample": fields.get("sample") or 0}
    try:
        request = with_images(read_row(fields, columns), image_cells.ImageFinder(Path()).find)
    except InputError as error:
        request = Request(fields=fields, fault=str(error))
    return dataclasses.replace(request, **own)


def read_row(fields: Fields, columns: Columns) -> Request:
    """The request, whose images are still the row's cells. A column in doubt raises."""
    question, hint = _question(fields, columns), columns.value("hint", fields)
    messages, images = parsed(columns.value("messages", fields)) or [], _images(fields, columns)
    options = options_of(fields, columns)
    if columns.strict:
        refuse_unread(fields, columns, question, [cell for _, cell in images])
    if question is None and messages and (hint or options):
        part = columns.find("hint", fields) or columns.find("options", fields) or "A"
        raise InputError(f"{part!r} goes with a question, and this row has only messages")
    if isinstance(question, str):
        options = {} if _lists(question, options) else options
        question = f"Hint: {hint}\n{question}" if hint else question
    if system := columns.value("system_prompt", fields):
        messages = [{"role": "system", "content": system}, *listed(messages)]

    held = [cell for _, cell in images if image_cells.is_base64(cell)]
    kept = {name: x for name, x in fields.items() if not (held and _holds_any(x, held))}
    request = Request(
        question=question,
        images=[cell for _, cell in images],
        messages=messages,
        options=options,
        fields=image_cells.without_bytes(kept),
        fault=_unsupported(fields, columns),
        thinking=_read_thinking(fields, columns),
    )
    if columns.ignores("image") or not has_marks("\n".join(request.texts), len(images)):
        return request
    return dataclasses.replace(request, image_numbers=[number for number, _ in images])


def with_images(request: Request, find: Callable[[Any], Any]) -> Request:
    """With what `find` makes of each image cell, in its messages too."""

    def within(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [*map(within, value)]
        if not isinstance(value, Mapping):
            return value
        if value.get("type") in ("image", "image_url") and not is_empty(image_of_part(value)):
            return {"type": "image", "image": find(image_of_part(value))}
        return {key: within(item) for key, item in value.items()}

    images = [*map(find, request.image_list)]
    return dataclasses.replace(request, images=images, messages=within(request.messages))


def options_of(fields: Fields, columns: Columns = Columns()) -> Any:
    """A list, a dict by letter, or a text. Where a row gives them twice, both must agree."""
    if "options" in columns.mapping:
        return _options_in(columns.value("options", fields)) or {}
    forms = {name: _options_in(fields.get(name)) for name in ROLES["options"]} | _option_columns(
        fields
    )
    given = {name: x for name, x in forms.items() if not is_empty(x) and not columns.ignores(name)}
    first, *others = given or [""]
    for name in others if columns.strict else ():
        if not all(text in squeezed(given[first]) for text in _option_texts(given[name])):
            raise InputError(
                f"{first!r} and {name!r} hold different options; keep one, or leave the other out "
                f"with --column {name}=none"
            )
    return given.get(first, {})


def _options_in(cell: Any) -> Any:
    options = parsed(cell)
    if isinstance(options, Mapping) and options.keys() == {"label", "text"}:  # as on the hub
        return dict(zip(listed(options["label"]), listed(options["text"]), strict=False))
    return options


def _option_columns(fields: Fields) -> dict[str, dict[str, Any]]:
    """Options in columns `A`, `B`, … or `option_a`, `choice_1`, …, under the first one's name."""
    return {
        group[0][1]: {letter: fields[name] for letter, name in group if not is_empty(fields[name])}
        for group in _option_groups(tuple(fields))
    }


@functools.lru_cache(256)
def _option_groups(names: tuple[str, ...]) -> list[list[tuple[str, str]]]:
    """For each style of such columns, its letters and their columns' names."""
    letters: dict[str, str] = {}
    for letter in string.ascii_uppercase if "A" in names else "":
        if letter in names:
            letters[letter] = letter
        elif letter > "H":  # a gap this late ends them: X and Y are something else
            break
    matches = ((name, OPTION_COLUMN.fullmatch(plain_name(name))) for name in names)
    named = {(match[1] or match[2]).upper(): name for name, match in matches if match}
    if named and all(map(str.isdecimal, named)):
        in_order = (named[number] for number in sorted(named, key=int))
        named = dict(zip(string.ascii_uppercase, in_order, strict=False))
    return [sorted(group.items()) for group in (letters, named) if len(group) > 1]


def _option_texts(options: Any) -> list[str]:
    return [*map(squeezed, options.values() if isinstance(options, Mapping) else listed(options))]


def _lists(question: str, options: Any) -> bool:
    """Whether the question shows these options already, each after its letter."""
    if not options or not isinstance(options, Mapping | list | tuple):
        return False
    text, labelled = squeezed(question), zip(string.ascii_uppercase, options, strict=False)
    return all(
        _holds(text, [f"{letter}{sign} {squeezed(option)}" for sign in ").:"])
        for letter, option in (options.items() if isinstance(options, Mapping) else labelled)
    )


def _holds(text: str, forms: list[str]) -> bool:
    """Whether one of them stands in the text, and not as the start of a longer word or number."""
    rests = (text.partition(form)[2] for form in forms if form in text)
    return any(not re.match(r"\w|[.,/]\d", rest) for rest in rests)


def _question(fields: Fields, columns: Columns) -> Any:
    question = columns.value("question", fields)
    if question is None:
        return None if columns.find("messages", fields) else columns.question
    question = str(question) if isinstance(question, int | float) else question
    unit = columns.value("unit", fields)
    if unit and isinstance(question, str) and columns.find("question", fields) == "question":
        return question if "(Unit: " in question else f"{question} (Unit: {unit})"
    return question


def _read_thinking(fields: Fields, columns: Columns) -> bool | None:
    cell = columns.value("enable_thinking", fields)
    if (thinking := parse_boolean(cell)) is None and cell is not None and columns.strict:
        raise InputError(f"enable_thinking must be true or false, not {cell!r:.80}")
    return thinking


def _images(fields: Fields, columns: Columns) -> list[tuple[int, Any]]:
    """Each image cell, with the number that a mark such as `<image 2>` knows it by."""
    images = [*enumerate(listed(columns.value("image", fields)), start=1)]
    if "image" in columns.mapping:
        return images
    matches = filter(None, map(NUMBERED_IMAGE.fullmatch, fields))
    numbered = sorted((int(x[1]), x[0]) for x in matches if not columns.ignores(x[0]))
    return images + [(number, cell) for number, name in numbered for cell in listed(fields[name])]


def _holds_any(cell: Any, images: list[str]) -> bool:
    return any(isinstance(item, str) and item in images for item in listed(cell))


def _unsupported(fields: Fields, columns: Columns) -> str | None:
    for name, value in fields.items():
        match = _UNSUPPORTED.fullmatch(plain_name(name))
        if match and not is_empty(value) and not columns.ignores(name):
            return f"{match[1]} is not supported, and this row has {name!r}"
    return None
