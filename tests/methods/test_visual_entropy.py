from pathlib import Path

import jax
import numpy as np
import pytest
from lead_reference import visual_entropy
from toy import HEAD, PIECES, ROWS, VOCAB

from lead_jax import Prefill, VisualEntropy, Vocabulary
from lead_jax.methods.visual_entropy import visual_entropies


def test_matches_the_authors_code():
    data = np.load(Path(__file__).parents[1] / "data/visual_entropy.npz")
    vocab = Vocabulary.from_pieces([f"[{token}]" for token in range(48)], data["head"])
    method = VisualEntropy()
    state = method.init(vocab, Prefill(image_states=data["image_states"], head=data["head"]))
    _, out = jax.vmap(lambda logits: method.adjust(state, vocab, logits))(data["logits"])
    np.testing.assert_allclose(state.entropies, data["visual_entropy"], atol=1e-5)
    np.testing.assert_allclose(out.logits, data["adjusted_logits"], atol=1e-5)
    np.testing.assert_array_equal(out.info.divergent, data["divergent"])


@pytest.mark.parametrize("start", [0, 100, 200])
def test_blocks_and_padding_change_nothing(start):
    states = np.random.default_rng(0).standard_normal((500, 6)).astype(np.float32) * 3
    mask = (np.arange(500) >= start) & (np.arange(500) < 350)
    expected = visual_entropy(states[mask], HEAD)
    np.testing.assert_allclose(visual_entropies(states, HEAD, mask), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("method", "positions", "divergent", "changed"),
    [
        (VisualEntropy(gamma=None), 0, False, False),
        (VisualEntropy(gamma=None), 1, False, False),
        (VisualEntropy(gamma=None), 2, True, True),
        (VisualEntropy(gamma=0, alpha=0), 2, True, False),
        (VisualEntropy(gamma=1), 5, False, False),
    ],
)
def test_when_it_acts(method, positions, divergent, changed):
    states = np.random.default_rng(0).standard_normal((positions, 6)).astype(np.float32) / 9
    state = method.init(VOCAB, Prefill(image_states=states, head=HEAD))
    _, out = method.adjust(state, VOCAB, np.zeros(ROWS, np.float32))
    assert out.info.divergent == divergent
    assert out.logits[: len(PIECES)].any() == changed
