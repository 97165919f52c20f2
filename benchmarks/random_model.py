"""A `lead_jax.Model` whose random weights are made on the device."""

import functools
from pathlib import Path

import jax
import jax.numpy as jnp
from flax import traverse_util
from shapes import LOGIT_SPREAD, count_ordinary_tokens

import lead_jax
from lead_jax.checkpoints_convert.checkpoint import Checkpoint
from lead_jax.inputs.processor import InputProcessor


@functools.partial(jax.jit, static_argnames=("shape", "is_table"))
def _uniform(key: jax.Array, shape: tuple[int, ...], is_table: bool) -> jax.Array:
    values = jax.random.randint(key, shape, -127, 128, jnp.int8)
    special = count_ordinary_tokens(shape[0])
    return values.at[special:].set(0) if is_table else values  # so that no answer ends early


def random_model(folder: Path) -> lead_jax.Model:
    checkpoint = Checkpoint(folder)
    # The head is always its own tensor: a random tied one would only repeat the last token.
    shapes = jax.eval_shape(lambda: checkpoint.backbone.init(jax.random.key(0)))
    params = {}
    for number, (path, leaf) in enumerate(traverse_util.flatten_dict(shapes, sep=".").items()):
        if "norm.weight" in path or "bias" in path:
            params[path] = jnp.full(leaf.shape, "bias" not in path, jnp.bfloat16)
            continue
        values = _uniform(jax.random.key(number, impl="rbg"), leaf.shape, path == "head")
        spread = {"head": LOGIT_SPREAD, "embedding": leaf.shape[-1] ** 0.5}.get(path, 0.5)
        scale = spread * leaf.shape[-1] ** -0.5 / 73.6
        params[path] = _widen(values, scale).block_until_ready()
    return lead_jax.Model(InputProcessor(checkpoint), traverse_util.unflatten_dict(params, sep="."))


@jax.jit
def _widen(values: jax.Array, scale: float) -> jax.Array:
    return (values * scale).astype(jnp.bfloat16)
