"""What is particular to LLaVA, to text models, and to Qwen3's templates."""

import shutil

import numpy as np
import pytest
import safetensors.numpy
import tiny
from tiny import edit_json, picture

import lead_jax
from lead_jax import InputError, Request
from lead_jax.checkpoints_convert.checkpoint import Checkpoint
from lead_jax.core.thinking import CLOSED, OPEN
from lead_jax.inputs.decoding import Decoding
from lead_jax.inputs.processor import InputProcessor
from lead_jax.methods.registry import METHODS

NEED_IMAGES = {"visual-entropy", "vcd", "sid", "memvr", "pai", "m3id", "grounded", "verified"}


@pytest.fixture
def copy_of(family, tmp_path):
    return lambda name: shutil.copytree(family(name)[1].folder, tmp_path / name)


def test_a_text_model_refuses_images_and_their_methods_by_name(family):
    model, refused = family("llama")[0], set()
    for name in METHODS.keys() - {"flexac", "deco"}:  # these need vectors, and more blocks
        try:
            Decoding.resolve(model.checkpoint, method=name, record="all")
        except InputError as error:
            assert f"{METHODS[name].__name__} needs an image" in str(error)
            refused.add(name)
    assert refused == NEED_IMAGES
    for call in (model.ask, model.check):
        with pytest.raises(InputError, match="reads only text"):
            call("A dog.", picture(56, 56))


def test_llava_reads_float16_exactly_and_any_feature_layer(copy_of):
    folder = copy_of("llava")
    tensors = safetensors.numpy.load_file(file := folder / "model.safetensors")
    tensors = {name: x.astype(np.float16) for name, x in tensors.items()}
    safetensors.numpy.save_file(tensors, file)
    for layer, blocks in ((-2, 2), (-1, 3), (1, 1)):
        edit_json(folder / "config.json", vision_feature_layer=layer)
        params = lead_jax.load(folder, dtype="float32").params
        assert sum(name.startswith("blocks") for name in params["tower"]) == blocks
    (head,) = (x for name, x in tensors.items() if "lm_head" in name)
    np.testing.assert_array_equal(params["head"], head)


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("config.json", {"vision_feature_layer": [-2, -1]}, r"vision_feature_layer \[-2"),
        ("config.json", {"vision_feature_select_strategy": "full"}, "class token"),
        ("config.json", {"text_config": {"model_type": "mistral"}}, "text decoder 'mistral'"),
        ("preprocessor_config.json", {"size": {"shortest_edge": 80}}, "does not crop"),
    ],
)
def test_other_designs_of_llava_are_refused_by_name(copy_of, file, change, message):
    edit_json((folder := copy_of("llava")) / file, **change)
    with pytest.raises(InputError, match=message):
        Checkpoint(folder)


def test_llavas_boxes_lie_on_the_square_that_it_sees(family):
    left, top, width, height = (
        family("llava")[0].checkpoint.backbone.prepare(picture(50, 200), None).boxes.T
    )
    assert (left.min(), top.min(), (left + width).max(), (top + height).max()) == (
        3 / 8,
        0,
        5 / 8,
        1,
    )


def test_qwen3_5s_prediction_head_is_left_out(copy_of):
    tensors = safetensors.numpy.load_file(file := copy_of("qwen3_5") / "model.safetensors")
    more = dict.fromkeys(["mtp.fc.weight", "mtp.layers.0.self_attn.q_proj.weight"], np.ones((2, 2)))
    safetensors.numpy.save_file(tensors | more, file)
    assert len(Checkpoint(file.parent).tensors) == len(tensors)


@pytest.mark.parametrize(
    ("reply", "opening", "node"),
    [
        (None, "<think>\n", OPEN),
        ("<think>\nLet me", "<think>\nLet me", OPEN),
        ("<think>\nSo.</think>It is", "<think>\nSo.</think>It is", CLOSED),
        ("It is", "<think>\n\n</think>\n\nIt is", CLOSED),
    ],
)
def test_a_template_that_opens_the_thinking(copy_of, reply, opening, node):
    """Like Qwen3.5's, it also puts an empty thinking before a last reply that has closed none."""
    template = tiny.template("", "<|im_end|>").replace("assistant\n", "assistant\n<think>\n")
    empty = "{{ '<think>\n\n</think>\n\n' if turn.role == 'assistant' }}"
    template = template.replace("{{ turn.role }}\n", "{{ turn.role }}\n" + empty)
    (folder := copy_of("qwen3")).joinpath("chat_template.jinja").write_text(template)
    turns = [{"role": "user", "content": "Why?"}, {"role": "assistant", "content": reply or ""}]
    checkpoint = Checkpoint(folder)
    request = InputProcessor(checkpoint).process(
        Request(messages=turns), Decoding.resolve(checkpoint)
    )
    assert checkpoint.tokenizer.decode(request.prompt.tokens).endswith(f"assistant\n{opening}")
    assert checkpoint.profile.markers.node_after(request.prompt.opening) == node
    answer = InputProcessor(checkpoint).chat.answer_tokens(request.turns[:1], "<think>\nSo")
    assert checkpoint.tokenizer.decode(answer) == "So"
