"""Simulated devices, and real processes that meet on loopback."""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from commands import as_json, lead_jax_command, write_lines
from tiny import picture

import lead_jax

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]
ROWS = 12


def environment(devices, **more):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return {
        **os.environ,
        "JAX_PLATFORMS": "cpu",
        "JAX_NUM_CPU_DEVICES": str(devices),
        "PATH": path,
        **more,
    }


def test_on_eight_devices():
    command = [sys.executable, "-m", "pytest", "-q", Path(__file__).with_name("eight_devices.py")]
    done = subprocess.run(command, env=environment(8), capture_output=True, text=True, cwd=ROOT)
    assert done.returncode == 0, done.stdout[-5000:]


def write_data(folder):
    folder.mkdir(exist_ok=True)
    for n in range(ROWS):
        picture(56, 56, n).save(folder / f"{n}.png")
    rows = [{"question": f"Why {n}?", "image": f"{n}.png", "answer": "A"} for n in range(ROWS)]
    return write_lines(folder / "data.jsonl", rows)


def tokens(*folders):
    return {x["id"]: x["token_ids"] for folder in folders for x in lead_jax.Run(folder).results()}


@pytest.fixture(scope="module")
def job(model, tmp_path_factory):
    """The options, and one device's tokens."""
    folder = tmp_path_factory.mktemp("job")
    options = ["--model", model.checkpoint.source.folder, "--dtype", "float32"]
    options += ["--max-new-tokens", "40", "--batch-size", "2", "--method", "lead"]
    lead_jax_command("run", write_data(folder), "--out", folder / "run", *options)
    return options, tokens(folder / "run")


@pytest.fixture
def hosts(job, tmp_path):
    """Starts the same command twice, each in a folder of its own that stands for its disk."""
    started = []

    def start(*more):
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"127.0.0.1:{free.getsockname()[1]}"
        command = [sys.executable, "-m", "lead_jax", "run", "data.jsonl", "--out", "run", *job[0]]
        for index in range(2):
            own = [*command, *more, "--coordinator", address, "--host", f"{index}/2"]
            where = {"cwd": tmp_path / str(index), "env": environment(1)}
            started.append(subprocess.Popen(own, **where, stderr=subprocess.PIPE, text=True))
        return started[-2:]

    for index in range(2):
        write_data(tmp_path / str(index))
    yield start
    for process in started:
        process.kill()
        process.communicate()


def ended(processes):
    messages = [process.communicate(timeout=240)[1] for process in processes]
    return [process.returncode for process in processes], "\n".join(messages)


def test_a_replica_on_each_host(hosts, job, tmp_path):
    statuses, messages = ended(hosts("--mesh", "data=2"))
    assert statuses == [0, 0], messages
    folders = [tmp_path / f"{index}/run/host-{index}" for index in range(2)]
    assert tokens(*folders) == job[1]
    assert as_json("score", *(folder.parent for folder in folders))["rows"] == ROWS


def test_a_model_across_hosts_survives_a_lost_host_and_a_missing_image(hosts, job, tmp_path):
    results, image = tmp_path / "0/run/results.jsonl", tmp_path / "1/0.png"
    content = image.read_bytes()
    image.unlink()
    first, second = hosts("--mesh", "model=2")
    while first.poll() is None and not (results.exists() and results.stat().st_size):
        time.sleep(0.02)
    second.kill()
    statuses, messages = ended([first])
    assert statuses == [2], messages
    assert "a host was lost" in messages
    assert "failed on another host" in results.read_text()

    image.write_bytes(content)
    statuses, messages = ended(hosts("--mesh", "model=2"))
    assert statuses == [0, 0], messages
    assert tokens(results.parent) == job[1]
    assert not (tmp_path / "1/run").exists()


def test_the_tpu_example_on_simulated_devices(job, tmp_path):
    options, expected = job
    script = ["bash", ROOT / "examples/tpu_slice.sh", options[1], write_data(tmp_path)]
    simulated = environment(4, MESH="data=2,model=2", JOIN="")
    subprocess.run([*script, tmp_path / "run", *options[2:]], env=simulated, check=True)
    assert tokens(tmp_path / "run") == expected
