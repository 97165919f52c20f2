"""SmolVLM's real weights in float32, against transformers and loops written over it."""

import functools

import pytest
import torch
from lead_reference import ReferenceLead
from PIL import Image, ImageDraw
from tiny import real_weights
from torch_reference import RecordLogits, Reference, assert_same_logits

import lead_jax
from lead_jax import Lead, VisualEntropy, chain

pytestmark = pytest.mark.slow
QUESTION, STEPS = "Describe this picture in detail.", 24


@pytest.fixture(scope="module")
def image():
    image = Image.new("RGB", (640, 150), "skyblue")
    ImageDraw.Draw(image).ellipse((40, 20, 150, 130), "red")
    ImageDraw.Draw(image).rectangle((400, 40, 560, 120), "green")
    return image


@pytest.fixture(scope="module")
def ask(smolvlm, image):
    model = lead_jax.load(smolvlm, dtype="float32")
    return functools.partial(model.ask, QUESTION, image, greedy=True, max_new_tokens=STEPS)


@pytest.fixture(scope="module")
def reference(smolvlm):
    return Reference(smolvlm)


def test_plain_gives_transformers_tokens_on_a_tiled_image(ask, reference, image):
    inputs = reference.inputs(QUESTION, [image], size={"longest_edge": 1024})
    mask = torch.ones_like(inputs["input_ids"])
    out = reference.model.generate(**inputs, attention_mask=mask, max_new_tokens=STEPS)
    expected, result = out[0, mask.shape[1] :], ask(method="plain", max_image_tokens=192)
    assert result.token_ids == expected.tolist()
    assert result.text == reference.tokenizer.decode(expected, skip_special_tokens=True)


@pytest.mark.parametrize(("lead", "visual"), [(True, False), (False, True), (True, True)])
def test_methods_give_a_reference_loops_tokens(ask, reference, image, lead, visual):
    inputs = reference.inputs(QUESTION, [image], do_image_splitting=False)
    table = reference.model.get_input_embeddings().weight.detach().numpy()
    markers = reference.tokenizer.encode(
        "<fake_token_around_image><image><fake_token_around_image>"
    )
    machine = ReferenceLead(table, table[markers].mean(0), reference.tokenizer.decode, [], window=4)
    entropies = reference.visual_entropy(inputs) if visual else None
    expected = reference.greedy(inputs, STEPS, machine if lead else None, entropies)

    method = chain(*[VisualEntropy()] * visual, *[Lead(window=4)] * lead)
    result = ask(method=method, max_image_tokens=64)
    assert result.token_ids == expected
    assert result.counts["anchored" if lead else "divergent"]


@pytest.mark.parametrize("name", ["SmolVLM2-256M-Video-Instruct", "SmolLM2-135M-Instruct"])
def test_its_relatives_give_transformers_logits_and_text(image, name):
    folder, images = real_weights(f"HuggingFaceTB/{name}"), [image] * ("VLM" in name)
    reference, options = Reference(folder), {"greedy": True, "max_new_tokens": 12}
    result = lead_jax.load(folder, dtype="float32").ask(
        QUESTION, images, method=RecordLogits(), max_image_tokens=64, **options
    )
    inputs = reference.inputs(QUESTION, images, do_image_splitting=False)
    assert_same_logits(result, reference, inputs)
    assert result.text == reference.tokenizer.decode(result.token_ids, skip_special_tokens=True)
