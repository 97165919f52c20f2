import math
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from lead_reference import ReferenceLead, softmax
from toy import ID, PIECES, ROWS, TABLE, VOCAB, run_scripted

import lead_jax
from lead_jax import InputError, Lead, ModeSwitch, Plain, Prefill

OPEN = Prefill(thinking=VOCAB.markers.node_after("<think>"))


def modes(rules, entropies):
    def step(state, entropy):
        return (lead_jax.switch_mode(rules, state, entropy),) * 2

    return jax.lax.scan(step, lead_jax.init_mode(), jnp.array(entropies))[1]


def spelled(latent):
    return "".join("L" if flag else "D" for flag in latent)


def scripted(method, sharpness, pieces=None, prefill=OPEN):
    """Runs on logits whose entropy falls as `sharpness` rises."""
    logits = np.outer(sharpness, np.eye(ROWS)[0]).astype(np.float32)
    tokens = np.array([ID[piece] for piece in pieces or "a" * len(sharpness)])
    mixtures = softmax(logits[:, : len(PIECES)]) @ TABLE[: len(PIECES)]
    return run_scripted(method, VOCAB, logits, tokens, prefill), mixtures


def test_worked_example():
    states = modes(ModeSwitch(window=2), [1.0, 1.2, 0.5, 0.9, 0.4, 0.8, 0.8, 0.3])
    assert spelled(states.latent) == "LLDDDLLD"
    np.testing.assert_allclose(states.reference, [1, 1, 0.5, 0.5, 0.5, 0.8, 0.8, 0.3])
    assert states.switches[-1] == 3


@pytest.mark.parametrize(
    ("rules", "entropies", "expected"),
    [
        (ModeSwitch(), [0, 0, 0], "LDD"),
        (ModeSwitch(window=None), [1, 0.5, 9, 9], "LDDD"),
        (ModeSwitch(window=1, max_switches=1), [1, 0.5, 2, 3], "LDDD"),
        (ModeSwitch(window=1, max_switches=2), [1, 0.5, 2, 1, 3], "LDLDD"),
        (ModeSwitch(threshold=1, max_switches=0), [0.5, 1, 0.9, 2, 0], "DLDLD"),
        (ModeSwitch(threshold=0), [0, 1, 0], "LLL"),
        (ModeSwitch(threshold=math.inf), [9, 1, 9], "DDD"),
    ],
)
def test_rules(rules, entropies, expected):
    assert spelled(modes(rules, np.float32(entropies)).latent) == expected


@pytest.mark.parametrize("seed", range(60))
def test_matches_the_reference_on_random_scripts(seed):
    rng = np.random.default_rng(seed)
    window, budget, weight = rng.integers(0, 6), rng.integers(0, 9), rng.random()
    has_image, text = bool(rng.integers(2)), str(rng.choice(["", "<think>", "<think></"]))
    logits = (rng.standard_normal((40, ROWS)) * rng.uniform(0.5, 4, (40, 1))).astype(np.float32)
    tokens = rng.integers(0, 16, 40)
    if seed % 2:
        at = rng.integers(0, 37)
        tokens[at : at + 3] = ID[".</"], ID["think"], ID["><"]

    method = Lead(window=window, max_switches=budget, anchor_weight=weight)
    prefill = Prefill(has_image, VOCAB.markers.node_after(text))
    out = run_scripted(method, VOCAB, logits, tokens, prefill)

    closing = [ID[piece] for piece in ("\n", "</", "think", ">", "\n", "\n")]
    anchor = TABLE[16:19].mean(axis=0) if has_image else None
    table = TABLE[: len(PIECES)]
    lead = ReferenceLead(table, anchor, PIECES.__getitem__, closing, text, window, weight, budget)
    expected = [lead.step(z[: len(PIECES)], y) for z, y in zip(logits, tokens, strict=True)]
    assert out.token.tolist() == [token for token, _ in expected]
    np.testing.assert_allclose(out.embedding, [fed for _, fed in expected], atol=1e-5)


@pytest.mark.parametrize(
    ("case", "changes"),
    [
        ("switching", {}),
        ("discrete_tokens", {"discrete_tokens": range(12)}),
        ("closes_itself", {}),
        ("budget", {"max_switches": 3}),
    ],
)
def test_released_preset_matches_the_authors_code(case, changes):
    data = np.load(Path(__file__).parents[1] / "data/lead_released.npz")
    pieces = [f"[{token}]" for token in range(48)]
    pieces[41:43] = "\\n", "</think>"
    vocab = lead_jax.Vocabulary.from_pieces(pieces, data["table"], image_markers=[40])
    method = Lead.released(window=4, max_switches=None, discrete_tokens=()).replace(**changes)
    logits = data[f"{case}/logits"]
    out = run_scripted(method, vocab, logits, logits.argmax(-1), OPEN._replace(max_new_tokens=96))
    np.testing.assert_array_equal(out.token, data[f"{case}/tokens"])
    np.testing.assert_allclose(out.embedding, data[f"{case}/next_inputs"], atol=1e-5)


@pytest.mark.parametrize("sharpness", [[1, 1, 1, 1], [1, 1, 20, 1]], ids=["latent", "exit"])
@pytest.mark.parametrize("method", [Lead(window=0), Lead.released(window=0, discrete_tokens=())])
def test_the_token_that_closes_the_thinking_is_fed_as_it_is(method, sharpness):
    out, _ = scripted(method, sharpness, ["</", "think", ">", "a"])
    assert spelled(out.info.latent) == "LLDD"
    np.testing.assert_array_equal(out.embedding[2:], TABLE[[ID[">"], ID["a"]]])


@pytest.mark.parametrize(
    ("method", "prefill", "text"),
    [
        (Lead(max_switches=0), OPEN, "aa\n</think>\n\na"),
        (Lead(max_switches=0, closing_text="b</think>"), OPEN, "aab</think>aaa"),
        (Lead(max_switches=0, on_budget="discrete"), OPEN, "a" * 9),
        (Lead(max_switches=0), Prefill(), "a" * 9),
        (Plain(thinking_budget=2), OPEN, "aa\n</think>\n\na"),
        (Plain(thinking_budget=0), OPEN, "\n</think>\n\naaa"),
        (Plain(thinking_budget=2), Prefill(), "a" * 9),
    ],
)
def test_only_open_thinking_is_cut(method, prefill, text):
    out, _ = scripted(method, [1] + [9] * 8, prefill=prefill)
    assert "".join(PIECES[token] for token in out.token) == text
    assert out.info.forced.any() == ("</think>" in text)


def test_l2_scales_the_distribution_to_unit_length():
    out, mixtures = scripted(Lead(normalize="l2"), [2])
    length = np.linalg.norm(softmax(2 * np.eye(len(PIECES))[0]))
    np.testing.assert_allclose(out.embedding, mixtures / length, atol=1e-5)


def test_swireasoning_blends_at_the_start_and_on_exits_only():
    out, s = scripted(Lead.swireasoning(window=1), [1, 9, 1], prefill=Prefill(max_new_tokens=10))
    expected = [0.9 * s[0] + 0.1 * TABLE[ID["\\n"]], 0.73 * s[1] + 0.27 * TABLE[ID["</"]], s[2]]
    np.testing.assert_allclose(out.embedding, expected, atol=1e-5)


def test_the_mixture_stays_behind_a_cond_in_a_batch():
    method = Lead()
    step = jax.vmap(lambda z: method.step(method.init(VOCAB), VOCAB, z, z.argmax()))
    names = [eqn.primitive.name for eqn in jax.make_jaxpr(step)(jnp.zeros((3, ROWS))).eqns]
    assert "cond" in names
    assert "dot_general" not in names


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_gradients_are_finite_with_masked_logits(dtype):
    logits = np.outer([1, 9, 1], np.eye(ROWS)[0]) + np.where(np.arange(ROWS) % 2, -np.inf, 0)

    def total(weight, logits):
        method = Lead(window=1, anchor_weight=weight)
        return run_scripted(method, VOCAB, logits, jnp.zeros(3, int)).embedding.sum()

    by_weight, by_logits = jax.grad(total, (0, 1))(jnp.float32(0.4), jnp.asarray(logits, dtype))
    mixture = softmax(logits[2, : len(PIECES)]) @ TABLE[: len(PIECES)]
    np.testing.assert_allclose(by_weight, (TABLE[16:19].mean(0) - mixture).sum(), atol=1e-5)
    assert jnp.isfinite(by_logits).all()


def test_entropy_of_a_confident_row_is_not_rounded_away():
    assert 0 < lead_jax.entropy(jnp.array([50.0, 25.0, -jnp.inf])) < 1e-9


def test_an_anchor_needs_image_markers():
    vocab = lead_jax.Vocabulary.from_pieces(PIECES, TABLE)
    with pytest.raises(InputError, match="image_markers"):
        Lead().init(vocab)
    assert not Lead().init(vocab, Prefill(has_image=False)).has_image
