"""The arrays of the KV cache, kept in step with their block manager."""

import functools
from collections.abc import Callable, Iterable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from lead_jax.engine.block_manager import Blocks, BlockTable, CacheBlock, CacheManager, Move
from lead_jax.models.buckets import bucket
from lead_jax.models.config import DecoderConfig
from lead_jax.models.kv_cache import BLOCK_SIZE, LayerCache, RecurrentState, by_head
from lead_jax.models.sharding import put

_SPARE_STATES = 4

type Layers = tuple[LayerCache, ...]
type Rows = Sequence[BlockTable | None]  # None is a vacant row


class KVPool:
    """It belongs to one set of parameters, so a block's key need not name them.

    Attributes:
        for_kernel: whether a paged-attention kernel reads it, which needs only the block tables.
        layers: the `layers` of a `KVCache`. A recurrent one has the slots of `blocks.states`.
        hidden_states: of prompts, for the layers that methods read: [blocks, hidden, BLOCK_SIZE].
    """

    def __init__(self, config: DecoderConfig, dtype: DTypeLike, for_kernel: bool = False) -> None:
        self._config, self._dtype, self.for_kernel = config, dtype, for_kernel
        self.blocks = CacheManager()
        self.layers: Layers = ()
        self.hidden_states: dict[int, Array] = {}

    @property
    def size(self) -> int:
        return self.blocks.size

    def resize(self, size: int) -> None:
        """Held blocks stay, and the latest cached ones that fit."""
        if size == self.size:
            return
        sources = _padded(self.blocks.resize(size), size, 0)
        if not self.layers:
            self.layers = self._config.empty_cache(size, self._dtype, self.for_kernel)
            return
        self._take_in_turn(sources, recurrent=False)
        self.hidden_states = {layer: _take(x, sources) for layer, x in self.hidden_states.items()}

    def reserve(self, count: int) -> None:
        """Makes room to allocate that many blocks."""
        if (needed := self.blocks.held + count) > self.size:
            self.resize(bucket(needed, least=16, per_octave=4))

    def keep_hidden_states(self, layers: Iterable[int]) -> None:
        for layer in sorted({*layers} - self.hidden_states.keys()):
            shape = self.size, self._config.hidden_size, BLOCK_SIZE
            self.hidden_states[layer] = _zeros(shape, self._dtype)
            self.blocks.forget_keys()  # what is cached lacks this layer

    def move(self, moves: list[Move]) -> None:
        """Reads all sources, then writes all targets."""
        if not moves:
            return
        count = bucket(len(moves), least=16)
        sources, targets = (_padded(x, count, self.size) for x in zip(*moves, strict=True))
        self.layers = _map(self.layers, lambda x: _move(x, sources, targets), recurrent=False)
        self.hidden_states = {n: _move(x, sources, targets) for n, x in self.hidden_states.items()}

    def compact(self, extent: int) -> None:
        self.move(self.blocks.compact(extent))

    def copy_of(self, blocks: Blocks, size: int, rows: Rows) -> Layers:
        """A pool of its own that starts with these blocks, and has these rows' states."""
        sources = _padded([block.index for block in blocks], size, 0)
        return _map(self.for_rows(rows), lambda x: _take(x, sources), recurrent=False)

    def for_rows(self, rows: Rows) -> Layers:
        """`layers`, with a copy of each row's recurrent state in the slot of its own number."""
        if not self.blocks.states.size:
            return self.layers
        slots = self._slots(rows)
        return _map(self.layers, lambda x: _read_states(x, slots), recurrent=True)

    def take_back(self, layers: Layers, rows: Rows) -> None:
        """What `for_rows` has become. Whoever shares a row's old state keeps that."""
        self.layers = tuple(
            old if isinstance(old, RecurrentState) else new
            for old, new in zip(self.layers, layers, strict=True)
        )
        if not self.blocks.states.size:
            return
        for table in (tables := [x for x in rows if x is not None]):
            self.blocks.states.free(table.state)
        self.reserve_states(len(tables))
        for table in tables:
            table.state = [self.blocks.states.allocate()]
        slots, new = self._slots(rows), (x for x in layers if isinstance(x, RecurrentState))
        self.layers = _map(
            self.layers, lambda x: _write_states(x, next(new), slots), recurrent=True
        )

    def reserve_states(self, count: int) -> None:
        """Makes room to allocate that many, and to keep a few of prompts beside them."""
        states = self.blocks.states
        if (needed := states.held + count + _SPARE_STATES) > states.size:
            size = bucket(needed, least=8, per_octave=2)
            self._take_in_turn(_padded(states.resize(size), size, 0), recurrent=True)

    def _slots(self, rows: Rows) -> Array:
        slots = (slot_of(x.state[0] if x and x.state else None) for x in rows)
        return _padded(slots, len(rows), 0)

    def _take_in_turn(self, sources: Array, recurrent: bool) -> None:
        old, self.layers = list(self.layers), ()
        while old:  # layer by layer, so that two whole pools never exist at once
            taken = _map((old.pop(0),), lambda x: _take(x, sources), recurrent)
            self.layers += jax.block_until_ready(taken)


def slot_of(state: CacheBlock | None) -> int:
    """None is past any pool's end, where zeros are read and nothing is written."""
    return 2**30 if state is None else state.index


def _map(layers: Layers, change: Callable[[LayerCache], LayerCache], recurrent: bool) -> Layers:
    """Changes the layers of one kind."""
    return tuple(change(x) if isinstance(x, RecurrentState) == recurrent else x for x in layers)


def _padded(indices: Iterable[int], size: int, padding: int) -> Array:
    given = np.fromiter(indices, np.int32)
    return put(np.pad(given, (0, size - len(given)), constant_values=padding))


@functools.partial(jax.jit, static_argnums=(0, 1))
def _zeros(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    return by_head(jnp.zeros(shape, dtype))


@jax.jit
def _take[Part](part: Part, sources: Array) -> Part:
    return jax.tree.map(lambda leaf: leaf[sources], part)


@functools.partial(jax.jit, donate_argnums=0)
def _move[Part](part: Part, sources: Array, targets: Array) -> Part:
    return jax.tree.map(lambda leaf: leaf.at[targets].set(leaf[sources], mode="drop"), part)


@jax.jit
def _read_states(pool: RecurrentState, slots: Array) -> RecurrentState:
    return jax.tree.map(lambda x: x.at[slots].get(mode="fill", fill_value=0), pool).constrained()


@functools.partial(jax.jit, donate_argnums=0)
def _write_states(pool: RecurrentState, rows: RecurrentState, slots: Array) -> RecurrentState:
    return jax.tree.map(lambda x, new: x.at[slots].set(new, mode="drop"), pool, rows).constrained()
