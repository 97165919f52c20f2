"""The caption and POPE jobs, as whole commands and from Python."""

import shutil
import tempfile
import time
from pathlib import Path

from common import LEAD_JAX, print_row, timed, write_rows

from report.workloads import Job, build_jobs
from report.workspace import Workspace, run_in_subprocess
lazy import lead_jax
lazy from report.floors import DeviceLimits, compute_job_floor


def run_job(model: lead_jax.Model, job: Job) -> float:
    """Return the seconds that `generate` takes with the default method and batch size."""
    start_time = time.perf_counter()
    results = [*model.generate(job.requests, greedy=True, max_new_tokens=job.new_token_count)]
    seconds = time.perf_counter() - start_time
    for result in results:
        if len(result.token_ids) != job.new_token_count:
            raise ValueError(f"request {result.id} ended early: {result.error or result.text!r}")
    return seconds


def time_in_python(workspace: Workspace) -> list[tuple[float, float]]:
    """Return each job's seconds and floor, after a job on other images has compiled it."""
    limits, start_time = DeviceLimits.from_measurement(), time.perf_counter()
    model = lead_jax.load(workspace.checkpoint)
    print(f"\n{limits} Loading the model took {time.perf_counter() - start_time:.1f} s.")
    times = []
    for warmup_job, job in zip(build_jobs(workspace, 1), build_jobs(workspace, 2), strict=True):
        first_seconds, seconds = run_job(model, warmup_job), run_job(model, job)
        times.append((seconds, compute_job_floor(model, limits, job)))
        print(f"{job.name}, from Python: {first_seconds:.1f} s at first, then {seconds:.2f} s.")
    return times


def time_command(workspace: Workspace, job: Job, cache: Path) -> float:
    with tempfile.TemporaryDirectory(dir=workspace.directory) as directory:
        data = write_rows(Path(directory, "requests.jsonl"), job.requests)
        options = ("--model", workspace.checkpoint, "--out", Path(directory, "run"), "--greedy")
        options += ("--max-new-tokens", job.new_token_count)
        return timed(*LEAD_JAX, "run", data, *options, cache=cache).seconds


def print_report(workspace: Workspace) -> None:
    jobs, command_times = build_jobs(workspace), []
    for job in jobs:
        with tempfile.TemporaryDirectory(dir=workspace.directory) as cache:
            cold, warm = (time_command(workspace, job, Path(cache)) for _ in range(2))
            shutil.copytree(cache, workspace.compilation_cache, dirs_exist_ok=True)
        print(f"{job.name}, as a command: {cold:.1f} s with an empty cache, then {warm:.1f} s.")
        command_times.append((cold, warm))
    python_times = run_in_subprocess("report.jobs:time_in_python", workspace)
    startup, peer_times = run_in_subprocess("report.peer:time_jobs", workspace, jobs, time.time())

    for job, (cold, warm), (python_seconds, floor), peer in zip(
        jobs, command_times, python_times, peer_times, strict=True
    ):
        print()
        header = ("seconds", "over the floor", "transformers", "speed over it")
        print_row((job.name, *header), header=True)
        for name, seconds, peer_seconds in (
            ("from Python, compiled", python_seconds, peer.seconds),
            ("command, warm compilation cache", warm, startup + peer.seconds),
            ("command, empty compilation cache", cold, startup + peer.seconds),
        ):
            over_floor, speedup = seconds / floor, peer_seconds / seconds
            print_row((name, *(f"{x:.2f}" for x in (seconds, over_floor, peer_seconds, speedup))))
        print(
            f"\nThe floor is {floor:.2f} s. transformers' time is scaled from one "
            f"batch of {peer.batch_size}, its best size; its command adds {startup:.1f} s to start."
        )
