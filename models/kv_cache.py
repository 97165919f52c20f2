"""The KV cache: a pool of blocks for each layer, and the tables that say whose they are.

Rows of any lengths share one compiled shape, and rows with a common prefix share its blocks.
"""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Array, Float, Int, PyTree, Shaped

from lead_jax.models.sharding import constrain

BLOCK_SIZE = 64  # tokens
_READERS = 4  # rows to a gathered copy of a shared block

# A `RecurrentState`, or any pytree whose leaves have the blocks as their first axis.
type LayerCache = PyTree
type NewKeys = Float[Array, "rows new kv_heads head_dim"]


def blocks_for(tokens: int) -> int:
    return -(-tokens // BLOCK_SIZE)


class KVBlocks(NamedTuple):
    """One layer's pool for XLA. Both are laid out as the right operand of their matmul."""

    keys: Shaped[Array, "blocks kv_heads head_dim block_size"]
    values: Shaped[Array, "blocks kv_heads block_size head_dim"]

    @classmethod
    def zeros(cls, blocks: int, kv_heads: int, head_dim: int, dtype: DTypeLike) -> Self:
        shapes = (head_dim, BLOCK_SIZE), (BLOCK_SIZE, head_dim)
        return by_head(cls(*(jnp.zeros((blocks, kv_heads, *shape), dtype) for shape in shapes)))

    @property
    def dtype(self) -> DTypeLike:
        return self.keys.dtype

    def write(self, metadata: AttentionMetadata, k: NewKeys, v: NewKeys) -> KVBlocks:
        """Appends to each row. What falls past a row's table is dropped."""
        block, slot, k, v = _to_write(len(self.keys), metadata, k, v)
        keys = self.keys.at[block, :, :, slot].set(k, mode="drop")
        values = self.values.at[block, :, slot].set(v, mode="drop")
        return by_head(KVBlocks(keys, values))

    def read(self, blocks: Array | slice) -> tuple[Array, Array]:
        k, v = (x.at[blocks].get(mode="clip") for x in self)
        return k, v


class InterleavedKVBlocks(NamedTuple):
    """One layer's pool for a kernel. A token holds each head's key, and then its value."""

    tokens: Float[Array, "blocks block_size 2*kv_heads head_dim"]

    @classmethod
    def zeros(cls, blocks: int, kv_heads: int, head_dim: int, dtype: DTypeLike) -> Self:
        return cls._by_head(jnp.zeros((blocks, BLOCK_SIZE, 2 * kv_heads, head_dim), dtype))

    @property
    def dtype(self) -> DTypeLike:
        return self.tokens.dtype

    def write(self, metadata: AttentionMetadata, k: NewKeys, v: NewKeys) -> Self:
        block, slot, k, v = _to_write(len(self.tokens), metadata, k, v)
        new = jnp.stack([k, v], axis=3).reshape(*block.shape, *self.tokens.shape[2:])
        return self._by_head(self.tokens.at[block, slot].set(new, mode="drop"))

    def read(self, blocks: Array | slice) -> tuple[Array, Array]:
        """In the shapes that `KVBlocks` holds."""
        some = self.tokens.at[blocks].get(mode="clip")
        k, v = jnp.unstack(some.reshape(*some.shape[:-2], -1, 2, some.shape[-1]), axis=-2)
        return jnp.moveaxis(k, -3, -1), v.swapaxes(-3, -2)

    @classmethod
    def _by_head(cls, tokens: Array) -> Self:
        return cls(constrain(tokens, None, None, "kv_heads"))


type AttentionCache = KVBlocks | InterleavedKVBlocks


class RecurrentState(NamedTuple):
    """All that a Gated DeltaNet layer keeps of a row's tokens, in float32. A row has one slot."""

    window: Float[Array, "slots kernel-1 channels"]  # the convolution's latest inputs
    memory: Float[Array, "slots heads key_dim value_dim"]

    def constrained(self) -> RecurrentState:
        return RecurrentState(constrain(self.window), by_head(self.memory))


class StateSlots(NamedTuple):
    """Rows go through a recurrent layer in order, so one may go on where an earlier one ends.

    Attributes:
        source: the slot that a row starts from. One past the last stands for no tokens yet.
        target: the slot that it ends in. One past the last stands for none.
        counts: how many of its new positions go into the state. The rest are padding.
    """

    source: Int[Array, " rows"]
    target: Int[Array, " rows"]
    counts: Int[Array, " rows"]


def _to_write(
    pool: int, metadata: AttentionMetadata, k: NewKeys, v: NewKeys
) -> tuple[Array, Array, NewKeys, NewKeys]:
    """Each new token's block and slot, and its key and value as they are stored."""
    column, slot = jnp.divmod(metadata.lengths[:, None] + jnp.arange(k.shape[1]), BLOCK_SIZE)
    block = jnp.take_along_axis(metadata.block_tables, column, 1, mode="fill", fill_value=pool)
    # A masked NaN value would still poison the block's next owner; a masked NaN key does not.
    finite = jnp.isfinite(v)
    return block, slot, jnp.where(finite, k, jnp.nan), jnp.where(finite, v, 0)


def by_head[Tree](layer: Tree) -> Tree:
    return constrain(layer, None, "kv_heads")


class Reads(struct.PyTreeNode):
    """(row, block) pairs, listed by block, so that a block is read once for several rows.

    Attributes:
        readers: each entry's rows. A number past the last row stands for none.
        start: where in those rows the block starts.
        blocks: each entry's block. With None, entry i is block i, which is read in place.
        live: how many of the first entries are in use.
        extents: the numbers of entries that are compiled. The least that covers `live` is run.
    """

    readers: Int[ArrayLike, "entries readers"]
    start: Int[ArrayLike, " entries"]
    blocks: Int[ArrayLike, " entries"] | None
    live: Int[ArrayLike, ""]
    extents: tuple[int, ...] = struct.field(pytree_node=False)

    @classmethod
    def of(cls, block_tables: np.ndarray, pool: int) -> tuple[Self, Self]:
        """On the host: each block's first reader, in place; and the further readers, gathered."""
        rows = len(block_tables)
        row, column = np.nonzero(block_tables < pool)
        order = np.argsort(block_tables[row, column], kind="stable")
        block, row, start = block_tables[row, column][order], row[order], column[order] * BLOCK_SIZE
        rank = np.arange(len(block)) - np.searchsorted(block, block)

        first, starts = np.full((pool, 1), rows, np.int32), np.zeros(pool, np.int32)
        first[block[rank == 0], 0], starts[block] = row[rank == 0], start

        block, row, place = block[rank > 0], row[rank > 0], (rank[rank > 0] - 1) % _READERS
        gathered = block[place == 0]
        further = np.full((len(gathered), _READERS), rows, np.int32)
        further[np.cumsum(place == 0) - 1, place] = row
        used = np.int32(block_tables[block_tables < pool].max(initial=-1) + 1)
        return (
            cls(first, starts, None, used, (pool,)),
            cls(further, starts[gathered], gathered, np.int32(len(gathered)), (len(gathered),)),
        )

    def compiled_for(self, extents: tuple[int, ...]) -> Self:
        """On the host: padded to the last of these extents."""

        def padded(x: ArrayLike, value: int = 0) -> np.ndarray:
            x = np.asarray(x)
            widths = [(0, extents[-1] - len(x))] + [(0, 0)] * (x.ndim - 1)
            return np.pad(x, widths, constant_values=value)

        return self.replace(
            readers=padded(self.readers, np.iinfo(np.int32).max),
            start=padded(self.start),
            blocks=None if self.blocks is None else padded(self.blocks),
            extents=extents,
        )


class AttentionMetadata(NamedTuple):
    """Where each row's tokens are.

    Attributes:
        block_tables: each row's blocks in order. An entry past the pool stands for none.
        lengths: how many tokens each row has cached.
        reads: the same tables by block, for the kernel that suits a few new tokens. Without them,
            each row's context is gathered, which suits many.
        slots: for recurrent layers. Without them, row i has slot i, and no padding.
    """

    block_tables: Int[Array, "rows max_blocks"]
    lengths: Int[Array, " rows"]
    reads: tuple[Reads, ...] = ()
    slots: StateSlots | None = None


class KVCache(NamedTuple):
    """What the decoder reads and appends to."""

    layers: tuple[LayerCache, ...]
    metadata: AttentionMetadata
