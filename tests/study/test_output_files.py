"""A command replaces only the files that it wrote for the same input."""

import json
from pathlib import Path

import pytest
from commands import lead_jax_command, write_lines

import lead_jax
from lead_jax import InputError

ROWS = [{"question": "Why?", "answer": "A"}]


@pytest.fixture(autouse=True)
def _change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_sweep(model, temperatures, rows=ROWS):
    grid = {"temperature": temperatures}
    return lead_jax.sweep(rows, model, grid=grid, method="plain", max_new_tokens=2)


def test_second_sweep_replaces_the_summary_only_if_it_extends_the_first(model):
    run_sweep(model, [1, 2])
    summary = Path("sweep/sweep.json").read_text()
    with pytest.raises(InputError, match=r"sweep\.json exists"):
        run_sweep(model, [2, 3])
    with pytest.raises(InputError, match="other data"):
        run_sweep(model, [1, 2], [{"question": "How?", "answer": "A"}])
    assert Path("sweep/sweep.json").read_text() == summary
    assert not Path("sweep/temperature=3").exists()
    run_sweep(model, [1, 2, 3])
    assert len(json.loads(Path("sweep/sweep.json").read_text())["points"]) == 3


@pytest.mark.parametrize("name", ["sweep.md", "sweep.png", "sweep.json"])
def test_sweep_keeps_unrelated_files(model, name):
    Path("sweep").mkdir()
    (path := Path("sweep", name)).write_text('{"points": []}')
    with pytest.raises(InputError, match=name):
        run_sweep(model, [1, 2])
    assert path.read_text() == '{"points": []}'


def test_analyze_replaces_only_the_analysis_of_the_same_results():
    rows = [{"model_answer": "Answer: A" + "." * n, "answer": "A"} for n in range(6)]
    first, second = (write_lines(Path(name), rows) for name in ("a.jsonl", "b.jsonl"))
    for path in (first, first.absolute()):
        lead_jax_command("analyze", "efficiency", path)
    assert "efficiency.json exists" in lead_jax_command("analyze", "efficiency", second, status=2)
    assert json.loads(Path("analysis/efficiency.json").read_text())["inputs"] == ["../a.jsonl"]
