"""Several methods as one."""

import functools
from collections.abc import Mapping
from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array

from lead_jax.core.block import Attention, Block
from lead_jax.core.control import Controller
from lead_jax.core.errors import InputError
from lead_jax.core.method import Adjusted, Method, Output, Prefill
from lead_jax.core.shapes import Info, Logits, State, Token
from lead_jax.core.vocabulary import Vocabulary
from lead_jax.methods.plain import Plain

States = tuple[State, ...]

# What each hook may change, and the value that changes nothing where it was unset before.
_WRITTEN: Mapping[str, Mapping[str, Any]] = {
    "attend": {"scores": None},
    "tap": {"output": None, "image_bias": 0, "image_visible": True},
    "tap_weak": {"output": None, "image_bias": 0},  # it hides from the whole prompt in any case
}


class Chain(Method, guarded=False):
    """Made by `chain`. Its state holds one state for each method."""

    methods: tuple[Method, ...]

    def uses(self, hook: str) -> bool:
        return any(method.uses(hook) for method in self.methods)

    @property
    def controller(self) -> Controller | None:
        return self.methods[0] if isinstance(self.methods[0], Controller) else None

    @property
    def prompt_attenders(self) -> tuple[Method, ...]:
        """The methods whose `attend` runs in prefill."""
        return tuple(x for x in self.methods if x.attends_prompt and x.uses("attend"))

    @property
    def attends_prompt(self) -> bool:
        return bool(self.prompt_attenders)

    @property
    def image_layer(self) -> int | None:
        return self.image_layers[0] if len(self.image_layers) == 1 else None

    @property
    def image_layers(self) -> tuple[int, ...]:
        return tuple(sorted({layer for method in self.methods for layer in method.image_layers}))

    @property
    def default_new_tokens(self) -> int:
        return max(method.default_new_tokens for method in self.methods)

    @property
    def default_sampling(self) -> Mapping[str, float]:
        return {name: x for method in self.methods for name, x in method.default_sampling.items()}

    @property
    def prompt_steps(self) -> int:
        return max(method.prompt_steps for method in self.methods)

    def check(self, depth: int, width: int) -> None:
        for method in self.methods:
            method.check(depth, width)

    def init(self, vocab: Vocabulary, prefill: Prefill = Prefill()) -> States:
        def own(method: Method) -> Prefill:
            if not isinstance(prefill.image_states, Mapping):
                return prefill
            return prefill._replace(image_states=prefill.image_states.get(method.image_layer))

        if len(self.image_layers) > 1 and not isinstance(prefill.image_states, Mapping):
            raise InputError(f"this chain needs image_states by layer, for {self.image_layers}")
        return tuple(method.init(vocab, own(method)) for method in self.methods)

    def adjust(self, state: States, vocab: Vocabulary, logits: Logits) -> tuple[States, Adjusted]:
        states, infos = [], []
        for method, own in zip(self.methods, state, strict=True):
            own, (logits, info) = method.adjust(own, vocab, logits)
            states.append(own)
            infos.append(info)
        return tuple(states), Adjusted(logits, tuple(infos))

    def step(
        self, state: States, vocab: Vocabulary, logits: Logits, token: Token
    ) -> tuple[States, Output]:
        index = next(i for i, method in enumerate(self.methods) if _chooses_input(method))
        own, output = self.methods[index].step(state[index], vocab, logits, token)
        states = (
            own if i == index else method.observe(state[i], output.token)
            for i, method in enumerate(self.methods)
        )
        return tuple(states), output

    def observe(self, state: States, token: Token) -> States:
        return tuple(x.observe(own, token) for x, own in zip(self.methods, state, strict=True))

    def describe_step(self, state: States, vocab: Vocabulary, logits: Logits, token: Token) -> Info:
        pairs = zip(self.methods, state, strict=True)
        return tuple(method.describe_step(own, vocab, logits, token) for method, own in pairs)

    def read_weak(self, state: States, logits: Logits) -> States:
        return tuple(x.read_weak(own, logits) for x, own in zip(self.methods, state, strict=True))

    def _in_turn[View: (Attention, Block)](
        self, hook: str, state: States, view: View
    ) -> tuple[States, View]:
        states = [*state]
        for index, method in enumerate(self.methods):
            states[index], changed = getattr(method, hook)(state[index], view)
            sees_all = hook == "attend" and method.attends_prompt
            if view.step is not None and method.prompt_steps < self.prompt_steps and not sees_all:
                # Alone, it would not see the prompt tokens that are fed for another's sake.
                changed = _only_if(view.step > -method.prompt_steps, hook, changed, view)
            view = changed
        return tuple(states), view

    def _of_weak_branch(self, hook: str, *arguments: Any) -> Any:
        owner = next((method for method in self.methods if method.uses(hook)), Method())
        return getattr(owner, hook)(*arguments)

    attend: ClassVar[Any] = functools.partialmethod(_in_turn, "attend")
    tap: ClassVar[Any] = functools.partialmethod(_in_turn, "tap")
    tap_weak: ClassVar[Any] = functools.partialmethod(_in_turn, "tap_weak")
    weak_prompt: ClassVar[Any] = functools.partialmethod(_of_weak_branch, "weak_prompt")
    weaken: ClassVar[Any] = functools.partialmethod(_of_weak_branch, "weaken")


def chain(*methods: Method) -> Chain:
    """Joins methods into one.

    Args:
        methods: they adjust the logits from left to right. At most one may choose the next input
            (`Plain` does, if none does), and at most one may have a weak branch. One
            `Controller` may stand anywhere: it is moved to the front, so that no other method
            weighs a barred token.

    Returns:
        A method whose state holds one state for each.
    """
    for method in methods:
        if not isinstance(method, Method):
            raise InputError(f"{method!r} is not a method; pass an instance, such as Lead()")
    flat = [part for m in methods for part in (m.methods if isinstance(m, Chain) else [m])]
    inputs = [type(method).__name__ for method in flat if _chooses_input(method)]
    if len(inputs) > 1:
        raise InputError(f"{' and '.join(inputs)} each choose the next input; a chain takes one")
    branches = [type(method).__name__ for method in flat if method.has_weak_branch]
    if len(branches) > 1:
        raise InputError(f"{' and '.join(branches)} each need a weak branch; a chain has one")
    if len(controllers := [type(x).__name__ for x in flat if isinstance(x, Controller)]) > 1:
        raise InputError(f"{' and '.join(controllers)} are both controllers; a chain takes one")
    flat.sort(key=lambda method: not isinstance(method, Controller))
    return Chain(methods=tuple(flat) if inputs else (*flat, Plain()))


def _chooses_input(method: Method) -> bool:
    return type(method).step is not Method.step


def _only_if[View: (Attention, Block)](
    applies: Array, hook: str, changed: View, before: View
) -> View:
    kept = {}
    for name, default in _WRITTEN[hook].items():
        new, old = getattr(changed, name), getattr(before, name)
        if new is not old:
            kept[name] = jnp.where(applies, *(default if x is None else x for x in (new, old)))
    return changed.replace(**kept)
