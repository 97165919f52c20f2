"""The self-check, against whole prompts through transformers."""

import json

import numpy as np
import pytest
from commands import lead_jax_command, write_lines
from PIL import Image
from scipy.special import expit, log_softmax, logsumexp
from tiny import SHARED, needs_shared, picture

import lead_jax
from lead_jax import InputError

TEXT = "A dog is by a fire hydrant, and there are no cats."
PROBES = ("lantern", "ladder", "trumpet", "pillow", "tree", "door", "window")


def expected_support(reference, images, thing, names):
    """The formula of docs/checking.md."""
    encode = reference.tokenizer.encode
    blank = [Image.new("RGB", (224, 224), "grey")]

    def logprobs(images, question, reply=""):
        inputs = reference.inputs(question, images)
        return log_softmax(reference.forward(inputs, encode(reply)).logits[0, -1].numpy())

    def total(found, texts):
        return logsumexp(found[[*{encode(text)[0] for text in texts}]])

    def odds(images, thing):
        found = logprobs(images, f"Is there any {thing} in the image? Answer yes or no.")
        return total(found, ["yes", "Yes", " yes"]) - total(found, ["no", "No", " no"])

    def listed(images):
        found = logprobs(images, "List the objects in the image.", "1.")
        return np.mean([total(found, [f" {case(x)}" for x in names]) for case in (str, str.title)])

    evidence = odds(images, thing) - np.mean([odds(blank, probe) for probe in PROBES])
    return expit((evidence + listed(images) - 0.75 * listed(blank) - 1.5) / 3)


@pytest.mark.parametrize("name", ["qwen2_5_vl", "qwen3_vl", "qwen3_5"])
def test_supports_match_transformers(family, name):
    model, reference = family(name)
    images = [picture(224, 280), picture(56, 84)]
    dog, hydrant, cats = model.check(TEXT, images)
    assert [(x.text, TEXT[x.start : x.end]) for x in (dog, cats)] == [("dog",) * 2, ("cats",) * 2]
    found = dog.support, hydrant.support, 1 - cats.support
    things = "dog", "fire hydrant", "cats"
    expected = [expected_support(reference, images, x, [x, x.split()[-1]]) for x in things]
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_batch_gives_what_each_gives_alone_and_an_error_in_its_place(model):
    good = [(TEXT, picture(56, 56 + 28 * n)) for n in range(4)] + [("", picture(56, 56))]
    bad = [(TEXT, ()), (TEXT, "lost.png"), ("沙发上有一只狗。", good[0][1]), (3, good[0][1]), "x"]
    found = [*model.check_many([x for pair in zip(good, bad, strict=True) for x in pair])]
    for pair, spans in zip(good, found[::2], strict=True):
        alone = model.check(*pair)
        np.testing.assert_allclose(
            [x.support for x in spans], [x.support for x in alone], atol=1e-4
        )
    causes = ["none was given", "lost.png", "only English", "is a text", "a text and its images"]
    assert all(cause in str(error) for cause, error in zip(causes, found[1::2], strict=True))
    assert model._runners[0].take_pool().blocks.held == 0
    with pytest.raises(InputError, match="100,000 characters"):
        model.check("a dog " * 20_000, good[0][1])


def test_the_command_checks_a_text_and_a_file_alike(model, tmp_path):
    picture(56, 56).save(image := tmp_path / "a.png")
    options = ["--model", model.checkpoint.source.folder, "--dtype", "float32"]
    alone = json.loads(lead_jax_command("check", TEXT, "--image", image, "--json", *options))
    assert alone["spans"] == [span._asdict() for span in model.check(TEXT, image)]

    data, out = tmp_path / "a.csv", tmp_path / "out.jsonl"
    data.write_text(f'ID;Image;Caption\n7;a.png;"{TEXT}"\n8;a.png;\n9;lost.png;A cup.\n')
    assert "1 rows were not checked" in lead_jax_command(
        "check", data, "--out", out, *options, status=1
    )
    first, empty, lost = map(json.loads, out.read_text().splitlines())
    assert first == alone | {"id": 7} and (empty["spans"], empty["error"]) == ([], None)
    assert "lost.png" in lost["error"]
    assert "something else" in lead_jax_command("check", data, "--out", data, *options, status=2)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"image": "a.png", "text": "Why?", "answer": "A dog."}, "both 'text' and 'answer'"),
        ({"image": "a.png", "summary": "A dog."}, "--column text=NAME"),
        ({"photo_file": "a.png", "caption": "A dog."}, "--column image=NAME"),
    ],
)
def test_a_file_in_doubt_is_refused(model, tmp_path, row, cause):
    with pytest.raises(InputError, match=cause):
        lead_jax.check(write_lines(tmp_path / "a.jsonl", [row]), model)


@needs_shared
def test_smolvlm_tells_what_is_there_from_what_is_not(smolvlm):
    photograph = SHARED / "data/coco/images/000000000025.jpg"
    text = "A giraffe stands by a tree, next to a bus and a piano."
    spans = lead_jax.load(smolvlm).check(text, photograph, max_image_tokens=64)
    assert {span.text: span.is_supported for span in spans} == {
        "giraffe": True,
        "tree": True,
        "bus": False,
        "piano": False,
    }
