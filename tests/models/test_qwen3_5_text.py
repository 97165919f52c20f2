"""Checkpoints that `AutoModelForCausalLM` saves. `test_parity.py` covers the forward pass."""

import chex
import pytest
import safetensors.numpy
import transformers

import lead_jax


@pytest.mark.parametrize("prefix", ["model.", "model.language_model."])
def test_both_key_layouts_load_the_decoder_of_the_multimodal_model(family, tmp_path, prefix):
    multimodal, reference = family("qwen3_5")
    text_model = transformers.AutoModelForCausalLM.from_pretrained(reference.folder)
    text_model.save_pretrained(tmp_path)
    reference.tokenizer.save_pretrained(tmp_path)
    tensors = {
        name.replace("model.", prefix, 1): tensor.numpy()
        for name, tensor in text_model.state_dict().items()
    }
    safetensors.numpy.save_file(tensors, tmp_path / "model.safetensors")
    expected = {name: x for name, x in multimodal.params.items() if name != "tower"}
    chex.assert_trees_all_equal(lead_jax.load(tmp_path, dtype="float32").params, expected)
