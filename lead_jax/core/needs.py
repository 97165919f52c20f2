"""What a method may ask of the model beyond its logits. A simple method asks for none of it."""

from typing import Any

import numpy as np

from lead_jax.core.block import Attention, Block
from lead_jax.core.settings import Settings
from lead_jax.core.shapes import Logits, State

# {"role": ..., "content": [{"type": "text", "text": ...} or {"type": "image", "image": ...}]}
type Turn = dict[str, Any]


class Needs(Settings):
    """A method declares a need by overriding one of these. `Method` inherits them.

    A property may be overridden by a plain class attribute. A hook that is not overridden is not
    compiled in, and one that the model never calls makes `adjust` raise `InputError`.
    """

    @property
    def image_layer(self) -> int | None:
        """Whose image states `init` reads: 0 the embeddings, -1 the final norm, None none."""
        return None

    @property
    def prompt_steps(self) -> int:
        """How many of the prompt's last tokens the loop feeds, so that the hooks see them."""
        return 1

    @property
    def attends_prompt(self) -> bool:
        """Whether `attend` also runs on the positions before those, in prefill."""
        return False

    @property
    def needs_images(self) -> bool:
        """Whether a model that reads only text should refuse it."""
        return self.image_layer is not None or self.uses("weaken")

    @property
    def needs_attention(self) -> bool:
        """Whether a model with recurrent layers, which have no attention, should refuse it."""
        return False

    @property
    def image_layers(self) -> tuple[int, ...]:
        """For a model to read: the layers whose image states it must give."""
        return () if self.image_layer is None else (self.image_layer,)

    @property
    def has_weak_branch(self) -> bool:
        """For a model to read: whether it gets every row twice."""
        return self.uses("read_weak")

    @property
    def has_taps(self) -> bool:
        """For a model to read: whether it gets `Taps`."""
        return any(map(self.uses, ("attend", "tap", "tap_weak")))

    def uses(self, hook: str) -> bool:
        """For a model to read: whether one of the hooks below is overridden."""
        return getattr(type(self), hook) is not getattr(Needs, hook)

    def attend(self, state: State, attention: Attention) -> tuple[State, Attention]:
        """Reads or changes one position's attention scores, in every block and both branches.

        In prefill, each position has a state of its own. It is None at the first block, and is
        dropped after the last.
        """
        return state, attention

    def tap(self, state: State, block: Block) -> tuple[State, Block]:
        """Reads or changes what a block has made of the newest position."""
        return state, block

    def read_weak(self, state: State, logits: Logits) -> State:
        """Asks for a second, weak branch, which is fed the same inputs. These are its logits."""
        return state

    def weak_prompt(self, messages: list[Turn]) -> list[Turn]:
        """The weak branch's conversation, on the host, from a copy of the request's.

        It may drop, add or replace images and texts. An image is a path, bytes or a PIL image.
        """
        return messages

    def weaken(self, pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The weak branch's image, on the host, from normalised [patches, channels, pixels]."""
        return pixels

    def tap_weak(self, state: State, block: Block) -> tuple[State, Block]:
        """`tap`, for the weak branch.

        The image positions that it hides at the first step are also hidden while the weak
        branch's prompt is prefilled.
        """
        return state, block
