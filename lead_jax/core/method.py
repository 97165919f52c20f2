"""The interface of a decoding method, the same for the built-in ones and for a user's own."""

from collections.abc import Mapping
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, PyTree

from lead_jax.core.errors import InputError
from lead_jax.core.guard import guard
from lead_jax.core.needs import Needs
from lead_jax.core.sampling import Sampling
from lead_jax.core.shapes import Embedding, Info, Logits, State, Token
from lead_jax.core.thinking import UNOPENED
from lead_jax.core.vocabulary import Vocabulary

DEFAULT_NEW_TOKENS = 4096
RAMP_NEW_TOKENS = 25_600  # the budget that the authors' ramps were tuned to


class Prefill(NamedTuple):
    """What a method may know about one request before its first token."""

    has_image: ArrayLike = True
    thinking: ArrayLike = UNOPENED  # `vocab.markers.node_after(the assistant's turn so far)`
    max_new_tokens: ArrayLike = RAMP_NEW_TOKENS
    image_states: PyTree = None  # [positions, hidden] at `image_layer`; a chain's are by layer
    image_mask: Bool[Array, " positions"] | None = None  # False on padding
    head: Float[Array, "vocab hidden"] | None = None  # the output embeddings
    sampling: Sampling | None = None
    in_engine: ArrayLike | None = None  # set where a controller's coroutine will run

    def image(self, reader: str) -> tuple[Array, Array]:
        """The image states and their mask."""
        if self.image_states is None:
            raise InputError(f"{reader} needs Prefill(image_states=...)")
        mask = (
            jnp.ones(len(self.image_states), bool) if self.image_mask is None else self.image_mask
        )
        return self.image_states, mask

    def output_head(self, reader: str) -> Array:
        if self.head is None:
            raise InputError(f"{reader} needs Prefill(image_states=..., head=...)")
        return self.head


class Adjusted(NamedTuple):
    """What `adjust` gives. The fields of `info`, a NamedTuple, go into the trace."""

    logits: Logits
    info: Info = None


class Output(NamedTuple):
    """What `step` gives: the token to show, the embedding to feed, and more for the trace."""

    token: Token  # the drawn one, unless the method forces another
    embedding: Embedding
    info: Info = None


class Method(Needs):
    """A frozen pytree of settings, with pure functions written for one row.

    Each step runs `adjust`, draws a token from the adjusted logits, then runs `step`. A *logit
    method* overrides `adjust`; an *input method* overrides `step`. A method that needs more than
    logits declares it: see `Needs`.

    The state may change its structure within a step, as long as `adjust` restores it. Its arrays
    may have an axis of image positions, which a batch pads with zeros.
    """

    def __init_subclass__(cls, guarded: bool = True) -> None:
        super().__init_subclass__()
        if guarded:
            guard(cls, Needs)

    @property
    def default_new_tokens(self) -> int:
        """The token budget where the user gives none."""
        return DEFAULT_NEW_TOKENS

    @property
    def default_sampling(self) -> Mapping[str, float]:
        """Where its paper's sampling settings differ from `Sampling`'s."""
        return {}

    def check(self, depth: int, width: int) -> None:
        """Raises `InputError` if the settings do not suit a model of this shape."""

    def init(self, vocab: Vocabulary, prefill: Prefill = Prefill()) -> State:
        """Starts one request.

        Args:
            vocab: the model's.
            prefill: what is known of the request.

        Returns:
            The state before step 0.
        """
        return ()

    def adjust(self, state: State, vocab: Vocabulary, logits: Logits) -> tuple[State, Adjusted]:
        """Changes the logits before a token is drawn.

        Args:
            state: from `init`, or from the hook before.
            vocab: the model's.
            logits: the model's, or what an earlier method of the chain made of them.

        Returns:
            The next state, and the logits to draw from.
        """
        return state, Adjusted(logits)

    def step(
        self, state: State, vocab: Vocabulary, logits: Logits, token: Token
    ) -> tuple[State, Output]:
        """Chooses what to show and what to feed.

        Args:
            state: from `adjust`.
            vocab: the model's.
            logits: the adjusted ones.
            token: the one that was drawn from them.

        Returns:
            The state for the next step, and the token and embedding.
        """
        return self.observe(state, token), Output(jnp.asarray(token), vocab.embed(token))

    def observe(self, state: State, token: Token) -> State:
        """Tells a logit method which token is shown. `step` calls it."""
        return state

    def describe_step(self, state: State, vocab: Vocabulary, logits: Logits, token: Token) -> Info:
        """More for the trace, given the adjusted logits and the token that is shown."""
        return None


guard(Method, Needs)
