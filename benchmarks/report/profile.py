"""Where the device's time goes in each job: executables, kernels, and the idle share."""

import collections
import math
import re
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from common import print_row
lazy import jax

from report.jobs import run_job
from report.workloads import build_jobs
from report.workspace import Workspace, run_in_subprocess
lazy import lead_jax

_EXECUTABLE_COUNT, _KERNEL_COUNT = 6, 12  # the largest, which are printed


class Kernel(NamedTuple):
    name: str
    executable: str
    start: float  # seconds
    end: float


def read_kernels(trace_file: Path) -> Iterator[Kernel]:
    """Yield the events on a GPU's streams or a TPU's line of operations, or a CPU's operations."""
    is_cpu = jax.default_backend() == "cpu"
    for plane in jax.profiler.ProfileData.from_file(str(trace_file)).planes:
        for line in plane.lines:
            is_device_line = plane.name.startswith("/device:") and line.name.startswith(
                "Stream" if jax.default_backend() == "gpu" else "XLA Ops"
            )
            for event in line.events if is_cpu or is_device_line else ():
                stats = dict(event.stats)
                # Every layer's executable has one name, so the Flax module's is added.
                module = re.search(r"/(\w+Block)\b", str(stats.get("name", "")))
                executable = stats.get("hlo_module", "") + (f" {module[1]}" if module else "")
                if executable or not is_cpu:
                    yield Kernel(event.name, executable, event.start_ns / 1e9, event.end_ns / 1e9)


def sum_busy_time(intervals: Iterable[tuple[float, float]]) -> float:
    """Return the length of the union of the intervals, which overlap across streams."""
    total, last_end = 0.0, -math.inf
    for start, end in sorted(intervals):
        total += max(end - max(start, last_end), 0)
        last_end = max(last_end, end)
    return total


def print_largest(title: str, durations: Iterable[tuple[str, float]], row_count: int) -> None:
    totals, counts = collections.Counter(), collections.Counter()
    for name, seconds in durations:
        totals[name] += seconds
        counts[name] += 1
    print()
    print_row((title, "seconds", "share", "kernel launches"), header=True)
    for name, seconds in totals.most_common(row_count):
        print_row((name, f"{seconds:.3f}", f"{seconds / totals.total():.1%}", f"{counts[name]:,}"))


def print_profiles(workspace: Workspace) -> None:
    model, options = lead_jax.load(workspace.checkpoint), jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    for warmup_job, job in zip(build_jobs(workspace, 1), build_jobs(workspace, 2), strict=True):
        run_job(model, warmup_job)
        with tempfile.TemporaryDirectory(dir=workspace.directory) as directory:
            with jax.profiler.trace(directory, profiler_options=options):
                seconds = run_job(model, job)
            (trace_file,) = Path(directory).rglob("*.xplane.pb")
            kernels = [*read_kernels(trace_file)]
        if not kernels:
            raise ValueError("the profile has no device events; on a GPU, it needs CUPTI")
        busy_seconds = sum_busy_time((kernel.start, kernel.end) for kernel in kernels)
        print(
            f"{job.name}: {seconds:.2f} s under the profiler, with the device idle for "
            f"{1 - busy_seconds / seconds:.0%} of it."
        )
        by_executable = ((x.executable or "copies", x.end - x.start) for x in kernels)
        print_largest("executable", by_executable, _EXECUTABLE_COUNT)
        by_kernel = ((f"{x.executable} {x.name:.60}", x.end - x.start) for x in kernels)
        print_largest("kernel", by_kernel, _KERNEL_COUNT)
        print()


def print_report(workspace: Workspace) -> None:
    run_in_subprocess("report.profile:print_profiles", workspace)
