"""Who holds which block of the KV cache. This is bookkeeping on the host; `KVPool` has the arrays.

Blocks are reference-counted. A prompt's block has a key, and stays findable by it after its last
holder has gone, until its room is needed.
"""

import collections
import dataclasses
from collections.abc import Iterable

from lead_jax.models.kv_cache import BLOCK_SIZE, blocks_for


@dataclasses.dataclass(eq=False)
class CacheBlock:
    index: int  # in the pool; it changes when blocks are moved
    holders: int = 0
    key: bytes | None = None
    writer: object = dataclasses.field(default=None, repr=False)  # the table that appends to it


type Blocks = list[CacheBlock]
type Move = tuple[int, int]  # from an index, to an index


class BlockManager:
    def __init__(self) -> None:
        self._blocks: list[CacheBlock] = []
        self._by_key: dict[bytes, CacheBlock] = {}
        # In the order of reuse: empty blocks, then cached ones from the least recently used.
        self._unheld = collections.OrderedDict[CacheBlock, None]()

    @property
    def size(self) -> int:
        return len(self._blocks)

    @property
    def held(self) -> int:
        return self.size - len(self._unheld)

    def find(self, key: bytes) -> CacheBlock | None:
        return self._by_key.get(key)

    def allocate(self, key: bytes | None = None) -> CacheBlock:
        block = self._evict()
        block.holders, block.key = 1, key
        if key is not None:
            self._by_key[key] = block
        return block

    def hold(self, blocks: Iterable[CacheBlock]) -> Blocks:
        """A new table of the same blocks."""
        table = list(blocks)
        for block in table:
            self._unheld.pop(block, None)
            block.holders += 1
        return table

    def free(self, table: Blocks) -> None:
        """From its end, so that a prefix outlives what follows it."""
        while table:
            block = table.pop()
            block.holders -= 1
            block.writer = None if block.writer is table else block.writer
            if not block.holders:
                self._unheld[block] = None
                self._unheld.move_to_end(block, last=block.key is not None)

    def forget_keys(self) -> None:
        while self._by_key:
            self._by_key.popitem()[1].key = None

    def blocks_to_append(self, rows: Iterable[tuple[Blocks, int, int]]) -> int:
        """How many blocks `append` would allocate for all of these arguments."""
        added, writers = 0, collections.Counter[CacheBlock]()
        for table, length, new in rows:
            added += max(blocks_for(length + new) - len(table), 0)
            writers.update(x for x in table[length // BLOCK_SIZE :] if x.writer is not table)
        return added + sum(min(count, block.holders - 1) for block, count in writers.items())

    def append(self, table: Blocks, length: int, new: int) -> list[Move]:
        """Makes room for `new` tokens after `length`. Returns the copies that must be made first.

        A block has one writer, which only appends, so what a key or a snapshot covers stays true.
        Any other holder copies the block before it writes, unless it is the only one.
        """
        copies = []
        for column in range(length // BLOCK_SIZE, len(table)):
            if (shared := table[column]).holders > 1 and shared.writer is not table:
                shared.holders -= 1
                table[column] = self.allocate()
                copies.append((shared.index, table[column].index))
        table += [self.allocate() for _ in range(blocks_for(length + new) - len(table))]
        for block in table[length // BLOCK_SIZE :]:
            block.writer = table
        return copies

    def resize(self, size: int) -> list[int]:
        """Returns the old index of each block that stays. New blocks follow those."""
        dropped = {self._evict() for _ in range(self.size - size)}
        kept = [block for block in self._blocks if block not in dropped]
        sources = [block.index for block in kept]
        added = [CacheBlock(0) for _ in range(size - len(kept))]
        self._blocks = kept + added
        self._unheld = collections.OrderedDict.fromkeys([*added, *self._unheld])
        for index, block in enumerate(self._blocks):
            block.index = index
        return sources

    def compact(self, extent: int) -> list[Move]:
        """Brings every held block below `extent`. Returns the moves, to be made all at once."""
        strays = [block for block in self._blocks[extent:] if block.holders]
        holes = (block for block in self._unheld if block.index < extent)
        moves = []
        for stray, hole in zip(strays, holes, strict=False):
            moves.append((stray.index, hole.index))
            if hole.key is not None:
                moves.append((hole.index, stray.index))
            stray.index, hole.index = hole.index, stray.index
            self._blocks[stray.index], self._blocks[hole.index] = stray, hole
        return moves

    def _evict(self) -> CacheBlock:
        block, _ = self._unheld.popitem(last=False)
        if block.key is not None:
            del self._by_key[block.key]
        return block


class BlockTable(list[CacheBlock]):
    """One row's blocks, in order.

    Attributes:
        state: the one slot that holds its recurrent state, if the model has any.
    """

    def __init__(self, blocks: Iterable[CacheBlock] = (), state: Iterable[CacheBlock] = ()) -> None:
        super().__init__(blocks)
        self.state = list(state)


class CacheManager(BlockManager):
    """Blocks, and slots of recurrent state, which are counted, keyed and evicted alike."""

    def __init__(self) -> None:
        super().__init__()
        self.states = BlockManager()

    def share(self, table: BlockTable) -> BlockTable:
        return BlockTable(self.hold(table), self.states.hold(table.state))

    def release(self, table: BlockTable) -> None:
        self.free(table)
        self.states.free(table.state)
