"""Makes a method fail by name, in any sampler, when the model has not given it what it needs.

A hook that is never called cannot complain. So each call from the model is noted on the state,
where it is known while tracing, and `adjust` checks the notes. The hooks never see them.
The same wrappers validate what each hook returns.
"""

import contextvars
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax

from lead_jax.core.errors import InputError
from lead_jax.core.hook_results import validate_result
from lead_jax.core.shapes import State

_FROM_THE_MODEL = {
    "attend": "a model that calls taps.attend on each block's attention scores",
    "tap": "a model that calls its tap after each block",
    "tap_weak": "a model that calls its tap after each block, in both branches",
    "read_weak": "state = method.read_weak(state, weak_logits) before adjust",
}
_FROM_THE_SAMPLER = ("adjust", "step", "observe", "describe_step")

running = contextvars.ContextVar[Any]("the method whose hook runs", default=None)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Noted:
    state: State
    called: frozenset[str] = dataclasses.field(metadata={"static": True})


def guard(kind: type, defaults: type) -> None:
    """Wraps those hooks of a method's class that are not wrapped yet, nor among the `defaults`."""
    for name in ("init", "weaken", *_FROM_THE_MODEL, *_FROM_THE_SAMPLER):
        hook = getattr(kind, name)
        if hook is not getattr(defaults, name, None) and not hasattr(hook, "is_guarded"):
            wrappers = {"init": _checking_prefill, "weaken": _wrap_weaken}
            guarded = wrappers[name](hook) if name in wrappers else _noting(name, hook)
            guarded.is_guarded = True
            setattr(kind, name, guarded)


def lacks(method: Any, what: str) -> InputError:
    return InputError(f"{type(method).__name__} needs {what}")


def _checking_prefill(init: Callable[..., State]) -> Any:
    @functools.wraps(init)
    def guarded(method: Any, vocab: Any, *given: Any, **named: Any) -> State:
        prefill = given[0] if given else named.get("prefill")
        if method.image_layer is not None and (prefill is None or prefill.image_states is None):
            raise lacks(method, "Prefill(image_states=...)")
        return init(method, vocab, *given, **named)

    return guarded


def _wrap_weaken(weaken: Callable[..., Any]) -> Any:
    @functools.wraps(weaken)
    def guarded(method: Any, pixels: Any, rng: Any) -> Any:
        return validate_result(method, "weaken", weaken(method, pixels, rng), [pixels])

    return guarded


def _noting(name: str, hook: Callable[..., Any]) -> Any:
    @functools.wraps(hook)
    def guarded(method: Any, state: State, *given: Any, **named: Any) -> Any:
        if running.get() is method:  # a call through `self` or `super()`
            return hook(method, state, *given, **named)
        noted = state if isinstance(state, _Noted) else _Noted(state, frozenset())
        for needed, source in _FROM_THE_MODEL.items() if name == "adjust" else ():
            if method.uses(needed) and needed not in noted.called:
                raise lacks(method, source)
        token = running.set(method)
        try:
            result = hook(method, noted.state, *given, **named)
        finally:
            running.reset(token)
        validate_result(method, name, result, [noted.state, *given])
        if name in _FROM_THE_SAMPLER:
            return result
        if name == "read_weak":
            return _Noted(result, noted.called | {name})
        return _Noted(result[0], noted.called | {name}), result[1]

    return guarded
