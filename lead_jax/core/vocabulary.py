"""Everything that a method needs to know about a model's tokens."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from lead_jax.core.detokenizer import Detokenizer
from lead_jax.core.errors import InputError
from lead_jax.core.numerics import matmul
from lead_jax.core.thinking import Automaton, Markers

# The core's one import upwards: tokenizers and their names are known to `inputs` alone.
lazy from lead_jax.inputs.tokenizer import detokenizer_of, find_image_markers


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Vocabulary:
    """A pytree: pass it to jitted functions as an argument, so the table is not baked in."""

    table: Float[Array, "vocab hidden"]  # the input embeddings
    automaton: Automaton
    detokenizer: Detokenizer = dataclasses.field(metadata={"static": True})
    markers: Markers = dataclasses.field(metadata={"static": True})
    image_markers: tuple[int, ...] = dataclasses.field(metadata={"static": True})
    end_tokens: tuple[int, ...] = dataclasses.field(metadata={"static": True})
    head: Float[Array, "vocab hidden"] | None = None  # the output embeddings, if not `table`
    head_scale: Float[Array, " vocab"] | None = None  # if `head` is in int8

    @classmethod
    def from_tokenizer(
        cls,
        tokenizer: Any,
        table: Float[ArrayLike, "vocab hidden"],
        *,
        markers: Markers = Markers(),
        image_markers: Sequence[int] | None = None,
        end_tokens: Sequence[int] | None = None,
    ) -> Vocabulary:
        """Builds one from a Hugging Face tokenizer.

        Args:
            tokenizer: byte-level or SentencePiece.
            table: the model's input embeddings.
            markers: the texts that open and close the thinking.
            image_markers: the ids before, inside and after an image. Those of the supported
                families are found by name.
            end_tokens: the ids that end an answer; by default, the tokenizer's own.

        Returns:
            The vocabulary, with its thinking automaton built.
        """
        if image_markers is None:
            image_markers = find_image_markers(tokenizer)
        if end_tokens is None:
            end_tokens = [] if tokenizer.eos_token_id is None else [tokenizer.eos_token_id]
        detokenizer = detokenizer_of(tokenizer)
        return cls._build(detokenizer, table, markers, image_markers, end_tokens)

    @classmethod
    def from_pieces(
        cls,
        pieces: Sequence[str | bytes],
        table: Float[ArrayLike, "vocab hidden"],
        *,
        markers: Markers = Markers(),
        image_markers: Sequence[int] = (),
        end_tokens: Sequence[int] = (),
    ) -> Vocabulary:
        """As `from_tokenizer`, with `pieces`, the text of each token, for the tokenizer."""
        return cls._build(
            Detokenizer.from_pieces(pieces), table, markers, image_markers, end_tokens
        )

    @classmethod
    def _build(
        cls,
        detokenizer: Detokenizer,
        table: ArrayLike,
        markers: Markers,
        image_markers: Sequence[int],
        end_tokens: Sequence[int],
    ) -> Vocabulary:
        table = jnp.asarray(table)
        if table.ndim != 2 or len(table) <= max((0, *image_markers, *end_tokens)):
            raise InputError(f"an embedding table of shape {table.shape} lacks rows for its tokens")
        automaton = Automaton.build(detokenizer.pieces[: len(table)], markers)
        return cls(table, automaton, detokenizer, markers, tuple(image_markers), tuple(end_tokens))

    def encode(self, text: str) -> Sequence[int]:
        """The ids of `text`. Runs on the host, so under `jit` it runs once, while tracing."""
        return self.detokenizer.encode(text)

    def closing_tokens(self, text: str) -> Sequence[int]:
        """The ids of a closing text, in which `</think>` stands for this model's own marker."""
        return self.encode(text.replace("</think>", self.markers.closing[0]))

    def has_token(self, rows: int) -> Array:
        """For each of that many rows, whether it stands for a token: tables are often padded."""
        return jnp.arange(rows) < len(self.detokenizer.pieces)

    def mask(self, logits: Float[Array, "... vocab"]) -> Float[Array, "... vocab"]:
        """Float32 logits, with -inf for the table's rows that have no token."""
        return jnp.where(self.has_token(logits.shape[-1]), logits.astype(jnp.float32), -jnp.inf)

    def embed(self, tokens: ArrayLike | Sequence[int]) -> Float[Array, "... hidden"]:
        """The float32 input embeddings of `tokens`."""
        return self.table[jnp.asarray(tokens)].astype(jnp.float32)

    def output_embedding(self, token: Array) -> Array:
        if self.head is None:
            return self.embed(token)
        scale = 1 if self.head_scale is None else self.head_scale[token]
        return self.head[token].astype(jnp.float32) * scale

    def mix(self, weights: Float[Array, "... vocab"]) -> Float[Array, "... hidden"]:
        """The weighted sum of all embeddings."""
        return matmul("...v,vd->...d", weights, self.table)


def is_among(token: Array, ids: Sequence[int]) -> Array:
    return jnp.any(token == jnp.array(ids, jnp.int32))
