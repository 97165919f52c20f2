import functools
import math

import chex
import jax
import jax.numpy as jnp
import numpy as np
from lead_reference import ReferenceLead, visual_entropy
from toy import HEAD, ID, PIECES, TABLE, VOCAB, forward

import lead_jax
from lead_jax import Lead, Plain, Prefill, Sampling, VisualEntropy, chain
from lead_jax.core import loop

STATES = np.random.default_rng(2).standard_normal((9, 6)).astype(np.float32) / 2
GREEDY = Sampling(temperature=0)


def start(method, sampling=GREEDY, limit=30, prompts=range(8)):
    def one(token):
        state = method.init(VOCAB, Prefill(image_states=STATES, head=HEAD))
        key = jax.random.fold_in(jax.random.key(0), token)
        return lead_jax.start_row(method, state, VOCAB, token[None], key, limit, sampling)

    return jax.vmap(one)(jnp.array(prompts)), jnp.zeros((len(prompts), 6))


@functools.partial(jax.jit, static_argnames=("forward", "fixed_length"))
def decode(rows, cache, forward=forward, **pause):
    return lead_jax.decode(forward, VOCAB, rows, cache, 30, **pause)


def texts(*traces):
    valid, tokens = (np.concatenate([getattr(t, f) for t in traces]) for f in ("valid", "token"))
    return [row[kept].tolist() for row, kept in zip(tokens.T, valid.T, strict=True)]


def test_a_chain_matches_a_hand_written_loop():
    rows, _, trace = decode(*start(chain(VisualEntropy(alpha=4), Lead(window=2))))
    size, entropies = len(PIECES), visual_entropy(STATES, HEAD)[: len(PIECES)]
    closing = VOCAB.encode("\n</think>\n\n")
    for prompt, tokens in enumerate(texts(trace)):
        lead = ReferenceLead(TABLE[:size], TABLE[16:19].mean(0), PIECES.__getitem__, closing, "", 2)
        fed, hidden, expected = TABLE[prompt], np.zeros(6), []
        while len(expected) < 30 and ID["<eos>"] not in expected:
            logits, hidden = forward(fed, hidden)
            logits = np.asarray(logits)[:size]
            if entropies[logits.argmax()] > 0.5:
                logits = logits - 4 * entropies
            token, fed = lead.step(logits, logits.argmax())
            expected.append(token)
        assert tokens == expected
        assert rows.status[prompt] == (loop.STOPPED if token == ID["<eos>"] else loop.LENGTH)


def test_an_infinite_threshold_is_plain_and_the_default_is_not():
    plain, never, default = (
        texts(decode(*start(method, Sampling(temperature=1)))[2])
        for method in (Plain(), Lead(threshold=math.inf), Lead())
    )
    assert never == plain != default


def test_pauses_and_neighbours_change_no_token():
    method, sampling = Lead(window=2), Sampling(temperature=1.5)
    whole = texts(decode(*start(method, sampling))[2])
    rows, cache = start(method, sampling, prompts=[5, 2])
    rows, cache, first = decode(rows, cache, pause_after=3)
    assert first.valid.sum(axis=0).max() == 3
    rows, cache, second = decode(rows, cache, pause_at_running=1)
    assert texts(first, second, decode(rows, cache)[2]) == [whole[5], whole[2]]


def test_numeric_settings_compile_nothing():
    chex.clear_trace_counter()
    once = jax.jit(chex.assert_max_traces(decode.__wrapped__, n=1))
    outputs = [
        texts(once(*start(chain(VisualEntropy(gamma=gamma), lead), sampling, limit))[2])
        for gamma, lead, sampling, limit in [
            (0.5, Lead(), GREEDY, 30),
            (None, Lead(window=None, anchor_weight=0), Sampling(top_k=None), 7),
            (1, Lead(threshold=0, max_switches=None), Sampling(repetition_penalty=2), 12),
        ]
    ]
    assert [max(map(len, output)) for output in outputs[1:]] == [7, 12]


def test_broken_logits_fail_their_row_alone():
    def broken(embeddings, hidden):
        logits, hidden = forward(embeddings, hidden)
        return logits.at[0, 3].set(jnp.nan).at[1, 3].set(jnp.inf).at[2].set(-jnp.inf), hidden

    rows, _, trace = decode(*start(Lead()), forward=broken)
    assert rows.status[:3].tolist() == [loop.FAILED] * 3
    assert texts(trace) == [[], [], [], *texts(decode(*start(Lead()))[2])[3:]]


def test_rows_of_the_table_without_a_token_are_never_drawn():
    def eager(embeddings, hidden):
        logits, hidden = forward(embeddings, hidden)
        return logits.at[:, len(PIECES) :].set(99), hidden

    assert texts(decode(*start(Lead()), forward=eager)[2]) == texts(decode(*start(Lead()))[2])


def test_the_fixed_length_loop_gives_the_same_tokens_and_a_true_gradient():
    rows, cache = start(Lead(window=2), Sampling(temperature=1))
    assert texts(decode(rows, cache, fixed_length=True)[2]) == texts(decode(rows, cache)[2])

    @jax.jit
    def entropy(weight):
        rows, cache = start(Lead(window=1, anchor_weight=weight), limit=6)
        trace = lead_jax.decode(forward, VOCAB, rows, cache, 6, fixed_length=True)[2]
        return trace.entropy.sum()

    difference = (entropy(0.401) - entropy(0.399)) / 0.002
    assert abs(difference) > 0.1
    np.testing.assert_allclose(jax.grad(entropy)(0.4), difference, rtol=0.02)
