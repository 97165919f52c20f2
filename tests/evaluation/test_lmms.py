"""The plug-in, through the harness itself and against its own scorers."""

import importlib.util
import json
import os
import subprocess
import sys
import types

import pytest
from commands import write_lines
from tiny import picture

from lead_jax import InputError

pytestmark = pytest.mark.skipif(
    not (importlib.util.find_spec("lmms_eval") or os.environ.get("CI")), reason="needs lmms-eval"
)

TASK = """task: pictures
dataset_path: json
dataset_kwargs: {{data_files: {{test: {rows}}}}}
test_split: test
output_type: generate_until
doc_to_visual: !function pictures.opened
doc_to_text: question
doc_to_target: answer
generation_kwargs: {{temperature: 0, do_sample: false}}
metric_list: [{{metric: exact_match, aggregation: mean, higher_is_better: true}}]
"""
PICTURES = """from PIL import Image
def opened(row):
    return [Image.open(row["image"])]
"""


@pytest.mark.slow
def test_the_harness_gets_each_rows_own_answer(model, tmp_path):
    rows = [{"question": "Why? " * n, "image": str(tmp_path / f"{n}.png")} for n in (3, 1, 2)]
    for seed, row in enumerate(rows):
        picture(56, 56, seed).save(row["image"])
        row["id"] = f"pictures/{seed}"
    options = {"method": "lead", "settings": {"window": "2"}, "temperature": 2, "max_new_tokens": 6}
    results = model.generate(rows, **options)
    rows = [{**row, "answer": result.answer} for row, result in zip(rows, results, strict=True)]
    assert len({row["answer"] for row in rows}) == 3
    data = write_lines(tmp_path / "rows.jsonl", rows)
    (tmp_path / "pictures.yaml").write_text(TASK.format(rows=data))
    (tmp_path / "pictures.py").write_text(PICTURES)

    given = f"pretrained={model.checkpoint.source.folder},dtype=float32,max_new_tokens=6"
    command = [sys.executable, "-m", "lmms_eval", "--model", "lead_jax", "--tasks", "pictures"]
    command += ["--model_args", f"{given},method=lead,window=2", "--gen_kwargs", "temperature=2"]
    command += ["--include_path", tmp_path, "--output_path", tmp_path / "out"]
    subprocess.run(command, check=True)
    (written,) = (tmp_path / "out").rglob("*results.json")
    assert json.loads(written.read_bytes())["results"]["pictures"]["exact_match,none"] == 1


@pytest.fixture
def plugin(model, monkeypatch):
    # Importing the harness turns this on, for every test that follows.
    monkeypatch.setattr("PIL.ImageFile.LOAD_TRUNCATED_IMAGES", False)
    from lead_jax.evaluation.lmms_model import LeadJax

    monkeypatch.setattr("lead_jax.evaluation.lmms_model.load", lambda _: model)
    return lambda **given: LeadJax("tiny", **{"max_new_tokens": 8} | given)


def request(**settings):
    from lmms_eval.api.instance import Instance

    about = {"task": "t", "doc_id": 0, "repeats": 1}
    return Instance("generate_until", ("Why?", settings, None, 0, "t", "test"), 0, about)


def test_the_harnesss_reasoning_scorer_finds_the_tagged_answer(plugin, model, monkeypatch):
    from lmms_eval.tasks._task_utils import reasoning_utils

    reply = types.SimpleNamespace(answer="<answer>B</answer>", error=None)
    monkeypatch.setattr(model, "generate", lambda *_, **__: [reply])
    (text,) = plugin().generate_until([request()])
    assert [reasoning_utils.compute_score("t", text, x)["acc_score"] for x in "BC"] == [1, 0]


def test_repeats_are_separate_draws_and_our_arguments_win(plugin):
    warm = [request(temperature=2.0, do_sample=False)] * 3
    assert len({*plugin().generate_until(warm)}) == 3
    greedy = plugin().generate_until([request(top_p=0)] * 3)
    assert plugin(greedy=True).generate_until(warm) == greedy == greedy[:1] * 3
    with pytest.raises(InputError, match="beam search"):
        plugin().generate_until([request(num_beams=4)])


@pytest.fixture
def sent_requests(model, monkeypatch):
    """Record what the plug-in asks, and answer each request with unfinished thinking."""
    sent = []

    def generate(requests, **_):
        sent.extend(requests)
        return [types.SimpleNamespace(answer=None, error=None)] * len(sent)

    monkeypatch.setattr(model, "generate", generate)
    return sent


@pytest.mark.parametrize(
    ("arguments", "task_limit", "expected"),
    [
        ({"max_new_tokens": None}, 32768, 32768),
        ({"max_new_tokens": None}, 16, 4096),
        ({"max_new_tokens": 8}, 32768, 8),
        ({"task_limits": True}, 16, 16),
    ],
)
def test_token_limit_is_larger_of_task_and_model(
    plugin, sent_requests, arguments, task_limit, expected
):
    plugin(**arguments).generate_until([request(max_new_tokens=task_limit)])
    assert sent_requests[0].max_new_tokens == expected


def test_unfinished_thinking_is_counted(plugin, sent_requests, caplog):
    assert plugin().generate_until([request()] * 2) == ["", ""]
    assert "2 of 2 replies ended in their thinking" in caplog.text


def test_unused_generation_keys_are_named(plugin, sent_requests, caplog):
    plugin().generate_until([request(image_aspect_ratio="pad", presence_penalty=1, until=["."])])
    assert "not used: image_aspect_ratio\n" in caplog.text
