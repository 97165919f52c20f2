"""Prefill, a block at a time, with prefix caching.

Whatever prompts have in common from their start (a system prompt, an image, a whole question) is
computed once. Blocks of any prompts go through the model together, each as a row of its own.
"""

import functools
from collections.abc import Iterator

import jax
import numpy as np
from jax import Array

from lead_jax.core.block import Block
from lead_jax.core.taps import attending_prompt
from lead_jax.engine.block_manager import BlockTable
from lead_jax.engine.image_encoder import Embeddings
from lead_jax.engine.kv_pool import KVPool, slot_of
from lead_jax.engine.model_runner import ModelRunner
from lead_jax.engine.prefix_cache import NewBlock, plan
from lead_jax.inputs.prompt import Prompt
from lead_jax.models.buckets import bucket
from lead_jax.models.decoder import Attend
from lead_jax.models.kv_cache import BLOCK_SIZE, AttentionMetadata, KVCache, StateSlots, blocks_for
from lead_jax.models.layers import apply
from lead_jax.models.sharding import put
from lead_jax.models.vlm import place_image

# The numbers of blocks that go through the model together. Each is compiled.
_CPU_BATCHES, _ACCELERATOR_BATCHES = (16, 4, 1), (64, 16, 4)
_ATTENDED_BATCHES = (4, 1)  # where all of their attention scores are held
_LEAST_SHORT_BLOCKS = 8  # which repay executables of their own, on a CPU


def prefill(runner: ModelRunner, pool: KVPool, prompts: list[Prompt]) -> list[BlockTable]:
    """Each prompt's blocks, which the caller then holds."""
    tables, new, borrowed = plan(pool, prompts, bool(runner.config.recurrent_layers))
    new.sort(key=lambda block: block.column)  # so that none runs before one that it reads
    images = runner.encode(picture for block in new for picture, _, _ in block.image_parts)
    for shape, some in _batches(new):
        _compute(runner, pool, some, shape, images)
    pool.blocks.release(borrowed)
    for prompt in prompts:
        for picture, _ in prompt.pictures:
            picture.drop_pixels()
    return tables


def _batches(new: list[NewBlock]) -> Iterator[tuple[tuple[int, int], list[NewBlock]]]:
    """With the rows and positions that each is padded to."""
    on_cpu = jax.default_backend() == "cpu"
    sizes: tuple[int, ...] = _CPU_BATCHES if on_cpu else _ACCELERATOR_BATCHES
    half = BLOCK_SIZE // 2
    sizes = _ATTENDED_BATCHES if any(block.prompt.attending for block in new) else sizes
    # A short block is a prompt's last, which no other reads, so it may wait for the rest.
    parts = {
        BLOCK_SIZE: [x for x in new if x.size > half],
        half: [x for x in new if x.size <= half],
    }
    if not on_cpu or len(parts[half]) < _LEAST_SHORT_BLOCKS:
        parts = {BLOCK_SIZE: new}
    for width, blocks in parts.items():
        while blocks:
            rows = next((size for size in sizes if len(blocks) >= size * 3 / 4), sizes[-1])
            yield (rows, width), blocks[:rows]
            blocks = blocks[rows:]


def _compute(
    runner: ModelRunner,
    pool: KVPool,
    new: list[NewBlock],
    shape: tuple[int, int],
    images: dict[bytes, Embeddings],
) -> None:
    depth, run = runner.config.num_layers, functools.partial(apply, runner.module, runner.params)
    # A running row may be reading a cached block, so what is computed again goes to a spare one.
    pool.reserve(count := sum(block.is_cached for block in new))
    unused = iter(spare := [pool.blocks.allocate() for _ in range(count)])
    tokens, batch = np.zeros(shape, np.int32), shape[0]
    positions, lengths = np.zeros((*tokens.shape, 3), np.int32), np.zeros(batch, np.int32)
    image_indices, visible = _hidden_from_attention(new, batch, depth)
    columns = bucket(new[-1].column + 1, least=2)
    if image_indices is None and pool.for_kernel:
        columns = blocks_for(runner.config.context_length)  # free, and the same for all prompts
    tables = np.full((batch, columns), pool.size, np.int32)
    for row, block in enumerate(new):
        prompt, table, column, is_cached, _ = block
        lengths[row], count = block.span.start, block.size
        tokens[row, :count], positions[row, :count] = (
            prompt.tokens[block.span],
            prompt.positions[block.span],
        )
        # Padded with its own block: another might hold a NaN, which an added mask does not hide.
        tables[row] = (next(unused) if is_cached else table[column]).index
        tables[row, :column] = [earlier.index for earlier in table[:column]]

    x = run(put(tokens), method="embed")
    for (key, tile), slots in _image_slots(new, shape, images).items():
        x = place_image(x, images[key][tile], put(slots))
    targets = put(tables[:, -1])

    def keep(layer: int, states: Array) -> None:
        for name in pool.hidden_states.keys() & {layer, layer - depth - 1}:
            pool.hidden_states[name] = _write(pool.hidden_states[name], targets, states)

    def hook(block: Block) -> Block:
        if block.index == 0:
            keep(0, block.input)
        if block.index + 1 < depth:
            keep(block.index + 1, block.output)
        return block if visible is None else block.replace(image_visible=put(visible[block.index]))

    states = _state_slots(new, batch) if runner.config.recurrent_layers else None
    cache = KVCache(pool.layers, AttentionMetadata(*put((tables, lengths, (), states))))
    hooks = {"hook": hook, "attend": _attend(new, batch), "image_indices": put(image_indices)}
    x, cache = run(x, put(positions), cache, **hooks, method="decode")
    pool.layers = cache.layers
    keep(depth, x)
    pool.blocks.free(spare)


def _state_slots(new: list[NewBlock], batch: int) -> StateSlots:
    rows = [(*map(slot_of, block.states), block.size) for block in new]
    rows += [(slot_of(None), slot_of(None), 0)] * (batch - len(new))
    return StateSlots(*np.array(rows, np.int32).T)


def _image_slots(
    new: list[NewBlock], shape: tuple[int, int], images: dict[bytes, Embeddings]
) -> dict[tuple[bytes, int], np.ndarray]:
    """For each tile in these blocks, which of its embeddings each position takes, or -1."""
    slots: dict[tuple[bytes, int], np.ndarray] = {}
    for row, block in enumerate(new):
        for picture, numbers, places in block.image_parts:
            tiles, within = np.divmod(numbers, len(images[picture.key][0]))
            for tile in np.unique(tiles).tolist():
                empty = np.full(shape, -1, np.int32)
                own = slots.setdefault((picture.key, tile), empty)
                own[row, places[tiles == tile]] = within[tiles == tile]
    return slots


def _attend(new: list[NewBlock], batch: int) -> Attend | None:
    """The prompts of one prefill share their methods' classes and a branch, but not settings."""
    attending = [block.prompt.attending for block in new if block.prompt.attending]
    if not attending:
        return None
    methods = [x.methods for x in attending + attending[:1] * (batch - len(new))]
    return attending_prompt(put(jax.tree.map(lambda *x: np.stack(x), *methods)), attending[0].weak)


def _hidden_from_attention(
    new: list[NewBlock], batch: int, depth: int
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """The image's indices, if a hook needs them; and what each layer leaves seen, if not all."""
    hides = any(block.prompt.visible is not None for block in new)
    if not hides and not new[0].prompt.attending:
        return None, None
    size = max(block.prompt.image_bucket for block in new)
    indices, visible = np.full((batch, size), -1, np.int32), np.ones((depth, batch, size), bool)
    for row, (prompt, *_) in enumerate(new):
        indices[row] = prompt.padded_image_indices(size)
        if prompt.visible is not None:
            visible[:, row, : len(prompt.image_indices)] = prompt.visible
    return indices, visible if hides else None


@functools.partial(jax.jit, donate_argnums=0)
def _write(kept: Array, targets: Array, states: Array) -> Array:
    width = states.shape[1]
    return kept.at[targets, :, :width].set(states.swapaxes(1, 2).astype(kept.dtype), mode="drop")
