"""Real configs, cut to two blocks of random weights, with Qwen2's tokenizer and template."""

import gc
import json
import shutil

import pytest
import torch
import transformers
from tiny import SHARED, edit_json, needs_shared, picture, randomise
from torch_reference import RecordLogits, Reference, assert_same_logits
from transformers.initialization import no_init_weights

import lead_jax

TOLERANCES = {"float32": 1e-4, "bfloat16": 2e-2}


def cut_qwen2_5_vl(config):
    config["vision_config"] |= {"depth": 2, "fullatt_block_indexes": [1]}
    return config | {"num_hidden_layers": 2}


def cut_qwen3_5(config):
    """Its own tokenizer is not at hand, so it gets Qwen2's vocabulary."""
    layers = {"num_hidden_layers": 2, "layer_types": ["linear_attention", "full_attention"]}
    config["text_config"] |= layers | {"vocab_size": 152064, "eos_token_id": 151645}
    config["vision_config"]["depth"] = 2
    return config | {"vision_start_token_id": 151652, "image_token_id": 151655}


def write_random_weights(directory):
    with no_init_weights():
        config = transformers.AutoConfig.from_pretrained(directory)
        torch_model = transformers.AutoModelForImageTextToText.from_config(config)
    for weight in randomise(torch_model).parameters():
        weight.data = weight.data.to(torch.bfloat16)
    torch_model.save_pretrained(directory)


@needs_shared
@pytest.mark.slow
@pytest.mark.parametrize(
    ("sources", "cut"),
    [
        (["Qwen2.5-VL-7B-Instruct"], cut_qwen2_5_vl),
        (["Qwen3-VL-4B-Instruct", "Qwen3.5-9B"], cut_qwen3_5),
    ],
)
def test_in_float32_and_bfloat16(tmp_path, sources, cut):
    for source in ("qwen2-tokenizer", *sources):
        for file in (SHARED / "checkpoints" / source).iterdir():
            if "index" not in file.name:
                shutil.copyfile(file, tmp_path / file.name)
    transformers.Qwen2Tokenizer.from_pretrained(tmp_path).save_pretrained(tmp_path)
    edit_json(tmp_path / "config.json", **cut(json.loads((tmp_path / "config.json").read_text())))
    write_random_weights(tmp_path)

    # One copy of the weights is in memory at a time: each takes 6 GB in float32.
    images, results = [picture(140, 252)], {}
    for dtype in TOLERANCES:
        gc.collect()
        results[dtype] = lead_jax.load(tmp_path, dtype=dtype).ask(
            "How many cups?", images, method=RecordLogits(), greedy=True, max_new_tokens=4
        )
    gc.collect()
    reference = Reference(tmp_path)
    inputs = reference.inputs("How many cups?", images)
    for dtype, result in results.items():
        print(dtype, assert_same_logits(result, reference, inputs, TOLERANCES[dtype]))
        assert result.trace["logits"][0, len(reference.tokenizer) :].max() == -float("inf")
    shutil.rmtree(tmp_path)
