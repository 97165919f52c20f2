"""Many short texts after a few long prefixes, each for the price of its own tokens.

The prefix cache shares whole blocks. Here a row goes on from the middle of one, in a scratch pool,
so a question of twenty tokens about an image costs twenty positions.
"""

import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from lead_jax.engine.block_manager import Blocks, BlockTable
from lead_jax.engine.kv_pool import KVPool
from lead_jax.engine.model_runner import ModelRunner
from lead_jax.inputs.prompt import Prompt
from lead_jax.models.buckets import bucket
from lead_jax.models.kv_cache import BLOCK_SIZE, AttentionMetadata, KVCache, blocks_for
from lead_jax.models.layers import apply
from lead_jax.models.projection import Matrix, project
from lead_jax.models.sharding import constrain, put
from lead_jax.models.vlm import head

# The numbers of rows that go through the model together. Each is compiled.
_SMALL_BATCHES, _LARGE_BATCHES = (32, 8), (128, 16)
_MOST_SHARED = 256  # blocks of prefixes in a scratch pool, unless one prefix has more


class Continuation(NamedTuple):
    prefix: Prompt
    table: BlockTable  # which holds all of the prefix
    tokens: Sequence[int]

    @property
    def shared(self) -> Blocks:
        """The blocks that it only reads."""
        return self.table[: self.prefix.cached // BLOCK_SIZE]

    @property
    def width(self) -> int:
        return bucket(len(self.tokens), least=8, per_octave=4)


def next_logprobs(
    runner: ModelRunner, pool: KVPool, rows: Sequence[Continuation]
) -> Iterator[tuple[int, Float[np.ndarray, " vocab"]]]:
    """Each row's index, and the distribution of the token after its own. They come in any order."""
    for size, indices in _batches(rows, bool(runner.config.recurrent_layers)):
        logprobs = _run(runner, pool, [rows[index] for index in indices], size)
        yield from zip(indices, np.asarray(logprobs), strict=False)


def _batches(rows: Sequence[Continuation], has_states: bool) -> Iterator[tuple[int, list[int]]]:
    """Indices of rows, with the number that they are padded to. Like widths go together."""
    is_small = jax.default_backend() == "cpu" or has_states  # each row gets a copy of its state
    most, least = _SMALL_BATCHES if is_small else _LARGE_BATCHES
    left = sorted(range(len(rows)), key=lambda index: -rows[index].width)
    while left:
        held = itertools.accumulate([{*rows[index].shared} for index in left[:most]], operator.or_)
        fitting = max(sum(len(blocks) <= _MOST_SHARED for blocks in held), 1)
        size = most if fitting > 2 * least else least
        count = min(fitting, size)
        yield size, left[:count]
        left = left[count:]


def _run(runner: ModelRunner, pool: KVPool, rows: list[Continuation], size: int) -> Array:
    width = max(row.width for row in rows)
    sources = [*dict.fromkeys(block for row in rows for block in row.shared)]
    places = {block: place for place, block in enumerate(sources)}
    needed = [blocks_for(row.prefix.cached + width) for row in rows]
    tables = np.full((size, bucket(max(needed), least=2, per_octave=2)), 2**30, np.int32)
    tokens, (lengths, firsts, lasts) = np.zeros((size, width), int), np.zeros((3, size), int)
    for index, (row, count) in enumerate(zip(rows, needed, strict=True)):
        # Each block that it writes starts as a copy of the prefix's last, which may be part full.
        own = range(len(sources), len(sources) + count - len(row.shared))
        sources += [row.table[-1]] * len(own)
        tables[index] = own[-1]
        tables[index, :count] = [*(places[block] for block in row.shared), *own]
        tokens[index, : len(row.tokens)], lasts[index] = row.tokens, len(row.tokens) - 1
        lengths[index], firsts[index] = row.prefix.cached, row.prefix.positions.max() + 1

    positions = np.tile((firsts[:, None] + np.arange(width))[..., None], 3)
    arrays = jax.tree.map(np.int32, (tokens, positions, tables, lengths, lasts))
    tokens, positions, tables, lengths, lasts = put(arrays)
    blocks = bucket(len(sources), least=size * 3 // 2, per_octave=2)
    scratch = pool.copy_of(sources, blocks, [x.table for x in rows] + [None] * (size - len(rows)))
    cache = KVCache(scratch, AttentionMetadata(tables, lengths))
    x = apply(runner.module, runner.params, tokens, method="embed")
    x, _ = apply(runner.module, runner.params, x, positions, cache, method="decode")
    return _read_head(head(runner.params), x, lasts)


@jax.jit
def _read_head(head: Matrix, states: Array, lasts: Array) -> Array:
    return constrain(jax.nn.log_softmax(project(states[np.arange(len(states)), lasts], head)))
