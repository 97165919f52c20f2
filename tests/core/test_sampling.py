import jax
import numpy as np
import pytest
import torch
from toy import ROWS, VOCAB
from transformers import generation

import lead_jax
from lead_jax import Sampling, sample
from lead_jax.core.numerics import top_k

DRAWS = 4000
draw_many = jax.jit(jax.vmap(sample, in_axes=(0, None, None, None)))


@pytest.mark.parametrize("seed", range(16))
def test_draws_follow_transformers_filters(seed):
    rng = np.random.default_rng(seed)
    logits, seen = rng.standard_normal(150).astype(np.float32) * 2, rng.random(150) < 0.3
    sampling = Sampling(
        temperature=rng.uniform(0.3, 2),
        top_k=rng.choice([1, 5, 20, 100, 0]),
        top_p=rng.choice([0, 0.5, 0.95, 1]),
        min_p=rng.choice([0, 0.1]),
        repetition_penalty=rng.choice([1, 1.5]),
    )
    scores = torch.tensor(logits)[None]
    for processor in (
        generation.RepetitionPenaltyLogitsProcessor(sampling.repetition_penalty),
        generation.TemperatureLogitsWarper(sampling.temperature),
        generation.TopKLogitsWarper(int(sampling.top_k) or 150),
        generation.TopPLogitsWarper(sampling.top_p),
        generation.MinPLogitsWarper(sampling.min_p),
    ):
        scores = processor(torch.tensor(np.flatnonzero(seen))[None], scores)
    expected = scores[0].softmax(-1).numpy()

    tokens = draw_many(jax.random.split(jax.random.key(seed), DRAWS), logits, sampling, seen)
    shares = np.bincount(tokens, minlength=150) / DRAWS
    assert not shares[expected == 0].any()
    assert (abs(shares - expected) <= 5 * np.sqrt(expected / DRAWS) + 1 / DRAWS).all()


def test_a_rows_draw_does_not_depend_on_its_neighbours_settings():
    logits = np.random.default_rng(0).standard_normal((3, 200)).astype(np.float32)
    rows = [Sampling(temperature=0), Sampling(), Sampling(top_k=None, temperature=2)]
    batch = jax.tree.map(lambda *values: np.float32(values), *rows)
    alone, together = jax.jit(sample), jax.jit(jax.vmap(sample, in_axes=(None, 0, 0)))
    for key in jax.random.split(jax.random.key(0), 20):
        tokens = together(key, logits, batch).tolist()
        assert tokens == [alone(key, z, row) for z, row in zip(logits, rows, strict=True)]
        assert tokens[0] == logits[0].argmax()


@pytest.mark.parametrize("levels", [3, 300, 10**6])
def test_top_k_by_groups_is_a_stable_sort(levels):
    rng = np.random.default_rng(levels)
    values = rng.integers(0, levels, (6, 5003)).astype(np.float32)
    values[rng.random(values.shape) < [[0], [0.5], [0.99], [0.999], [1], [0]]] = -np.inf
    values[-1].sort()
    largest, indices = jax.jit(jax.vmap(lambda row: top_k(row, 12)))(values)
    np.testing.assert_array_equal(indices, np.argsort(-values, kind="stable")[:, :12])
    np.testing.assert_array_equal(largest, np.take_along_axis(values, np.asarray(indices), 1))


def test_presence_penalty_applies_once_to_each_generated_token():
    """The reference is vLLM's rule, in NumPy. Token 0 is in the prompt."""
    scores = np.float32([3, 2.9, 2.1, 1.2, 0.5, -0.1, *[-9] * (ROWS - 6)])
    expected = []
    for _ in range(12):
        seen, penalised = [0, *expected], scores.copy()
        penalised[seen] = np.where(scores < 0, scores * 1.1, scores / 1.1)[seen]
        penalised[expected] -= 1.9
        expected.append(int(penalised.argmax()))

    sampling = Sampling(temperature=0, repetition_penalty=1.1, presence_penalty=1.9)
    method, key = lead_jax.Plain(), jax.random.key(0)
    row = lead_jax.start_row(method, method.init(VOCAB), VOCAB, np.int32([0]), key, 12, sampling)
    rows = jax.tree.map(lambda leaf: leaf[None], row)
    *_, trace = lead_jax.decode(lambda _, cache: (scores[None], cache), VOCAB, rows, (), 12)
    assert trace.token[:, 0].tolist() == expected
