"""Find the objects that a text asserts or denies."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lead_jax.claims.language import is_foreign
from lead_jax.claims.naming import find_object_name, is_unknown_name
from lead_jax.claims.negation import Polarity, compute_polarities
from lead_jax.claims.phrases import parse_chunks
from lead_jax.claims.segments import Segment
from lead_jax.claims.sentences import mask_line, split_sentences
from lead_jax.claims.structure import split_segments
from lead_jax.claims.tokens import Token, tokenize_range
from lead_jax.core.unchecked import UncheckedRange


class Claim(NamedTuple):
    """A claim that `text[start:end]` is in the image or, if `negated`, that it is not."""

    start: int
    end: int
    thing: str  # those words in lowercase, such as "fire hydrant"; "person" for "nobody"
    negated: bool


def find_claims(text: str) -> list[Claim]:
    """Return the claims of `text` in text order. The text may be unfinished."""
    return read_text(text)[0]


def read_text(text: str) -> tuple[list[Claim], list[UncheckedRange]]:
    """Return the claims of `text`, and the ranges that could not be read, which may overlap."""
    claims, unread_ranges = list[Claim](), list[UncheckedRange]()
    for segment in split_segments(text):
        for item in _read_segment(segment):
            start, end = segment.start + item.start, segment.start + item.end
            if isinstance(item, Claim):
                claims.append(item._replace(start=start, end=end))
            else:
                unread_ranges.append(item._replace(start=start, end=end))
    return claims, unread_ranges


def _read_segment(segment: Segment) -> Iterator[Claim | UncheckedRange]:
    if segment.is_code:
        yield UncheckedRange(0, len(segment.text), "code")
        return
    line, code_ranges = mask_line(segment.text)
    yield from (UncheckedRange(start, end, "code") for start, end in code_ranges)
    if segment.polarity is Polarity.UNSTATED:
        return
    for start, end in split_sentences(line):
        tokens = tokenize_range(line, start, end)
        if is_foreign(tokens):
            yield UncheckedRange(start, end, "unsupported_language")
        else:
            yield from _read_sentence(tokens, segment.polarity is Polarity.DENIED)


def _read_sentence(tokens: Sequence[Token], is_denied: bool) -> Iterator[Claim | UncheckedRange]:
    chunks = parse_chunks(tokens)
    for index, (chunk, polarity) in enumerate(zip(chunks, compute_polarities(chunks), strict=True)):
        head, negated = chunk.tokens[-1], is_denied or polarity is Polarity.DENIED
        if head.is_non_latin:
            yield UncheckedRange(head.start, head.end, "unsupported_language")
        elif polarity is Polarity.UNSTATED:
            continue
        elif chunk.is_person_pronoun:
            if negated or head.word.startswith("some"):
                yield Claim(head.start, head.end, "person", negated)
        elif chunk.is_noun_phrase and (name := find_object_name(chunks, index)):
            start, end = name.tokens[0].start, name.tokens[-1].end
            if name.is_certain:
                yield Claim(start, end, " ".join(token.word for token in name.tokens), negated)
            else:
                yield UncheckedRange(start, end, "unknown_word")
        elif is_unknown_name(chunks, index):
            yield UncheckedRange(head.start, head.end, "unknown_word")
