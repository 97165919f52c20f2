"""What the core needs to know, read from a Hugging Face tokenizer."""

import functools
import re
from collections.abc import Callable
from typing import Any

from lead_jax.core.detokenizer import Detokenizer

type Encode = Callable[[str], list[int]]

# The tokens before, inside and after an image, in the families that are recognised by name.
_IMAGE_MARKERS = (
    ("<|vision_start|>", "<|image_pad|>", "<|vision_end|>"),
    ("<fake_token_around_image>", "<image>", "<fake_token_around_image>"),
    ("<image>",),  # LLaVA puts nothing around an image
)


def find_image_markers(tokenizer: Any) -> list[int]:
    added = tokenizer.get_added_vocab()
    names = next((names for names in _IMAGE_MARKERS if set(names) <= added.keys()), ())
    return [added[name] for name in names]


def detokenizer_of(tokenizer: Any) -> Detokenizer:
    """For a byte-level or a SentencePiece tokenizer."""
    ids = tokenizer.get_vocab()
    added = tokenizer.get_added_vocab()
    spell = _byte_level if _is_byte_level(tokenizer) else _sentencepiece
    pieces = [b""] * (max(ids.values()) + 1)
    for name, token in ids.items():
        pieces[token] = name.encode() if name in added else spell(name)
    encode = functools.partial(tokenizer.encode, add_special_tokens=False)
    special = frozenset(token for token, x in tokenizer.added_tokens_decoder.items() if x.special)
    return Detokenizer(pieces, continuing(tokenizer, encode), special)


def continuing(tokenizer: Any, encode: Encode) -> Encode:
    """`encode`, for a text that goes on from another. SentencePiece would put a space before it."""
    if _is_byte_level(tokenizer):
        return encode
    skipped = len(encode("\n"))  # a byte, which merges with nothing
    return lambda text: encode(f"\n{text}")[skipped:]


def _is_byte_level(tokenizer: Any) -> bool:
    return tokenizer.convert_tokens_to_string(["Ċ"]) == "\n"


# Byte-level vocabularies write the unprintable bytes as the characters from U+0100 on.
_UNPRINTABLE = dict(enumerate([*range(33), *range(127, 161), 173], start=256))


def _byte_level(name: str) -> bytes:
    return name.translate(_UNPRINTABLE).encode("latin-1", errors="replace")


def _sentencepiece(name: str) -> bytes:
    if re.fullmatch("<0x[0-9A-F]{2}>", name):
        return bytes.fromhex(name[3:5])
    return name.replace("▁", " ").encode()
