"""A study from Python, against the same one from the command line."""

import itertools
import json
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pandas
import pyarrow
import pytest
from commands import as_json, lead_jax_command, write_lines
from tiny import picture

import lead_jax
from lead_jax import InputError, Request
from lead_jax.inputs.method_code import current_code

SHORT = {"max_new_tokens": 4, "batch_size": 2}
CELL = """
import argparse, dataclasses, functools, re
import jax
import jax.numpy as jnp
import numpy as np
import lead_jax

LOG, SCALES = [], {"all": jnp.array([1.5]), "names": {"a", "b", "c"}}
MORE = argparse.Namespace(size=7, pattern=re.compile("x+"), key=jax.random.key(8))

@dataclasses.dataclass(slots=True)
class Limits:
    top: int

class Helper:
    def __init__(self):
        self.words, self.limits = np.array(["cat"], object), Limits(9)

    @classmethod
    def first(cls):
        return "one"

    @functools.cached_property
    def second(self):
        return "two"

    def use(self):
        return self.first(), self.second, MORE

use = Helper().use

@jax.jit
def scaled(logits, shift=0.0):
    LOG.append(use())
    return logits * SCALES["all"] + shift

class Mine(lead_jax.Method):
    power: float = 1.0

    def adjust(self, state, vocab, logits):
        return state, lead_jax.Adjusted(scaled(logits) * self.power * (lambda: 2)())
"""


def method_of(cell):
    names = {"__name__": "__main__"}
    exec(cell, names)
    return names["Mine"]()


def tokens(run):
    return {str(line["id"]): line["token_ids"] for line in lead_jax.Run(run).results()}


@pytest.fixture
def rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for n in range(3):
        picture(56, 56, n).save(f"{n}.png")
    return [
        {"id": n, "question": f"<b>{n}?", "image": f"{n}.png", "answer": "yes"} for n in range(3)
    ]


def test_python_and_the_command_line_share_folders_and_figures(model, rows):
    data, options = write_lines(Path("a.jsonl"), rows), {"choices": ["yes", "no"], "batch_size": 2}
    flags = ["--model", model.checkpoint.source.folder, "--dtype", "float32", "--batch-size", 2]
    flags += ["--choice", "yes", "--choice", "no", "--method", "plain"]
    lead_jax_command("run", data, "--out", "whole", *flags)
    lead_jax_command("run", data, "--out", "parts", "--limit", 1, *flags)
    plain = lead_jax.run(rows, model, out="parts", method=lead_jax.Plain(), **options)
    assert tokens(plain) == tokens("whole")

    other = lead_jax.run(data, model, out=Path("other"), method="plain", seed=1, **options)
    scores, compared = lead_jax.score(plain), lead_jax.compare(plain, other)
    right = np.mean([line["model_answer"].strip() == "yes" for line in plain.results()])
    assert scores.metrics == as_json("score", "parts")
    assert scores.metrics["accuracy"] == scores.table()["accuracy"][0].as_py() == right
    assert scores.verdicts()["verdict"].to_pylist().count("right") == 3 * right
    assert compared.metrics == as_json("compare", "parts", "other")
    assert f"{compared}\n" == lead_jax_command("compare", "parts", "other")
    (row,) = (x for x in compared.table().to_pylist() if x["metric"] == "accuracy")
    assert (row["baseline"], row["value"]) == (right, lead_jax.score(other).metrics["accuracy"])

    page = lead_jax.report(plain, other)
    assert page.path == Path("other/report.html")
    assert page.table()["question"].to_pylist()[::2] == [row["question"] for row in rows]
    for shown in (plain, scores, compared, page):
        assert "<b>" not in shown._repr_html_()


@pytest.mark.parametrize("form", ["images", "requests", "pandas", "arrow", "generator"])
def test_rows_in_any_form_give_a_file_s_answers_and_their_pictures(model, rows, form):
    held = [picture(56, 56, 0), np.asarray(picture(56, 56, 1)), Path("2.png").read_bytes()]
    make = {
        "images": lambda: [row | {"image": x} for row, x in zip(rows, held, strict=True)],
        "requests": lambda: [Request(x["question"], held[n], id=n) for n, x in enumerate(rows)],
        "pandas": lambda: (
            pandas.DataFrame(rows[1::-1] + rows[2:]).set_index("id").assign(hint=np.nan)
        ),
        "arrow": lambda: pyarrow.Table.from_pylist(rows),
        "generator": lambda: iter(rows),
    }[form]
    expected = {str(x.id): x.token_ids for x in model.generate(rows, **SHORT)}
    lead_jax.run(make(), model, out="run", limit=2, **SHORT)
    assert tokens(run := lead_jax.run(make(), model, out="run", **SHORT)) == expected
    assert lead_jax.report(run).path.read_text().count("data:image/jpeg") == 3


def test_a_run_goes_on_only_with_its_own_code_rows_and_weights(model, rows):
    def run(cell=CELL, rows=rows, model=model):
        return lead_jax.run(rows, model, out="run", method=method_of(cell), **SHORT)

    first = tokens(run(rows=rows[:1]))
    assert first.items() < tokens(run("\n\n# Run again, further down.\n" + CELL)).items()
    with pytest.raises(InputError, match="method_code was"):
        run(CELL.replace("lambda: 2", "lambda: 3"))
    with pytest.raises(InputError, match="has another question"):
        run(rows=[row | {"question": "Why?"} for row in rows])
    with pytest.raises(InputError, match="params_digest was"):
        run(model=model.with_params(jax.tree.map(lambda x: x * 1.01, model.params)))
    assert lead_jax.report("run").path.read_text().count("data:image/jpeg") == 3


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("[1.5]", "[1.6]"),
        ("shift=0.0", "shift=1.0"),
        ("] + shift", "] - shift"),
        ('"c"', '"d"'),
        ("=7", "=6"),
        ("x+", "x*"),
        ("(8)", "(1)"),
        ("(9)", "(1)"),
        ("cat", "dog"),
        ("one", "1"),
        ("two", "2"),
    ],
)
def test_an_edit_to_what_a_method_reads_changes_its_digest(old, new):
    before, after = (
        current_code(lead_jax.chain(method_of(x))) for x in (CELL, CELL.replace(old, new))
    )
    assert before != after


def test_a_method_has_the_same_digest_in_a_new_process():
    show = "import lead_jax.inputs.method_code as x; print(x.current_code(lead_jax.chain(Mine())))"
    found = subprocess.check_output([sys.executable, "-c", CELL + show], text=True)
    assert found == f"{current_code(lead_jax.chain(method_of(CELL)))}\n"


def test_an_edited_global_is_compiled_anew_and_a_log_is_no_edit(model, tmp_path):
    names = {"__name__": "__main__"}
    exec(CELL, names)
    method, options = names["Mine"](), {"greedy": True, "max_new_tokens": 2}
    before = model.ask("Why?", method=method, **options).trace["entropy"][0]
    assert names["LOG"]
    assert current_code(lead_jax.chain(method)) == current_code(lead_jax.chain(method_of(CELL)))
    names["SCALES"]["all"] /= 3
    after = lead_jax.run(["Why?"], model, out=tmp_path, method=method, **options).table()
    fresh = model.ask("Why?", method=method_of(CELL.replace("[1.5]", "[0.5]")), **options)
    assert before < after["entropy"][0].as_py() == pytest.approx(fresh.trace["entropy"][0])


def test_every_setting_of_a_chain_is_recorded(model, tmp_path):
    class Odd(lead_jax.Method):
        where: object = lead_jax.static(default=(Path("a"), frozenset("ab"), (np.int64(1), (2, 3))))

    def run(alpha):
        method = lead_jax.chain(
            lead_jax.VisualEntropy(alpha=alpha), lead_jax.VisualEntropy(), Odd()
        )
        return lead_jax.run(["Why?"], model, out=tmp_path, method=method, max_new_tokens=1)

    assert run(1).info["settings"]["Odd.where"] == ["a", ["a", "b"], [1, [2, 3]]]
    run(1)
    with pytest.raises(InputError, match=r"alpha was 1\.0"):
        run(2)


def test_a_limit_reads_no_further_and_a_moved_run_keeps_its_pictures(model, tmp_path):
    def endless():
        return ({"question": "Why?", "image": picture(56, 56, n)} for n in itertools.count())

    for limit in (2, 1):
        lead_jax.run(endless(), model, out=tmp_path / "a", limit=limit, **SHORT)
    assert len([*tmp_path.glob("a/rows/*.png")]) == 2
    moved = (tmp_path / "a").rename(tmp_path / "b")
    assert lead_jax.report(moved).path.read_text().count("data:image/jpeg") == 2


def test_a_sweep_holds_a_baseline_beside_a_method_at_several_settings(model, rows):
    grid = {"method": ["plain", method_of(CELL)], "power": [0.01, 9]}
    found = lead_jax.sweep(rows, model, grid=grid, out="grid", **SHORT)
    points = found.table().select(["method", "power"]).to_pydict()
    assert points == {"method": ["plain", "mine", "mine"], "power": [None, "0.01", "9"]}
    assert json.loads(Path("grid/sweep.json").read_text()) == found.metrics
    for run, method in zip(
        found.runs, ["plain", *(grid["method"][1].replace(power=x) for x in (0.01, 9))], strict=True
    ):
        assert tokens(run) == {
            str(x.id): x.token_ids for x in model.generate(rows, method=method, **SHORT)
        }
    with pytest.raises(InputError, match="powr"):
        lead_jax.sweep(rows, model, grid={"method": ["plain", "lead"], "powr": [1]})


def test_a_stop_string_ends_streams_runs_and_reports_alike(model, rows):
    options = {"method": "plain", "max_new_tokens": 40}
    whole = model.ask("Why?", **options)
    stop = next(whole.text[n : n + 2] for n in range(5, 30) if whole.text[n : n + 2].isascii())
    pieces, expected = [], whole.text.partition(stop)[0]
    result = model.ask("Why?", stop=stop, on_text=pieces.append, **options)
    assert (result.text, "".join(pieces), result.finish_reason) == (expected, expected, "stop")
    assert result.token_ids == whole.token_ids[: len(result.token_ids)] != whole.token_ids
    run = lead_jax.run(["Why?"], model, out="run", stop=[stop], **options)
    assert [line["model_answer"] for line in run.results()] == [expected]
    assert lead_jax.report(run).table()["model_answer"].to_pylist() == [expected]


def test_the_model_s_own_logprobs_stand_beside_the_adjusted_ones(model):
    result = model.ask("Why?", method=method_of(CELL), greedy=True, max_new_tokens=6)
    logits = model.apply(model.params, model.prepare("Why?", answer=result.token_ids)).logits
    logits = model.vocab.mask(logits[0, -7:-1])
    for found, scale in ((result.model_logprobs, 1), (result.logprobs, 3)):
        expected = jax.nn.log_softmax(scale * logits)[np.arange(6), np.array(result.token_ids)]
        np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("replies", "accuracy"),
    [
        (["2", "2.0", "3"], 1),
        (["2", "2", "0.5", "1/2", "\\frac{1}{2}"], 0),
        (["2", "3", "4"], 1 / 3),
        (["2", "I cannot tell.", "I cannot tell."], 1),
        (["3", "4"], 0),
    ],
)
def test_majority_vote(tmp_path, replies, accuracy):
    row = {"id": 0, "question": "How many?", "answer": "2"}
    lines = [row | {"sample": n, "model_answer": text} for n, text in enumerate(replies)]
    found = lead_jax.score(write_lines(tmp_path / "a.jsonl", lines)).metrics
    assert found["majority_accuracy"] == pytest.approx(accuracy)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ({"question": "Why?"}, {}, "a list of rows"),
        ([], {}, "no rows"),
        ([Request("Why?", method="lead")], {}, "row 1: a run has one method"),
        (["Why?", {"question": "Why?", "more": object()}], {}, "row 2: .* cannot be saved"),
        (
            [
                {
                    "question": "Why?",
                    "jpg": b"GIF87a\x01\0\x01\0\0\0\0,\0\0\0\0\x01\0\x01\0\0\x02\0;",
                }
            ],
            {},
            "'jpg'",
        ),
        (["Why?"], {"temprature": 1}, "temprature"),
        (["Why?"], {"dtype": "float32"}, "loaded already"),
        (["Why?"], {"shard": (2, 2)}, "shard is"),
    ],
)
def test_mistakes_are_named(model, tmp_path, data, options, message):
    with pytest.raises(InputError, match=message):
        lead_jax.run(data, model, out=tmp_path, **options)
