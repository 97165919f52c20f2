"""The least time that the device needs for a job, from its measured bandwidth and matmul rate."""

import collections
import math
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from device_parts import time_best_call

import lead_jax
from lead_jax.models.cpu import aligned_empty
from lead_jax.models.kv_cache import BLOCK_SIZE
from report.workloads import Job


class DeviceLimits(NamedTuple):
    bytes_per_second: float
    flops_per_second: float  # in bfloat16

    @classmethod
    def from_measurement(cls) -> Self:
        side = 1024 if jax.default_backend() == "cpu" else 8192
        values = aligned_empty((side * 16, 8192), np.float32)  # on a CPU, in huge pages
        values[...] = 1
        data = jax.device_put(values)
        matrix = jax.random.normal(jax.random.key(0), (side, side), jnp.bfloat16) / side**0.5

        # Several calls are dispatched at once, so that the launch latency does not count.
        read, multiply = jax.jit(lambda x: x.sum(axis=1)), jax.jit(lambda x: x @ x)
        return cls(
            8 * data.nbytes / time_best_call(lambda: [read(data) for _ in range(8)]),
            16 * side**3 / time_best_call(lambda: [multiply(matrix) for _ in range(8)]),
        )

    def __str__(self) -> str:
        return (
            f"{jax.devices()[0].device_kind} reads {self.bytes_per_second / 1e9:,.0f} GB/s and "
            f"multiplies at {self.flops_per_second / 1e12:.3g} TFLOP/s."
        )


def _count_parameters(tree: object) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(tree))


def count_tower_flops(model: lead_jax.Model, token_count: int) -> float:
    """Count the matmuls with weights, and attention in the layers that see the whole image."""
    tower, patch_count = model.checkpoint.backbone.tower, 4 * token_count
    merger_size = _count_parameters(model.params["tower"]["merger"])
    layer_size = _count_parameters(model.params["tower"]) - merger_size
    full_layer_count = len(tower.full_blocks) if tower.window else tower.config.num_layers
    attention = 4 * full_layer_count * patch_count**2 * tower.config.hidden_size
    return 2 * (patch_count * layer_size + token_count * merger_size) + attention


def count_prefill_flops(model: lead_jax.Model, token_count: int) -> float:
    return 2 * token_count * _count_parameters(model.params["decoder"])


def compute_step_floor(
    model: lead_jax.Model, limits: DeviceLimits, row_count: int, cached_token_count: float
) -> float:
    """Return the seconds of one step, which reads the decoder, the head and the cache once."""
    weights = [x for name, x in model.params.items() if name not in ("tower", "embedding")]
    token_bytes = model.checkpoint.backbone.decoder.block_bytes(jnp.bfloat16) / BLOCK_SIZE
    byte_count = sum(x.nbytes for x in jax.tree.leaves(weights)) + cached_token_count * token_bytes
    flop_count = 2 * row_count * _count_parameters(weights)
    return max(byte_count / limits.bytes_per_second, flop_count / limits.flops_per_second)


class JobSize(NamedTuple):
    image_token_counts: list[int]  # of each distinct image
    position_count: int  # of all prompts, with each common prefix counted once


def measure_job_size(model: lead_jax.Model, job: Job) -> JobSize:
    """Prompts are taken to share nothing across images."""
    questions = collections.defaultdict(list)
    for request in job.requests:
        questions[request["image"]].append(request["question"])
    image_token_counts, position_count = [], 0
    for image, texts in questions.items():
        inputs = model.prepare(texts[0], image)
        image_token_counts.append(int((inputs.image_slots >= 0).sum()))
        token_ids = model.checkpoint.tokenizer(texts, add_special_tokens=False).input_ids
        suffix_length = _count_suffix_tokens(model, texts[0])
        prefixes = {
            (*row, *[-1] * suffix_length)[: index + 1]
            for row in token_ids
            for index in range(len(row) + suffix_length)
        }
        position_count += int(inputs.mask.sum()) - len(token_ids[0]) - suffix_length + len(prefixes)
    return JobSize(image_token_counts, position_count)


def _count_suffix_tokens(model: lead_jax.Model, question: str) -> int:
    """Count the template's tokens after the question."""
    prompt = model.checkpoint.tokenizer.apply_chat_template(
        [{"role": "user", "content": question}], tokenize=False, add_generation_prompt=True
    )
    suffix = prompt.rpartition(question)[2]
    return len(model.checkpoint.tokenizer.encode(suffix, add_special_tokens=False))


def compute_job_floor(model: lead_jax.Model, limits: DeviceLimits, job: Job) -> float:
    """Return the seconds with every request in one batch, and no work done twice."""
    size, row_count = measure_job_size(model, job), len(job.requests)
    flop_count = count_prefill_flops(model, size.position_count)
    flop_count += math.fsum(count_tower_flops(model, count) for count in size.image_token_counts)
    return flop_count / limits.flops_per_second + math.fsum(
        compute_step_floor(model, limits, row_count, size.position_count + step * row_count)
        for step in range(1, job.new_token_count)
    )
