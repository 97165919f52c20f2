"""The executables at Qwen2.5-VL-7B's shapes, lowered and analysed with no weights and no device."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from seven_billion import (
    CONFIG,
    as_if_on,
    backbone_of,
    loop,
    prefill,
    tower,
    tower_of,
    visual_entropy,
)
from shapes import FAMILIES

from lead_jax.models import qwen_tower

pytestmark = pytest.mark.slow


def on_chip(kind):
    chip = jax.sharding.AbstractDevice(kind, 1, "tpu" if "TPU" in kind else "cuda")
    return jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), (), abstract_device=chip))


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
@pytest.mark.parametrize("program", [loop, prefill, tower])
def test_programs_export(program, platform):
    run, arguments = program()
    text = jax.export.export(run, platforms=[platform])(*arguments).mlir_module()
    assert "dot_general" in text
    assert "callback" not in text


@pytest.mark.parametrize("name", FAMILIES)
def test_the_further_families_export_for_a_tpu(name):
    backbone = backbone_of(name)
    kernel = backbone.decoder.head_dim == 128
    with as_if_on("tpu"), on_chip("TPU v5 lite"):
        programs = [x(kernel=kernel, backbone=backbone) for x in (loop, prefill)]
        for run, arguments in programs + ([tower_of(backbone)] if backbone.reads_images else []):
            text = run.trace(*arguments).lower(lowering_platforms=("tpu",)).as_text()
            assert "dot_general" in text and "lapack" not in text and "callback" not in text


@pytest.mark.parametrize(
    ("backend", "program", "kernel"),
    [
        ("gpu", prefill, "__cudnn$fmha"),
        ("gpu", tower, "__cudnn$fmha"),
        ("gpu", functools.partial(prefill, kernel=True), "mosaic_gpu"),
        ("tpu", functools.partial(loop, rows=256, kernel=True), "ragged_paged_attention"),
        ("tpu", functools.partial(prefill, kernel=True), "ragged_paged_attention"),
        ("tpu", tower, "splash"),
    ],
)
def test_attention_lowers_to_its_kernel(backend, program, kernel, monkeypatch):
    monkeypatch.setattr(
        "jax._src.cudnn.fused_attention_stablehlo.check_cudnn_version", lambda: 91000
    )
    for chip in ("TPU v5 lite", "TPU v6 lite") if backend == "tpu" else ("NVIDIA H100",):
        with as_if_on(backend), on_chip(chip):
            run, arguments = program()
            platforms = ("cuda" if backend == "gpu" else backend,)
            assert kernel in run.trace(*arguments).lower(lowering_platforms=platforms).as_text()


def test_the_tower_has_few_sizes_on_an_accelerator():
    with as_if_on("gpu"):
        sizes = np.array([qwen_tower.padded_tokens(tokens) for tokens in range(1, 16_385)])
    assert len({*sizes}) <= 24
    padding = sizes / np.arange(1, 16_385)
    assert 1 == padding.min() < padding[127:].max() <= 1.3


def test_a_step_copies_neither_the_cache_nor_the_weights():
    run, arguments = loop(extents=(1024,), shared_extents=(0,))  # as on a CPU
    memory = run.lower(*arguments).compile().memory_analysis()
    assert memory.alias_size_in_bytes >= 1024 * CONFIG.block_bytes(jnp.bfloat16)
    assert memory.temp_size_in_bytes < 2 * 18944 * 3584 * 2  # one block's largest matrix


@pytest.mark.parametrize("program", [prefill, tower, visual_entropy])
def test_a_photograph_needs_under_3_gb_of_scratch(program):
    run, arguments = program()
    scratch = run.lower(*arguments).compile().memory_analysis().temp_size_in_bytes
    assert scratch < 3e9


def test_prefills_memory_is_linear_in_the_prompt():
    short, long = (
        run.lower(*arguments).compile().memory_analysis().temp_size_in_bytes
        for run, arguments in (prefill(context=256), prefill(context=1024))
    )
    assert long < 4 * short
