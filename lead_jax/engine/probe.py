"""One decoding step at a prompt's last token, outside the loop, to see what each block does."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from lead_jax.core.block import Attention, Block
from lead_jax.core.method import Method
from lead_jax.engine.kv_pool import KVPool
from lead_jax.engine.model_runner import ModelRunner
from lead_jax.engine.prefill import prefill
from lead_jax.inputs.prompt import Prompt
from lead_jax.models.buckets import bucket
from lead_jax.models.kv_cache import AttentionMetadata, KVCache, Reads
from lead_jax.models.layers import Params, apply
from lead_jax.models.sharding import constrain, put
from lead_jax.models.step import StepCache, step
from lead_jax.models.vlm import VisionLanguageModel


def probe(
    runner: ModelRunner,
    pool: KVPool,
    prompt: Prompt,
    field: str,
    method: Method = Method(),
    state: PyTree = (),
) -> np.ndarray:
    """This field of every `Block`, as the method's `tap_weak` leaves it."""
    prompt = dataclasses.replace(prompt, fed=1)
    (table,) = prefill(runner, pool, [prompt])
    size = bucket(len(table) + 1)
    tables, layers = np.arange(size, dtype=np.int32)[None], pool.copy_of(table, size, [table])
    pool.blocks.release(table)

    length, offset = np.array([[prompt.cached], [prompt.rope_offset]], np.int32)
    metadata = AttentionMetadata(*put((tables, length, Reads.of(tables, size)[:1])))
    image_indices = prompt.padded_image_indices(prompt.image_bucket)[None]
    cache = StepCache(KVCache(layers, metadata), *put((offset, image_indices)))
    params, token = runner.step_params(taps=True), prompt.tokens[-1:]
    return np.asarray(_run(runner.module, field, params, token, cache, method, state))


@functools.partial(jax.jit, static_argnames=("module", "field"))
def _run(
    module: VisionLanguageModel,
    field: str,
    params: Params,
    token: Array,
    cache: StepCache,
    method: Method,
    state: PyTree,
) -> Array:
    """The compiler drops the blocks that the field does not depend on."""
    found = []

    def through[View: (Attention, Block)](hook: str, view: View) -> View:
        nonlocal state
        own = jax.tree.map(lambda leaf: leaf[0], view).replace(step=jnp.int32(0))
        state, own = getattr(method, hook)(state, own)
        return jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], own)

    def hook(block: Block) -> Block:
        block = through("tap_weak", block)
        is_unset = field == "image_visible" and block.image_visible is None
        found.append(getattr(block, "image_mask" if is_unset else field)[0])
        return block

    def attend(attention: Attention) -> Attention:
        return through("attend", attention.replace(weak=True))

    x = apply(module, params, token, method="embed")[:, : module.config.hidden_size]
    step(module, params, x, cache, hook, attend if method.uses("attend") else None)
    return constrain(jnp.stack(found))
