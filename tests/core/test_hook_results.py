"""A hook that returns the wrong structure gets an error that names the right one."""

import jax.numpy as jnp
import numpy as np
import pytest

import lead_jax
from lead_jax import Adjusted, InputError, Output
from lead_jax.core.hook_results import validate_state_structure

LOGITS, TABLE = np.zeros(2, np.float32), np.ones((2, 3), np.float32)
VOCAB = lead_jax.Vocabulary.from_pieces(["a", "b"], jnp.asarray(TABLE))
BLOCK = lead_jax.Block(TABLE[0])
ARGUMENTS = {
    "adjust": ((), VOCAB, LOGITS),
    "step": ((), VOCAB, LOGITS, 1),
    "describe_step": ((), VOCAB, LOGITS, 1),
    "tap": ((), BLOCK),
    "tap_weak": ((), BLOCK),
    "read_weak": ((), LOGITS),
    "weaken": (TABLE, None),
}


def call_hook(hook, result):
    method = type("Mine", (lead_jax.Method,), {hook: lambda *_: result})()
    return getattr(method, hook)(*ARGUMENTS[hook])


@pytest.mark.parametrize(
    ("hook", "result", "expected"),
    [
        ("adjust", LOGITS, "Adjusted"),
        ("adjust", None, "Adjusted"),
        ("adjust", ((), LOGITS), "Adjusted"),
        ("adjust", Adjusted(LOGITS), "Adjusted"),
        ("adjust", (Adjusted(LOGITS), ()), "Adjusted"),
        ("adjust", ((), Adjusted(LOGITS[None])), r"logits of shape \(2,\)"),
        ("step", ((), 1), "Output"),
        ("step", Output(1, TABLE[0]), "Output"),
        ("step", ((), Output(TABLE[0], 1)), r"shapes \(\) and \(3,\)"),
        ("adjust", ((), Adjusted(LOGITS, "sharp")), "an info"),
        ("step", ((), Output(1, TABLE[0], ("latent", 1))), "an info"),
        ("describe_step", "latent", "an info"),
        ("tap", BLOCK, "state, Block"),
        ("tap_weak", ((), TABLE[0]), "state, Block"),
        ("tap", ((), BLOCK.replace(output=LOGITS)), r"output of shape \(3,\)"),
        ("read_weak", None, "the next state"),
        ("weaken", None, r"an array of shape \(2, 3\)"),
    ],
)
def test_wrong_result_is_rejected(hook, result, expected):
    with pytest.raises(InputError, match=rf"Mine\.{hook} must return .*{expected}.*; got"):
        call_hook(hook, result)


def test_plain_tuple_may_stand_for_adjusted():
    assert call_hook("adjust", ((), (LOGITS, None)))[1][0] is LOGITS


def test_dropped_state_is_rejected():
    with pytest.raises(InputError, match="structure that init returned"):
        validate_state_structure((1, ()), (None, ()))
