"""The rows that are being decoded, on the device, and the loop that advances them."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from lead_jax.core import loop
from lead_jax.core.drafting import DRAFTED, DraftState, decode_with_drafts
from lead_jax.core.ngrams import MOST_TOKENS
from lead_jax.core.vocabulary import Vocabulary
from lead_jax.engine.block_manager import BlockTable
from lead_jax.engine.drafter import Drafter
from lead_jax.engine.kv_pool import KVPool
from lead_jax.engine.model_runner import ModelRunner
from lead_jax.engine.scheduler import CHUNK
from lead_jax.engine.sequence import Sequence, trace_columns
from lead_jax.engine.shapes import AcceleratorShapes, CpuShapes
from lead_jax.models import cpu
from lead_jax.models.kv_cache import AttentionMetadata, KVCache, LayerCache, Reads, blocks_for
from lead_jax.models.layers import Params
from lead_jax.models.sharding import constrain, put
from lead_jax.models.step import StepCache, forward, several_steps
from lead_jax.models.vlm import VisionLanguageModel


class Batch:
    """Each running sequence has a slot in one batched `RowState`."""

    _rows: loop.RowState

    def __init__(
        self, runner: ModelRunner, pool: KVPool, shapes: AcceleratorShapes | CpuShapes
    ) -> None:
        self._runner, self._pool, self._shapes = runner, pool, shapes
        self._slots: list[Sequence | None] = []
        self._shared_extent = self._image_positions = self._columns = 0
        self._drafter = Drafter(shapes.budget.on_cpu)

    @property
    def sequences(self) -> dict[int, Sequence]:
        """By slot."""
        return {slot: sequence for slot, sequence in enumerate(self._slots) if sequence}

    def add(self, sequences: list[Sequence], rows: list[loop.RowState], queued: bool) -> None:
        size = self._shapes.rows(len(self.sequences) + len(rows), len(self._slots), queued)
        if not self.sequences:  # the new rows may have another method
            self._rows, self._slots = _as_batch(rows[0]), [None]
        self._arrange(size)
        for sequence, row in zip(sequences, rows, strict=True):
            slot = self._slots.index(None)
            self._slots[slot] = sequence
            self._rows = _put_row(*_same_shapes(self._rows, row), slot)

    def remove(self, sequence: Sequence) -> None:
        self._slots[self._slots.index(sequence)] = None

    def row_of(self, sequence: Sequence) -> loop.RowState:
        return _take_rows(self._rows, self._slots.index(sequence))

    def run(self, tokens: int, passes: int, pause_at_running: int, queued: bool) -> None:
        """Decodes one chunk, for which the sequences' tables must have room."""
        runner, method, extents = self._runner, self._rows.method, None
        size = self._shapes.rows(len(self.sequences), len(self._slots), queued)
        fed = size * (1 + method.has_weak_branch)
        drafts = self._can_draft() and self._drafter.pays(fed)
        self._arrange(size)
        if (method.has_taps or not self._pool.for_kernel) and not method.uses("attend"):
            extents = self._shapes.extents(self._pool.size, len(self._slots))
            self._pool.compact(next(x for x in extents if x >= self._pool.blocks.held))
        on_one_cpu = jax.default_backend() == "cpu" and runner.mesh is None
        by_sums = on_one_cpu and fed * (1 + DRAFTED * drafts) <= cpu.FEW_ROWS
        run = run_chunk_by_sums if by_sums else run_chunk
        tables = self._tables()
        self._rows, layers, trace, drafted = run(
            runner.module,
            runner.step_params(method.has_taps),
            runner.vocab,
            self._rows,
            self._pool.for_rows(tables),
            self._step_cache(extents, queued),
            np.array([slot is None for slot in self._slots]),
            Limits(tokens, passes, pause_at_running),
            self._drafter.state_for(self._slots) if drafts else None,
        )
        self._pool.take_back(layers, tables)
        status, taken, trace = jax.device_get((self._rows.status, self._rows.step, trace))
        if drafted:
            self._drafter.record(drafted[0], trace.valid.sum(), np.asarray(drafted[1]).sum())
        columns = trace_columns(trace)
        for slot, sequence in self.sequences.items():
            sequence.record(columns, slot, trace.valid[:, slot])
            sequence.length = len(sequence.processed.prompt.tokens) - 1 + int(taken[slot])
            if status[slot] == loop.FAILED:
                sequence.fail("the model's logits are not finite")
            elif status[slot] != loop.RUNNING:
                sequence.finish_reason = "stop" if status[slot] == loop.STOPPED else "length"

    def _can_draft(self) -> bool:
        """A tap needs a state that a draft cannot know, and a recurrent layer cannot forget one."""
        method, config = self._rows.method, self._runner.config
        suits = not (method.has_taps or config.recurrent_layers) and method.prompt_steps == 1
        suits &= config.vocab_size <= MOST_TOKENS
        return suits and all(x.processed.decoding.draft for x in self.sequences.values())

    def _tables(self) -> list[BlockTable | None]:
        """Of each row that the model gets. The weak branch's follow the others."""
        branches = range(2 if self._rows.method.has_weak_branch else 1)
        return [x.tables[branch] if x else None for branch in branches for x in self._slots]

    def _step_cache(self, extents: tuple[int, ...] | None, queued: bool) -> StepCache:
        """All but the pool. The weak branch's rows follow the others."""
        method, pool, shapes = self._rows.method, self._pool, self._shapes
        sequences = self.sequences.values()
        needed = max(prompt.image_bucket for x in sequences for prompt in x.processed.prompts)
        self._image_positions = shapes.image_positions(needed, self._image_positions)
        rows = len(self._slots) * (2 if method.has_weak_branch else 1)
        columns = min(pool.size, blocks_for(self._runner.config.context_length + CHUNK))
        if method.uses("attend"):  # every column is then read
            longest = max(len(table) for x in sequences for table in x.tables)
            columns = self._columns = shapes.columns(longest, self._columns, queued)
        tables, (lengths, offsets) = np.full((rows, columns), pool.size), np.zeros((2, rows), int)
        image = np.full((rows, self._image_positions), -1) if method.has_taps else None
        for slot, sequence in self.sequences.items():
            for branch, (table, length) in enumerate(sequence.branches):
                row, prompt = slot + branch * len(self._slots), sequence.processed.prompts[branch]
                tables[row, : len(table)] = [block.index for block in table]
                lengths[row], offsets[row] = length, prompt.rope_offset
                if image is not None:
                    image[row] = prompt.padded_image_indices(self._image_positions)

        reads = self._reads(tables, extents, queued) if extents else ()
        *metadata, offsets, image = put(
            jax.tree.map(np.int32, (tables, lengths, reads, offsets, image))
        )
        return StepCache(KVCache((), AttentionMetadata(*metadata)), offsets, image)

    def _reads(
        self, tables: np.ndarray, extents: tuple[int, ...], queued: bool
    ) -> tuple[Reads, Reads]:
        first, further = Reads.of(tables, self._pool.size)
        shared_extents = self._shapes.shared_extents(
            further.extents[0], self._shared_extent, queued, len(self._slots)
        )
        self._shared_extent = shared_extents[-1]
        return first.compiled_for(extents), further.compiled_for(shared_extents)

    def _arrange(self, size: int) -> None:
        if size != len(self._slots):
            kept = self.sequences
            padding = size - len(kept)
            self._rows = _take_rows(self._rows, np.array([*kept] + [0] * padding, np.int32))
            self._slots = [*kept.values()] + [None] * padding


class Limits(NamedTuple):
    """What ends a chunk."""

    tokens: int
    passes: int
    pause_at_running: int


def _run_chunk(
    module: VisionLanguageModel,
    params: Params,
    vocab: Vocabulary,
    rows: loop.RowState,
    layers: tuple[LayerCache, ...],
    cache: StepCache,
    vacant: Array,
    limits: Limits,
    drafts: DraftState | None = None,
) -> tuple[loop.RowState, tuple[LayerCache, ...], loop.Trace, tuple[DraftState, Array] | None]:
    """`layers` come apart from the rest of `cache`, since only they can be donated.

    With `drafts`, it also returns their next state, and each row's number of passes.
    """
    rows = rows._replace(status=jnp.where(vacant, loop.IDLE, rows.status))

    def holding(layers: tuple[LayerCache, ...], kept: Array | int = 0) -> StepCache:
        metadata = cache.kv.metadata
        return cache._replace(
            kv=KVCache(layers, metadata._replace(lengths=metadata.lengths + kept))
        )

    def verify(x: Array, layers: tuple[LayerCache, ...], kept: Array) -> tuple[Array, LayerCache]:
        """Wrong drafts stay in the cache past a row's length, until they are written over."""
        logits, written = several_steps(module, params, x, holding(layers, kept))
        return logits, written.kv.layers

    if drafts is not None:
        done = decode_with_drafts(verify, vocab, rows, layers, drafts, CHUNK, *limits)
        rows, trace, drafted = constrain((done.rows, done.trace, (done.drafts, done.passes)))
        return rows, done.cache, trace, drafted
    rows, written, trace = loop.decode(
        functools.partial(forward, module, params),
        vocab,
        rows,
        holding(layers),
        CHUNK,
        pause_after=jnp.minimum(limits.tokens, limits.passes),
        pause_at_running=limits.pause_at_running,
    )
    return constrain(rows), written.kv.layers, constrain(trace), None


@functools.wraps(_run_chunk)
def _run_chunk_by_sums(*arguments: Any) -> Any:
    with cpu.has_free_sums(True):
        return _run_chunk(*arguments)


_jit = functools.partial(
    jax.jit, static_argnames="module", donate_argnames=("rows", "layers", "drafts")
)
run_chunk = _jit(_run_chunk)
run_chunk_by_sums = _jit(_run_chunk_by_sums, compiler_options=cpu.FREE_SUMS)


@jax.jit
def _as_batch(row: loop.RowState) -> loop.RowState:
    return jax.tree.map(lambda leaf: leaf[None], row)


@jax.jit
def _take_rows(rows: loop.RowState, slots: Array | int) -> loop.RowState:
    return jax.tree.map(lambda leaf: leaf[slots], rows)


@functools.partial(jax.jit, donate_argnums=0)
def _put_row(rows: loop.RowState, row: loop.RowState, index: int) -> loop.RowState:
    return jax.tree.map(lambda leaf, new: leaf.at[index].set(new), rows, row)


def _same_shapes(rows: loop.RowState, row: loop.RowState) -> tuple[loop.RowState, loop.RowState]:
    """States that have an axis of image positions, padded with zeros to the longest."""

    def padded(leaf: Array, other: Array) -> Array:
        lacking = [max(b - a, 0) for a, b in zip(leaf.shape[::-1], other.shape[::-1], strict=False)]
        if not any(lacking):
            return leaf
        return jnp.pad(leaf, [(0, n) for n in [*lacking, 0][: leaf.ndim][::-1]])

    return (
        rows._replace(state=jax.tree.map(padded, rows.state, row.state)),
        row._replace(state=jax.tree.map(padded, row.state, rows.state)),
    )
