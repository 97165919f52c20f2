"""Stop strings, matched in the visible answer only.

The visible answer has no thinking, no markers, no control tokens and no leading whitespace. One
byte automaton finds it and matches the strings: the loop reads it as a table by token, and the
host runs it to truncate the text.
"""

import dataclasses
import functools
import string
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from lead_jax.core.detokenizer import Detokenizer
from lead_jax.core.errors import InputError
from lead_jax.core.shapes import Token
from lead_jax.core.thinking import OPEN, UNOPENED, Markers, by_token
from lead_jax.core.vocabulary import Vocabulary

_MAX_BYTES = 254  # of all strings together; the table has up to two rows for each byte
_FOUND = 0  # the absorbing node


class _State(NamedTuple):
    phase: int
    suffix: bytes  # the longest end of the text that may begin a marker or a stop string
    has_answer: bool  # whether the visible answer has begun


class _Automaton(NamedTuple):
    states: list[_State]  # by node
    transitions: np.ndarray  # [256 bytes, nodes]
    start_nodes: np.ndarray  # [has_answer, nodes of the thinking automaton]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Stop:
    """One row's node in the automaton that matches `texts`."""

    texts: tuple[str, ...] = dataclasses.field(metadata={"static": True})
    node: Array

    @classmethod
    def start(
        cls,
        texts: str | Sequence[str],
        markers: Markers,
        thinking: ArrayLike,
        has_answer: ArrayLike,
    ) -> Stop | None:
        if not (texts := checked_stops(texts)):
            return None
        start_nodes = jnp.asarray(_build_automaton(texts, markers).start_nodes)
        return cls(texts, start_nodes[jnp.int32(has_answer), thinking])

    @property
    def is_found(self) -> Array:
        return self.node == _FOUND

    def after(self, token: Token, vocab: Vocabulary) -> Stop:
        table = _build_token_table(self.texts, vocab.markers, vocab.detokenizer)
        return Stop(self.texts, jnp.asarray(table)[self.node, token])


class StopFilter:
    """Passes a reply's bytes through, up to the first stop string in its answer.

    Args:
        texts: the stop strings.
        markers: of the thinking.
        thinking: the thinking automaton's node at the prompt's end.
        has_answer: whether the prompt holds the start of the answer.
    """

    def __init__(
        self,
        texts: Sequence[str],
        markers: Markers = Markers(),
        thinking: int = UNOPENED,
        has_answer: bool = False,
    ) -> None:
        self._stops = _encode_texts(texts)
        self._automaton = _build_automaton(tuple(texts), markers) if texts else None
        self._node, self._pending, self.is_found = _FOUND, b"", False
        if self._automaton:
            self._node = self._automaton.start_nodes[int(has_answer), thinking]

    def add_bytes(self, data: bytes, is_last: bool) -> bytes:
        """Return the bytes that are now known to precede any stop string."""
        if self._automaton is None:
            return data
        if self.is_found:
            return b""
        states, transitions, _ = self._automaton
        text, end, node = self._pending + data, len(self._pending), self._node
        for byte in data:
            start, node, end = end - len(states[node].suffix), transitions[byte, node], end + 1
            if node == _FOUND:
                return self._truncate_text(text[:end], max(start, 0))
        state = states[node]
        start = end if state.phase == OPEN else max(end - len(state.suffix), 0)
        self._node, self._pending = node, text[start:]
        return self._truncate_text(text, start) if is_last else text[:start]

    def _truncate_text(self, text: bytes, start: int) -> bytes:
        indices = [index for stop in self._stops if (index := text.find(stop, start)) >= 0]
        self.is_found = bool(indices)
        return text[: min(indices, default=None)]


def checked_stops(texts: str | Sequence[str]) -> tuple[str, ...]:
    given = [texts] if isinstance(texts, str) else texts
    if not isinstance(given, list | tuple) or not all(x and isinstance(x, str) for x in given):
        raise InputError(f"stop is a text or a list of texts, none empty, not {texts!r:.80}")
    if sum(map(len, _encode_texts(given))) > _MAX_BYTES:
        raise InputError(f"the stop strings may have {_MAX_BYTES} bytes in all")
    return tuple(given)


def _encode_texts(texts: Sequence[str]) -> list[bytes]:
    return [text.encode(errors="replace") for text in texts]


def _read_byte(state: _State, byte: int, stops: list[bytes], markers: Markers) -> _State | None:
    """Return the next state, or None if `byte` completes a stop string."""
    phase, suffix = markers.read_byte(state.phase, state.suffix, byte)
    if phase != state.phase or phase == OPEN:
        return _State(phase, suffix, False)
    text = state.suffix + bytes([byte])
    if not state.has_answer and (text := text.lstrip()) == suffix:  # may still become a marker
        return _State(phase, suffix, False)
    if any(stop in text for stop in stops):
        return None
    while len(text) > len(suffix) and not any(stop.startswith(text) for stop in stops):
        text = text[1:]
    return _State(phase, text, True)


@functools.lru_cache(16)
def _build_automaton(texts: tuple[str, ...], markers: Markers) -> _Automaton:
    stops, states = _encode_texts(texts), [_State(-1, b"", True)]
    nodes: dict[_State | None, int] = {None: _FOUND}

    def get_node(state: _State | None) -> int:
        if state is not None and state not in nodes:
            nodes[state] = len(states)
            states.append(state)
        return nodes[state]

    start_nodes = [
        [get_node(_State(phase, x, has_answer and phase != OPEN)) for phase, x in markers.nodes]
        for has_answer in (False, True)
    ]
    # Bytes outside the patterns all act like 0xFF, which UTF-8 never uses.
    patterns = [*texts, markers.opening, *markers.closing, string.whitespace]
    alphabet = {*b"".join(_encode_texts(patterns)), 0xFF}
    columns = [[_FOUND] * 256]
    while len(columns) < len(states):
        state = states[len(columns)]
        targets = {byte: get_node(_read_byte(state, byte, stops, markers)) for byte in alphabet}
        columns.append([targets.get(byte, targets[0xFF]) for byte in range(256)])
    dtype = np.min_scalar_type(len(states))
    return _Automaton(states, np.array(columns, dtype).T, np.array(start_nodes, dtype))


@functools.lru_cache(4)
def _build_token_table(
    texts: tuple[str, ...], markers: Markers, detokenizer: Detokenizer
) -> np.ndarray:
    """Return the transitions as [nodes, tokens]. A control token leaves the node unchanged."""
    pieces, visible = [*detokenizer.pieces], _encode_texts([markers.opening, *markers.closing])
    for token in detokenizer.special_tokens:
        if pieces[token] not in visible:
            pieces[token] = b""
    return by_token(_build_automaton(texts, markers).transitions, pieces)
