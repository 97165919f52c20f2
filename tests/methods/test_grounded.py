import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hooked_reference import phrase_losses
from toy import HEAD, PIECES, ROWS, TABLE, VOCAB

import lead_jax


def tapped(method, state):
    return method.tap(state, lead_jax.Block(TABLE[0]))[0]


@pytest.mark.parametrize("chained", [False, True])
@pytest.mark.parametrize("kinds", [1, 2, 5])
def test_repeated_phrases_lose_what_a_search_finds(kinds, chained):
    tokens = np.random.default_rng(kinds).integers(kinds, size=300)  # more than it remembers
    method = lead_jax.Grounded(tax=0, reuse=0, beta=0)
    method = lead_jax.chain(method, lead_jax.Lead()) if chained else method

    def step(state, token):
        state = method.read_weak(tapped(method, state), jnp.zeros(ROWS))
        state, (logits, _) = method.adjust(state, VOCAB, jnp.zeros(ROWS))
        return method.step(state, VOCAB, logits, token)[0], logits[: len(PIECES)]

    state = method.init(VOCAB, lead_jax.Prefill(image_states=TABLE[:4], head=HEAD))
    found = jax.lax.scan(step, state, tokens)[1]
    np.testing.assert_array_equal(-found, phrase_losses(tokens.tolist(), len(PIECES)))
    assert found.min() < 0


def losses(states, mask=None):
    """What each token loses late in an answer, where the model has no preference."""
    method = lead_jax.Grounded(beta=0)
    state = method.init(VOCAB, lead_jax.Prefill(image_states=states, image_mask=mask, head=HEAD))
    state = method.read_weak(tapped(method, state._replace(step=200)), jnp.zeros(ROWS))
    return -method.adjust(state, VOCAB, jnp.zeros(ROWS))[1].logits[: len(PIECES)]


@pytest.mark.parametrize("positions", [2, 130])  # the second fills more than one block
def test_padding_does_not_change_the_tax(positions):
    states = np.random.default_rng(positions).standard_normal((positions + 5, TABLE.shape[1]))
    found = losses(states, np.arange(len(states)) < positions)
    np.testing.assert_allclose(found, losses(states[:positions]), atol=1e-3)
    assert 0 <= found.min() < 1 < found.max() <= lead_jax.Grounded().tax


def test_a_featureless_image_makes_no_word_visual():
    assert losses(jnp.tile(TABLE[:1], (9, 1))).max() < 0.05
