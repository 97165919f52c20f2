"""Escaping of characters that can control a terminal, or reorder or hide the text in it."""

import re

# Tab and newline are layout. U+200C and U+200D are part of Persian, Indic and emoji spelling.
_CONTROL_CHARACTERS = re.compile(
    r"""[\x00-\x08\x0b-\x1f\x7f-\x9f]                       # C0 and C1
    | [\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]        # bidirectional
    | [\xad\u180e\u200b\u2028\u2029\u2060-\u2065\u206a-\u206f\ufeff\ufff9-\ufffb]  # invisible
    | [\U0001d173-\U0001d17a\U000e0000-\U000e007f]          # musical format controls and tags
    | [\ud800-\udfff]                                       # lone surrogates cannot be encoded""",
    re.VERBOSE,
)


def escape_control_characters(text: str) -> str:
    """Replace each control character with its Python escape, and drop carriage returns.

    The result does not depend on how a streamed text is split into chunks.
    """
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r", ""))
