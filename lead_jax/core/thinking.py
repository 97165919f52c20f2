"""The thinking section: an automaton that finds its markers, and a way to close it by force.

A marker such as `</think>` is spelled by different tokens beside different neighbours, so the
automaton matches bytes. Its state-by-token table is built once and read inside the loop.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from lead_jax.core.errors import InputError
from lead_jax.core.shapes import Token

# The first three nodes are the phases themselves, with no marker under way.
UNOPENED, OPEN, CLOSED = range(3)


class Markers(NamedTuple):
    """The texts that open and close the thinking. Any one of `closing` closes it."""

    opening: str = "<think>"
    closing: tuple[str, ...] = ("</think>",)

    def node_after(self, text: str) -> int:
        """The automaton's node once `text`, the start of the assistant's turn, is read."""
        node = (UNOPENED, b"")
        for byte in text.encode():
            node = self.read_byte(*node, byte)
        return self.nodes.index(node)

    def split(self, text: str) -> tuple[str | None, str | None]:
        """The (thinking, answer) of an assistant's turn. Unclosed thinking has no answer."""
        ends = [(text.index(end) + len(end), end) for end in self.closing if end in text]
        if not ends:
            _, opened, thinking = text.partition(self.opening)
            return (thinking.strip(), None) if opened else (None, text.strip())
        thinking, _, answer = text.partition(min(ends)[1])
        return thinking.split(self.opening, 1)[-1].strip(), answer.strip()

    def _awaited(self, phase: int) -> dict[bytes, int]:
        """The markers that end a phase, each with the phase that follows."""
        awaited = {end.encode(): CLOSED for end in self.closing if phase != CLOSED}
        return awaited | ({self.opening.encode(): OPEN} if phase == UNOPENED else {})

    @property
    def nodes(self) -> list[tuple[int, bytes]]:
        """Every (phase, start of a marker) that reading can reach."""
        partial = {
            (phase, marker[:length])
            for phase in (UNOPENED, OPEN)
            for marker in self._awaited(phase)
            for length in range(1, len(marker))
        }
        return [(UNOPENED, b""), (OPEN, b""), (CLOSED, b""), *sorted(partial)]

    def read_byte(self, phase: int, matched: bytes, byte: int) -> tuple[int, bytes]:
        """Return the phase, and the start of a marker that the text ends in, after `byte`."""
        matched += bytes([byte])
        awaited = self._awaited(phase)
        for marker, following in sorted(awaited.items(), key=lambda item: -item[1]):
            if matched.endswith(marker):
                return following, b""
        while matched and not any(marker.startswith(matched) for marker in awaited):
            matched = matched[1:]
        return phase, matched


class Automaton(NamedTuple):
    transitions: Array  # [nodes, vocabulary]: the node after a token
    phases: Array  # [nodes]: UNOPENED, OPEN or CLOSED

    @classmethod
    def build(cls, pieces: Sequence[bytes], markers: Markers) -> Automaton:
        """The automaton for a vocabulary in which token i is spelled `pieces[i]`."""
        nodes = markers.nodes
        if len(nodes) > 256 or not all((markers.opening, markers.closing, *markers.closing)):
            raise InputError(f"thinking markers must be short and not empty: {markers}")
        index = {node: i for i, node in enumerate(nodes)}
        by_byte = np.array(
            [[index[markers.read_byte(*node, byte)] for node in nodes] for byte in range(256)],
            np.uint8,
        )
        phases = np.array([phase for phase, _ in nodes], np.uint8)
        return cls(*jax.device_put((by_token(by_byte, pieces), phases)))


def by_token(by_byte: np.ndarray, pieces: Sequence[bytes]) -> np.ndarray:
    """An automaton's transitions as [nodes, tokens], from those as [256 bytes, nodes]."""
    text = np.frombuffer(b"".join(pieces), np.uint8)
    lengths = np.array([len(piece) for piece in pieces])
    starts = np.cumsum(lengths) - lengths
    table = np.tile(np.arange(by_byte.shape[1], dtype=by_byte.dtype), (len(pieces), 1))
    for offset in range(lengths.max()):
        tokens = np.flatnonzero(lengths > offset)
        table[tokens] = by_byte[text[starts[tokens] + offset, None], table[tokens]]
    return table.T


class ThinkingState(NamedTuple):
    node: Array  # of the automaton
    forced: Array  # how many closing tokens were forced so far; -1 before a cut


def init(node: ArrayLike) -> ThinkingState:
    return ThinkingState(jnp.asarray(node, jnp.int32), jnp.int32(-1))


def phase(state: ThinkingState, automaton: Automaton) -> Array:
    return automaton.phases[state.node]


def cut(state: ThinkingState, automaton: Automaton, when: Array) -> ThinkingState:
    """Start forcing the closing tokens, if `when` holds and the thinking is open."""
    starts = when & (phase(state, automaton) == OPEN) & (state.forced < 0)
    return state._replace(forced=jnp.where(starts, 0, state.forced))


def step(
    state: ThinkingState, automaton: Automaton, closing: Sequence[int], token: Token
) -> tuple[ThinkingState, Array, Array]:
    """Read one token. Returns the state, the token to show, and whether that was forced."""
    forced = (state.forced >= 0) & (state.forced < len(closing))
    token = jnp.where(forced, jnp.array([*closing, 0])[state.forced], token).astype(jnp.int32)
    node = automaton.transitions[state.node, token].astype(jnp.int32)
    return ThinkingState(node, state.forced + forced), token, forced
