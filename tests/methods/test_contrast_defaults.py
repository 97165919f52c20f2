import jax.numpy as jnp
import pytest

import lead_jax
from lead_jax.methods.contrast import ContrastState


def test_icd_replaces_every_system_turn():
    user = {"role": "user", "content": [{"type": "text", "text": "Why?"}]}
    system = {"role": "system", "content": [{"type": "text", "text": "Be exact."}]}
    actual = lead_jax.ICD(disturbance="Guess.").weak_prompt([system, user, system])
    assert actual == [{"role": "system", "content": "Guess."}, user]


@pytest.mark.parametrize(("settings", "expected"), [({}, 1), ({"beta": 0}, 4)])
def test_m3id_picks_an_improbable_token_late_only_with_the_published_setting(settings, expected):
    vocab = lead_jax.Vocabulary.from_pieces([*"abcde"], jnp.ones((5, 2)))
    logits = jnp.log(jnp.array([0.28, 0.25, 0.25, 0.2199, 1e-4]))
    weak_logits = jnp.log(jnp.array([0.3, 0.1, 0.3, 0.3, 1e-6]))
    method = lead_jax.M3ID(**settings)
    state = method.read_weak(ContrastState(jnp.int32(200)), weak_logits)
    assert method.adjust(state, vocab, logits)[1].logits.argmax() == expected
