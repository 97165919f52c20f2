"""The choices that the engine makes on an accelerator, run wherever the tests run."""

import os

import jax
import numpy as np
import pytest
from tiny import picture
from torch_reference import RecordLogits, assert_same_logits

from lead_jax.engine import hosts, image_encoder, prefill
from lead_jax.engine.budget import Budget
from lead_jax.engine.model_runner import ModelRunner
from lead_jax.models import paged_attention

OPTIONS = {"greedy": True, "max_new_tokens": 40}
REQUESTS = [
    {"question": "Why? " * 7 * n, "images": [picture(*size, seed=n)]}
    for n, size in enumerate([(140, 252), (252, 140), (168, 196), (56, 56), (140, 252)], start=1)
]


@pytest.fixture
def as_on_an_accelerator(monkeypatch):
    """With the kernels' cache, and the reference in place of the kernel."""
    monkeypatch.setattr(paged_attention, "_by_kernel", paged_attention._by_row)
    monkeypatch.setattr(ModelRunner, "_has_kernel", True)
    monkeypatch.setattr(image_encoder, "tiles_in_a_call", lambda patches: 4)
    monkeypatch.setattr(prefill, "_CPU_BATCHES", (4,))
    return lambda model: model.with_params(model.params)


@pytest.mark.parametrize("name", ["qwen2_5_vl", "qwen3_vl", "idefics3"])
def test_batches_of_images_agree_with_transformers(family, name, as_on_an_accelerator, calls):
    model, reference = family(name)
    tiles = calls(image_encoder, "_apart", lambda embeddings, tiles, dtype: tiles)
    results = as_on_an_accelerator(model).generate(REQUESTS, method=RecordLogits(), **OPTIONS)
    for request, result in zip(REQUESTS, results, strict=True):
        assert_same_logits(result, reference, reference.inputs(**request))
    assert 4 in tiles


@pytest.mark.parametrize("method", ["sid", "grounded"])
def test_taps_read_the_kernels_cache(model, method, request):
    def answers(model):
        return [*model.generate(REQUESTS[:2], method=method, record="attention", **OPTIONS)]

    expected = answers(model)
    found = answers(request.getfixturevalue("as_on_an_accelerator")(model))
    for one, other in zip(found, expected, strict=True):
        for name, values in other.trace.items():
            np.testing.assert_allclose(one.trace[name], values, atol=1e-3)


@pytest.mark.parametrize(("free", "blocks"), [(6144, 4096), (2048, 1024), (768, 256)])
def test_the_cache_leaves_room_for_scratch(free, blocks):
    assert Budget.from_free_blocks(free, None, on_cpu=False, scratch=1024).blocks == blocks


@pytest.mark.parametrize(("tasks", "devices"), [("2", []), ("16", None)])
def test_a_slurm_task_that_is_alone_on_its_node_takes_all_cards(monkeypatch, tasks, devices):
    given = {}
    monkeypatch.setattr(os, "environ", {"SLURM_NTASKS": tasks, "SLURM_STEP_NUM_NODES": "2"})
    monkeypatch.setattr(jax.distributed, "initialize", lambda **told: given.update(told))
    hosts.join("auto", None)
    assert given.get("local_device_ids") == devices
