"""The decoding loop: one `lax.while_loop` over any model, for one request or for thousands."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Int, UInt8

from lead_jax.core.errors import InputError
from lead_jax.core.hook_results import validate_state_structure
from lead_jax.core.method import Method
from lead_jax.core.numerics import entropy, softmax_terms
from lead_jax.core.sampling import IN_OUTPUT, IN_PROMPT, Sampling, sample
from lead_jax.core.shapes import Embedding, Info, Logits, State
from lead_jax.core.stopping import Stop
from lead_jax.core.taps import Taps, calling
from lead_jax.core.thinking import UNOPENED
from lead_jax.core.vocabulary import Vocabulary, is_among

# A row's status. Zeros are an idle row.
IDLE, RUNNING, STOPPED, LENGTH, FAILED = range(5)


class RowState(NamedTuple):
    """One request in the loop. A batch is the same tree with a leading axis on every leaf."""

    method: Method
    sampling: Sampling
    key: Array  # step t draws with fold_in(key, t), whatever else is in the batch
    max_new_tokens: Array
    state: State
    seen: UInt8[Array, " vocab"]  # 0, IN_PROMPT or IN_OUTPUT; one array serves both penalties
    embedding: Embedding  # the model's next input
    step: Array  # how many tokens were generated
    status: Array
    unread: Array | None = None  # prompt tokens to feed first, while `step` is below 0
    stop: Stop | None = None


class Trace(NamedTuple):
    """What happened at each step. From `decode`, every leaf is [steps, rows]."""

    valid: Array  # False where the row was not running
    token: Array
    probability: Array  # of the token, after logit methods and before sampling settings
    entropy: Array  # of the same distribution
    info: Info  # the method's own: those of `adjust`, `step` and `describe_step`
    model_logprob: Array  # of the token, by the model's own logits


type _Carry[Cache] = tuple[Array, RowState, Cache, Trace]


def start_row(
    method: Method,
    state: State,
    vocab: Vocabulary,
    prompt: Int[Array, " length"],
    key: Array,
    max_new_tokens: ArrayLike,
    sampling: Sampling = Sampling(),
    stop: str | Sequence[str] = (),
    thinking: ArrayLike = UNOPENED,
    has_answer: ArrayLike = False,
) -> RowState:
    """Makes one row for `decode`. `vmap` it to make a batch.

    Args:
        method: the row's own, with its settings.
        state: from `method.init`.
        vocab: the model's.
        prompt: token ids, which may be padded on the left with -1. The loop feeds the last
            `method.prompt_steps` itself (one, for most methods), so the cache holds all but those.
        key: of the row's random draws.
        max_new_tokens: the row ends after this many.
        sampling: the row's own.
        stop: texts that end the row, with the token that completes one in the visible answer. A
            batch shares them.
        thinking: as in `Prefill`, so that `stop` skips thinking that the prompt has opened.
        has_answer: whether the prompt holds the start of the answer. If not, `stop` skips
            leading whitespace.

    Returns:
        The row before its first step.
    """
    fed = method.prompt_steps
    seen = jnp.zeros(len(vocab.table), jnp.uint8)
    # Python numbers get a definite dtype, or the loop's output would not trace like its input.
    method, sampling, state = jax.tree.map(
        lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), (method, sampling, state)
    )
    return RowState(
        method=method,
        sampling=sampling,
        key=key,
        max_new_tokens=jnp.asarray(max_new_tokens, jnp.int32),
        state=state,
        seen=seen.at[prompt].set(IN_PROMPT, mode="drop", wrap_negative_indices=False),
        embedding=vocab.embed(prompt[-fed]),
        step=jnp.int32(1 - fed),
        status=jnp.where(jnp.asarray(max_new_tokens) > 0, RUNNING, LENGTH).astype(jnp.int32),
        unread=prompt[1 - fed :] if fed > 1 else None,
        stop=Stop.start(stop, vocab.markers, thinking, has_answer),
    )


def advance(
    row: RowState, state: State, vocab: Vocabulary, logits: Logits
) -> tuple[RowState, Trace]:
    """One step of one row, given the logits that its embedding led to, and its tapped state."""
    logits = vocab.mask(logits)
    running = row.status == RUNNING
    if row.unread is not None:
        reading = running & (row.step < 0)
        running &= ~reading
        following = jnp.where(reading, vocab.embed(row.unread[row.step]), row.embedding)
        row = row._replace(embedding=following, step=row.step + reading)
    valid = running & _is_distribution(logits)
    # Other rows get a certain token 0, which keeps NaN out and asks for no mixture.
    own = jnp.where(valid, logits, jnp.where(jnp.arange(len(logits)) == 0, 0, -jnp.inf))

    state, (logits, adjustment) = row.method.adjust(state, vocab, own)
    drawn = sample(jax.random.fold_in(row.key, row.step), logits, row.sampling, row.seen)
    state, (token, embedding, choice) = row.method.step(state, vocab, logits, drawn)
    validate_state_structure(row.state, state)

    uncertainty = entropy(logits)
    valid &= jnp.isfinite(uncertainty)
    stop = row.stop and row.stop.after(token, vocab)
    ends = is_among(token, vocab.end_tokens) | (stop.is_found if stop else False)
    status = jnp.select(
        [~running, ~valid, ends, row.step + 1 >= row.max_new_tokens],
        [row.status, FAILED, STOPPED, LENGTH],
        RUNNING,
    )
    # A row that has ended keeps its last state. An idle one moves on, out of its latent step 0.
    moves = functools.partial(jnp.where, valid | (row.status == IDLE))
    before = row.state, row.embedding, row.stop
    state, embedding, stop = jax.tree.map(moves, (state, embedding, stop), before)
    row = row._replace(
        state=state,
        seen=row.seen.at[token].max(valid * jnp.uint8(IN_OUTPUT)),
        embedding=embedding,
        step=row.step + valid,
        status=status,
        stop=stop,
    )
    info = adjustment, choice, row.method.describe_step(state, vocab, logits, token)
    probability = jnp.exp(_logprob(logits, token))
    return row, Trace(valid, token, probability, uncertainty, info, _logprob(own, token))


def _logprob(logits: Logits, token: Array) -> Array:
    peak, total = softmax_terms(logits)
    return logits[token] - peak - jnp.log(total)


advance_all = jax.jit(jax.vmap(advance, in_axes=(0, 0, None, 0)))


def with_weak_logits(method: Method, state: State, logits: Array) -> State:
    return jax.vmap(calling("read_weak"))(method, state, logits.astype(jnp.float32))


def decode[Cache](
    forward: Callable[..., tuple[Any, ...]],
    vocab: Vocabulary,
    rows: RowState,
    cache: Cache,
    steps: int,
    *,
    pause_after: ArrayLike | None = None,
    pause_at_running: ArrayLike | None = None,
    fixed_length: bool = False,
) -> tuple[RowState, Cache, Trace]:
    """Runs a batch for up to `steps` steps. Call it again with what it returns to go on.

    Args:
        forward: maps float32 embeddings [rows, hidden] and a cache to logits [rows, vocab]
            and the next cache. Rows that have ended are still fed. For a method with taps it also
            takes and returns `Taps`. For one with a weak branch it gets every row twice, the weak
            ones last.
        vocab: the model's.
        rows: from `start_row`, with a leading axis.
        cache: any pytree that `forward` takes and returns.
        steps: the static length of the trace.
        pause_after: a traced, lower number of steps, as for streaming.
        pause_at_running: return once only this many rows are running, to refill the others.
        fixed_length: run all of `steps`, even after every row has ended, so that `jax.grad` can go
            through the loop. It then keeps the cache of each step, and computes the rest again.

    Returns:
        The rows and the cache after the last step, and the trace of all steps.
    """

    def one_step(rows: RowState, cache: Cache) -> tuple[tuple[RowState, Cache], Trace]:
        logits, state, cache = _run_model(forward, rows, cache)
        rows, latest = advance_all(rows, state, vocab, logits)
        return (rows, cache), latest

    if fixed_length:
        if pause_after is not None or pause_at_running is not None:
            raise InputError("a loop of fixed length cannot pause")
        body = jax.checkpoint(lambda carry, _: one_step(*carry), prevent_cse=False)
        (rows, cache), trace = jax.lax.scan(body, (rows, cache), length=steps)
        return rows, cache, trace

    limit = steps if pause_after is None else jnp.minimum(steps, pause_after)
    fewest = 0 if pause_at_running is None else pause_at_running

    def unfinished(carry: _Carry[Cache]) -> Array:
        step, rows, _, _ = carry
        return (step < limit) & (jnp.sum(rows.status == RUNNING) > fewest)

    def record_step(carry: _Carry[Cache]) -> _Carry[Cache]:
        step, rows, cache, trace = carry
        (rows, cache), latest = one_step(rows, cache)
        return step + 1, rows, cache, jax.tree.map(lambda a, b: a.at[step].set(b), trace, latest)

    logits, state = jax.ShapeDtypeStruct(rows.seen.shape, jnp.float32), rows.state
    if rows.method.has_taps or rows.method.has_weak_branch:
        logits, state, _ = jax.eval_shape(lambda: _run_model(forward, rows, cache))
    _, shapes = advance_all.eval_shape(rows, state, vocab, logits)
    empty = jax.tree.map(lambda leaf: jnp.zeros((steps, *leaf.shape), leaf.dtype), shapes)
    return jax.lax.while_loop(unfinished, record_step, (jnp.int32(0), rows, cache, empty))[1:]


def _run_model[Cache](
    forward: Callable[..., tuple[Any, ...]], rows: RowState, cache: Cache
) -> tuple[Array, State, Cache]:
    """The logits, the methods' states once they have seen the model's work, and the cache."""
    method, state = rows.method, rows.state
    embeddings = jnp.tile(rows.embedding, (2, 1)) if method.has_weak_branch else rows.embedding
    if method.has_taps:
        logits, cache, taps = forward(embeddings, cache, Taps(method, state, rows.step))
        state = taps.state
    else:
        logits, cache = forward(embeddings, cache)
    if method.has_weak_branch:
        logits, weak = jnp.split(logits, 2)
        state = with_weak_logits(method, state, weak)
    return logits, state, cache


def _is_distribution(logits: Logits) -> Array:
    return jnp.all(logits < jnp.inf) & jnp.any(logits > -jnp.inf)
