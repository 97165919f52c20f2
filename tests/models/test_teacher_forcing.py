"""The public Flax model: logits, hidden states and gradients against transformers."""

import copy
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from flax import traverse_util
from tiny import TILED, picture, shown

import lead_jax
from lead_jax import InputError, Request
from lead_jax.checkpoints_convert.families import FAMILIES

pytestmark = pytest.mark.slow
every_family = pytest.mark.parametrize("name", FAMILIES)
IMAGES, ANSWER = [picture(140, 252), picture(56, 84)], [5, 80, 17, 33, 9]


def loss(model, params, inputs):
    """The answer's negative log-likelihood."""
    log_p = jax.nn.log_softmax(model.apply(params, inputs).logits[:, :-1])
    chosen = jnp.take_along_axis(log_p, inputs.tokens[:, 1:, None], axis=-1)[..., 0]
    return -jnp.sum(chosen * inputs.answer_mask[:, 1:])


def gradients(model, inputs):
    def of(params, pixels):
        return loss(model, params, inputs.replace(pixels=pixels))

    return jax.jit(jax.grad(of, (0, 1)))(model.params, inputs.pixels)


def assert_close(found, expected, tolerance=1e-4, name=""):
    np.testing.assert_allclose(
        found, expected, atol=tolerance * np.abs(expected).max(), err_msg=name
    )


@every_family
def test_a_padded_batchs_logits_and_hidden_states(family, name):
    model, reference = family(name)
    rows = [("What?", IMAGES, ANSWER), ("Why? " * 30, [], ANSWER[:2]), ("How?", IMAGES[1:], [])]
    rows = [(question, shown(name, images), answer) for question, images, answer in rows]
    inputs = model.prepare([Request(*row[:2]) for row in rows], answer=[row[2] for row in rows])
    out = jax.jit(model.apply, static_argnames="hidden_states")(
        model.params, inputs, hidden_states=True
    )
    for row, (question, images, answer) in enumerate(rows):
        expected = reference.forward(
            reference.inputs(question, images), answer, output_hidden_states=True
        )
        assert inputs.tokens[row, inputs.answer_mask[row]].tolist() == answer
        assert_close(out.logits[row, inputs.mask[row]], expected.logits[0].numpy())
        for found, states in zip(out.hidden_states, expected.hidden_states, strict=True):
            assert_close(found[row, inputs.mask[row]], states[0].numpy())


@every_family
def test_gradients_for_parameters_and_pixels(family, name, tmp_path):
    model, reference = family(name)
    images = shown(name, IMAGES[:1])
    theirs, inputs = copy.deepcopy(reference.model), reference.inputs("What?", images)
    pixels = inputs["pixel_values"].requires_grad_() if images else None
    ids = torch.cat([inputs["input_ids"], torch.tensor([ANSWER])], dim=1)
    if "image_grid_thw" in inputs:
        inputs["mm_token_type_ids"] = (ids == theirs.config.image_token_id).int()
    logits = theirs(**{**inputs, "input_ids": ids}).logits[0, -len(ANSWER) - 1 : -1]
    torch.nn.functional.cross_entropy(logits, torch.tensor(ANSWER), reduction="sum").backward()

    # Saved as a checkpoint's weights, torch's gradients load with our names and layouts.
    for weight in theirs.parameters():
        weight.data = weight.data if weight.grad is None else weight.grad
    theirs.save_pretrained(shutil.copytree(reference.folder, tmp_path / "gradients"))
    expected = lead_jax.load(tmp_path / "gradients", dtype="float32").params
    found, for_pixels = gradients(model, model.prepare("What?", images, answer=ANSWER))
    for path, values in traverse_util.flatten_dict(expected, sep=".").items():
        assert np.abs(values).max() > 0
        assert_close(traverse_util.flatten_dict(found, sep=".")[path], values, 2e-4, path)

    if not images:
        return
    if name in (*TILED, "llava"):  # [..., tiles, channels, height, width]
        tiles = pixels.grad[..., :64, :64].reshape(-1, 3, 8, 8, 8, 8)
        patches = tiles.permute(0, 2, 4, 1, 3, 5).reshape(-1, 3, 64)
    else:  # two equal frames
        patches = pixels.grad.reshape(-1, 3, 2, 196).sum(2)
    assert_close(for_pixels[: len(patches)], patches.numpy(), 2e-4)
    assert not for_pixels[len(patches) :].any()


def cosine(a, b):
    a, b = (np.asarray(x, np.float32).ravel() for x in (a, b))
    return a @ b / np.linalg.norm(a) / np.linalg.norm(b)


def test_gradients_in_bfloat16_follow_those_in_float32(model):
    narrow = lead_jax.load(model.checkpoint.source.folder)
    inputs = model.prepare("What?", IMAGES[:1], answer=ANSWER)
    found = jax.tree.map(cosine, gradients(narrow, inputs), gradients(model, inputs))
    assert min(jax.tree.leaves(found)) > 0.99


def test_a_gradient_goes_through_the_cache_in_either_dtype(model):
    def last_entropy(params, model, inputs):
        own = model.with_params(params)
        rows, cache = own.start(inputs, "plain", jax.random.key(0), 3)
        for token in ANSWER[:2]:
            logits, cache = own.forward(rows.embedding, cache)
            rows = rows._replace(embedding=own.vocab.embed([token]))
        return lead_jax.entropy(logits[0])

    def teacher_forced(params):
        return lead_jax.entropy(model.apply(params, forced).logits[0, -1])

    inputs, forced = (model.prepare("What?", IMAGES[1], answer=x) for x in (None, ANSWER[:1]))
    expected = jax.jit(jax.grad(teacher_forced))(model.params)
    for own, least in ((model, 0.9999), (lead_jax.load(model.checkpoint.source.folder), 0.98)):
        found = jax.jit(jax.grad(last_entropy), static_argnums=1)(own.params, own, inputs)
        assert min(jax.tree.leaves(jax.tree.map(cosine, found, expected))) > least


def test_a_long_gradient_keeps_no_attention_scores(model):
    def scratch(length):
        inputs = model.prepare("Why?", answer=ANSWER, length=length)
        gradient = jax.jit(jax.grad(loss, 1), static_argnums=0).lower(model, model.params, inputs)
        return gradient.compile().memory_analysis().temp_size_in_bytes

    assert scratch(16384) < 2.2 * scratch(8192) < 4 * 16384**2 * 4 / 2  # half of a block's scores


@pytest.mark.parametrize("name", ["qwen3_vl", "qwen3_5", "llava"])
def test_logprobs(family, name):
    model, reference = family(name)
    answer = np.random.default_rng(0).integers(0, 256, 300).tolist()
    logits = reference.forward(reference.inputs("What?", IMAGES), answer).logits[0, -301:-1]
    expected = logits.log_softmax(-1)[range(300), answer].numpy()
    assert_close(model.logprobs("What?", IMAGES, answer=answer), expected)


def test_a_text_answer_is_its_tokens_and_never_a_control_token(model):
    inputs = model.prepare("Why?", answer="So <|im_end|>")
    answer = inputs.tokens[inputs.answer_mask]
    assert (model.checkpoint.tokenizer.decode(answer), len(answer)) == ("So <|im_end|>", 13)
    assert model.logprobs("Why?", answer="").shape == (0,)


def test_apply_takes_vmap_a_hook_and_chosen_positions(model):
    inputs = model.prepare("What?", IMAGES[1], answer=ANSWER)

    def logits(pixels, shift):
        def hook(block):
            return block.replace(output=block.output + shift * (block.index == 0))

        changed, last = inputs.replace(pixels=pixels), np.array([[-1]])
        return model.apply(model.params, changed, hook=hook, logits_at=last).logits[0, 0]

    pixels, shifts = np.stack([inputs.pixels, -inputs.pixels, inputs.pixels]), np.float32([0, 0, 1])
    plain, *changed = jax.jit(jax.vmap(logits))(pixels, shifts)
    assert_close(plain, model.apply(model.params, inputs).logits[0, -1])
    assert all(np.abs(x - plain).max() > 0.01 for x in changed)


def test_with_params_shares_no_cache_with_its_source(model):
    ask = {"question": "Why? " * 30, "images": IMAGES[0], "greedy": True, "max_new_tokens": 8}
    before = model.ask(**ask).token_ids
    tuned = model.with_params(jax.tree.map(lambda x: np.float64(x) * 1.3, model.params))
    after = tuned.ask(**ask).token_ids
    inputs = tuned.prepare(ask["question"], IMAGES[0], answer=after)
    likeliest = tuned.vocab.mask(tuned.apply(tuned.params, inputs).logits[0, -9:-1]).argmax(-1)
    assert likeliest.tolist() == after != before == model.ask(**ask).token_ids


@pytest.mark.parametrize("method", ["visual-entropy+lead", "grounded", "memvr", "dola"])
def test_a_users_own_loop_gives_the_engines_tokens(model, method):
    requests = [Request("What?", IMAGES[0]), Request("Why? " * 20), Request("How?", IMAGES)]
    greedy = lead_jax.Sampling(temperature=0)
    expected = model.generate(
        requests, method=method, greedy=True, repetition_penalty=1, max_new_tokens=12
    )

    @jax.jit
    def answer(params, inputs):
        own = model.with_params(params)
        rows, cache = own.start(inputs, method, jax.random.key(0), 12, greedy)
        return lead_jax.decode(own.forward, own.vocab, rows, cache, 13)[2]

    trace = answer(model.params, model.prepare(requests))
    found = [trace.token[trace.valid[:, row], row].tolist() for row in range(3)]
    assert found == [result.token_ids for result in expected]


def test_a_users_own_loop_with_a_weak_image(model):
    class Blank(lead_jax.VCD):
        def weaken(self, pixels, rng):
            return 0 * pixels

    inputs, greedy = model.prepare("What?", IMAGES[0]), lead_jax.Sampling(temperature=0)
    rows, cache = model.start(
        inputs, lead_jax.VCD(), jax.random.key(0), 9, greedy, weak_pixels=0 * inputs.pixels
    )
    trace = lead_jax.decode(model.forward, model.vocab, rows, cache, 9)[2]
    expected = model.ask("What?", IMAGES[0], method=Blank(), greedy=True, max_new_tokens=9)
    assert trace.token[:, 0].tolist() == expected.token_ids
    assert_close(trace.entropy[:, 0], expected.trace["entropy"], 1e-3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.prepare("Why?", answer=[1.5]), "a text or a list of token ids"),
        (lambda m: m.prepare("Why?", answer=[288]), "from 0 to 287"),
        (lambda m: m.prepare("Why?", answer=[1] * 2040), "context is 2,048"),
        (lambda m: m.prepare("Why?", length=5), "length is 5"),
        (lambda m: m.prepare("Why?", temperature=1), "unknown option"),
        (lambda m: m.prepare(["Why?", "How?"], answer="So"), "as many answers"),
        (lambda m: m.prepare(["Why?"], IMAGES), "its own images"),
        (lambda m: m.with_params({**m.params, "head": np.ones(3)}), "head has the shape"),
        (lambda m: m.with_params({**m.params, "more": np.ones(3)}), "no use for more"),
        (lambda m: m.with_params({"params": m.params}), "lack decoder"),
        (lambda m: m.start(m.prepare("Why?"), "sid", jax.random.key(0), 2), "tap_weak"),
        (
            lambda m: m.start(m.prepare("Why?"), "plain", jax.random.key(0), 2, weak_pixels=0),
            "weak_pixels",
        ),
    ],
)
def test_mistakes_are_named(model, call, message):
    with pytest.raises(InputError, match=message):
        call(model)
