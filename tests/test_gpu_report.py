import re
import subprocess
import sys
from pathlib import Path

import gpu_report
import pytest
from report import jobs, profile
from tiny import picture

SCRIPT = Path(__file__).parents[1] / "benchmarks/gpu_report.py"


@pytest.mark.slow
def test_every_part_runs_on_a_tiny_model(tmp_path):
    picture(56, 84).save(tmp_path / "photograph.png")
    options = "--generated tiny --image-count 1 --new-tokens 8 --rows 2 --context 128"
    command = [sys.executable, SCRIPT, *options.split(), "--image-tokens", "16"]
    command += ["--photographs", tmp_path, "--work-directory", tmp_path / "work"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    assert re.findall(r"The part (\w+) took", process.stdout) == [*gpu_report.PARTS]
    for row in ("lead_jax, bfloat16", "command, empty compilation cache", "pai", "jit__run_chunk"):
        assert re.search(rf"^\| {row} \| \d", process.stdout, re.MULTILINE), row


def test_a_failed_part_does_not_stop_the_next(monkeypatch, capsys):
    monkeypatch.setattr(jobs, "print_report", lambda workspace: 1 / 0)
    monkeypatch.setattr(profile, "print_report", lambda workspace: print("profiled"))
    assert gpu_report.run_parts(None, ["jobs", "profile"]) == ["jobs"]
    assert re.search("ZeroDivisionError.*jobs FAILED.*profiled", capsys.readouterr().out, re.DOTALL)


def test_busy_time_counts_overlapping_kernels_once():
    assert profile.sum_busy_time([(5, 6), (0, 3), (1, 2), (2, 4)]) == 5
