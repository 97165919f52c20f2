"""Timing a loaded model through `ask` and the engine."""

import itertools
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import jax
import numpy as np
from PIL import Image

import lead_jax
from lead_jax.core.drafting import DRAFTED
from lead_jax.engine.drafter import Drafter
from lead_jax.engine.scheduler import CHUNK

_SEEDS = itertools.count()


def time_best_call(call: Callable[[], Any], repeat_count: int = 5) -> float:
    """Return the seconds of the fastest call after the first, which compiles."""
    times = []
    for _ in range(repeat_count + 1):
        start_time = time.perf_counter()
        jax.block_until_ready(call())
        times.append(time.perf_counter() - start_time)
    return min(times[1:])


def build_image(height: int, width: int) -> Image.Image:
    """Return new noise, which no cache holds. The size is in tokens."""
    shape = (28 * height, 28 * width, 3)
    return Image.fromarray(np.random.default_rng(next(_SEEDS)).integers(0, 256, shape, np.uint8))


def build_requests(model: lead_jax.Model, count: int, length: int) -> list[dict[str, Any]]:
    """Return prompts of `length` tokens that share no cache block. A digit is one token."""
    min_length = int(model.prepare("7", build_image(4, 4)).mask.sum())
    question = "7" * (1 + max(length - min_length, 0))
    return [{"question": question, "image": build_image(4, 4)} for _ in range(count)]


def measure_decode_rate(
    model: lead_jax.Model, requests: list[Any], chunk_count: int, **options: Any
) -> float | None:
    """Return the tokens per second after the first chunk, or None if the rows do not fit."""
    with model.engine(
        batch_size=len(requests), max_new_tokens=(chunk_count + 8) * CHUNK, draft=False, **options
    ) as engine:
        sequences, running_count = [*map(engine.add_request, requests)], 0
        while running_count < len(sequences):
            previous_count, running_count = running_count, len(engine.step(1))
            if running_count == previous_count:
                return None
        engine.step()
        times = []
        for _ in range(chunk_count - 1):
            start_time = time.perf_counter()
            if len(engine.step()) < running_count:
                return None
            times.append(time.perf_counter() - start_time)
        return running_count * CHUNK / np.median(times)  # a chunk that compiles is an outlier


def measure_method_rate(
    model: lead_jax.Model, method: str, row_count: int, context_length: int
) -> float | None:
    """Return the tokens per second of rows that end with `context_length` cached tokens."""
    chunk_count = 2 if jax.default_backend() == "cpu" else 6
    requests = build_requests(model, row_count, context_length - chunk_count * CHUNK - 8)
    return measure_decode_rate(model, requests, chunk_count, method=method)


def time_pass(model: lead_jax.Model, method: str, context_length: int, draft: bool) -> float:
    """Return the seconds of one pass of the model for one request."""
    options = {"batch_size": 1, "max_new_tokens": 10 * CHUNK, "method": method, "draft": draft}
    with mock.patch.object(Drafter, "pays", return_value=True), model.engine(**options) as engine:
        engine.add_request(*build_requests(model, 1, context_length - 8 * CHUNK))
        pass_count = CHUNK // (1 + DRAFTED)
        return time_best_call(lambda: len(engine.step(passes=pass_count))) / pass_count


def time_first_token(model: lead_jax.Model, height: int, width: int) -> tuple[float, float]:
    """Return the seconds to the first token for a new image, and for one already encoded."""

    def time_request(image: Image.Image, prefix: str) -> float:
        parts = [{"type": "text", "text": prefix}, {"type": "image", "image": image}]
        start_time = time.perf_counter()
        model.ask(messages=[{"role": "user", "content": parts}], method="plain", max_new_tokens=1)
        return time.perf_counter() - start_time

    times = []
    for _ in range(2 if jax.default_backend() == "cpu" else 6):
        image = build_image(height, width)
        times.append((time_request(image, "1"), time_request(image, "2")))
    return tuple(np.median(times[1:], axis=0))
