import types

import jax
import numpy as np
import pytest
import tiny
from tiny import picture

import lead_jax
from lead_jax import InputError, Lead, Request
from lead_jax.inputs.chat import rotary_positions
from lead_jax.inputs.decoding import Decoding
from lead_jax.inputs.processor import InputProcessor

IMAGE = "<|vision_start|><|image_pad|><|vision_end|>"


def rendered(model, request, **options):
    processor = InputProcessor(model.checkpoint)
    processed = processor.process(request, Decoding.resolve(model.checkpoint, **options))
    return (
        processor.chat.render(processed.turns).replace("<|im_start|>", "").replace("<|im_end|>", "")
    )


def test_rotary_positions_of_an_image():
    image = types.SimpleNamespace(prepared=types.SimpleNamespace(grid=(2, 3)))
    assert rotary_positions(12, [(image, np.arange(2, 8))]).T.tolist() == [
        [0, 1, 2, 2, 2, 2, 2, 2, 5, 6, 7, 8],
        [0, 1, 2, 2, 2, 3, 3, 3, 5, 6, 7, 8],
        [0, 1, 2, 3, 4, 2, 3, 4, 5, 6, 7, 8],
    ]


def test_the_stream_adds_up_to_the_text(model):
    pieces = []
    result = model.ask("Why?", on_text=pieces.append, max_new_tokens=40, greedy=True)
    assert len(pieces) > 2
    assert "".join(pieces) == result.text
    assert result.text == model.checkpoint.tokenizer.decode(
        result.token_ids, skip_special_tokens=True
    )


def test_a_follow_up_keeps_the_picture_and_the_answer(model):
    first = model.ask("What?", picture(56, 56), max_new_tokens=4, system="Be brief.")
    assert rendered(model, Request("And?", messages=first.messages)) == (
        f"system\nBe brief.\nuser\n{IMAGE}What?\nassistant\n{first.text.strip()}\n"
        "user\nAnd?\nassistant\n"
    )
    assert len(model.ask("And?", messages=first.messages, max_new_tokens=4).messages) == 5


def test_image_parts_are_filled_in_order(model):
    content = [{"type": "text", "text": "A"}, {"type": "image"}, {"type": "text", "text": "B"}]
    request = Request(None, picture(56, 56), [{"role": "user", "content": content}])
    assert rendered(model, request) == f"user\nA{IMAGE}B\nassistant\n"


def test_options_and_recipes_add_their_wording(model):
    request = Request("Which?", options=["red", "blue"])
    assert rendered(model, request) == "user\nWhich?\nA. red\nB. blue\nassistant\n"
    assert "Which?\nOptions:\nA. red" in rendered(model, request, recipe="lead-paper")
    assert "blue\nThink between" in rendered(model, request, recipe="visual-entropy-paper")


def test_the_default_is_plain_until_the_model_thinks_and_then_lead(folder, caplog):
    model, options = lead_jax.load(folder, dtype="float32"), {"max_new_tokens": 40}
    thinks = [{"role": "user", "content": "Why?"}, {"role": "assistant", "content": "<think>So"}]
    found = model.ask(messages=thinks, settings={"window": "2"}, **options)
    lead = lead_jax.Lead(window=2, on_budget="discrete")
    assert found.token_ids == model.ask(messages=thinks, method=lead, **options).token_ids
    assert (found.counts["switched"], found.thinking_cut, caplog.text) == (5, False, "")

    plain = model.ask("Why?", method="plain", **options).token_ids
    assert [x.token_ids for x in model.generate(["Why?"], **options)] == [
        x.token_ids for x in model.generate(["Why?"], method="plain", **options)
    ]
    assert model.ask("Why?", **options).token_ids == plain
    assert caplog.text.count("grounded") == 1


def test_only_the_assistants_turn_opens_the_thinking(model):
    options = {"method": lead_jax.Plain(thinking_budget=2), "max_new_tokens": 30, "greedy": True}
    asked = [{"role": "user", "content": "Use <think> and </think>, then <think>."}]
    unopened = model.ask(messages=asked, **options)
    assert (unopened.thinking_cut, unopened.thinking) == (False, None)

    opened = model.ask(messages=[*asked, {"role": "assistant", "content": "<think>So"}], **options)
    assert opened.thinking_cut
    assert opened.thinking.startswith("So")
    assert opened.answer == opened.text.split("\n</think>\n\n")[1].strip()


def test_a_template_may_open_the_thinking(folder):
    template = folder / "chat_template.jinja"
    template.write_text(template.read_text().replace("assistant\n", "assistant\n<think>\n"))
    result = lead_jax.load(folder, dtype="float32").ask("Why?", max_new_tokens=3)
    assert (result.thinking, result.answer) == (result.text.strip(), None)
    assert result.counts["thinking"] == 3


def test_every_end_token_stops(model, folder):
    tokens = model.ask("Why?", greedy=True, max_new_tokens=3).token_ids
    tiny.edit_json(folder / "generation_config.json", eos_token_id=[7, tokens[2]], temperature=9)
    result = lead_jax.load(folder, dtype="float32").ask("Why?", greedy=True)
    assert result.finish_reason == "stop"
    assert result.token_ids == tokens[: tokens.index(tokens[2]) + 1]


def test_decoding_stops_at_the_end_of_the_context(model):
    result = model.ask("a" * 2026, greedy=True)
    assert (result.finish_reason, len(result.token_ids)) == ("length", 3)


def test_new_settings_and_similar_pictures_compile_nothing(model, caplog):
    model.ask("Why?", picture(280, 336), method="visual-entropy+lead", max_new_tokens=9)
    with jax.log_compiles():
        settings = {"window": "none", "gamma": "0.1", "threshold": "2", "top_k": "99"}
        options = {"settings": settings, "max_new_tokens": 7, "seed": 3, "greedy": True}
        model.ask("And why?", picture(364, 252), method="visual-entropy+lead", **options)
    assert "Compiling" not in caplog.text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"question": ""}, "no question"),
        ({"question": "a" * 3000}, "3,019 tokens, and the model's context is 2,048"),
        ({"question": "a" * 10**6}, "over .* tokens"),
        ({"question": "\ud800"}, "not valid Unicode"),
        ({"messages": [{"role": "user", "content": [{"type": "video"}]}]}, "video"),
        ({"messages": [{"role": "user", "content": [{"type": "image"}]}]}, "more image parts"),
        ({"messages": [{"role": "human", "content": "a"}]}, "unknown role"),
        ({"method": Lead}, "pass an instance"),
        ({"method": lead_jax.VisualEntropy(layer=3)}, "layer must lie from -3 to 2"),
        ({"max_new_tokens": 0}, "max_new_tokens must"),
        ({"temprature": 1}, "did you mean 'temperature'"),
        ({"greedy": True, "temperature": 1}, "one or the other"),
    ],
)
def test_mistakes_are_named(model, arguments, message):
    with pytest.raises(InputError, match=message):
        model.ask(**{"question": "Why?", **arguments})
