"""Columns that look like a part of the request, though no role reads them.

Answering without that part would look like a result, and using it would be a guess.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from lead_jax.core.errors import InputError
from lead_jax.inputs import image_cells
from lead_jax.inputs.cells import is_empty, listed, squeezed
from lead_jax.inputs.columns import NUMBERED_IMAGE, Columns, plain_name

# The options of this library, transformers, vLLM and OpenAI's API, and chat templates' variables.
_SETTING = re.compile(
    r"""method | sampling(?:_params)? | generation_(?:config|kwargs) | gen_kwargs | extra_body
    | (?:max|min)_(?:new_|completion_|output_|image_)?tokens | greedy | do_sample | seed
    | temperature | top_k | (?:top|min|typical)_p | num_beams | best_of | logit_bias
    | (?:repetition|presence|frequency|length)_penalty | no_repeat_ngram_size
    | stop(?:_strings|_sequences|_token_ids)? | bad_words | response_format
    | (?:chat_)?template_kwargs | chat_template | add_generation_prompt | continue_final_message
    | reasoning_effort | preserve_thinking | thinking_budget | add_vision_id | date_string
    | tools | tool_choice""",
    re.VERBOSE,
)
_BOOLEANS = {"true": True, "false": False, "1": True, "0": False, "1.0": True, "0.0": False}
_LIKELY_ROLE = re.compile(
    r"""(?P<question> (?:user_)?(?:questions?|instructions?|query|problem|prompt|input|text|message)
                      (?:_text)? )
    | (?P<hint> context | passage | paragraph | hints )
    | (?P<system_prompt> system(?:_message|_instruction)? )
    | (?P<messages> conversations? | history | turns )
    | (?P<options> (?:\w+_)?(?:options|choices|candidates)(?:_list)? | (?:option|choice)(?:_list)?
                 | answer_[a-h] )""",
    re.VERBOSE,
)
_IMAGE_WORD = r"(?:image|img|picture|pic|photo|figure|screenshot)s?"
_PLACE = r"file_?name|file|name|path|ur[il]|link|source|src|id"
_IMAGE_COLUMN = re.compile(rf"{_IMAGE_WORD}_?(?:{_PLACE}|data|bytes|b(?:ase)?64|list|\d+)?s?")
_IMAGES_NAME = re.compile(rf"image|\w+_(?:{_PLACE})")  # beside an image that is embedded


def parse_boolean(cell: Any) -> bool | None:
    """Parse a flag as JSON, CSV, a sheet or pandas holds it. Return None for anything else."""
    return _BOOLEANS.get(str(cell).strip().lower())


def refuse_unread(
    fields: Mapping[str, Any], columns: Columns, question: Any, images: Sequence[Any]
) -> None:
    """`question` and `images` are what was read from the row."""
    for name, value in fields.items():
        if is_empty(value) or columns.accounts_for(name, fields):
            continue
        plain = plain_name(name)
        if plain == "thinking" and parse_boolean(value) is not None:  # a text is a rationale
            raise InputError(
                f"{name!r} is not read from a row; rename it to enable_thinking, use it with "
                f"--column enable_thinking={name}, or pass it over with --column {name}=none"
            )
        if _SETTING.fullmatch(plain):
            raise InputError(
                f"{name!r} looks like a decoding setting, which is not read from this row; give it "
                f"as an option, and rename it here or pass it over with --column {name}=none"
            )
        role = _likely_role(plain, value, images)
        if role is None or role in columns.mapping:
            continue
        if role in ("question", "hint") and squeezed(value) in squeezed(question or ""):
            continue
        sources = "+".join(_sources(role, name, fields, columns))
        raise InputError(
            f"{name!r} looks like a part of the request, and would not reach the model; rename it, "
            f"use it with --column {role}={sources}, or pass it over with --column {name}=none"
        )


def _likely_role(name: str, value: Any, images: Sequence[Any]) -> str | None:
    if match := _LIKELY_ROLE.fullmatch(name):
        is_count = match["options"] and str(value).isdecimal() and not name.startswith("answer_")
        return None if is_count else match.lastgroup
    if not images:
        is_named_so = _IMAGE_COLUMN.fullmatch(name) and not isinstance(value, bool)
        return (
            "image" if is_named_so or any(map(image_cells.seems_an_image, listed(value))) else None
        )
    if not re.search(_IMAGE_WORD, name):
        return None
    others = filter(image_cells.seems_an_image, listed(value))
    may_name = bool(_IMAGES_NAME.fullmatch(name))
    return None if all(image_cells.is_among(x, images, may_name) for x in others) else "image"


def _sources(role: str, name: str, fields: Mapping[str, Any], columns: Columns) -> list[str]:
    """The columns to map to the role, so that nothing is lost or said twice."""
    if plain_name(name).startswith("answer_") and len(name) == len("answer_a"):
        return [x for x in fields if re.fullmatch("answer_[a-h]", plain_name(x))]
    used = [*filter(None, [columns.find(role, fields)])]
    if role == "image":
        return [*used, *filter(NUMBERED_IMAGE.fullmatch, fields), name]
    is_text = role in ("question", "hint")
    return [x for x in used if is_text and squeezed(fields[x]) not in squeezed(fields[name])] + [
        name
    ]
