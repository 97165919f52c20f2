"""What a job costs the host: executables, launches, and padding in prefill and the tower.

The accelerator's code path runs on the CPU, with Qwen2.5-VL-7B's depth and tokenizer and widths
of 16. All but the last row are counts, which do not depend on the hardware.
"""

import argparse
import contextlib
import json
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import numpy as np
from common import build_cache_environment, print_row
from h100_counts import BLOCK_BYTES, FREE_BYTES
from random_model import random_model
from report.floors import measure_job_size
from report.inputs import add_input_arguments, list_model_files, list_photographs
from report.workloads import Job, build_caption_job, build_pope_job, shift_images

import lead_jax
from lead_jax.engine import image_encoder, prefill
from lead_jax.engine.budget import SCRATCH_BYTES, Budget
from lead_jax.engine.model_runner import ModelRunner
from lead_jax.models import attention

BATCH_SIZE = IMAGE_COUNT = 128
WIDTH = 16
_COMPILE_EVENT = "/jax/core/compile/backend_compile_duration"
_LAUNCH_EVENT = "ExecuteHelperOnSingleDevice"

# Each row's name, and its limit for the caption job and for the POPE job.
LIMITS = {
    "executables compiled": (80, 36),
    "launches for each request": (21, 8),
    "prompt positions computed, over those needed": (1.1, 1.9),
    "patches computed, over real ones": (1.2, 1.25),
}


def build_narrow_model(model_files: list[Path], directory: Path) -> lead_jax.Model:
    for file in model_files:
        (directory / file.name).write_bytes(file.read_bytes())
    config = json.loads((directory / "config.json").read_text())
    widths = {"hidden_size": WIDTH, "intermediate_size": WIDTH}
    text_config = config.get("text_config", config)
    text_config |= widths | {"num_attention_heads": 1, "num_key_value_heads": 1}
    text_config["rope_scaling"]["mrope_section"] = [2, 3, 3]
    config["vision_config"] |= widths | {"num_heads": 1, "out_hidden_size": WIDTH}
    (directory / "config.json").write_text(json.dumps(config))
    return random_model(directory)


@contextlib.contextmanager
def simulate_accelerator() -> Iterator[None]:
    """Make the engine choose its shapes as on an H100, with attention in plain XLA."""
    free_blocks, scratch_blocks = int(FREE_BYTES / BLOCK_BYTES), SCRATCH_BYTES // BLOCK_BYTES
    budget = Budget.from_free_blocks(free_blocks, BATCH_SIZE, False, scratch_blocks)
    with (
        mock.patch.object(jax, "default_backend", return_value="gpu"),
        mock.patch.object(attention, "kernel_works", return_value=False),
        mock.patch.object(ModelRunner, "budget", return_value=budget),
    ):
        yield


def count_launches(trace_directory: Path) -> int:
    (trace_file,) = trace_directory.rglob("*.xplane.pb")
    planes = jax.profiler.ProfileData.from_file(str(trace_file)).planes
    events = (event for plane in planes for line in plane.lines for event in line.events)
    return sum(event.name.endswith(_LAUNCH_EVENT) for event in events)


def count_job(model: lead_jax.Model, job: Job, repeated_job: Job) -> list[float]:
    """Return the rows of `LIMITS`, then the milliseconds that each request takes of the thread."""
    compilations, position_counts, patch_counts = [], [], []
    compute_blocks, split_tiles = prefill._compute, image_encoder._apart

    def record_compilation(event: str, seconds: float, **_: Any) -> None:
        compilations.append(event == _COMPILE_EVENT)

    def record_prefill(runner: Any, pool: Any, blocks: Any, shape: Any, images: Any) -> None:
        position_counts.append(shape[0] * shape[1])
        compute_blocks(runner, pool, blocks, shape, images)

    def record_tiles(embeddings: jax.Array, *arguments: Any) -> Any:
        patch_counts.append(4 * len(embeddings))
        return split_tiles(embeddings, *arguments)

    def run_job(job: Job) -> None:
        for result in model.generate(job.requests, method="plain", greedy=True, max_new_tokens=2):
            if result.error:
                raise RuntimeError(result.error)

    jax.monitoring.register_event_duration_secs_listener(record_compilation)
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    with tempfile.TemporaryDirectory() as directory:
        with (
            mock.patch.object(prefill, "_compute", record_prefill),
            mock.patch.object(image_encoder, "_apart", record_tiles),
            jax.profiler.trace(directory, profiler_options=options),
        ):
            run_job(job)
        launch_count = count_launches(Path(directory))
    jax.monitoring.unregister_event_duration_listener(record_compilation)

    start_time = time.thread_time()
    run_job(repeated_job)
    milliseconds, size = 1e3 * (time.thread_time() - start_time), measure_job_size(model, job)
    return [
        sum(compilations),
        launch_count / len(job.requests),
        sum(position_counts) / size.position_count,
        sum(patch_counts) / (4 * sum(size.image_token_counts)),
        milliseconds / len(job.requests),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_input_arguments(parser)
    arguments = parser.parse_args()
    if arguments == parser.parse_args([]) and not arguments.photographs.is_dir():
        print("The host's counts are SKIPPED: they need --photographs and --model-files.")
        return
    photographs = list_photographs(arguments.photographs, 2 * IMAGE_COUNT)
    with tempfile.TemporaryDirectory() as name, simulate_accelerator():
        directory = Path(name)
        os.environ |= build_cache_environment(directory)
        model = build_narrow_model(list_model_files(arguments.model_files), directory)
        # The second of each pair has new images of the same sizes, and so compiles nothing.
        images = [photographs, shift_images(photographs, (1, 0), directory)]
        captions = [build_caption_job(x[:IMAGE_COUNT], 2) for x in images]
        questions = [build_pope_job(x[IMAGE_COUNT:], split_count=1) for x in images]
        columns = [count_job(model, *jobs) for jobs in (captions, questions)]

    print()
    print_row(("", captions[0].name, f"then {questions[0].name}"), header=True)
    row_names = (*LIMITS, "the engine's thread, ms for each request")
    rows = dict(zip(row_names, zip(*columns, strict=True), strict=True))
    for name, values in rows.items():
        print_row((name, *(f"{value:.3g}" for value in values)))
    exceeded = [name for name, limits in LIMITS.items() if np.greater(rows[name], limits).any()]
    if exceeded:
        raise SystemExit(f"past its limits: {'; '.join(exceeded)}")


if __name__ == "__main__":
    main()
