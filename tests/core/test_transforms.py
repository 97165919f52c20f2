"""Every method under JAX's transformations, on awkward logits."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from toy import HEAD, ID, PIECES, ROWS, TABLE, VOCAB, forward, run_scripted

import lead_jax
from lead_jax.core.thinking import OPEN
from lead_jax.methods.flexac import steering_vectors
from lead_jax.methods.registry import METHODS


def awkward_logits(dtype):
    """[rows, steps, vocabulary], with -inf, certain steps and huge values."""
    rng = np.random.default_rng(0)
    logits = rng.standard_normal((3, 6, ROWS)) * [[[1]], [[5]], [[1e4]]]
    logits[..., 1:][rng.random((3, 6, ROWS - 1)) < 0.5] = -np.inf
    logits[:, 2, 1:] = -np.inf
    return jnp.asarray(logits, dtype)


def tapped(method, state, x):
    for index in range(8):
        block = lead_jax.Block(
            *(x, x, x, x, 0.1, jnp.arange(4) / 9, jnp.ones(4, bool)),
            **{"index": index, "depth": 8, "norm": jnp.tanh, "head": lambda h: h @ HEAD.T},
        )
        state, attention = method.attend(state, lead_jax.Attention(x[None], x > 0, index=index))
        state, block = method.tap(state, block.replace(output=attention.scores[0]))
        state, _ = method.tap_weak(state, block)
        x = block.output
    return state, x


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", METHODS)
def test_no_nan_under_jit_vmap_scan_and_grad(name, dtype):
    settings = {"vectors": TABLE[:8]} if name == "flexac" else {}
    method = lead_jax.chain(METHODS[name](**settings))
    prefill = lead_jax.Prefill(image_states=jnp.asarray(TABLE[:4]), head=jnp.asarray(HEAD))
    prefill = prefill._replace(in_engine=True)

    def step(state, logits):
        state, x = tapped(method, state, jnp.asarray(TABLE[0]))
        state = method.read_weak(state, logits[::-1].astype(jnp.float32))
        state, (logits, _) = method.adjust(state, VOCAB, logits)
        token = lead_jax.sample(jax.random.key(0), VOCAB.mask(logits), lead_jax.Sampling())
        state, out = method.step(state, VOCAB, logits, token)
        return state, (out.embedding + x).sum() + lead_jax.entropy(logits)

    def total(logits):
        return jax.lax.scan(step, method.init(VOCAB, prefill), logits)[1].sum()

    value, gradient = jax.jit(jax.vmap(jax.value_and_grad(total)))(awkward_logits(dtype))
    assert jnp.isfinite(value).all()
    assert jnp.isfinite(gradient).all()
    assert gradient.any()


def test_a_model_with_no_taps_takes_a_weak_branch_as_more_rows():
    def tokens(method, hidden):
        state, greedy = method.init(VOCAB), lead_jax.Sampling(temperature=0)
        row = lead_jax.start_row(method, state, VOCAB, jnp.array([1]), jax.random.key(0), 1, greedy)
        rows = jax.tree.map(lambda leaf: leaf[None], row)
        return lead_jax.decode(forward, VOCAB, rows, hidden, 1)[2].token[0, 0]

    hidden = jnp.asarray(TABLE[[2, 2]] + np.float32([[0], [1]]) * np.roll(HEAD[6], -1))
    z, w = forward(TABLE[1], hidden)[0][:, : len(PIECES)]
    assert tokens(lead_jax.VCD(alpha=9, beta=0), hidden) == (10 * z - 9 * w).argmax() != z.argmax()


def test_vcds_noise_has_the_published_factors():
    noise = np.random.default_rng(0).standard_normal(4, np.float32)
    noised = lead_jax.VCD().weaken(np.ones(4, np.float32), np.random.default_rng(0))
    np.testing.assert_allclose(noised, 0.8630 + 0.5052 * noise, atol=2e-4)


def test_steering_vectors_come_from_the_pairs_least_alike():
    grounded = jnp.ones((3, 1, 2))
    hallucinated = jnp.array([[[5.0, 5.0]], [[1.0, -1.0]], [[1.0, 0.0]]])
    assert steering_vectors(grounded, hallucinated, pairs=2).tolist() == [[0, -1.5]]


def test_soft_thinking_closes_after_its_patience_and_then_takes_the_drawn_token():
    sure, unsure = 50.0 * (jnp.arange(ROWS) == 0), -0.1 * jnp.arange(ROWS)
    logits, drawn = jnp.stack([sure, unsure, *[sure] * 6]), jnp.full(8, 3)
    method = lead_jax.SoftThinking(patience=2)
    out = run_scripted(method, VOCAB, logits, drawn, lead_jax.Prefill(thinking=OPEN))
    assert out.token.tolist() == [0, 0, 0, 0, ID["</"], ID["think"], ID[">"], 3]
    assert out.info.latent.tolist() == [True] * 4 + [False] * 4


@pytest.mark.parametrize("name", ["memvr", "flexac", "dola", "sid", "grounded", "pai", "deco"])
def test_a_sampler_that_calls_no_taps_is_refused(name):
    method = METHODS[name](**({"vectors": TABLE[:8]} if name == "flexac" else {}))
    state = method.init(VOCAB, lead_jax.Prefill(image_states=TABLE[:4], head=HEAD))
    state = method.read_weak(state, jnp.zeros(ROWS))
    with pytest.raises(lead_jax.InputError, match=f"{type(method).__name__} needs a model that"):
        method.adjust(state, VOCAB, jnp.zeros(ROWS))


class Reads(lead_jax.Method):
    def tap(self, state, block):
        return state, block.replace(output=block.output + block.ffn_output)


class Twice(Reads):
    def tap(self, state, block):
        state, block = super().tap(state, block)
        return (*state, 1), block

    def adjust(self, state, vocab, logits):
        return (), lead_jax.Adjusted(logits * len(state))


class WantsImage(lead_jax.Method):
    image_layer = -1


@pytest.mark.parametrize("wrap", [lambda method: method, lead_jax.chain], ids=["alone", "chained"])
def test_a_user_s_method_that_lacks_what_it_needs_fails_by_name(wrap):
    def refused(message):
        return pytest.raises(lead_jax.InputError, match=message)

    logits, method = jnp.ones(ROWS), wrap(Reads())
    with refused("Reads needs a model that calls its tap"):
        method.adjust(method.init(VOCAB), VOCAB, logits)
    with refused(r"Reads needs a model that fills in Block\.ffn_output"):
        method.tap(method.init(VOCAB), lead_jax.Block(TABLE[0]))
    with refused(r"WantsImage needs Prefill\(image_states"):
        wrap(WantsImage()).init(VOCAB)
    with refused("ICD needs state = method.read_weak"):
        (method := wrap(lead_jax.ICD())).adjust(method.init(VOCAB), VOCAB, logits)

    method = wrap(Twice())
    state = first = method.init(VOCAB)
    for _ in range(2):
        state, _ = method.tap(state, lead_jax.Block(TABLE[0], ffn_output=TABLE[1]))
    state, adjusted = method.adjust(state, VOCAB, logits)
    assert (adjusted.logits == 2).all()
    assert jax.tree.structure(state) == jax.tree.structure(first)
    with refused("Twice needs"):  # and at every later step
        method.adjust(state, VOCAB, logits)


def test_whether_there_is_an_image_may_pass_through_jit():
    vocab, init = lead_jax.Vocabulary.from_pieces(PIECES, TABLE), jax.jit(lead_jax.Lead().init)
    assert not init(vocab, lead_jax.Prefill(has_image=False)).has_image
    with pytest.raises(Exception, match="image_markers"):
        jax.block_until_ready(init(vocab, lead_jax.Prefill(has_image=True)))
        jax.effects_barrier()


def test_in_a_chain_every_method_observes_a_token_once():
    class Counts(lead_jax.Method):
        def init(self, vocab, prefill=None):
            return 0

        def observe(self, state, token):
            return state + 1

    class Feeds(Counts):
        def step(self, state, vocab, logits, token):
            return super().step(state, vocab, logits, token)

    method = lead_jax.chain(Counts(), Feeds())
    assert method.step(method.init(VOCAB), VOCAB, jnp.zeros(ROWS), 1)[0] == (1, 1)


@pytest.mark.parametrize(("main", "weak"), [(None, 2.0), (1.0, None), (1.0, 2.0)])
def test_each_branch_gets_the_bias_that_its_tap_sets(main, weak):
    class Biased(lead_jax.VCD):
        def tap(self, state, block):
            return state, block.replace(image_bias=main)

        def tap_weak(self, state, block):
            return state, block.replace(image_bias=weak or block.image_bias)

    method = jax.tree.map(lambda leaf: jnp.array([leaf]), Biased())
    _, block = lead_jax.Taps(method, ()).after(lead_jax.Block(TABLE[:2]))
    assert block.image_bias.tolist() == [main or 0, weak or main]
