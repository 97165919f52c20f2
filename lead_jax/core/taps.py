"""What stands between a model's blocks and the methods of a batch."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from lead_jax.core.block import Attention, Block
from lead_jax.core.method import Method
from lead_jax.core.shapes import State


class Taps(NamedTuple):
    """The methods of a batch, for a model to call in each block. It returns the last `Taps`.

    What it shows them has the rows on a leading axis, and the weak branch's after the others.
    """

    method: Method  # of every row
    state: State
    step: Int[Array, " rows"] | None = None

    def attend(self, attention: Attention) -> tuple[Taps, Attention]:
        """Shows one block's attention scores to every row's method, if it has `attend`.

        Returns:
            The taps to go on with, and the scores as the methods have changed them.
        """
        taps, scores = self, []
        for index, own in enumerate(self._branches(attention)):
            taps, own = taps._call("attend", own.replace(weak=bool(index)))
            scores.append(own.scores)
        return taps, attention.replace(scores=jnp.concatenate(scores))

    def after(self, block: Block) -> tuple[Taps, Block]:
        """Shows one block's work to every row's method.

        Returns:
            The taps for the next block, and the block as the methods have changed it.
        """
        main, *others = self._branches(block)
        taps, main = self._call("tap", main)
        if not others:
            return taps, main
        taps, weak = taps._call("tap_weak", others[0].replace(image_bias=main.image_bias))
        return taps, block.replace(
            output=jnp.concatenate([main.output, weak.output]),
            image_visible=_joined(main.image_visible, weak.image_visible, neutral=True),
            image_bias=_joined(main.image_bias, weak.image_bias, neutral=0),
        )

    def _branches[View: (Attention, Block)](self, view: View) -> list[View]:
        if not self.method.has_weak_branch:
            return [view.replace(step=self.step)]
        rows = len(jax.tree.leaves(view)[0]) // 2
        halves = (operator.itemgetter(half) for half in (slice(rows), slice(rows, None)))
        return [jax.tree.map(half, view).replace(step=self.step) for half in halves]

    def _call[View](self, hook: str, view: View) -> tuple[Taps, View]:
        if not self.method.uses(hook):
            return self, view
        state, view = jax.vmap(calling(hook))(self.method, self.state, view)
        return self._replace(state=state), view


def calling(hook: str) -> Callable[..., Any]:
    """A hook as a function of its method, for `vmap` over a batch's methods."""
    return lambda method, *arguments: getattr(method, hook)(*arguments)


def attending_prompt(methods: Sequence[Method], weak: bool) -> Callable[[Attention], Attention]:
    """For one prefill, whose `Attention` has the axes [rows, positions]. `methods` have rows."""
    states: list[State] = [None] * len(methods)

    def attend(attention: Attention) -> Attention:
        attention = attention.replace(weak=weak)
        for index, method in enumerate(methods):
            states[index], attention = _attend_everywhere(method, states[index], attention)
        return attention

    return attend


@jax.jit
@jax.vmap
@functools.partial(jax.vmap, in_axes=(None, 0, 0))
def _attend_everywhere(
    method: Method, state: State, attention: Attention
) -> tuple[State, Attention]:
    return method.attend(state, attention.replace(step=jnp.int32(-1)))


def _joined(main: Array | None, weak: Array | None, neutral: float) -> Array | None:
    """Both branches' values, with `neutral` for a branch that has set none."""
    given = weak if main is None else main
    if given is None:
        return None
    return jnp.concatenate(
        [jnp.full_like(given, neutral) if x is None else x for x in (main, weak)]
    )
