"""A score says what it covers, and means what it says."""

import json
import sys

import pytest
from commands import SYNONYMS, as_json, lead_jax_command, write_lines
from tiny import picture

from lead_jax.analysis import figures
from lead_jax.evaluation.answers import read_answers
from lead_jax.evaluation.comparing import compare


@pytest.fixture
def file(tmp_path):
    return lambda rows, name="r.jsonl": write_lines(tmp_path / name, rows)


def replies(*texts, **more):
    return [{"model_answer": text, "answer": "A", **more} for text in texts]


def test_every_kind_of_row_is_counted_beside_the_headline(file):
    rows = replies("A", "B", "Hm.", None, None) + replies("A", answer=None)
    rows += replies("Answer: A. And", finish_reason="length", thinking_cut=True)
    assert as_json("score", file(rows))["coverage"] == {
        **{"expected": 7, "scored": 4, "failed": 2, "missing": 0, "no_gold": 1, "unrated": 0},
        **{"unread": 1, "read_by_judge": 0, "cut_off": 1, "thinking_cut": 1},
        "headline_range": [0.5, 0.75],
    }
    assert lead_jax_command("score", file(rows)).splitlines()[0] == (
        "accuracy % 50.0 on 4 of 7 rows: 2 failed, 1 without a gold, 1 unread, 1 cut off at the "
        "token limit, 1 with the thinking cut; the unread could make it 50.0 to 75.0"
    )


def test_compare_gives_each_runs_own_coverage(file):
    files = file(replies("A", "A", None), "a.jsonl"), file(replies("A", "Hm.", "A"), "b.jsonl")
    covered = as_json("compare", *files)["comparisons"][0]["coverage"]
    assert [(x["scored"], x["failed"], x["unread"]) for x in covered.values()] == [
        (2, 1, 0),
        (2, 0, 1),
    ]
    assert "on 2 of 3 rows: 1 failed" in lead_jax_command("compare", *files)


def test_unread_rows_bound_the_pairs_too(file):
    rows = [x | {"id": i, "question": f"q{i // 2}"} for i, x in enumerate(replies(*"A?B?AA"))]
    found = as_json("score", file(rows), "--benchmark", "mmvp")
    assert found["coverage"]["headline_range"] == [1 / 3, 2 / 3]
    assert as_json("score", file(rows[:5]), "--benchmark", "mmvp")["coverage"]["scored"] == 4


def test_silence_on_the_no_rows_lowers_f1(file):
    rows = replies("Yes", answer="yes") + replies("<think>", answer="no", finish_reason="length")
    found = as_json("score", file(rows), "--benchmark", "pope")
    assert (found["f1"], found["coverage"]["headline_range"]) == (2 / 3, [2 / 3, 1])


def test_a_pope_row_counts_once_for_each_split_that_it_names(file):
    rows = replies("Yes", answer="yes", category="popular,random")
    rows += replies("No", answer="yes", category="random")
    found = as_json("score", file(rows), "--benchmark", "pope")
    assert found["f1"] == 4 / 5
    assert {name: x["f1"] for name, x in found["by_category"].items()} == {
        "popular": 1,
        "random": 2 / 3,
    }


def test_a_users_error_column_is_no_failure(file):
    rows = replies("A") + replies("B", error_type="reasoning") + replies("", error_type="oom")
    found = as_json("score", file(rows))
    assert (found["accuracy"], found["counts"]["failed"]) == (1 / 2, 1)


@pytest.mark.parametrize("as_text", [False, True])
def test_mathvistas_metadata_and_choices(file, as_text):
    row = {"choices": ["(b)", "(c)", "(a)"], "metadata": {"category": "general-vqa"}}
    row = {name: str(x) if as_text else x for name, x in row.items()}
    rows = replies("Answer: C", answer="(a)", answer_type="text", **row)
    found = as_json("score", file(rows), "--benchmark", "mathvista")
    assert found["by_category"]["general-vqa"]["accuracy"] == 1


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"choices": ["2", "1", "3"], "answer": 2}, "position or its text"),
        ({"choices": "['2', '1', '3']", "answer": "2"}, "position or its text"),
        ({"choices": [2, 1, 0], "answer": 0}, "position or its text"),
        ({"choices": ["3", "1", "2"], "answer": 3}, "position or its text"),
        ({"choices": ["x", "y"], "answer": "z"}, "none of its options"),
        ({"choices": ["x", "y"], "answer": ["A", "B"]}, "any of these options or all"),
        ({"answer": {"text": "x"}}, "not a text or a number"),
    ],
)
def test_a_gold_in_doubt_is_refused(file, fields, message):
    assert message in lead_jax_command("score", file(replies("B", **fields)), status=2)


def test_one_bad_gold_among_many_is_named_and_counted_apart(file):
    rows = replies(*"A" * 20, options=["x", "y"]) + replies("A", options=["x", "y"], answer="z")
    found = as_json("score", file(rows))
    assert (found["accuracy"], found["coverage"]["no_gold"]) == (1, 1)
    assert "(ids 20)" in found["notes"][0]


def test_a_column_that_says_gold_wins_over_answer(file):
    found = as_json("score", path := file(replies("B", ground_truth="B")))
    assert (found["accuracy"], "--column answer=answer" in found["notes"][0]) == (1, True)
    for column in ("answer=answer", "ground_truth=none"):
        assert as_json("score", path, "--column", column)["accuracy"] == 0


def test_score_takes_other_columns(file):
    path, columns = file([{"said": "B", "key": "B"}]), ("model_answer=said", "answer=key")
    assert as_json("score", path, *(x for y in columns for x in ("--column", y)))["accuracy"] == 1


def test_a_sweeps_bars_are_those_of_its_values(file):
    runs = [read_answers(file(replies(*x), f"{x}.jsonl")) for x in ("AAAAABBBBBBB", "B" * 11 + "A")]
    compared = [compare(runs[0], run) for run in runs]
    (axis,) = figures.sweep(["x"], [{"x": "0"}, {"x": "1"}], compared, ["accuracy"]).axes
    ends = [y for bar in axis.collections[0].get_segments() for _, y in bar]
    assert 0 < ends[0] < 5 / 12 < ends[1] < 1
    assert 0 <= ends[2] < 1 / 12 < ends[3] < 0.5


@pytest.fixture
def tiny_run(model, tmp_path):
    picture(56, 56).save(tmp_path / "7.png")
    options = "--dtype", "float32", "--max-new-tokens", 3, "--out", tmp_path / "run"
    return "--model", model.checkpoint.source.folder, *options


def test_a_start_that_asks_for_less_does_not_shrink_the_run(file, tiny_run, tmp_path):
    data = file([{"question": f"{n}?", "answer": "A"} for n in range(12)])
    for more in (("--limit", 6, "--samples", 2), ("--limit", 1)):
        lead_jax_command("run", data, *more, *tiny_run)
    found = as_json("score", tmp_path / "run")
    assert [found["coverage"][x] for x in ("expected", "scored", "missing")] == [24, 12, 12]
    assert "first 6 rows of 12" in found["notes"][0]


def test_a_run_remembers_its_annotations(file, tiny_run, tmp_path):
    (tmp_path / "synonyms.txt").write_text(SYNONYMS)
    (truth := tmp_path / "truth.json").write_text(json.dumps({"7": ["dog"]}))
    labels = "--annotations", truth, "--synonyms", tmp_path / "synonyms.txt"
    command = "run", file([{"image": "7.png"}]), "--benchmark", "chair", *tiny_run
    lead_jax_command(*command, *labels)
    lead_jax_command(*command)
    assert as_json("score", tmp_path / "run") == as_json("score", tmp_path / "run", *labels)
    truth.write_text(json.dumps({"8": ["dog"]}))
    assert "the image 7" in lead_jax_command(*command, *labels, "--dry-run", status=2)
    truth.unlink()
    assert "give --annotations" in lead_jax_command("score", tmp_path / "run", status=2)


@pytest.mark.parametrize(
    ("benchmark", "row", "message"),
    [
        ("mmvp", {"options": "(a) x (b) y", "answer": "(a)"}, "no `image`"),
        ("mmvp", {"image": "7.png", "answer": "(a)"}, "no `options`"),
        ("mmeval-pro", {"image": "7.png", "answer": "A"}, "no `triplet_id`"),
        ("bingo", {"image": "7.png"}, "no gold `ground_truth`"),
        ("pope", {"image": "7.png", "label": "maybe"}, "not yes or no"),
        ("vmcbench", {"image": "7.png", "A": "x", "B": "y", "answer": 0}, "none of its options"),
    ],
)
def test_a_benchmark_refuses_before_decoding(file, tiny_run, tmp_path, benchmark, row, message):
    command = "run", file([{"question": "Q?", **row}]), "--benchmark", benchmark, *tiny_run
    assert message in lead_jax_command(*command, status=2)
    assert not (tmp_path / "run").exists()


def test_a_benchmark_can_be_run_blind_on_purpose(file, tiny_run):
    command = "run", file([{"question": "Q?", "label": "no"}]), "--benchmark", "pope", *tiny_run
    assert "f1 %" in lead_jax_command(*command, "--column", "image=none")


def test_a_sweep_names_a_missing_extra_before_it_decodes(file, tiny_run, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    data = file([{"question": "Q?", "answer": "A"}])
    assert "`eval`" in lead_jax_command("sweep", data, "--grid", "top_k=1,2", *tiny_run, status=2)
    assert not (tmp_path / "run").exists()


def test_golds_that_cannot_be_used_stop_a_sweep_but_no_run_or_report(file, tiny_run, tmp_path):
    data = file([{"question": "Q?", "image": "7.png", "choices": ["x", "y"], "answer": 1}])
    assert "none of" in lead_jax_command("sweep", data, "--grid", "top_k=1,2", *tiny_run, status=2)
    lead_jax_command("run", data, *tiny_run)
    lead_jax_command("report", tmp_path / "run")
    assert "is not scored" in (tmp_path / "run/report.html").read_text()
    more = "--benchmark", "vstar", "--column", "answer=none", "--out", tmp_path / "other"
    assert "1 without a gold" in lead_jax_command("run", data, *tiny_run, *more)
