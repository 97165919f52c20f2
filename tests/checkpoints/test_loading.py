import json
import re
import subprocess
import sys
from unittest import mock

import chex
import jax
import numpy as np
import peft
import pytest
import tiny
import torch
import transformers
from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError
from safetensors.torch import load_file, save_file
from torch_reference import RecordLogits, Reference, assert_same_logits

import lead_jax
from lead_jax import InputError
from lead_jax.checkpoints_convert.checkpoint import Checkpoint
from lead_jax.checkpoints_convert.convert import write_converted


def rewrite(folder, change):
    tensors = change(load_file(folder / "model.safetensors"))
    save_file({name: x.clone() for name, x in tensors.items()}, folder / "model.safetensors")


def assert_matches(folder, reference):
    images = [tiny.picture(56, 84)]
    model = lead_jax.load(folder, dtype="float32")
    result = model.ask("Why?", images, method=RecordLogits(), greedy=True, max_new_tokens=3)
    assert_same_logits(result, reference, reference.inputs("Why?", images))


@pytest.mark.parametrize(("tower", "text"), [("", ""), ("model.", "language_model.")])
def test_both_key_layouts(model, folder, tower, text):
    def rename(name):
        name = re.sub(r"^model\.(?!visual)(language_model\.)?", f"model.{text}", name)
        return re.sub(r"^(model\.)?visual", f"{tower}visual", name)

    rewrite(folder, lambda tensors: {rename(name): x for name, x in tensors.items()})
    chex.assert_trees_all_equal(lead_jax.load(folder, dtype="float32").params, model.params)


@pytest.mark.parametrize("level", ["top", "text"])
@pytest.mark.parametrize("head_saved", [False, True])
def test_a_tied_head(tmp_path, level, head_saved):
    reference = Reference(tmp_path, tiny.save(tmp_path, "qwen2_vl", tie_word_embeddings=True))
    config = json.loads((tmp_path / "config.json").read_text())
    if level == "text":
        config["text_config"]["tie_word_embeddings"] = config.pop("tie_word_embeddings")
    (tmp_path / "config.json").write_text(json.dumps(config))
    if head_saved:
        rewrite(tmp_path, lambda x: {**x, "lm_head.weight": reference.model.lm_head.weight.data})
    assert_matches(tmp_path, reference)


def test_the_dtype_is_the_one_asked_for_whatever_the_files_say(model, folder):
    tiny.edit_json(folder / "config.json", dtype="bfloat16")
    chex.assert_trees_all_equal(lead_jax.load(folder, dtype=np.float32).params, model.params)
    rounded = jax.tree.map(lambda x: x.astype("bfloat16"), model.params)
    chex.assert_trees_all_equal(lead_jax.load(folder).params, rounded, strict=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: {k: v for k, v in x.items() if "visual" not in k}, "lacks tensors.*tower"),
        (lambda x: {k: v for k, v in x.items() if "lm_head" not in k}, "lacks tensors.*head"),
        (lambda x: {**x, "extra.weight": torch.ones(1)}, "unexpected tensors.*extra.weight"),
        (lambda x: {**x, "lm_head.weight": x["lm_head.weight"].T.contiguous()}, "lm_head.*shape"),
        (lambda x: {**x, "lm_head.weight": x["lm_head.weight"].char()}, "lm_head.*quantised"),
    ],
)
def test_wrong_tensors_are_named(folder, change, message):
    rewrite(folder, change)
    with pytest.raises(InputError, match=message):
        lead_jax.load(folder)


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("config.json", '{"model_type": "gemma3"}', "unknown model family 'gemma3'"),
        ("config.json", '{"model_type": "qwen2_vl", "hidden_size": "wide"}', "config.json"),
        ("config.json", "{", "config.json is not valid JSON"),
        ("model.safetensors", "cut short", "model.safetensors is damaged"),
        ("tokenizer.json", "{}", "cannot read the tokenizer"),
        ("lead_jax.json", '{"format_version": 99}', "format version 99"),
    ],
)
def test_wrong_files_are_named(folder, file, content, message):
    (folder / file).write_text(content)
    with pytest.raises(InputError, match=message):
        lead_jax.load(folder)


@pytest.mark.parametrize(
    "settings",
    [
        {"target_modules": "all-linear"},
        {"target_modules": ["q_proj", "v_proj", "embed_tokens"], "use_rslora": True},
        {
            "target_modules": ["k_proj", "up_proj"],
            "rank_pattern": {"k_proj": 2},
            "alpha_pattern": {"up_proj": 1},
            "modules_to_save": ["lm_head"],
        },
    ],
)
def test_lora_is_merged_as_peft_merges_it(folder, tmp_path, settings):
    config = peft.LoraConfig(r=4, lora_alpha=6, init_lora_weights=False, **settings)
    adapted = peft.get_peft_model(Reference(folder).model, config)
    for name, weight in adapted.named_parameters():
        if "modules_to_save" in name:
            weight.data *= -1
    adapted.save_pretrained(tmp_path / "adapter")
    reference = Reference(folder, adapted.merge_and_unload())
    assert_matches(tmp_path / "adapter", reference)

    write_converted(Checkpoint(tmp_path / "adapter"), tmp_path / "merged", np.float32)
    assert_matches(tmp_path / "merged", reference)

    tiny.edit_json(tmp_path / "adapter/adapter_config.json", use_dora=True)
    with pytest.raises(InputError, match="use_dora"):
        lead_jax.load(tmp_path / "adapter")


@pytest.mark.parametrize("saves_tables", [False, True])
@pytest.mark.parametrize(
    "settings",
    [
        {"target_modules": ["embed_tokens"]},
        {"target_modules": ["lm_head"]},
        {"target_modules": ["q_proj"], "modules_to_save": ["embed_tokens"]},
        {"target_modules": ["q_proj"], "modules_to_save": ["lm_head"]},
        {"target_modules": ["embed_tokens"], "ensure_weight_tying": True},
        {"target_modules": ["q_proj"], "modules_to_save": ["lm_head"], "ensure_weight_tying": True},
    ],
)
def test_an_adapter_on_tied_embeddings_gives_peft_models_logits(tmp_path, settings, saves_tables):
    base, adapter = tmp_path / "base", tmp_path / "adapter"
    tiny.save(base, "qwen2_vl", tie_word_embeddings=True)
    config = peft.LoraConfig(r=4, init_lora_weights=False, **settings)
    adapted = peft.get_peft_model(Reference(base).model, config)
    for name, weight in adapted.named_parameters():
        if "modules_to_save" in name:
            weight.data = weight.data * -1
    adapted.save_pretrained(adapter, save_embedding_layers=saves_tables)
    unmerged = peft.PeftModel.from_pretrained(Reference(base).model, adapter).base_model.model
    with torch.no_grad():
        table = unmerged.get_input_embeddings()(torch.arange(288))
        head = unmerged.lm_head(torch.eye(64)).T

    write_converted(Checkpoint(adapter), tmp_path / "merged", np.float32)
    for source in (adapter, tmp_path / "merged"):
        tensors = Checkpoint(source).tensors
        np.testing.assert_allclose(tensors["embedding"].read(np.float32), table, atol=1e-5)
        np.testing.assert_allclose(tensors["head"].read(np.float32), head, atol=1e-5)


def test_a_single_file_wins_over_old_shards_and_a_stale_index(model, folder):
    old = {name: x * 2 for name, x in load_file(folder / "model.safetensors").items()}
    save_file(old, folder / "old.safetensors")
    for shard in ("old.safetensors", "gone.safetensors"):
        index = {"weight_map": dict.fromkeys(old, shard)}
        (folder / "model.safetensors.index.json").write_text(json.dumps(index))
        chex.assert_trees_all_equal(lead_jax.load(folder, dtype="float32").params, model.params)
    (folder / "model.safetensors").unlink()
    with pytest.raises(InputError, match=r"lacks.*gone"):
        lead_jax.load(folder)


def test_the_template_is_the_one_that_transformers_takes(folder):
    for file in ("chat_template.json", "processor_config.json"):
        (folder / file).write_text(json.dumps({"chat_template": file}))
    for file in ("processor_config.json", "chat_template.json", "chat_template.jinja"):
        found = transformers.ProcessorMixin.get_processor_dict(folder)[0]["chat_template"]
        assert Checkpoint(folder).chat_template == found
        (folder / file).unlink()


@pytest.mark.parametrize(
    ("part", "order"),
    [("patch_embed", (0, 2, 3, 4, 1)), ("patch_embed", (0, 2, 1, 3, 4)), ("k_proj.weight", (1, 0))],
)
def test_axes_in_another_order_are_refused(folder, part, order):
    def permuted(tensors):
        return {k: x.permute(order).contiguous() if part in k else x for k, x in tensors.items()}

    rewrite(folder, permuted)
    with pytest.raises(InputError, match=f"{part}.*has the shape"):
        lead_jax.load(folder)


@pytest.mark.parametrize(
    ("error", "message"),
    [(GatedRepoError, "is gated.*hf auth login"), (RepositoryNotFoundError, "private.*hf auth")],
)
def test_a_closed_repository_says_how_to_log_in(monkeypatch, error, message):
    def refuse(*_, **__):
        raise error("401 Client Error.", response=mock.Mock(status_code=401, headers={}))

    monkeypatch.setattr("huggingface_hub.snapshot_download", refuse)
    with pytest.raises(InputError, match=message):
        lead_jax.load("some/model")


PEAK = """
import re, sys
sys.modules["torch"] = None
import jax, lead_jax.engine.model
from lead_jax.checkpoints_convert import checkpoint, convert

def megabytes(field):
    return int(re.search(field + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1000

source = checkpoint.Checkpoint(sys.argv[1])
jax.devices()
before = megabytes("VmRSS")
if sys.argv[2:]:
    convert.write_converted(source, sys.argv[2], "bfloat16")
else:
    lead_jax.load(sys.argv[1])
print(megabytes("VmHWM") - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("converts", [False, True])
def test_peak_memory_stays_near_the_weights(smolvlm, tmp_path, converts):
    command = [sys.executable, "-c", PEAK, smolvlm, *[tmp_path / "converted"] * converts]
    peak = float(subprocess.run(command, capture_output=True, check=True).stdout)
    print(peak / 513)
    assert peak < 1.3 * 513
