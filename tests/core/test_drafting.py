"""Drafted decoding against `decode`, on a model that is a table of its last two inputs."""

import collections

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import toy

import lead_jax
from lead_jax import Lead, Plain, Sampling
from lead_jax.core import ngrams
from lead_jax.core.drafting import DRAFTED, DraftState, decode_with_drafts

ROWS, STEPS = 3, 32
METHODS = [Plain(thinking_budget=9), Lead(window=2), Lead.released(window=2), lead_jax.VCD()]


def logits_of(head, before, x):
    return (x + 0.3 * before) @ head


@jax.jit
def both_ways(method, sampling, key, most_tokens):
    vocab, (head_key, *keys) = toy.VOCAB, jax.random.split(key, ROWS + 1)
    head = 2 * jax.random.normal(head_key, vocab.table.T.shape)
    method, branches = lead_jax.chain(method), 1 + method.has_weak_branch
    known = lead_jax.Prefill(thinking=vocab.markers.node_after("<think>"))

    def start(key, limit):
        prompt = jnp.int32([limit % 7])
        return lead_jax.start_row(
            method, method.init(vocab, known), vocab, prompt, key, limit, sampling
        )

    rows = jax.vmap(start)(jnp.stack(keys), jnp.int32([5, 90, 120]))
    scale = jnp.repeat(jnp.float32([1, 0.5])[:branches], ROWS)[:, None]
    before = jnp.zeros((len(scale), len(head)))
    expected = lead_jax.decode(
        lambda x, y: (scale * logits_of(head, y, x), x), vocab, rows, before, 120
    )

    def chunk(carry, _):
        rows, inputs, drafts = carry
        first = jnp.tile(rows.step, branches)

        def verify(x, inputs, kept):
            row, at = jnp.arange(len(x))[:, None], (first + kept)[:, None] + jnp.arange(x.shape[1])
            inputs = inputs.at[row, at + 1].set(x)
            return scale[..., None] * logits_of(head, inputs[row, at], x), inputs

        done = decode_with_drafts(verify, vocab, rows, inputs, drafts, STEPS, most_tokens, STEPS, 0)
        return (done.rows, done.cache, done.drafts), (done.trace, done.passes)

    drafts = DraftState(
        ngrams.empty(), *(jnp.zeros((ROWS, n), int) for n in (ngrams.CONTEXT, DRAFTED))
    )
    inputs = jnp.zeros((len(scale), 160, len(head)))
    (ended, _, _), (trace, passes) = jax.lax.scan(chunk, (rows, inputs, drafts), length=40)
    return expected[0].status, expected[2], ended.status, trace, passes


@pytest.mark.parametrize("method", METHODS)
def test_every_step_is_that_of_the_plain_loop(method):
    tokens = passes = 0
    for seed in range(12):
        sampling = Sampling(temperature=0.4 * (seed % 3), presence_penalty=1.5 * (seed > 5))
        most = (3, 7, 32, 32)[seed % 4]
        found = jax.device_get(both_ways(method, sampling, jax.random.key(seed), most))
        status, expected, drafted_status, trace, own_passes = found
        np.testing.assert_array_equal(drafted_status, status)
        assert trace.valid.sum(axis=1).max() <= most
        for row in range(ROWS):
            for ours, theirs in zip(*map(jax.tree.leaves, (trace, expected)), strict=True):
                steps = ours[:, :, row][trace.valid[:, :, row]]
                np.testing.assert_allclose(steps, theirs[expected.valid[:, row], row], atol=1e-3)
        tokens, passes = tokens + trace.valid.sum(), passes + own_passes.sum()
    assert tokens > 1.2 * passes


def test_the_table_votes_as_a_dictionary_does():
    rng, table, votes = np.random.default_rng(0), ngrams.empty(), collections.defaultdict(list)
    learn, predict = jax.jit(ngrams.learn), jax.jit(ngrams.predict)
    for tokens in rng.choice(np.int32([0, 1, 2, ngrams.MOST_TOKENS - 1]), (400, 5)):
        context, token, counts = tokens[:-1], tokens[-1], rng.random() < 0.9
        entries = [votes[*context[start:]] for start in range(ngrams.CONTEXT)]
        assert predict(table, context) == next((entry[0] for entry in entries if entry), -1)
        table = learn(table, context, token, np.bool_(counts))
        for entry in entries if counts else ():
            rest = entry[1:] if entry[:1] != [token] else [*entry, token][:7]
            entry[:] = rest or [token]
