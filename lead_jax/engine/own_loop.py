"""Rows and a cache for a user's own call of `lead_jax.decode`. This is pure, unlike the engine."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from lead_jax.core.errors import InputError
from lead_jax.core.guard import lacks
from lead_jax.core.loop import RowState, start_row
from lead_jax.core.method import Prefill
from lead_jax.core.sampling import Sampling
from lead_jax.core.taps import attending_prompt
from lead_jax.core.vocabulary import Vocabulary
from lead_jax.methods.chain import Chain
from lead_jax.models.kv_cache import AttentionMetadata, KVCache, Reads, StateSlots, blocks_for
from lead_jax.models.layers import Params, apply
from lead_jax.models.step import StepCache
from lead_jax.models.vlm import ModelInputs, VisionLanguageModel, head


def start(
    module: VisionLanguageModel,
    params: Params,
    vocab: Vocabulary,
    inputs: ModelInputs,
    method: Chain,
    key: Array,
    max_new_tokens: int,
    samplings: Sampling,  # with a leading batch axis
    weak_inputs: ModelInputs | None,
    weak_pixels: Array | None,
) -> tuple[RowState, StepCache]:
    """`Model.start` describes it. Each row owns a run of blocks that holds all of its tokens."""
    branches = [inputs, *_weak_branch(inputs, method, key, weak_inputs, weak_pixels)]
    batch, length = np.shape(inputs.tokens)
    longest = max(np.shape(branch.tokens)[1] for branch in branches)
    pool = len(branches) * batch * blocks_for(longest + max_new_tokens)
    tables = np.arange(pool, dtype=np.int32).reshape(len(branches), batch, -1)
    dtype = params["embedding"].dtype
    layers, outputs = module.config.empty_cache(pool, dtype, states=len(branches) * batch), []
    attenders = jax.vmap(lambda: method.prompt_attenders, axis_size=batch)()
    for index, (branch, table) in enumerate(zip(branches, tables, strict=True)):
        own, empty = index * batch + jnp.arange(batch), jnp.zeros(batch, jnp.int32)
        slots = StateSlots(own, own, jnp.sum(branch.mask, axis=1) - method.prompt_steps)
        cache = KVCache(layers, AttentionMetadata(jnp.asarray(table), empty, slots=slots))
        options = {
            "hidden_states": bool(method.image_layers),
            "logits_at": np.zeros((batch, 0), int),
            "attend": attending_prompt(attenders, weak=bool(index)) if attenders else None,
        }
        outputs.append(apply(module, params, branch, cache=cache, **options))
        layers = outputs[-1].cache.layers

    def one_row(row: ModelInputs, states: PyTree, key: Array, sampling: Sampling) -> RowState:
        tokens, indices, end = row.tokens, jnp.asarray(row.image_indices), jnp.sum(row.mask)
        known = Prefill(jnp.any(indices >= 0), row.thinking, max_new_tokens, sampling=sampling)
        if method.image_layers:
            known = known._replace(
                image_states={layer: x[indices].astype(dtype) for layer, x in states.items()},
                image_mask=indices >= 0,
                head=head(params).dense(dtype),
            )
        prompt = jnp.roll(jnp.where(row.mask, tokens, -1), length - end)
        state = method.init(vocab, known)
        return start_row(method, state, vocab, prompt, key, max_new_tokens, sampling)

    states = {layer: outputs[0].hidden_states[layer] for layer in method.image_layers}
    by_row = inputs.replace(pixels=None, layouts=())
    rows = jax.vmap(one_row)(by_row, states, jax.random.split(key, batch), samplings)
    widest = max(np.shape(branch.image_indices)[1] for branch in branches)
    places = (_places(branch, method.prompt_steps, widest) for branch in branches)
    lengths, offsets, image = map(jnp.concatenate, zip(*places, strict=True))
    joined = tables.reshape(len(lengths), -1)
    metadata = AttentionMetadata(jnp.asarray(joined), lengths, Reads.of(joined, pool)[:1])
    return rows, StepCache(KVCache(layers, metadata), offsets, image)


def _places(inputs: ModelInputs, fed: int, image_positions: int) -> tuple[Array, Array, Array]:
    """Each row's cached length, its rotary offset, and its image's indices."""
    last = jnp.sum(inputs.mask, axis=1) - 1
    offsets = jnp.asarray(inputs.positions)[jnp.arange(len(last)), last, 0] - last
    padding = (0, 0), (0, image_positions - np.shape(inputs.image_indices)[1])
    return last + 1 - fed, offsets, jnp.pad(inputs.image_indices, padding, constant_values=-1)


def _weak_branch(
    inputs: ModelInputs, method: Chain, key: Array, own: ModelInputs | None, pixels: Array | None
) -> list[ModelInputs]:
    """Its inputs, if the method has one."""
    if method.uses("tap_weak"):
        raise InputError("a method with tap_weak, such as sid, runs through ask or generate only")
    if not method.has_weak_branch:
        if own is not None or pixels is not None:
            raise InputError("weak_inputs and weak_pixels go with a method that has a weak branch")
        return []
    for part in method.methods if own is None else ():
        if part.uses("weak_prompt"):
            raise lacks(part, "weak_inputs=model.prepare(...) of its weak branch's prompt")
    own = inputs if own is None else own
    if np.shape(own.tokens)[0] != np.shape(inputs.tokens)[0]:
        raise InputError("weak_inputs need one row for each row of the inputs")
    if pixels is None and method.uses("weaken") and own.image_shapes:
        pixels = _weakened(own, method, key)
    return [own if pixels is None else own.replace(pixels=pixels)]


def _weakened(inputs: ModelInputs, method: Chain, key: Array) -> Array:
    """`Method.weaken` is NumPy code, so it runs on the host, for one tile at a time."""
    ends = np.cumsum([patches for tiles, patches in inputs.image_shapes for _ in range(tiles)])

    def on_host(*arguments: PyTree) -> np.ndarray:
        method, pixels, seed = jax.device_get(arguments)
        rng, tiles = np.random.default_rng(seed), np.split(pixels, ends[:-1])
        return np.concatenate([method.weaken(tile, rng) for tile in tiles], dtype=np.float32)

    shape = jax.ShapeDtypeStruct(np.shape(inputs.pixels), np.float32)
    arguments = jax.lax.stop_gradient(method), inputs.pixels, jax.random.bits(key, (4,))
    return jax.pure_callback(on_host, shape, *arguments, vmap_method="sequential")
