import json
import re
import runpy
import shutil
import sys
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pytest
from commands import as_json, lead_jax_command, write_lines
from tiny import picture

import lead_jax
from lead_jax.inputs.method_text import parse_method

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(monkeypatch, capsys):
    def printed(name, *arguments):
        monkeypatch.syspath_prepend(EXAMPLES)
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        names = runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out, names

    return printed


def test_own_model(run):
    assert re.search("modes: L+D+L", run("own_model.py")[0])
    assert "lead_jax.models" not in (EXAMPLES / "own_model.py").read_text()


def test_own_model_with_hooks(run):
    lines = run("own_model_hooks.py")[0].splitlines()
    assert len({line.partition(": ")[2] for line in lines}) == len(lines) == 4


def test_the_notebook_runs_on_smolvlm_through_public_names(smolvlm, tmp_path):
    notebook = nbformat.read(EXAMPLES / "study.ipynb", as_version=4)
    assert not re.search(r"from lead_jax|import lead_jax\.|\._[a-z]", str(notebook.cells))
    nbclient.execute(notebook, cwd=tmp_path)
    assert "\\x1b" not in str(notebook.cells)  # no codes for a terminal
    outputs = (output for cell in notebook.cells for output in cell.get("outputs", ()))
    shown = [x.data["text/html"] for x in outputs if "text/html" in x.get("data", ())]
    assert ["<table>" in x for x in shown] == [True] * 4 + [False]
    assert shown[-1].startswith("<iframe")
    assert lead_jax.score(tmp_path / "runs/plain").metrics["accuracy"] > 0.6


def test_compiled_sweep_equals_single_calls(run):
    import jax

    names = run("compiled_sweep.py")[1]
    method, params = lead_jax.Lead(window=2, anchor_weight=0.8, max_switches=None), names["params"]
    _, logits = names["generate"](params, names["vocabulary"](params), method, jax.random.key(1))
    assert names["entropy"][1, 2] == pytest.approx(lead_jax.entropy(logits).mean().item(), abs=1e-4)


@pytest.mark.parametrize("name", ["tune_anchor.py", "steering_vector.py"])
def test_tuning_lowers_the_loss_through_public_names(run, model, tmp_path, name):
    picture(56, 56).save(image := tmp_path / "a.png")
    caption = ["A red circle beside a blue square."] * (name == "tune_anchor.py")
    printed = run(name, image, *caption, model.checkpoint.source.folder)[0]
    first, *_, last = map(float, re.findall(r"loss (\S+)", printed))
    assert last < first
    assert not re.search(r"from lead_jax|\._[a-z]", (EXAMPLES / name).read_text())


def test_new_method_from_the_command_line_and_its_source_in_a_resume(model, tmp_path, monkeypatch):
    source = Path(shutil.copy(EXAMPLES / "new_method.py", tmp_path / "mine.py"))
    assert len(source.read_text().splitlines()) < 30
    monkeypatch.chdir(tmp_path)
    options = ["--model", model.checkpoint.source.folder, "--dtype", "float32"]
    options += ["--method", "mine:Cooling+lead", "--set", "cooling.above=0", "--max-new-tokens", 3]
    command = "run", write_lines(tmp_path / "a.jsonl", [{"question": "Why?"}]), "--out", "run"
    assert "cooled at 3 steps" in lead_jax_command(*command, *options)
    source.write_text(source.read_text().replace("1.5, low", "1.5,  low"))
    assert "method_source was" in lead_jax_command(*command, *options, status=2)


def test_two_files_of_one_name_are_two_methods(tmp_path):
    for folder, above in (("a", "2.0"), ("b", "3.0")):
        (tmp_path / folder).mkdir()
        source = (EXAMPLES / "new_method.py").read_text().replace("2.0", above)
        (tmp_path / folder / "m.py").write_text(source)
    found = [parse_method(f"{tmp_path / x}/m.py:Cooling").methods[0].above for x in "ab"]
    assert found == [2, 3]
    with pytest.raises(lead_jax.InputError, match="No such file"):
        parse_method(f"{tmp_path}/m.py:Cooling")


def test_coco_pairs_calibrate_flexac(run, model, tmp_path):
    images = [{"id": n, "file_name": f"{n}.png"} for n in range(2)]
    for image in images:
        picture(56, 56, image["id"]).save(tmp_path / image["file_name"])
    labels = [{"image_id": i, "category_id": c} for i, c in [(0, 0), (0, 2), (1, 0)]]
    categories = [{"id": i, "name": x} for i, x in enumerate(["fork", "dog", "knife"])]
    coco = {"images": images, "annotations": labels, "categories": categories}
    (tmp_path / "coco.json").write_text(json.dumps(coco))
    (tmp_path / "pairs.jsonl").write_text(
        text := run("coco_pairs.py", tmp_path / "coco.json", tmp_path)[0]
    )
    pairs = [*map(json.loads, text.splitlines())]
    assert pairs[1]["hallucinated"] == "The image shows a knife"

    options = "--model", model.checkpoint.source.folder, "--dtype", "float32"
    lead_jax_command(
        "calibrate", "flexac", tmp_path / "pairs.jsonl", "--out", tmp_path / "v", *options
    )

    def states(pair, kind):
        asked = [
            {"type": "image"},
            {"type": "text", "text": "Please describe this image in detail."},
        ]
        turns = [{"role": "user", "content": asked}, {"role": "assistant", "content": pair[kind]}]
        return model.last_states(lead_jax.Request(images=pair["image"], messages=turns))

    expected = np.mean([states(x, "hallucinated") - states(x, "grounded") for x in pairs], axis=0)
    np.testing.assert_allclose(np.load(tmp_path / "v"), expected, atol=1e-5)
    steered = "--method", "flexac", "--set", f"vectors={tmp_path / 'v'}", "--max-new-tokens", 2
    assert as_json("ask", "Why?", *steered, *options)["token_ids"]


def test_demo_shows_switches_and_both_verdicts(run, smolvlm, tmp_path):
    run("draw_picture.py", tmp_path / "house.png")
    output, _ = run("demo.py", tmp_path / "house.png")
    assert re.search(r"\][^[]+\[", output), "the answer has two latent phases"
    assert re.findall(r"^(\w*supported): ", output, re.MULTILINE) == ["supported", "unsupported"]
