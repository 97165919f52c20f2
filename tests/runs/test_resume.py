import json
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import tiny
from safetensors.torch import load_file, save_file

from lead_jax import InputError, Run
from lead_jax.cli.main import invoke
from lead_jax.evaluation.answers import read_answers
from lead_jax.inputs.rows import request_of
from lead_jax.runs import writer
from lead_jax.runs.data import request_digest
from lead_jax.runs.summary import is_looping

ROWS = 40


class Job:
    def __init__(self, model, root):
        self.model, self.root, self.out = model, root, root / "out"
        self.rows = [{"id": n, "image": f"{n % 3}.png", "question": f"{n}?"} for n in range(ROWS)]
        for n in range(3):
            tiny.picture(56, 84, n).save(root / f"{n}.png")

    def arguments(self, *more):
        (self.root / "data.jsonl").write_text("\n".join(map(json.dumps, self.rows)))
        arguments = ["run", self.root / "data.jsonl", "--out", self.out, "--model", self.model]
        arguments += ["--dtype", "float32", "--max-new-tokens", 60, "--set", "window=4"]
        arguments += ["--method", "lead", *more]
        return [*map(str, arguments)]

    def run(self, *more):
        return invoke(self.arguments(*more))

    def start(self, *more, **options):
        command = [sys.executable, "-m", "lead_jax", *self.arguments("--batch-size", 1, *more)]
        return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options)

    def finished(self):
        path = self.out / "results.jsonl"
        return path.read_bytes().count(b"\n") if path.exists() else 0

    def content(self):
        lines = [json.loads(text) for text in (self.out / "results.jsonl").read_text().splitlines()]
        traces = {(own, sample): trace for own, sample, trace in Run(self.out).traces()}
        for line in lines:
            assert line["error"] or line["token_ids"] == [
                *traces[line["id"], line["sample"]]["token"]
            ]
        return sorted(lines, key=lambda line: (line["id"], line["sample"]))


@pytest.fixture
def job(folder, tmp_path):
    return Job(folder, tmp_path)


@pytest.fixture(scope="module")
def whole(model, tmp_path_factory):
    job = Job(model.checkpoint.source.folder, tmp_path_factory.mktemp("whole"))
    assert job.run() == 0
    return job


def test_a_run_gives_what_generate_gives(whole, model):
    requests = [{**row, "image": whole.root / row["image"]} for row in whole.rows]
    results = model.generate(requests, method="lead", max_new_tokens=60, settings={"window": "4"})
    for line, row, result in zip(whole.content(), whole.rows, results, strict=True):
        assert line == {**result.to_dict(), **row, "request_digest": line["request_digest"]}


def test_a_run_that_is_killed_again_and_again_ends_the_same(job, whole):
    rng = np.random.default_rng(0)
    for stop in (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGKILL):
        target = job.finished() + rng.integers(1, 5)
        # A shell's background jobs inherit an ignored SIGINT.
        with job.start(preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as process:
            while job.finished() < target and process.poll() is None:
                time.sleep(0.002)
            time.sleep(rng.uniform(0, 0.02))
            process.send_signal(stop)
            assert "Traceback" not in process.stderr.read()
        assert process.returncode == (-stop if stop == signal.SIGKILL else 128 + stop)
    assert job.finished() < ROWS
    assert job.run() == 0
    assert job.content() == whole.content()


def test_a_full_disk_loses_nothing(job, whole, monkeypatch):
    monkeypatch.setenv("JAX_ENABLE_COMPILATION_CACHE", "false")
    with job.start(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))) as p:
        assert "the same command resumes" in p.stderr.read()
    assert p.returncode == 2
    assert 0 < job.finished() < ROWS
    assert job.run() == 0
    assert job.content() == whole.content()


@pytest.mark.parametrize("seed", range(5))
def test_files_cut_anywhere_resume(job, whole, seed):
    rng = np.random.default_rng(seed)
    shutil.copytree(whole.out, job.out)
    text = (job.out / "results.jsonl").read_bytes()
    (job.out / "results.jsonl").write_bytes(text[: rng.integers(len(text)) if seed else -1])
    traces = (job.out / "traces.bin").read_bytes()
    (job.out / "traces.bin").write_bytes(traces + traces[: rng.integers(1, 600)])
    assert job.run("--batch-size", 3) == 0
    assert job.content() == whole.content()


@pytest.mark.parametrize("at", [1, 6, 60, 400, 3000])
def test_a_damaged_byte_costs_one_trace_and_resuming_restores_it(job, whole, capsys, at):
    shutil.copytree(whole.out, job.out)
    data = bytearray((job.out / "traces.bin").read_bytes())
    data[at] ^= 1
    (job.out / "traces.bin").write_bytes(data)
    ((lost, _),) = Run(job.out).untraced()
    assert len([*Run(job.out).traces()]) == ROWS - 1
    assert job.run() == 0
    assert f"1 rows (ids {lost}) have no intact trace" in capsys.readouterr().err
    assert job.content() == whole.content()


def as_release_0_3_wrote_it(out):
    info = json.loads((out / "run.json").read_text())
    del info["settings"]["weights_digest"], info["prompt_version"], info["samples"]
    info["versions"]["lead_jax"], info["rows_in_data"] = "0.3.0", None
    (out / "run.json").write_text(json.dumps(info))


def test_an_older_folder_resumes_unless_a_prompt_would_change(job, whole, capsys):
    job.rows[5]["question"] = "<image>Why?"
    assert job.run("--limit", 3) == 0
    as_release_0_3_wrote_it(job.out)
    assert job.run("--limit", 6) == job.run("--limit", 7) == 0
    as_release_0_3_wrote_it(job.out)
    assert job.run() == 2
    assert "id 5, though its <image> marks stayed text" in capsys.readouterr().err


def test_an_older_folder_shows_what_it_asked_and_is_not_mixed_with_a_newer(job, tmp_path):
    job.rows = [{**row, "option_a": "x", "option_b": "y", "answer": "A"} for row in job.rows[:2]]
    assert job.run("--shard", "0/2", "--column", "option_a=none") == 0
    as_release_0_3_wrote_it(older := job.out.rename(tmp_path / "older"))
    tiny.edit_json(older / "run.json", columns={})
    ((question, images),) = (
        (x.question_with_options(None), x.images) for x in read_answers(older).requests()
    )
    assert (question, images) == ("0?", [tmp_path / "0.png"])
    assert job.run("--shard", "1/2") == 0
    with pytest.raises(InputError, match="built some prompts otherwise"):
        read_answers(older, job.out)
    assert job.run("--shard", "0/2", "--out", older) == 2


def test_the_digests_of_older_folders_still_hold():
    """For a row that is asked as it was."""
    folder = Path(__file__).parents[1] / "data/run-v1"
    (line,) = (x for x in Run(folder).results() if x["id"] == "b")
    row = {name: line[name] for name in ("id", "image", "question")}
    assert request_digest(request_of(row)) == line["request_digest"]


def test_limit_and_samples_extend_a_run(job, whole):
    assert job.run("--limit", 5) == job.run("--limit", 7, "--samples", 2) == job.run() == 0
    assert len(job.content()) == ROWS + 7
    assert [line for line in job.content() if line["sample"] == 0] == whole.content()


def test_failed_rows_are_error_lines_and_are_tried_again(job, whole, capsys):
    image = (job.root / "1.png").read_bytes()
    (job.root / "1.png").write_bytes(image[:200])
    assert job.run() == 1
    assert "errors 13," in capsys.readouterr().out
    assert [line["id"] for line in job.content() if line["error"]] == [*range(1, ROWS, 3)]
    (job.root / "1.png").write_bytes(image)
    assert job.run() == 0
    assert job.content() == whole.content()


def retrain(job):
    tensors = load_file(job.model / "model.safetensors")
    save_file({name: x * 1.01 for name, x in tensors.items()}, job.model / "model.safetensors")


def change_the_last_weight(job):
    tensors = load_file(job.model / "model.safetensors")
    tensors["lm_head.weight"][-1, -1] += 1
    save_file(tensors, job.model / "model.safetensors")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (["--seed", 1], "seed was 0 and is now 1"),
        (["--set", "anchor_weight=0"], "anchor_weight was 0.4"),
        (["--method", "visual-entropy+lead"], "method was 'Lead'"),
        (retrain, "model_fingerprint"),
        (change_the_last_weight, "weights_digest"),
        (lambda job: job.rows[3].update(question="Else?"), "id 3 has another question"),
        (lambda job: tiny.picture(9, 9).save(job.root / "2.png"), "id 2 has another"),
        (lambda job: job.rows.pop(), "id 39 is not in"),
        (lambda job: tiny.edit_json(job.out / "run.json", format_version=2), "format version 2"),
        (lambda job: (job.out / "run.json").unlink(), "no run.json"),
        (["--out", "gs://bucket/run"], "mount the bucket"),
    ],
)
def test_another_run_is_refused(job, whole, capsys, change, message):
    shutil.copytree(whole.out, job.out)
    if callable(change):
        change(job)
    assert job.run(*([] if callable(change) else change)) == 2
    assert message in capsys.readouterr().err
    assert (job.out / "results.jsonl").read_bytes() == (whole.out / "results.jsonl").read_bytes()


def test_a_second_process_is_refused(job):
    with writer.locked(job.out), job.start() as process:
        assert "already running" in process.stderr.read()
    assert process.returncode == 2


def test_a_folder_of_format_version_1_opens():
    run = Run(Path(__file__).parents[1] / "data/run-v1")
    lines = list(run.results())
    assert [(line["id"], line["finish_reason"]) for line in lines] == [
        ("b", "error"),
        ("a", "length"),
    ]
    ((own, sample, trace),) = run.traces()
    assert (own, sample, trace["token"].tolist()) == ("a", 0, lines[1]["token_ids"])
    assert trace["latent"].sum() == lines[1]["counts"]["latent"]
    assert run.info["settings"]["Lead.window"] == 128


@pytest.mark.parametrize(
    ("text", "loops"),
    [
        ("Yes.", False),
        (" ".join(f"item {n * n}" for n in range(300)), False),
        ("A cat sits on a mat. A dog lies by the door. A cat sits on a mat, asleep.", False),
        ("!" * 80, True),
        (" ".join(map(str, range(900))) + " The cat is on the left." * 20, True),
        (" ".join(map(str, range(300))) * 3, True),
    ],
    ids=lambda value: str(value)[:9],
)
def test_looping(text, loops):
    assert is_looping(text) == loops


@pytest.mark.parametrize("seed", range(3))
def test_looping_is_as_defined_near_its_threshold(seed):
    rng = np.random.default_rng(seed)
    for _ in range(200):
        phrases = ["".join(rng.choice([*"abc "], rng.integers(20, 90))) for _ in range(3)]
        text = "".join(rng.choice(phrases, 6))
        spans = [text[i : i + 24] for i in range(len(text) - 23)]
        assert is_looping(text) == (2 * len({*spans}) < len(spans))
