import re

import chex
import jax
import numpy as np
import pytest
import tiny
import torch
from torch_reference import RecordLogits, Reference, assert_same_logits

import lead_jax
from lead_jax.cli.main import invoke
from lead_jax.models import projection


@pytest.mark.parametrize(
    ("family", "tied"), [("qwen2_5_vl", True), ("qwen3_5", False), ("llava", False)]
)
def test_int8_is_transformers_on_rounded_weights(tmp_path, family, tied):
    torch_model = tiny.save(tmp_path, family, tie_word_embeddings=tied)
    for name, module in torch_model.named_modules():
        if isinstance(module, torch.nn.Linear) and not re.search("vis|projector|_proj_[ab]$", name):
            scale = module.weight.abs().amax(1, keepdim=True).clamp(1e-30) / 127
            module.weight = torch.nn.Parameter((module.weight / scale).round() * scale)
    reference, images = Reference(tmp_path, torch_model), [tiny.picture(140, 252)]

    # The reference adds no system prompt, so the model gets no profile.
    model = lead_jax.load(tmp_path, dtype="float32", quantize="int8", profile="none")
    method = lead_jax.chain(RecordLogits(), lead_jax.VisualEntropy(alpha=0))
    result = model.ask("Why?", images, method=method, greedy=True, max_new_tokens=5)
    inputs = reference.inputs("Why?", images)
    assert_same_logits(result, reference, inputs, tolerance=1e-3)
    expected = reference.visual_entropy(inputs)[result.token_ids]
    np.testing.assert_allclose(result.trace["visual_entropy"], expected, atol=2e-3)

    converted = tmp_path / "int8"
    options = ["--dtype", "float32", "--quantize", "int8"]
    assert invoke(["convert", str(tmp_path), str(converted), *options]) == 0
    chex.assert_trees_all_equal(lead_jax.load(converted, dtype="float32").params, model.params)


@pytest.mark.parametrize("rows", [2, 100])
@pytest.mark.parametrize("kernel", [projection._in_integers, projection._on_accelerator])
def test_both_kernels_keep_outliers_nan_and_gradients(rows, kernel):
    rng = np.random.default_rng(0)
    x, weight = (
        rng.standard_normal((rows, 96), np.float32),
        rng.integers(-127, 128, (40, 96), np.int8),
    )
    x[:, 0] *= 100
    x[0, 5] = np.nan
    found, expected = kernel(x, weight), x @ weight.T
    assert np.isnan(found[0]).all()
    np.testing.assert_allclose(found[1:], expected[1:], atol=np.abs(expected[1:]).max() / 200)
    gradient = jax.grad(lambda x: kernel(x, weight).sum())(x[1:])
    np.testing.assert_allclose(gradient[0], weight.sum(0), rtol=0.01)
