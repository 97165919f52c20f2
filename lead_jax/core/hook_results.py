"""Validates the structure of what a method's hooks return."""

from collections.abc import Sequence
from typing import Any

import jax

from lead_jax.core.errors import InputError
from lead_jax.core.shapes import Info, State


def validate_result(method: Any, hook: str, result: Any, arguments: Sequence[Any]) -> Any:
    """Return `result`, or raise an `InputError` that names the structure `hook` must return.

    Args:
        method: the owner of the hook.
        hook: the hook's name.
        result: its return value.
        arguments: its positional arguments, after `self`. A call by keyword is not validated.
    """
    is_pair = type(result) in (tuple, list) and len(result) == 2
    output: Any = result[1] if is_pair else None
    match hook, arguments:
        case "adjust", [_, _, logits]:
            expected = f"(state, Adjusted(logits)), with logits of shape {_get_shape(logits)}"
            is_valid = _is_tuple(output, 2) and _get_shape(output[0]) == _get_shape(logits)
        case "step", [_, vocab, _, _]:
            shapes = [(), vocab.table.shape[-1:]]
            expected = f"(state, Output(token, embedding)), of shapes {shapes[0]} and {shapes[1]}"
            is_valid = _is_tuple(output, 3) and [*map(_get_shape, output[:2])] == shapes
        case (("attend" | "tap" | "tap_weak"), [_, view]):
            field = "scores" if hook == "attend" else "output"
            shape = _get_shape(getattr(view, field))
            expected = f"(state, {type(view).__name__}), with {field} of shape {shape}"
            is_valid = type(output) is type(view) and _get_shape(getattr(output, field)) == shape
        case "read_weak", [state, _]:
            expected, is_valid = "the next state", result is not None or state is None
        case "weaken", [pixels]:
            expected = f"an array of shape {_get_shape(pixels)}"
            is_valid = _get_shape(result) == _get_shape(pixels)
        case "describe_step", _:
            return _validate_info(method, hook, result)
        case _:
            return result
    if not is_valid:
        raise InputError(
            f"{type(method).__name__}.{hook} must return {expected}; got {_describe_value(result)}"
        )
    if hook in ("adjust", "step"):
        _validate_info(method, hook, output[-1])
    return result


def validate_state_structure(before: State, after: State) -> None:
    """Raise `InputError` if one decoding step changed the pytree structure of the state."""
    expected: object = jax.tree.structure(before)
    actual: object = jax.tree.structure(after)
    if actual != expected:
        raise InputError(
            "adjust, step and observe must return a state with the structure that init returned, "
            f"{expected}; got {actual}"
        )


def _validate_info(method: Any, hook: str, info: Info) -> Info:
    for leaf in jax.tree.leaves(info):
        if _get_shape(leaf) is None:
            raise InputError(
                f"{type(method).__name__}.{hook} must return an info that is None or a NamedTuple "
                f"of numbers and arrays; got {_describe_value(info)}"
            )
    return info


def _is_tuple(value: Any, length: int) -> bool:
    return isinstance(value, tuple) and len(value) == length


def _get_shape(value: Any) -> tuple[int, ...] | None:
    return () if isinstance(value, int | float) else getattr(value, "shape", None)


def _describe_value(value: Any) -> str:
    if isinstance(value, tuple):
        name = "" if type(value) is tuple else type(value).__name__
        return f"{name}({', '.join(map(_describe_value, value))})"
    if hasattr(value, "shape"):
        return f"an array of shape {value.shape}"
    return "None" if value is None else type(value).__name__
