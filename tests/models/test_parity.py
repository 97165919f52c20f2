"""Each family against transformers, on random weights, through the engine that users call."""

import numpy as np
import pytest
from tiny import TEXT_ONLY, picture, shown
from torch_reference import RecordLogits, assert_same_logits

from lead_jax import VisualEntropy, chain
from lead_jax.checkpoints_convert.families import FAMILIES

# Qwen3.5's text model shares its decoder with the multimodal one.
every_family = pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.slow] * (x == "qwen3_5_text")) for x in FAMILIES]
)
every_tower = pytest.mark.parametrize("name", [x for x in FAMILIES if x not in TEXT_ONLY])
RECORD = {"method": RecordLogits(), "greedy": True, "max_new_tokens": 6}

# In this order, so that each request follows one that could have left state behind.
IMAGES = [
    [(56, 84)],
    [(140, 252)],  # windows that are not full
    [],
    [(112, 112)],  # one whole window, and a whole bucket
    [(224, 224)],
    [(56, 56), (112, 224)],
    [(1, 1)],
    [(31, 639)],
    [(10, 2000)],
    [(500, 700)],  # past the pixel limit
]


@every_tower
def test_single_requests(family, name):
    model, reference = family(name)
    for sizes in IMAGES:
        images = [picture(*size) for size in sizes]
        result = model.ask("What is it?", images, **RECORD)
        assert_same_logits(result, reference, reference.inputs("What is it?", images))


@every_family
def test_a_batch_with_refills_and_growing_rows(family, name):
    model, reference = family(name)
    requests = [
        {"question": "Why? " * 9 * n, "images": shown(name, [picture(*x, seed=1) for x in sizes])}
        for n, sizes in enumerate(IMAGES, start=1)
    ]
    budgets = [
        {**request, "max_new_tokens": 3 + 30 * (n % 4)} for n, request in enumerate(requests)
    ]
    results = model.generate(budgets, **RECORD, batch_size=4)
    for request, result in zip(requests, results, strict=True):
        assert_same_logits(result, reference, reference.inputs(**request))


@pytest.mark.parametrize(
    ("name", "layer"),
    [
        ("qwen2_5_vl", -1),
        ("qwen2_vl", 0),
        ("qwen3_vl", 1),
        ("qwen3_5", -1),
        ("idefics3", 1),
        ("llava", -1),
    ],
)
def test_visual_entropy_reads_the_prefills_image_states(family, name, layer):
    model, reference = family(name)
    images = [picture(140, 252), picture(224, 224)]
    method = chain(RecordLogits(), VisualEntropy(gamma=None, layer=layer))
    trace = model.ask("What?", images, **{**RECORD, "method": method}).trace
    expected = reference.visual_entropy(reference.inputs("What?", images), layer)
    likeliest = trace["logits"].argmax(-1)
    np.testing.assert_allclose(trace["visual_entropy"], expected[likeliest], atol=1e-4)
    assert trace["token"].tolist() == (trace["logits"] - 0.75 * expected).argmax(-1).tolist()


@every_tower
def test_an_image_too_thin_for_transformers_is_answered(family, name):
    assert family(name)[0].ask("What?", picture(10, 2001), **RECORD).token_ids


@pytest.mark.parametrize("name", ["qwen2_5_vl", "idefics3"])
@pytest.mark.parametrize("limit", [16, 50, 90])
@pytest.mark.parametrize("size", [(500, 700), (10, 2001), (3, 40)])
def test_max_image_tokens_is_never_passed(family, name, limit, size):
    backbone = family(name)[0].checkpoint.backbone
    prepared = backbone.prepare(picture(*size), limit)
    assert 0 < prepared.tokens == prepared.text.count(backbone.image_token) <= limit
