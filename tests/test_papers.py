"""The command that runs the papers' tables, with a tiny model in the place of theirs."""

import runpy
import sys
import tomllib
from pathlib import Path

import pytest
from commands import SYNONYMS, as_json, write_lines
from tiny import picture

from lead_jax.checkpoints_convert.profiles import find_profile
from lead_jax.evaluation.benchmarks import benchmarks
from lead_jax.methods.registry import METHODS

SCRIPT = Path(__file__).parents[1] / "benchmarks/papers.py"


def test_every_figure_has_a_benchmark_a_method_and_a_profile():
    for table in tomllib.loads(SCRIPT.with_suffix(".toml").read_text()).values():
        assert {column.split(":")[0] for column in table["columns"]} <= benchmarks().keys()
        for model, methods in table["models"].items():
            assert find_profile(None, model).name != "none"
            assert methods.keys() <= METHODS.keys()
            assert {*map(len, methods.values())} == {len(table["columns"])}


def test_the_papers_figures_stand_beside_ones_own(model, tmp_path, monkeypatch, capsys):
    picture(56, 56).save(tmp_path / "1.png")
    (tmp_path / "synonyms.txt").write_text(SYNONYMS)
    row = {"question": "Why?", "image": "1.png", "gt_object": ["dog"]}
    write_lines(tmp_path / "chair.jsonl", [row])
    write_lines(tmp_path / "pope.jsonl", [{**row, "answer": "no", "category": "Random"}])
    theirs = "yfan1997/GRIT-20-Qwen2.5-VL-3B"
    words = f"--tables visual-entropy --models {theirs} --synonyms synonyms.txt --dtype float32"
    words += " --data chair=chair.jsonl --data pope=pope.jsonl --max-new-tokens 4 --local"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        sys, "argv", ["", *words.split(), f"{theirs}={model.checkpoint.source.folder}"]
    )
    with pytest.raises(SystemExit, match="1"):  # FlexAC has no vectors
        runpy.run_path(str(SCRIPT), run_name="__main__")

    out, err = capsys.readouterr()
    folder = f"runs/papers/visual-entropy-paper/{theirs}/visual-entropy"
    chair = as_json("score", f"{folder}/chair", "--synonyms", "synonyms.txt")
    accuracy = as_json("score", f"{folder}/pope")["accuracy"]
    assert f"| visual-entropy | {100 * chair['chair_s']:.1f} (16.0) |" in out
    assert f"| {100 * accuracy:.1f} (81.0) | - (79.8) | - (80.6) |" in out
    assert "| flexac | - (19.2) |" in out
    assert "flexac needs steering vectors" in err
