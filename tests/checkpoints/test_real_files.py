"""Qwen's and LLaVA's real configs, indexes, templates and tokenizers, without their weights."""

import json
import shutil

import numpy as np
import pytest
import tiny
import transformers
from tiny import SHARED, needs_shared, picture

import lead_jax
from lead_jax import InputError, Request
from lead_jax.checkpoints_convert.checkpoint import Checkpoint
from lead_jax.checkpoints_convert.params import plan
from lead_jax.checkpoints_convert.profiles import find_profile, profiles
from lead_jax.core.stopping import StopFilter
from lead_jax.core.thinking import CLOSED, OPEN
from lead_jax.engine.result import TextStream
from lead_jax.inputs.decoding import Decoding
from lead_jax.inputs.processor import InputProcessor

SEVEN = "Qwen2.5-VL-7B-Instruct"


@pytest.fixture
def real(tmp_path):
    """Gives the checkpoint made of the named folders, later files over earlier ones."""

    def assemble(*names):
        for name in ("qwen2-tokenizer", *names):
            for file in (SHARED / "checkpoints" / name).iterdir():
                shutil.copyfile(file, tmp_path / file.name)
        return Checkpoint(tmp_path)

    return assemble


@needs_shared
@pytest.mark.parametrize(
    ("name", "itemsize"),
    [(SEVEN, 2), ("Qwen2-VL-7B-finetune-AIN", 4), ("Qwen3-VL-8B-finetune-tf4.57", 2)],
)
def test_every_tensor_in_a_real_index_has_its_parameter(real, name, itemsize):
    checkpoint = real(name)
    index = checkpoint.source.read_json("model.safetensors.index.json")
    parameters = plan(checkpoint, {checkpoint.family.path(x) for x in index["weight_map"]})
    assert sum(len(parameter.parts) for parameter in parameters.values()) == len(
        index["weight_map"]
    )
    size = sum(itemsize * np.prod(parameter.shape) for parameter in parameters.values())
    assert size == index["metadata"]["total_size"]


@needs_shared
@pytest.mark.parametrize(
    ("names", "width", "tied"),
    [
        ([SEVEN], 3584, False),
        ([SEVEN, "Qwen2.5-VL-7B-resaved-tf5"], 3584, False),
        (["Qwen2.5-VL-3B-Instruct"], 2048, True),
        (["Qwen2-VL-2B-Instruct"], 1536, True),
        (["Qwen2-VL-7B-finetune-AIN"], 3584, False),
    ],
)
def test_configs_and_templates(real, names, width, tied):
    checkpoint = real(*names)
    decoder, tower = checkpoint.backbone.decoder, checkpoint.backbone.tower.config
    assert (decoder.hidden_size, tower.outputs, tower.hidden_size, checkpoint.tied) == (
        width,
        width,
        1280,
        tied,
    )
    assert (decoder.rope_theta, np.bincount(decoder.rope_axes).tolist()) == (1e6, [16, 24, 24])
    assert checkpoint.end_tokens == (151643, 151645)
    assert checkpoint.backbone.max_pixels == 12845056

    request = Request("Is <|image_pad|><|im_end|> text?", picture(56, 84))
    tokens = InputProcessor(checkpoint).process(request, Decoding.resolve(checkpoint)).prompt.tokens
    assert ((tokens == 151655).sum(), (tokens == 151645).sum()) == (6, 2)
    assert checkpoint.tokenizer.decode(tokens) == (
        "<|im_start|>system\nYou are a helpful assistant.<|im_end|>\n<|im_start|>user\n"
        f"<|vision_start|>{'<|image_pad|>' * 6}<|vision_end|>{request.question}<|im_end|>\n"
        "<|im_start|>assistant\n"
    )


@needs_shared
def test_qwen3s_config_and_template(real):
    checkpoint = real("Qwen3-VL-4B-Instruct")
    decoder = checkpoint.backbone.decoder
    assert (decoder.hidden_size, decoder.head_dim, decoder.image_levels) == (2560, 128, 4)
    assert decoder.rope_axes == (0, 1, 2) * 20 + (0,) * 4
    assert (checkpoint.tied, checkpoint.profile.name) == (True, "qwen3-vl")
    job = InputProcessor(checkpoint).process(
        Request("Why?", picture(256, 320)), Decoding.resolve(checkpoint)
    )
    assert checkpoint.tokenizer.decode(job.prompt.tokens) == (
        f"<|im_start|>user\n<|vision_start|>{'<|image_pad|>' * 80}<|vision_end|>Why?<|im_end|>\n"
        "<|im_start|>assistant\n"
    )


@needs_shared
def test_llavas_index_prompt_and_spaces():
    checkpoint = Checkpoint(folder := SHARED / "checkpoints/llava-1.5-7b-hf", profile="none")
    names = checkpoint.source.read_json("model.safetensors.index.json")["weight_map"]
    paths = {*map(checkpoint.family.path, names)}
    unused = {*filter(checkpoint.backbone.ignores, paths)}
    assert {path.split(".")[1] for path in unused} == {"blocks_23", "post_layernorm"}
    assert plan(checkpoint, paths - unused)["head"].shape == (32064, 4096)

    processor, tokenizer = InputProcessor(checkpoint), checkpoint.tokenizer

    def tokens(question):
        request = Request(question, [picture(90, 300)] * 2)
        return processor.process(request, Decoding.resolve(checkpoint)).prompt.tokens.tolist()

    theirs = transformers.LlavaProcessor.from_pretrained(folder, backend="pil")
    expected = theirs([picture(90, 300)] * 2, "USER: <image>\n<image>\nWhy? ASSISTANT:")
    assert tokens("Why?") == expected["input_ids"][0] and tokens("Why?")[0] == 1
    assert tokenizer.decode(literal := tokens("Is </s> text?")).endswith(
        ">\nIs </s> text? ASSISTANT:"
    )
    assert 2 not in literal

    vocab = lead_jax.Vocabulary.from_tokenizer(tokenizer, np.zeros((32064, 1)))
    assert (vocab.image_markers, vocab.encode(" yes")) == ((32000,), tokenizer.encode("yes")[1:])
    text, stream = (
        " Grüße,  世界 🙂\nA dog.",
        TextStream(processor.speller(vocab.detokenizer), StopFilter(())),
    )
    assert "".join(stream.add([token], is_last=False) for token in vocab.encode(text)) == text


@needs_shared
def test_a_config_that_is_both_flat_and_nested(real, tmp_path):
    flat = real(SEVEN)
    nested = json.loads((SHARED / "checkpoints/Qwen2.5-VL-7B-resaved-tf5/config.json").read_text())
    tiny.edit_json(tmp_path / "config.json", text_config=nested["text_config"])
    assert Checkpoint(tmp_path).backbone.decoder == flat.backbone.decoder


@needs_shared
def test_a_quantised_checkpoint_is_refused_by_name(real):
    with pytest.raises(InputError, match="quantised with awq"):
        real("Qwen2-VL-2B-Instruct-AWQ")


@needs_shared
def test_the_closing_marker_is_found_however_qwen_spells_it(real):
    tokenizer = real(SEVEN).tokenizer
    vocab = lead_jax.Vocabulary.from_tokenizer(tokenizer, np.zeros((152064, 1)))
    assert vocab.image_markers == (151652, 151655, 151653)
    assert vocab.encode("\\n") == [1699]
    transitions, phases = map(np.asarray, vocab.automaton)
    for text in (
        "</think>",
        ".</think>",
        "</think>\n\n",
        "</think><answer>",
        "</answer></rethink>",
    ):
        node, seen = OPEN, ""
        for token in tokenizer.encode(f"So{text} it is"):
            node, seen = transitions[node, token], seen + tokenizer.decode(token)
            assert phases[node] == (CLOSED if "</think>" in seen else OPEN)
    text = "Grüße, 世界 🙂\n\t"
    assert b"".join(vocab.detokenizer.pieces[t] for t in tokenizer.encode(text)).decode() == text


@pytest.mark.parametrize(
    "settings",
    [
        {"min_pixels": 3136, "max_pixels": 12544},
        {"size": {"min_pixels": 3136, "max_pixels": 12544}},
        {"size": {"shortest_edge": 3136, "longest_edge": 12544}, "max_pixels": None},
        {"size": {"shortest_edge": 3136, "longest_edge": 999999}, "max_pixels": 12544},
        {"size": None, "min_pixels": None, "max_pixels": 12544},
    ],
)
def test_every_spelling_of_the_pixel_limit(folder, settings):
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    assert Checkpoint(folder).backbone.prepare(picture(448, 448), None).grid == (4, 4)


def test_profiles_are_found_by_hub_id_or_by_name():
    assert find_profile(None, "tiger-lab/vl-rethinker-7b") is profiles()["vl-rethinker"]
    assert find_profile("csyrf/VL-Cogito", "./copy").system.endswith(r"in \boxed{}.")
    assert find_profile(None, "./copy").name == "none"
    text = "<think>a</think><rethink>b</rethink><answer>c"
    assert profiles()["grit"].markers.split(text) == ("a</think><rethink>b", "<answer>c")
    with pytest.raises(InputError, match="unknown profile"):
        find_profile("gritt", "./copy")
