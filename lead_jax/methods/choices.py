"""An answer that is held to one of several texts."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from lead_jax.core.errors import InputError
from lead_jax.core.method import Adjusted, Method, Prefill
from lead_jax.core.numerics import likeliest
from lead_jax.core.settings import static
from lead_jax.core.shapes import Logits, Token
from lead_jax.core.thinking import CLOSED, OPEN, UNOPENED
from lead_jax.core.vocabulary import Vocabulary

_GAPS = ("", " ", "\n", "\n\n")  # that a model may put before its answer
_MOST_CHOICES, _MOST_CHARACTERS = 10_000, 1000
_NONE = -1  # in place of a token


class ChoicesState(NamedTuple):
    node: Array  # of the thinking automaton
    length: Array  # of the answer so far
    matches: Array  # [spellings]: those that start with it
    shown: Array  # the last token, which the fields above do not hold yet


class Choices(Method):
    """Allows only the tokens that spell one of `texts`, and then only an end token.

    The thinking is free, and a model whose likeliest token opens it may do so. Put this first in
    a chain, so that the other methods weigh the allowed tokens alone.
    """

    texts: tuple[str, ...] = static(default=())

    def __post_init__(self) -> None:
        texts = self.texts
        if not (
            isinstance(texts, list | tuple)
            and 0 < len(texts) <= _MOST_CHOICES
            and all(isinstance(x, str) and x.strip() and len(x) <= _MOST_CHARACTERS for x in texts)
        ):
            raise InputError(
                f"choices are a list of 1 to {_MOST_CHOICES:,} texts of 1 to "
                f"{_MOST_CHARACTERS:,} characters, not {texts!r:.80}"
            )
        vars(self)["texts"] = tuple(text.strip() for text in texts)

    def init(self, vocab: Vocabulary, prefill: Prefill = Prefill()) -> ChoicesState:
        if not vocab.end_tokens:
            raise InputError("Choices needs a Vocabulary with end_tokens")
        node, matches = jnp.asarray(prefill.thinking, jnp.int32), self._spellings(vocab)[:, 0] >= 0
        return ChoicesState(node, jnp.int32(0), matches, jnp.int32(_NONE))

    def adjust(
        self, state: ChoicesState, vocab: Vocabulary, logits: Logits
    ) -> tuple[ChoicesState, Adjusted]:
        logits, spellings = vocab.mask(logits), self._spellings(vocab)
        state, tokens = _read(state, vocab, spellings), jnp.arange(len(logits))
        following = spellings[:, state.length]
        places = jnp.zeros(len(logits), bool).at[following]
        in_answer = places.max(state.matches, mode="drop", wrap_negative_indices=False)
        is_whole = (state.matches & (following == _NONE)).any()
        in_answer = in_answer.at[jnp.array(vocab.end_tokens)].max(is_whole)

        phase, nodes = vocab.automaton.phases[state.node], vocab.automaton.transitions[state.node]
        opens = (phase == UNOPENED) & (state.length == 0) & (nodes[tokens] != UNOPENED)
        is_opening = opens.any() & (state.node != UNOPENED)
        # A token may close the thinking and go on into the answer, as ">The" does.
        in_thinking = (nodes[tokens] != CLOSED) | _ends_with_marker(vocab)[tokens]
        in_answer |= opens & (tokens == likeliest(logits))
        allowed = jnp.select([phase == OPEN, is_opening], [in_thinking, opens], in_answer)
        return state, Adjusted(jnp.where(allowed, logits, -jnp.inf))

    def observe(self, state: ChoicesState, token: Token) -> ChoicesState:
        return state._replace(shown=token)

    def _spellings(self, vocab: Vocabulary) -> Int[Array, "spellings length"]:
        """The tokens of each text after each gap, with at least one `_NONE` after them."""
        found = [vocab.encode(gap + text) for text in self.texts for gap in _GAPS]
        width = max(map(len, found)) + 1
        return jnp.asarray(np.array([[*x] + [_NONE] * (width - len(x)) for x in found], np.int32))


def _read(state: ChoicesState, vocab: Vocabulary, spellings: Array) -> ChoicesState:
    """Takes in the shown token. After one that no choice has there, the answer is still to come."""
    transitions, phases = vocab.automaton
    matches = state.matches & (spellings[:, state.length] == state.shown)
    goes_on = matches.any() & (phases[state.node] != OPEN)
    node = jnp.where(state.shown == _NONE, state.node, transitions[state.node, state.shown])
    return ChoicesState(node, (state.length + 1) * goes_on, matches | ~goes_on, state.shown)


def _ends_with_marker(vocab: Vocabulary) -> Bool[Array, " tokens"]:
    last = tuple(marker.strip().encode()[-1:] for marker in vocab.markers.closing)
    pieces = map(bytes.rstrip, vocab.detokenizer.pieces)
    return jnp.asarray(np.array([not piece or piece.endswith(last) for piece in pieces]))
