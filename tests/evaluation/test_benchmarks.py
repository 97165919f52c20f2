"""Benchmarks, shards and sweeps, from a data file to a score, on the tiny model."""

import io
import json

import pyarrow.parquet
import pytest
from commands import as_json, lead_jax_command, write_lines
from tiny import picture

import lead_jax
from lead_jax.evaluation.benchmarks import benchmarks

IMAGE = "<the image>"
# Each benchmark's own columns, and a part of what its prompt must hold.
ROWS = {
    "vstar": ({"image": IMAGE, "text": "Q?\n(A) x\n(B) y", "label": "A", "category": "c"}, "(B) y"),
    "realworldqa": ({"image": IMAGE, "question": "Q?", "answer": "Left"}, "Q?"),
    "mmvp": (
        {"image": IMAGE, "Index": 1, "Question": "Q?", "Options": "(a) x (b) y"}
        | {"Correct Answer": "(a)"},
        "Q?\n(a) x (b) y",
    ),
    "mmeval-pro": (
        {"index": 0, "triplet_id": 1, "image": IMAGE, "question": "Q?", "answer": "A"},
        "Q?",
    ),
    "vmcbench": ({"image": IMAGE, "question": "Q?", "A": "x", "B": "y", "answer": "A"}, "B. y"),
    "pope": ({"image": IMAGE, "question": "Q?", "answer": "no"}, "Q?\nAnswer yes or no."),
    "mmhal": (
        {"image_src": "https://example.org/a.png", "question": "Q?", "gt_answer": "x"},
        "Q?<",
    ),
    "bingo": ({"path": "a.png", "question": "Q?", "ground truth": "x"}, "Q?<"),
    "mathvision": (
        {"question": "Q?", "options": ["x", "y"], "answer": "A", "decoded_image": IMAGE},
        "A. x",
    ),
    "mathvista": (
        {"pid": "1", "question": "no", "query": "Q?\n(A) x\n(B) y", "choices": ["x", "y"]}
        | {"decoded_image": IMAGE, "answer": "y", "precision": None},
        "(B) y\nEnd with",
    ),
    "mathverse": ({"question": "no", "query_cot": "Q?", "image": IMAGE, "answer": "A"}, "Q?"),
    "visulogic": ({"image_path": "a.png", "question": "Q?", "label": "A"}, "Q?"),
    "geometry3k": ({"images": [IMAGE], "problem": "<image>Q?", "answer": "3"}, "Q?"),
    "mmk12": ({"id": "a", "question": "Q?", "answer": "A", "subject": "s", "image": IMAGE}, "Q?"),
    "chair": ({"image": IMAGE, "question_id": 7, "gt_object": ["dog"]}, "describe this image"),
}


@pytest.fixture
def tiny_run(model):
    folder = model.checkpoint.source.folder
    return "--model", folder, "--dtype", "float32", "--max-new-tokens", 5, "--method", "lead"


@pytest.mark.parametrize("name", benchmarks())
def test_each_benchmarks_columns_are_asked_and_scored(name, tiny_run, tmp_path):
    row, wanted = ROWS[name]
    picture(56, 56).save(file := io.BytesIO(), "PNG")
    (tmp_path / "a.png").write_bytes(file.getvalue())
    cell = {"bytes": file.getvalue(), "path": None}
    row = {key: cell if x == IMAGE else [cell] if x == [IMAGE] else x for key, x in row.items()}
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row]), tmp_path / "a.parquet")
    command = (
        "run",
        tmp_path / "a.parquet",
        "--benchmark",
        name,
        "--image-root",
        tmp_path,
        *tiny_run,
    )
    prompt = lead_jax_command(*command, "--dry-run")
    assert wanted in prompt
    assert "<|image_pad|>" in prompt
    printed = lead_jax_command(*command, "--out", tmp_path / "run")
    assert ("accuracy %" in printed) == (name not in ("chair", "mmhal", "bingo"))


@pytest.fixture
def data(tmp_path):
    rows = [{"question": f"Why {n}?", "answer": "A"} for n in range(5)]
    return write_lines(tmp_path / "data.jsonl", rows)


def tokens(*folders):
    return {x["id"]: x["token_ids"] for folder in folders for x in lead_jax.Run(folder).results()}


def test_shards_make_the_whole_run(data, tiny_run, tmp_path):
    lead_jax_command("run", data, "--out", tmp_path / "whole", *tiny_run)
    shards = [tmp_path / "0", tmp_path / "1"]
    for index, folder in enumerate(shards):
        lead_jax_command("run", data, "--out", folder, "--shard", f"{index}/2", *tiny_run)
    assert tokens(*shards) == tokens(tmp_path / "whole")
    assert as_json("score", *shards) == as_json("score", tmp_path / "whole")
    assert as_json("score", shards[0])["notes"] == ["only 1 of 2 shards are here"]
    mixed = "run", data, "--out", shards[0], "--shard", "1/2", *tiny_run
    assert "shard was '0/2'" in lead_jax_command(*mixed, status=2)


def test_a_limit_says_how_much_it_covers(data, tiny_run, tmp_path):
    command = "run", data, "--out", tmp_path / "run", "--benchmark", "vstar", "--limit", 2
    command += "--column", "image=none"
    assert "first 2 rows of 5 (40%)" in lead_jax_command(*command, *tiny_run)


def test_a_sweeps_points_are_the_runs_that_they_stand_for(data, tiny_run, tmp_path):
    grid = "--grid", "threshold=inf,0", "--grid", "temperature=0,1"
    found = as_json("sweep", data, *grid, "--out", tmp_path / "sweep", *tiny_run)
    assert [x["point"]["threshold"] for x in found["points"]] == ["inf", "inf", "0", "0"]
    alone = "run", data, "--out", tmp_path / "run", "--set", "threshold=0", "--temperature", 1
    lead_jax_command(*alone, *tiny_run)
    point = tmp_path / "sweep/threshold=0,temperature=1"
    assert (
        tokens(point)
        == tokens(tmp_path / "run")
        != tokens(point.with_name("threshold=0,temperature=0"))
    )
    assert json.loads((tmp_path / "sweep/sweep.json").read_text()) == found
    assert (tmp_path / "sweep/sweep.png").stat().st_size > 5000


def test_methods_lists_settings_and_papers():
    listed = as_json("methods")
    assert listed["vcd"]["settings"] == {"alpha": 1, "beta": 0.1, "noise_step": 500}
    assert listed["dola"]["settings"]["repetition_penalty"] == 1.2
    assert "window=128" in lead_jax_command("methods")
