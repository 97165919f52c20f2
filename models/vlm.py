"""The whole model as one Flax module: from pixels and tokens to logits."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PyTree, Shaped

from lead_jax.core.block import Block
from lead_jax.models.buckets import bucket
from lead_jax.models.config import DecoderConfig
from lead_jax.models.decoder import Attend, Decoder, Hook, States
from lead_jax.models.kv_cache import KVCache
from lead_jax.models.projection import Matrix, project
from lead_jax.models.sharding import constrain

_MOST_LOGITS = 256  # positions whose logits are held at once


class ModelInputs(struct.PyTreeNode):
    """A batch of prompts with their answers, padded on the right. `Model.prepare` makes it.

    Attributes:
        tokens: the prompt, then the answer.
        mask: False on padding.
        answer_mask: True on the answer's tokens.
        positions: the rotary time, height and width of each token.
        pixels: the patches of every image in turn, normalised as the model's processor does it.
        image_slots: for an image token, its index among all images' embeddings; else -1.
        image_indices: where each row's image tokens are, padded with -1.
        layouts: for each image, what its tower needs to know beside the pixels.
        thinking: the automaton's node after the last token, for `Prefill`.
        is_thinking_on: selects the profile's sampling in `Model.start`.
        image_shapes: for each image, its number of tiles and the patches in each.
    """

    tokens: Int[ArrayLike, "batch length"]
    mask: Bool[ArrayLike, "batch length"]
    answer_mask: Bool[ArrayLike, "batch length"]
    positions: Int[ArrayLike, "batch length 3"]
    pixels: Float[ArrayLike, "patches channels pixels"]
    image_slots: Int[ArrayLike, "batch length"]
    image_indices: Int[ArrayLike, "batch positions"]
    layouts: tuple[Any, ...]
    thinking: Int[ArrayLike, " batch"]
    is_thinking_on: Bool[ArrayLike, " batch"]
    image_shapes: tuple[tuple[int, int], ...] = struct.field(pytree_node=False)


class ModelOutput(NamedTuple):
    """Position i predicts token i + 1.

    Attributes:
        logits: in float32.
        hidden_states: if asked for, one more than there are blocks, as transformers numbers
            them: the embeddings, each block's output but the last's, and the final norm's.
        cache: if one was given, with the tokens in it.
    """

    logits: Float[Array, "batch length vocab"]
    hidden_states: tuple[States, ...] | None = None
    cache: KVCache | None = None


class VisionLanguageModel(nn.Module):
    """The tower, the embedding table, the decoder and the head."""

    config: DecoderConfig
    tower: Any  # from patches and a layout to [tiles * tokens, image_levels * hidden]; or None

    def setup(self) -> None:
        self.decoder = Decoder(self.config)
        if self.is_initializing():
            shape = self.config.vocab_size, self.config.hidden_size
            for name in ["embedding"] if self.config.tied else ["embedding", "head"]:
                self.param(name, nn.initializers.normal(shape[1] ** -0.5), shape)

    def __call__(
        self,
        inputs: ModelInputs,
        *,
        hidden_states: bool = False,
        logits_at: Int[ArrayLike, "batch some"] | None = None,
        hook: Hook | None = None,
        attend: Attend | None = None,
        cache: KVCache | None = None,
    ) -> ModelOutput:
        """Teacher forcing. `Model.apply` describes the arguments."""
        x = self._embed_all(inputs)
        states: list[States] = []

        def after_block(block: Block) -> Block:
            block = hook(block) if hook else block
            if hidden_states:
                states.extend([block.output] if states else [block.input, block.output])
            return block

        indices = inputs.image_indices if hook or attend else None
        hooks = {"hook": after_block, "attend": attend, "image_indices": indices}
        x, cache = self.decode(x, inputs.positions, cache, **hooks)
        hidden = (*states[:-1], x) if states else None
        if logits_at is not None:
            x = jnp.take_along_axis(x, jnp.expand_dims(logits_at, -1), axis=1)
        return ModelOutput(self.logits(x), hidden, cache)

    def log_probabilities(self, inputs: ModelInputs, start: int, stop: int) -> np.ndarray:
        """Of the first row's tokens from `start` to `stop`. The head reads a few at a time."""
        x, _ = self.decode(self._embed_all(inputs), inputs.positions)
        at = np.minimum(start + np.arange(bucket(stop - start, least=16)), stop - 1)
        matrix, tokens = head(self.variables["params"]), np.asarray(inputs.tokens)[0]
        parts = np.split(at, max(len(at) // _MOST_LOGITS, 1))
        found = [_log_probabilities(x, matrix, part - 1, tokens[part]) for part in parts]
        return np.concatenate(found)[: stop - start]

    def encode(
        self, patches: Shaped[ArrayLike, "tiles patches channels pixels"], layout: PyTree
    ) -> Float[Array, "tiles*tokens levels*hidden"]:
        """The embeddings of images, or of their tiles, that have the same number of patches."""
        return self.tower(patches, layout)

    def embed(self, tokens: ArrayLike) -> Float[Array, "... levels*hidden"]:
        """The tokens' embeddings, beside zeros for the deeper levels that only an image has."""
        return _embed(self.get_variable("params", "embedding"), tokens, self.config.image_levels)

    def decode(
        self, x: Array, positions: ArrayLike, cache: KVCache | None = None, **options: Any
    ) -> tuple[States, KVCache | None]:
        """The `Decoder`. `x` may hold deeper levels, as from `embed`."""
        levels = x.shape[-1] // self.config.hidden_size
        x, *deep = jnp.split(x, levels, axis=-1) if levels > 1 else [x]
        return self.decoder(x, positions, cache, deep=deep, **options)

    def logits(self, x: Float[Array, "... hidden"]) -> Float[Array, "... vocab"]:
        y = project(x.reshape(-1, x.shape[-1]), head(self.variables["params"]))
        return y.reshape(*x.shape[:-1], self.config.vocab_size)

    def _embed_all(self, inputs: ModelInputs) -> Array:
        x = self.embed(inputs.tokens)
        if not inputs.image_shapes:
            return x
        ends = np.cumsum([tiles * patches for tiles, patches in inputs.image_shapes])
        images, encoded = jnp.split(inputs.pixels, ends[:-1]), []
        for pixels, shape, layout in zip(images, inputs.image_shapes, inputs.layouts, strict=True):
            encoded.append(self.encode(pixels.reshape(*shape, *pixels.shape[1:]), layout))
        return place_image(x, jnp.concatenate(encoded), inputs.image_slots)


def head(params: Mapping[str, Any]) -> Matrix:
    """The output embeddings. Models that tie them to the input's have no `head`."""
    weight = params["head" if "head" in params else "embedding"]
    return Matrix(weight, params.get("head_scale"))


@jax.jit
def place_image(x: Array, embeddings: Array, slots: Array) -> Array:
    """`x`, with `embeddings[slot]` wherever a position's slot is not -1."""
    return constrain(jnp.where(slots[..., None] < 0, x, embeddings[slots].astype(x.dtype)))


@jax.jit
def _log_probabilities(x: States, head: Matrix, at: Array, tokens: Array) -> Array:
    return jax.nn.log_softmax(project(x[0, at], head))[jnp.arange(len(at)), tokens]


@functools.partial(jax.jit, static_argnames="levels")
def _embed(table: Array, tokens: Array, levels: int) -> Array:
    x = table[tokens].astype(jnp.float32)
    return constrain(jnp.concatenate([x, *[jnp.zeros_like(x)] * (levels - 1)], axis=-1))
