import json
import os
import subprocess
import sys

import pytest
from tiny import picture

import lead_jax
from lead_jax import Lead
from lead_jax.cli.main import invoke


def test_ask_in_a_new_process_keeps_and_mends_its_programs_and_needs_no_torch(
    model, folder, tmp_path
):
    picture(56, 84).save(tmp_path / "a.png")
    (tmp_path / "models.py").write_text("raise SystemExit('the user has a models.py')")
    command = [sys.executable, "-m", "lead_jax", "ask", "Why?", "--image", "a.png", "--json"]
    command += [
        "--model",
        folder,
        "--dtype",
        "float32",
        "--max-new-tokens",
        "9",
        "--set",
        "window=1",
        "--method",
        "lead",
    ]
    environment = {**os.environ, "XDG_CACHE_HOME": str(tmp_path), "JAX_LOG_COMPILES": "1"}
    for start in range(3):
        if start == 1:
            for program in tmp_path.glob("lead_jax/programs/*"):
                program.write_bytes(program.read_bytes()[:40])
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert "Error reading" not in done.stderr
    assert done.stderr.count("Compiling ") == done.stderr.count("compilation cache hit") > 0
    expected = model.ask("Why?", tmp_path / "a.png", max_new_tokens=9, method=Lead(window=1))
    assert json.loads(done.stdout) == {**expected.to_dict(), "images": ["a.png"]}


def test_ask_ends_with_one_line_on_what_happened(folder, capsys):
    arguments = ["ask", "Why?", "--model", str(folder), "--max-new-tokens", "9", "--greedy"]
    assert (
        invoke([*arguments, "--dtype", "float32", "--method", "lead", "--set", "threshold=0"]) == 0
    )
    (summary,) = capsys.readouterr().err.splitlines()
    assert summary.startswith("lead: 9 tokens at ")
    assert summary.endswith("fed a mixture of embeddings at 9 steps; the token limit was hit")


@pytest.mark.parametrize("command", ["ask", "run"])
def test_the_default_says_when_it_was_plain(folder, tmp_path, capsys, command):
    (tmp_path / "a.csv").write_text("question\nWhy?\n")
    what = ["Why?"] if command == "ask" else [tmp_path / "a.csv", "--out", tmp_path / "run"]
    arguments = [command, *what, "--model", folder, "--max-new-tokens", 2, "--dtype", "float32"]
    assert invoke([*map(str, arguments)]) == 0
    assert capsys.readouterr().err.count("so auto decoded as plain") == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--image", "gone.png"], "gone.png"),
        (["--method", "best"], "unknown method 'best'"),
        (["--set", "size=1"], "unknown setting 'size'"),
        (["--set", "window"], "NAME=VALUE"),
        (["--top-p", "2"], "top_p must"),
        (["--top-k", "many"], "--top-k"),
        (["--dtype", "float16"], "unknown dtype"),
        (["--colour"], "--colour"),
        (["--model", "./nowhere"], "neither a folder nor a hub id"),
        ([], "lacks the weights file model.safetensors"),
    ],
)
def test_a_mistake_is_one_line_before_the_weights_load(folder, capsys, arguments, message):
    (folder / "model.safetensors").unlink()
    assert invoke(["ask", "Why?", "--model", str(folder), *arguments]) == 2
    out, err = capsys.readouterr()
    assert not out
    assert len(err.splitlines()) == 1
    assert message in err


def test_a_dry_run_shows_the_prompt_and_needs_no_weights(folder, capsys):
    (folder / "model.safetensors").unlink()
    arguments = ["--model", str(folder), "--profile", "vl-rethinker", "--method", "lead-released"]
    assert invoke(["ask", "Why?", *arguments, "--dry-run"]) == 0
    settings, prompt = capsys.readouterr().out.split("\n\n", 1)
    assert json.loads(settings)["max_new_tokens"] == 25600
    assert "Why?\nReason step by step" in prompt


def test_convert(folder, tmp_path):
    assert invoke(["convert", str(folder), str(tmp_path / "out")]) == 0
    assert json.loads((tmp_path / "out/lead_jax.json").read_text())["dtype"] == "bfloat16"
    assert invoke(["convert", str(folder), str(tmp_path / "out")]) == 2


def test_the_version(capsys):
    assert (invoke(["--version"]), lead_jax.__version__ in capsys.readouterr().out) == (0, True)


def test_python_without_torch_hears_nothing_of_it(folder):
    code = (
        f"import sys; sys.modules['torch'] = None; import lead_jax; lead_jax.load({str(folder)!r})"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
