"""LLaVA-1.5 as the baselines' authors prompt it, and its padded images."""

import json
import shutil

import numpy as np
import pytest
from tiny import SHARED, edit_json, needs_shared, picture
from transformers.models.llava.image_processing_pil_llava import LlavaImageProcessorPil

from lead_jax import PAI, InputError, Request
from lead_jax.checkpoints_convert.checkpoint import Checkpoint
from lead_jax.inputs.decoding import Decoding
from lead_jax.inputs.processor import InputProcessor
from lead_jax.models.backbone import cut_patches

SYSTEM = (
    "A chat between a curious human and an artificial intelligence assistant. The assistant gives "
    "helpful, detailed, and polite answers to the human's questions."
)


@pytest.fixture
def directory(family, tmp_path):
    return shutil.copytree(family("llava")[1].folder, tmp_path / "llava")


def compute_padded_patches(directory, image):
    processor = LlavaImageProcessorPil.from_pretrained(directory, do_pad=True)
    (square,) = processor(image, do_rescale=False, do_normalize=False)["pixel_values"]
    return cut_patches(square.transpose(1, 2, 0), 8, merge=1)[None]


def load_padding_backbone(directory):
    edit_json(directory / "preprocessor_config.json", do_pad=True)
    return Checkpoint(directory).backbone


@needs_shared
def test_real_template_renders_the_authors_prompts():
    checkpoint = Checkpoint(SHARED / "checkpoints/llava-1.5-7b-hf")
    decoding = Decoding.resolve(checkpoint, method="icd", settings={"disturbance": "Be vague."})
    request = InputProcessor(checkpoint).process(Request("What is it?", picture(30, 40)), decoding)
    texts = (
        f"{system} USER: {'<image>' * 576}\nWhat is it? ASSISTANT:"
        for system in (SYSTEM, "Be vague.")
    )
    expected = [checkpoint.tokenizer.encode(text) for text in texts]
    assert [prompt.tokens.tolist() for prompt in request.prompts] == expected


@pytest.mark.parametrize(
    ("method", "expected"), [("pai", 0.5), (PAI(), 0.5), (PAI(attention=0.2), 0.2), ("grounded", 1)]
)
def test_profile_sets_only_the_attention_of_pai(directory, method, expected):
    decoding = Decoding.resolve(Checkpoint(directory), method=method)
    assert decoding.method.methods[0].attention == expected


@pytest.mark.parametrize(("release", "expected"), [("0.8.0", "llava"), ("0.10.0", "none")])
def test_old_conversion_gets_the_current_default_profile(directory, release, expected):
    manifest = {"format_version": 1, "written_by": release, "profile": "none"}
    (directory / "lead_jax.json").write_text(json.dumps(manifest))
    assert Checkpoint(directory).profile.name == expected


@pytest.mark.parametrize("size", [(50, 201), (333, 40), (64, 64), (1, 700), (3, 2)])
def test_do_pad_matches_transformers(directory, size):
    actual = load_padding_backbone(directory).prepare(picture(*size), None).pixels
    np.testing.assert_array_equal(actual, compute_padded_patches(directory, picture(*size)))


def test_do_pad_scales_a_very_long_image_before_padding(directory):
    assert load_padding_backbone(directory).prepare(picture(1, 300_000), None).tokens == 64


def test_padded_boxes_cover_only_the_image(directory):
    boxes = load_padding_backbone(directory).prepare(picture(50, 200), None).boxes.reshape(8, 8, 4)
    expected_rows = [(0, 0)] * 3 + [(0, 0.5), (0.5, 0.5)] + [(1, 0)] * 3  # top and height
    expected = [[(x / 8, top, 1 / 8, height) for x in range(8)] for top, height in expected_rows]
    np.testing.assert_allclose(boxes, expected)


def test_check_sees_the_padded_image_after_generation_cached_the_crop(directory):
    processor, image = InputProcessor(checkpoint := Checkpoint(directory)), picture(50, 200)
    processor.process(Request("What?", image), Decoding.resolve(checkpoint))
    ((actual, _),) = processor.questions.prefix([image], None).pictures
    np.testing.assert_array_equal(actual.pixels(), compute_padded_patches(directory, image))


def test_check_uses_the_system_prompt(directory):
    checkpoint = Checkpoint(directory)
    prefix = InputProcessor(checkpoint).questions.prefix([picture(8, 8)], None)
    assert SYSTEM in checkpoint.tokenizer.decode(prefix.tokens)


@pytest.mark.parametrize(
    "config",
    [
        {"model_type": "llava", "architectures": ["LlavaLlamaForCausalLM"]},
        {"model_type": "llava_llama", "mm_vision_tower": "openai/clip-vit-large-patch14-336"},
    ],
)
def test_original_layout_is_rejected_with_a_pointer(tmp_path, config):
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match=r"llava-hf/llava-1\.5-7b-hf"):
        Checkpoint(tmp_path)
