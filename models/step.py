"""One decoding step, in the form that `lead_jax.decode` takes."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from lead_jax.core.block import Attention, Block
from lead_jax.core.taps import Taps
from lead_jax.models.config import DecoderConfig
from lead_jax.models.decoder import Attend, Hook
from lead_jax.models.kv_cache import KVCache
from lead_jax.models.layers import Params, apply
from lead_jax.models.projection import Matrix, project_folded
from lead_jax.models.vlm import VisionLanguageModel, head

_BY_POSITION = ("output", "input", "ffn_input", "ffn_output", "image_attention")


class StepCache(NamedTuple):
    """All that the model carries from one step to the next.

    Attributes:
        rope_offset: a new token's rotary position, less its index. An image has fewer positions
            than tokens.
        image_indices: of the image's tokens in each row, padded with -1; only for taps.
    """

    kv: KVCache
    rope_offset: Int[Array, " rows"]
    image_indices: Int[Array, "rows positions"] | None = None


@dataclasses.dataclass(frozen=True)
class Forward:
    """`forward` with its model, for a `jax.tree_util.Partial` that equal models share."""

    module: VisionLanguageModel

    def __call__(self, params: Params, *arguments: Any) -> tuple[Any, ...]:
        return _compiled_forward(self.module, params, *arguments)


def forward(
    module: VisionLanguageModel,
    params: Params,
    x: Float[Array, "rows hidden"],
    cache: StepCache,
    taps: Taps | None = None,
) -> tuple[Any, ...]:
    """The logits and the cache, and then `taps`, if they were given."""
    if taps is None:
        return step(module, params, x, cache)

    latest = taps

    def through[View](call: Callable[[Taps, View], tuple[Taps, View]], view: View) -> View:
        nonlocal latest
        latest, view = call(latest, view)
        return view

    hook, attend = (functools.partial(through, call) for call in (Taps.after, Taps.attend))
    found = step(module, params, x, cache, hook, attend if taps.method.uses("attend") else None)
    return *found, latest


_compiled_forward = jax.jit(forward, static_argnames="module")


def step(
    module: VisionLanguageModel,
    params: Params,
    x: Array,
    cache: StepCache,
    hook: Hook | None = None,
    attend: Attend | None = None,
) -> tuple[Float[Array, "rows vocab"], StepCache]:
    """The hooks get one position for each row. `hook` needs `up_magnitudes` in `params`."""
    norm = module.config.norm(parent=None)

    def by_row(block: Block) -> Block:
        assert hook is not None
        block = block.replace(
            **jax.tree.map(lambda x: x[:, 0], {x: getattr(block, x) for x in _BY_POSITION}),
            up_magnitude=jnp.full(len(x), params["up_magnitudes"][block.index]),
            norm=functools.partial(apply, norm, params["decoder"]["norm"]),
            head=lambda states: project_folded(states, head(params)),
        )
        block = hook(block)
        return block.replace(output=block.output[:, None])

    def attend_by_row(attention: Attention) -> Attention:
        assert attend is not None
        changed = attend(jax.tree.map(lambda leaf: leaf[:, 0], attention))
        return attention.replace(scores=changed.scores[:, None])

    positions = _positions(cache, 1)
    hooks: dict[str, Any] = {"hook": hook and by_row, "attend": attend and attend_by_row}
    hooks["image_indices"] = cache.image_indices if hook else None
    states, kv = apply(module, params, x[:, None], positions, cache.kv, method="decode", **hooks)
    return apply(module, params, states[:, 0], method="logits"), cache._replace(kv=kv)


def several_steps(
    module: VisionLanguageModel,
    params: Params,
    x: Float[Array, "rows new hidden"],
    cache: StepCache,
) -> tuple[Float[Array, "rows new vocab"], StepCache]:
    """In one pass, for inputs that are known beforehand."""
    states, kv = apply(module, params, x, _positions(cache, x.shape[1]), cache.kv, method="decode")
    return apply(module, params, states, method="logits"), cache._replace(kv=kv)


def _positions(cache: StepCache, new: int) -> Int[Array, "rows new 3"]:
    first = cache.kv.metadata.lengths + cache.rope_offset
    return jnp.tile((first[:, None] + jnp.arange(new))[..., None], 3)


def up_magnitudes(config: DecoderConfig, params: Params) -> Array:
    """For each block, the mean absolute weight of the FFN's up projection."""
    fused = (params["decoder"][f"blocks_{i}"]["mlp"]["gate_up"] for i in range(config.num_layers))
    return jnp.stack([_up_magnitude(Matrix(x["weight"], x.get("weight_scale"))) for x in fused])


@jax.jit
def _up_magnitude(gate_up: Matrix) -> Array:
    return jnp.abs(gate_up.dense(jnp.float32)[1]).mean(dtype=jnp.float32)
