"""From waiting sequences to rows that are ready for the loop."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PyTree

from lead_jax.core.control import bar_table
from lead_jax.core.loop import RowState, start_row
from lead_jax.core.method import Method, Prefill
from lead_jax.core.sampling import Sampling
from lead_jax.core.vocabulary import Vocabulary
from lead_jax.engine.block_manager import BlockTable
from lead_jax.engine.kv_pool import KVPool
from lead_jax.engine.model_runner import ModelRunner
from lead_jax.engine.prefill import prefill
from lead_jax.engine.probe import probe
from lead_jax.engine.sequence import Sequence
from lead_jax.inputs.processor import ProcessedRequest
from lead_jax.inputs.prompt import Prompt
from lead_jax.models.buckets import bucket
from lead_jax.models.kv_cache import BLOCK_SIZE
from lead_jax.models.projection import Matrix
from lead_jax.models.sharding import constrain, put
from lead_jax.models.vlm import head


def start(runner: ModelRunner, pool: KVPool, sequences: list[Sequence]) -> list[RowState]:
    """Gives each sequence its block tables, and returns their rows. They share a batch key."""
    fresh = [sequence for sequence in sequences if not sequence.origin]
    rows = dict(zip(fresh, _from_prompts(runner, pool, fresh), strict=True)) if fresh else {}
    for sequence in sequences:
        if origin := sequence.origin:
            sequence.tables = [pool.blocks.share(table) for table in origin.tables]
            rows[sequence] = origin.row._replace(key=_wrap(sequence.processed.key))
    return [_controlled(rows[sequence], sequence) for sequence in sequences]


def _controlled(row: RowState, sequence: Sequence) -> RowState:
    """A controller is the first method of its chain."""
    if sequence.processed.decoding.method.controller is None:
        return row
    changes = {"bars": bar_table(()) if sequence.bars is None else sequence.bars}
    if sequence.bias is not None and not sequence.origin:
        changes["bias"] = sequence.bias
    return row._replace(state=(row.state[0]._replace(**put(changes)), *row.state[1:]))


def _from_prompts(runner: ModelRunner, pool: KVPool, sequences: list[Sequence]) -> list[RowState]:
    requests = [sequence.processed for sequence in sequences]
    method = requests[0].decoding.method
    pool.keep_hidden_states(method.image_layers)
    branches = [prefill(runner, pool, [request.prompt for request in requests])]
    rows = [_row(runner, pool, *pair) for pair in zip(requests, branches[0], strict=True)]
    if method.has_weak_branch:
        weak = [request.prompts[1] for request in requests]
        if method.uses("tap_weak"):
            weak = [_with_hidden_image(runner, pool, *x) for x in zip(weak, rows, strict=True)]
        branches.append(prefill(runner, pool, weak))
    for sequence, *tables in zip(sequences, *branches, strict=True):
        sequence.tables = tables
    return rows


def _row(
    runner: ModelRunner, pool: KVPool, request: ProcessedRequest, table: BlockTable
) -> RowState:
    tokens, decoding = request.prompt.tokens, request.decoding
    padding = bucket(len(tokens), least=2048) - len(tokens)
    return _start_row(
        decoding.method,
        _method_state(runner, pool, request, table),
        runner.vocab,
        np.pad(tokens, (padding, 0), constant_values=-1),
        request.key,
        request.max_new_tokens,
        decoding.sampling,
        decoding.stop,
        *((request.thinking_node, request.has_answer) if decoding.stop else ()),
    )


def _method_state(
    runner: ModelRunner, pool: KVPool, request: ProcessedRequest, table: BlockTable
) -> PyTree:
    prompt, decoding, vocab = request.prompt, request.decoding, runner.vocab
    method, thinking = decoding.method, request.thinking_node
    known = Prefill(
        bool(prompt.pictures), thinking, decoding.max_new_tokens, sampling=decoding.sampling
    )
    if method.controller:
        known = known._replace(in_engine=True)
    if not method.image_layers:
        return _init(method, vocab, known)

    def from_image() -> PyTree:
        indices = prompt.padded_image_indices(prompt.image_bucket)
        blocks = np.array([block.index for block in table], np.int32)[indices // BLOCK_SIZE]
        states = {x: _read(pool.hidden_states[x], blocks, indices) for x in method.image_layers}
        image = known._replace(image_states=states, image_mask=put(indices >= 0))
        return _init(method, vocab, image, head(runner.params))

    settings = tuple(np.asarray(leaf).tobytes() for leaf in jax.tree.leaves((method, known)))
    up_to_image = prompt.digest(0, prompt.image_indices.max(initial=-1) + 1)
    return runner.kept_state((up_to_image, decoding.batch_key, settings), from_image)


def _with_hidden_image(runner: ModelRunner, pool: KVPool, prompt: Prompt, row: RowState) -> Prompt:
    """The weak prompt, hiding from all positions what `tap_weak` hides from the last."""
    visible = probe(runner, pool, prompt, "image_visible", row.method, row.state)
    visible = visible[:, : len(prompt.image_indices)]
    return prompt if visible.all() else dataclasses.replace(prompt, visible=visible)


@jax.jit
def _read(hidden_states: Array, blocks: Array, indices: Array) -> Array:
    states = hidden_states[blocks, :, indices % BLOCK_SIZE]
    return constrain(jnp.where(indices[:, None] < 0, 0, states))


@jax.jit
def _init(method: Method, vocab: Vocabulary, known: Prefill, head: Matrix | None = None) -> PyTree:
    if not vocab.image_markers:  # a text model's; LEAD would ask the host in every call
        known = known._replace(has_image=False)
    if head is not None:
        known = known._replace(head=head.dense(vocab.table.dtype))
    return constrain(method.init(vocab, known))


@jax.jit
def _wrap(key_data: Array) -> Array:
    return constrain(jax.random.wrap_key_data(key_data, impl="threefry2x32"))


@functools.partial(jax.jit, static_argnames="stop")
def _start_row(
    method: Method,
    state: PyTree,
    vocab: Vocabulary,
    prompt: Array,
    key_data: Array,
    max_new_tokens: int,
    sampling: Sampling,
    stop: tuple[str, ...],
    *reply_state: ArrayLike,
) -> RowState:
    settings = _wrap(key_data), max_new_tokens, sampling, stop
    return constrain(start_row(method, state, vocab, prompt, *settings, *reply_state))
