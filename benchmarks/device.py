"""Memory, the cost of LEAD and of a large token limit, and mixed lengths, on random weights.

It needs no network and no other file. `gpu_report.py` measures decoding and whole jobs.
"""

import argparse
import json
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import psutil
from common import add_peer_dtype, print_setup, timed
from device_parts import build_image, build_requests
from random_model import random_model
from shapes import write_description

import lead_jax

PARTS = ("memory", "cost", "mixed")
METHOD = "visual-entropy+lead"


def measure_peak_bytes(call: Callable[[], Any]) -> float:
    """Return the peak above the earlier use. A device reports its peak since the process began."""
    if stats := jax.local_devices()[0].memory_stats():
        call()
        return jax.local_devices()[0].memory_stats()["peak_bytes_in_use"] - stats["bytes_in_use"]
    sizes, worker = [psutil.Process().memory_info().rss], threading.Thread(target=call)
    worker.start()
    while worker.is_alive():
        sizes.append(psutil.Process().memory_info().rss)
        time.sleep(0.01)
    return max(sizes) - sizes[0]


def report_memory(model: lead_jax.Model) -> None:
    image = build_image(54, 80)
    model.ask("?", max_new_tokens=1)  # so that what any request needs is not counted
    peak = measure_peak_bytes(lambda: model.ask("?", image, method=METHOD, max_new_tokens=1))
    print(f"\nA 4,320-token image with visual entropy: {peak / 1e9:.2f} GB, its cache included.")


def time_streamed_step(
    model: lead_jax.Model, request: dict[str, Any], step_count: int, **options: Any
) -> float:
    """Return the seconds of a step of one streamed request, interrupted after `step_count`."""
    times: list[float] = []

    def record_time(_: str) -> None:
        times.append(time.perf_counter())
        if len(times) > step_count // 4:
            raise InterruptedError

    try:
        model.ask(
            request["question"], request["image"], on_text=record_time, draft=False, **options
        )
    except InterruptedError:
        return float(np.median(np.diff(times))) / 4
    raise RuntimeError(f"the answer ended before {step_count} steps")


def report_cost(model: lead_jax.Model, step_count: int) -> None:
    """The differences are small, so the cases alternate and the median ratio is taken."""
    (request,) = build_requests(model, 1, 896)
    cases = [{"method": "plain"}, {"method": METHOD}]
    cases += [{"max_new_tokens": 1024}, {"max_new_tokens": 25_600}]
    rounds = [
        [time_streamed_step(model, request, step_count, **case) for case in cases] for _ in range(5)
    ]
    print()
    for name, index in ((f"{METHOD} over plain", 0), ("a budget of 25,600 over 1,024", 2)):
        cost = statistics.median(times[index + 1] / times[index] for times in rounds) - 1
        print(f"One request's step, {name}: {cost:+.1%}.")


def report_mixed(model: lead_jax.Model, batch_size: int, job: list[list[int]], peer: float) -> None:
    for attempt in range(2):  # the first compiles
        requests = [
            {"question": f"{attempt}{n}".ljust(prompt, "a"), "max_new_tokens": answer}
            for n, (prompt, answer) in enumerate(job)
        ]
        start_time = time.perf_counter()
        results = model.generate(requests, method="lead", batch_size=batch_size, draft=False)
        token_count = sum(len(result.token_ids) for result in results)
        seconds = time.perf_counter() - start_time
    print(
        f"\n{len(job)} requests of mixed lengths, {batch_size} rows at once: "
        f"{token_count / seconds:.0f} tokens/s, {peer / seconds:.2f} times transformers."
    )


def main() -> None:
    on_cpu = jax.default_backend() == "cpu"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--size", choices=("7b", "2b", "tiny"), default="2b" if on_cpu else "7b")
    add_peer_dtype(parser)
    args = parser.parse_args()
    print_setup()

    batch_size, max_length, step_count = (16, 64, 16) if on_cpu else (128, 512, 112)
    exponents = np.random.default_rng(0).uniform(0.3, 1, (2 * batch_size, 2))
    job = (max_length**exponents).astype(int).tolist()
    if "mixed" in args.parts:  # first, since JAX takes the device's memory at its first use
        plan = {"size": args.size, "dtype": args.peer_dtype, "mixed": [job, batch_size]}
        script = Path(__file__).with_name("device_peer.py")
        peer_seconds = json.loads(timed(sys.executable, script, json.dumps(plan)).output)

    with tempfile.TemporaryDirectory() as directory:
        write_description(Path(directory), args.size)
        model = random_model(Path(directory))
    if "memory" in args.parts:
        report_memory(model)
    if "cost" in args.parts:
        report_cost(model, step_count)
    if "mixed" in args.parts:
        report_mixed(model, batch_size, job, peer_seconds)


if __name__ == "__main__":
    main()
