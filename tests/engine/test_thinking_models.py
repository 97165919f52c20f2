"""Thinking through the engine: the switch, stop strings, warnings, and older runs."""

import json

import jax
import numpy as np
import pytest
import tiny
from chat_templates import TEMPLATES

import lead_jax
from lead_jax import InputError, Request
from lead_jax.checkpoints_convert.profiles import profiles
from lead_jax.inputs.decoding import Decoding
from lead_jax.inputs.processor import InputProcessor
from lead_jax.runs.prompt_changes import PromptChanges

OPTIONS = {"max_new_tokens": 8}


@pytest.fixture
def use_template(model, monkeypatch):
    """Swap the session model's template, so that its compiled programs are reused."""

    def swap_template(name):
        monkeypatch.setitem(vars(model.checkpoint), "chat_template", TEMPLATES[name])
        monkeypatch.setitem(vars(model), "processor", InputProcessor(model.checkpoint))
        monkeypatch.setitem(vars(model), "_logged_warnings", set())

    return swap_template


def test_auto_acts_where_template_default_is_off(model, use_template, caplog):
    use_template("default_off")
    assert model.ask("Why?", **OPTIONS).counts["latent"] > 0
    assert not caplog.text


def test_result_has_no_thinking_when_it_is_off(model, use_template, caplog):
    use_template("default_off")
    result = model.ask("Why?", thinking=False, **OPTIONS)
    assert result.thinking is None
    assert result.messages[-1]["content"][0]["text"] == result.answer == result.text.strip()
    assert "thinking is off, so auto decoded as plain" in caplog.text


def test_generate_warns_of_request_method_that_cannot_act(model, use_template, caplog):
    use_template("default_off")
    messages = [{"role": "user", "content": "Why?"}]
    messages.append({"role": "assistant", "content": "<think>So</think>It"})
    list(model.generate([{"messages": messages, "method": "lead"}], method="plain", **OPTIONS))
    assert "no thinking section was open, so lead decoded as plain" in caplog.text


def test_generate_warns_when_thinking_cannot_be_turned_off(model, use_template, caplog):
    use_template("plain")
    messages = [{"role": "user", "content": "Why?"}, {"role": "assistant", "content": "<think>"}]
    list(model.generate([{"messages": messages}, "Why?"], thinking=False, **OPTIONS))
    assert len(caplog.messages) == 1
    assert "thought despite thinking=False" in caplog.text


def test_start_takes_each_rows_sampling_from_profile(model, use_template, monkeypatch):
    monkeypatch.setitem(vars(model.checkpoint), "profile", profiles()["qwen3.5"])
    use_template("default_off")
    inputs = model.prepare([Request("Why?"), Request("Why?", thinking=False)])
    sampling = jax.jit(lambda: model.start(inputs, "plain", jax.random.key(0), 2)[0].sampling)()
    np.testing.assert_allclose(sampling.temperature, [1, 0.7])
    np.testing.assert_allclose(sampling.presence_penalty, [1.5, 1.5])


def test_run_warns_when_thinking_is_off(model, use_template, tmp_path, capsys):
    use_template("default_off")
    lead_jax.run(["Why?"], model, out=tmp_path, thinking=False, **OPTIONS)
    assert "thinking is off" in capsys.readouterr().err


def test_stop_string_skips_thinking_and_leading_whitespace(model, use_template):
    use_template("default_off")
    options = {"method": lead_jax.Plain(thinking_budget=5), "max_new_tokens": 50}
    unstopped, pieces = model.ask("Why?", **options), []
    stop = next(x for x in unstopped.answer[2:] if x.isascii() and x not in unstopped.answer[:2])
    stops = ["\n\n", "k>", stop]
    result = model.ask("Why?", stop=stops, on_text=pieces.append, **options)
    assert result.thinking == unstopped.thinking
    assert result.answer == unstopped.answer.partition(stop)[0].strip()
    assert "".join(pieces) == result.text
    assert len(result.token_ids) < len(unstopped.token_ids)


def test_presence_penalty_option_reaches_the_loop(model):
    options = {"greedy": True, "max_new_tokens": 30}
    low, high = (model.ask("Why?", presence_penalty=x, **options).token_ids for x in (-2, 2))
    assert len(set(low)) < len(set(high))


def write_older_run(model, directory, rows, **options):
    """Write a run, and give its run.json the form that release 0.8.0 wrote."""
    run = lead_jax.run(rows, model, out=directory, **OPTIONS, **options)
    run.info["settings"].pop("thinking", None)
    tiny.edit_json(directory / "run.json", prompt_version=2, settings=run.info["settings"])


def build_chat(reply):
    turns = [("user", "Why?"), ("assistant", reply), ("user", "And?")]
    return {"messages": [{"role": role, "content": text} for role, text in turns]}


@pytest.mark.parametrize(
    ("template", "row", "options"),
    [
        ("default_on", "Why?", {}),
        ("default_off", "Why?", {"thinking": False}),
        ("plain", build_chat("<think>a</think>b"), {}),
        ("separate_reasoning", build_chat("b"), {}),
    ],
)
def test_older_run_resumes_with_same_prompts(model, use_template, tmp_path, template, row, options):
    use_template(template)
    write_older_run(model, tmp_path, [row], **options)
    run = lead_jax.run([row, row], model, out=tmp_path, **OPTIONS, **options)
    assert len([*run.results()]) == 2


@pytest.mark.parametrize(
    ("template", "row", "message"),
    [
        ("default_off", "Why?", "its thinking was off; try --no-thinking"),
        ("default_on", {"question": "Why?", "enable_thinking": False}, "its thinking was on"),
        ("separate_reasoning", build_chat("<think>a</think>b"), "rendered otherwise"),
        ("dated", "Why?", "the date"),
    ],
)
def test_older_run_with_other_prompts_is_rejected(
    model, use_template, tmp_path, template, row, message
):
    use_template(template)
    write_older_run(model, tmp_path, [row])
    with pytest.raises(InputError, match=message):
        lead_jax.run([row], model, out=tmp_path, **OPTIONS)


@pytest.mark.parametrize(("text", "is_resumed"), [("ab</think>ab", True), ("ab", False)])
def test_older_run_resumes_only_if_it_stopped_in_answer(
    model, use_template, tmp_path, text, is_resumed
):
    use_template("always_on")
    write_older_run(model, tmp_path, ["Why?"])
    (line,) = lead_jax.Run(tmp_path).results()
    line |= {"finish_reason": "stop", "token_ids": model.checkpoint.tokenizer.encode(text)}
    (tmp_path / "results.jsonl").write_text(json.dumps(line) + "\n")
    request = lead_jax.Request("Why?", id=0)
    changes = PromptChanges(model.processor, Decoding.resolve(model.checkpoint, stop="b"))
    run = lead_jax.Run(tmp_path)
    change = changes.describe_change(run, request, changes.find_stopped_rows(run)["0"])
    assert (change is None) == is_resumed


def test_resume_rejects_newly_ignored_thinking_column(model, use_template, tmp_path):
    use_template("default_on")
    rows = [{"question": "Why?", "enable_thinking": False}]
    lead_jax.run(rows, model, out=tmp_path, **OPTIONS)
    with pytest.raises(InputError, match="started without --column enable_thinking=none"):
        lead_jax.run(rows, model, out=tmp_path, columns={"enable_thinking": None}, **OPTIONS)
