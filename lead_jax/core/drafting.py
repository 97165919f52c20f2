"""Several tokens from one pass of the model, and the same tokens that `decode` gives.

A pass feeds each row's next embedding and a few drafted tokens. The unchanged `advance` then goes
along the logits for as long as the embedding that it asks for is the one that was fed. So a latent,
anchored or forced step needs no rule of its own, and every draw has its usual key.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int, PyTree

from lead_jax.core import ngrams
from lead_jax.core.loop import RUNNING, STOPPED, RowState, Trace, advance_all, with_weak_logits
from lead_jax.core.numerics import likeliest
from lead_jax.core.vocabulary import Vocabulary

DRAFTED = 4  # tokens in a pass

# From embeddings [rows, new, hidden], a cache, and how many positions each row has kept since the
# loop began, to logits [rows, new, vocab] and the cache.
type Verify = Callable[[Array, PyTree, Array], tuple[Array, PyTree]]


class DraftState(NamedTuple):
    """What drafts are made from."""

    table: ngrams.Table
    recent: Int[Array, "rows context"]  # each row's last tokens
    guesses: Int[Array, "rows drafted"]  # what the model put after the last pass's wrong drafts


class Drafted(NamedTuple):
    rows: RowState
    cache: PyTree
    trace: Trace  # each row's steps come first
    drafts: DraftState
    passes: Int[Array, " rows"]  # that each row took part in


def decode_with_drafts(
    verify: Verify,
    vocab: Vocabulary,
    rows: RowState,
    cache: PyTree,
    drafts: DraftState,
    steps: int,
    most_tokens: ArrayLike,
    most_passes: ArrayLike,
    pause_at_running: ArrayLike,
) -> Drafted:
    """`decode`, for methods without taps. It feeds no row more than `steps` new positions."""
    first_step, branches = rows.step, 2 if rows.method.has_weak_branch else 1

    def wants_more(rows: RowState) -> Bool[Array, " rows"]:
        return (rows.status == RUNNING) & (rows.step - first_step < most_tokens)

    def unfinished(so_far: Drafted) -> Array:
        rows = so_far.rows
        has_room = (rows.step - first_step).max() + DRAFTED < steps
        is_busy = jnp.sum(rows.status == RUNNING) > pause_at_running
        return wants_more(rows).any() & has_room & is_busy & (so_far.passes.max() < most_passes)

    def one_pass(so_far: Drafted) -> Drafted:
        before, cache, trace, drafts, passes = so_far
        tokens = _draft(drafts)
        fed = jnp.concatenate([before.embedding[:, None], vocab.embed(tokens)], axis=1)
        kept = jnp.tile(before.step - first_step, branches)
        logits, cache = verify(jnp.tile(fed, (branches, 1, 1)), cache, kept)
        logits = logits.reshape(branches, *fed.shape[:2], -1)

        def agrees(rows: RowState, position: Array) -> Bool[Array, " rows"]:
            is_here = wants_more(rows) & (rows.step - before.step == position)
            is_fed = (position == 0) | (rows.embedding == fed[:, position]).all(axis=1)
            return is_here & is_fed & (position <= DRAFTED)

        def accept(carry: tuple[Array, RowState, Trace]) -> tuple[Array, RowState, Trace]:
            position, rows, trace = carry
            takes_part, at = agrees(rows, position), rows.step - first_step
            rows, latest = _advance_some(rows, takes_part, vocab, logits[:, :, position])
            place = jnp.where(takes_part, at, steps), jnp.arange(len(at))
            trace = jax.tree.map(lambda a, b: a.at[place].set(b, mode="drop"), trace, latest)
            return position + 1, rows, trace

        _, rows, trace = jax.lax.while_loop(
            lambda carry: agrees(carry[1], carry[0]).any(), accept, (jnp.int32(0), before, trace)
        )
        at = (before.step - first_step)[:, None] + jnp.arange(DRAFTED + 1)
        shown = jnp.take_along_axis(trace.token.T, at, axis=1, mode="clip")
        predicted = jax.vmap(jax.vmap(likeliest))(vocab.mask(logits[0]))
        drafts = _learn(drafts, tokens, predicted, shown, rows.step - before.step)
        return Drafted(rows, cache, trace, drafts, passes + wants_more(before))

    logits = jax.ShapeDtypeStruct((branches, *rows.seen.shape), jnp.float32)
    _, shapes = jax.eval_shape(_advance_some, rows, wants_more(rows), vocab, logits)
    empty = jax.tree.map(lambda leaf: jnp.zeros((steps, *leaf.shape), leaf.dtype), shapes)
    start = Drafted(rows, cache, empty, drafts, jnp.zeros_like(first_step))
    return jax.lax.while_loop(unfinished, one_pass, start)


@jax.jit
def _advance_some(
    rows: RowState,
    takes_part: Bool[Array, " rows"],
    vocab: Vocabulary,
    logits: Float[Array, "branches rows vocab"],
) -> tuple[RowState, Trace]:
    """The other running rows pass for ended, and so stay as they are."""
    waits = (rows.status == RUNNING) & ~takes_part
    state = rows.state if len(logits) == 1 else with_weak_logits(rows.method, rows.state, logits[1])
    rows = rows._replace(status=jnp.where(waits, STOPPED, rows.status))
    rows, trace = advance_all(rows, state, vocab, logits[0])
    return rows._replace(status=jnp.where(waits, RUNNING, rows.status)), trace


def _draft(drafts: DraftState) -> Int[Array, "rows drafted"]:
    def next_token(recent: Array, guess: Array) -> tuple[Array, Array]:
        known = ngrams.predict(drafts.table, recent)
        token = jnp.where(known < 0, guess, known)
        return jnp.column_stack([recent[:, 1:], token]), token

    return jax.lax.scan(next_token, drafts.recent, drafts.guesses.T, unroll=True)[1].T


def _learn(
    drafts: DraftState,
    tokens: Int[Array, "rows drafted"],
    predicted: Int[Array, "rows new"],
    shown: Int[Array, "rows new"],
    gained: Int[Array, " rows"],
) -> DraftState:
    """Wrong drafts teach too: the model has said what it would put after each."""
    positions, gained = jnp.arange(DRAFTED + 1), gained[:, None]
    following = jnp.where(positions < gained, shown, predicted)
    window = jnp.arange(ngrams.CONTEXT)
    contexts = jnp.hstack([drafts.recent, tokens])[:, positions[:, None] + window]
    return DraftState(
        table=ngrams.learn(drafts.table, contexts, following, gained > 0),
        recent=jnp.take_along_axis(jnp.hstack([drafts.recent, shown]), gained + window, axis=1),
        guesses=jnp.take_along_axis(predicted, gained + positions[:-1], axis=1, mode="clip"),
    )
