"""Which blocks of some prompts are cached, and which must be computed.

A recurrent layer cannot start from any block, as attention can. Its state is large, so it is kept
at two places only: after the last whole block of the images, and at the prompt's end.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lead_jax.engine.block_manager import BlockTable, CacheBlock
from lead_jax.engine.kv_pool import KVPool
from lead_jax.inputs.pictures import Picture
from lead_jax.inputs.prompt import Prompt
from lead_jax.models.kv_cache import BLOCK_SIZE


class NewBlock(NamedTuple):
    """A block to compute."""

    prompt: Prompt
    table: BlockTable  # the whole prompt's
    column: int
    is_cached: bool = False  # and so it is computed for the recurrent layers alone
    states: tuple[CacheBlock | None, CacheBlock | None] = (None, None)  # before and after it

    @property
    def span(self) -> slice:
        start = self.column * BLOCK_SIZE
        return slice(start, min(start + BLOCK_SIZE, self.prompt.cached))

    @property
    def size(self) -> int:
        return self.span.stop - self.span.start

    @property
    def image_parts(self) -> Iterator[tuple[Picture, np.ndarray, np.ndarray]]:
        """Each picture that has tokens here, which of its tokens they are, and their slots."""
        for picture, indices in self.prompt.pictures:
            numbers = np.arange(*np.searchsorted(indices, (self.span.start, self.span.stop)))
            if numbers.size:
                yield picture, numbers, indices[numbers] % BLOCK_SIZE


class Plan(NamedTuple):
    tables: list[BlockTable]  # each prompt's
    new: list[NewBlock]
    borrowed: BlockTable  # to release once those are computed


def plan(pool: KVPool, prompts: list[Prompt], is_recurrent: bool) -> Plan:
    """Holds every block and state that the prompts need. The new ones are not yet written."""
    blocks, keys = pool.blocks, dict.fromkeys(key for x in prompts for key in x.block_keys)
    # What is cached is held first, so that none of it makes way for a miss.
    borrowed = BlockTable(blocks.hold(filter(None, map(blocks.find, keys))))
    pool.reserve(len(keys) - len(borrowed))
    tables, new = [], []
    for prompt in prompts:
        tables.append(table := BlockTable())
        new.append(missing := list[NewBlock]())
        for column, key in enumerate(prompt.block_keys):
            if block := blocks.find(key):
                table += blocks.hold([block])
            else:
                table.append(blocks.allocate(key))
                missing.append(NewBlock(prompt, table, column))
    if is_recurrent:
        kept = dict.fromkeys(x.block_keys[end - 1] for x in prompts for end in _state_ends(x))
        borrowed.state = blocks.states.hold(filter(None, map(blocks.states.find, kept)))
        pool.reserve_states(len(kept) - len(borrowed.state))
        new = [
            _from_a_state(pool, *own, borrowed) for own in zip(prompts, tables, new, strict=True)
        ]
    return Plan(tables, [block for own in new for block in own], borrowed)


def _state_ends(prompt: Prompt) -> list[int]:
    """The numbers of blocks after which a state is kept."""
    images = min(int(prompt.image_indices.max(initial=-1)) + 1, prompt.cached) // BLOCK_SIZE
    return sorted({images, len(prompt.block_keys)} - {0})


def _from_a_state(
    pool: KVPool, prompt: Prompt, table: BlockTable, missing: list[NewBlock], borrowed: BlockTable
) -> list[NewBlock]:
    """All blocks after the last cached state that comes before the `missing` ones."""
    states, keys, ends = pool.blocks.states, prompt.block_keys, _state_ends(prompt)
    whole = missing[0].column if missing else len(keys)
    start = max((x for x in ends if x <= whole and states.find(keys[x - 1])), default=0)
    state, new = states.find(keys[start - 1]) if start else None, list[NewBlock]()
    unwritten = {block.column for block in missing}
    for end in (x for x in ends if x > start):
        if not (target := states.find(keys[end - 1])):
            borrowed.state.append(target := states.allocate(keys[end - 1]))
        for column in range(start + len(new), end):
            new.append(NewBlock(prompt, table, column, column not in unwritten, (state, target)))
            state = target
    table.state = states.hold(filter(None, [state]))
    return new
