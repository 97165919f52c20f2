"""What a method sees of a model's block, and may change."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any, Self

import jax
from jaxtyping import Array, Bool, Float, Int

from lead_jax.core import guard


def _static(default: Any) -> Any:
    return dataclasses.field(default=default, metadata={"static": True})


def _optional(static: bool = False) -> Any:
    """None unless the model fills it in. A method that reads it then fails by name."""
    return dataclasses.field(default=None, metadata={"static": static, "optional": True})


class _View:
    """A frozen dataclass and pytree, of which a model need not fill in every field."""

    __dataclass_fields__: Any

    def __init_subclass__(cls) -> None:
        def flatten(self: _View) -> tuple[list[Any], tuple[Any, ...]]:
            traced, fixed = (map(vars(self).get, cls._names(static)) for static in (False, True))
            return [*traced], tuple(fixed)

        def unflatten(fixed: tuple[Any, ...], traced: Iterable[Any]) -> _View:
            names = cls._names(static=False) + cls._names(static=True)
            return cls(**dict(zip(names, (*traced, *fixed), strict=True)))

        jax.tree_util.register_pytree_node(cls, flatten, unflatten)

    @classmethod
    def _names(cls, static: bool) -> list[str]:
        fields = cls.__dataclass_fields__.items()
        return [name for name, field in fields if field.metadata.get("static", False) == static]

    def __getattribute__(self, name: str) -> Any:
        value, method = super().__getattribute__(name), guard.running.get()
        field = type(self).__dataclass_fields__.get(name)
        if value is None and method and field and field.metadata.get("optional"):
            raise guard.lacks(method, f"a model that fills in {type(self).__name__}.{name}")
        return value

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        return type(self)(**vars(self) | changes)


@dataclasses.dataclass(frozen=True)
class Attention(_View):
    """One block's attention scores, before the softmax.

    A method's `attend` gets those of one position, so `...` below is empty there. The model reads
    back `scores`.

    Attributes:
        scores: for each head, on each position of the row. Those past this one are padding: they
            hold -1e30, and stay unseen whatever is written there. -inf hides a position.
        is_image: True on the image tokens.
        position: the index of this position in the row.
        step: 0 at the prompt's last token, and below 0 at the ones before it.
        index: of the block, from 0.
        depth: the number of blocks.
        weak: whether this is the weak branch.
    """

    scores: Float[Array, "... heads keys"]
    is_image: Bool[Array, "... keys"] = _optional()
    position: Int[Array, "..."] = _optional()
    step: Int[Array, "..."] | None = None
    index: int = _static(0)
    depth: int = _static(1)
    weak: bool = _static(False)


@dataclasses.dataclass(frozen=True)
class Block(_View):
    """One decoder block's work. A model fills in what its methods need.

    A method's `tap` gets one row at its newest position, so `...` below is empty there. The model
    reads back `output`, `image_visible` and `image_bias`.

    Attributes:
        output: the residual stream after the block.
        input: the residual stream before it.
        ffn_input: after the norm.
        ffn_output: which is part of `output`.
        up_magnitude: the mean absolute weight of the FFN's up projection.
        image_attention: on each image position, as a mean over heads; 0 on padding.
        image_mask: False on padding.
        image_visible: which image positions later blocks see; None is all.
        image_bias: added to the next block's attention scores on the image. What `tap` sets holds
            in both branches, unless `tap_weak` sets another.
        step: 0 at the prompt's last token, and below 0 at the ones before it.
        index: of the block, from 0.
        depth: the number of blocks.
        tied: whether the head is the input table.
        norm: the final one.
        head: from states [n, hidden] to logits [n, vocab].
    """

    output: Float[Array, "... hidden"]
    input: Float[Array, "... hidden"] = _optional()
    ffn_input: Float[Array, "... hidden"] = _optional()
    ffn_output: Float[Array, "... hidden"] = _optional()
    up_magnitude: Float[Array, "..."] = _optional()
    image_attention: Float[Array, "... positions"] = _optional()
    image_mask: Bool[Array, "... positions"] = _optional()
    image_visible: Bool[Array, "... positions"] | None = None
    image_bias: Float[Array, "..."] | None = None
    step: Int[Array, "..."] | None = None
    index: int = _static(0)
    depth: int = _static(1)
    tied: bool = _static(False)
    norm: Callable[[Array], Array] = _optional(static=True)
    head: Callable[[Array], Array] = _optional(static=True)
