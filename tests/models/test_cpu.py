import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from tiny import picture
from torch_reference import RecordLogits, assert_same_logits

import lead_jax
from lead_jax.models import cpu
from lead_jax.models.projection import Matrix, project, project_folded


@pytest.mark.parametrize(("rows", "outputs"), [(1, 192), (2, 68), (5, 64), (7, 64)])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8"])
def test_sums_give_the_plain_matmul(rows, outputs, dtype):
    rng = np.random.default_rng(0)
    weight = jnp.asarray(rng.uniform(-99, 99, (outputs, 131)), dtype)
    x = rng.standard_normal((rows, 131), np.float32)
    found = jax.jit(cpu.project_by_sums, compiler_options=cpu.FREE_SUMS)(x, weight)
    np.testing.assert_allclose(found, x @ np.float64(weight).T, atol=2e-3)


@pytest.mark.parametrize("name", ["exp", "log", "sin", "cos", "tanh", "isfinite"])
def test_free_sums_leave_other_functions_exact(name):
    x = np.float32([*np.geomspace(1e-4, 1e5, 999), *np.linspace(-80, 80, 999), np.inf, np.nan])
    optimised = cpu.FREE_SUMS | {"xla_backend_optimization_level": 3}
    found = jax.jit(getattr(jnp, name), compiler_options=optimised)(x)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(found, getattr(np, name)(x), rtol=2e-6, atol=1e-30)


def test_a_lone_rows_loop_reads_the_weights_in_place():
    def decode(x, weight, steps):
        return jax.lax.fori_loop(0, steps, lambda _, x: cpu.project_by_sums(x, weight), x)

    x, weight = jnp.ones((1, 1024)), jnp.ones((1024, 1024), jnp.bfloat16)
    compiled = jax.jit(decode, compiler_options=cpu.FREE_SUMS).lower(x, weight, 3).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < weight.nbytes / 2


@pytest.mark.parametrize("rows", [1, 16, 256])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_weights_with_several_output_axes_are_read_in_place(rows, dtype, monkeypatch):
    monkeypatch.setattr(cpu, "LACKS_BFLOAT16", False)
    x, weight = jnp.ones((rows, 2048)), jnp.ones((2, 1024, 2048), dtype)
    compiled = jax.jit(project).lower(x, Matrix(weight)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < weight.nbytes / 2
    np.testing.assert_array_equal(compiled(x, Matrix(weight)), np.full((rows, 2, 1024), 2048))


def test_a_loop_widens_one_matrix_at_a_time(monkeypatch):
    def decode(x, weights, steps):
        def step(_, x):
            return functools.reduce(lambda x, weight: project(x, Matrix(weight)), weights, x)

        return jax.lax.fori_loop(0, steps, step, x)

    monkeypatch.setattr(cpu, "LACKS_BFLOAT16", True)
    x, weights = jnp.ones((64, 1024)), [jnp.full((1024, 1024), 2**-9, jnp.bfloat16)] * 8
    compiled = jax.jit(decode).lower(x, weights, 2).compile()
    assert 2**22 <= compiled.memory_analysis().temp_size_in_bytes < 3 * 2**22
    np.testing.assert_array_equal(compiled(x, weights, 2), np.full(x.shape, 2**16))


def test_a_lone_rows_tap_reads_the_head_in_place():
    read = jax.jit(jax.vmap(lambda x, head: project_folded(x, Matrix(head)), (0, None)))
    x, head = jnp.ones((1, 1, 512)), jnp.ones((8192, 512), jnp.bfloat16)
    assert read.lower(x, head).compile().memory_analysis().temp_size_in_bytes < head.nbytes
    np.testing.assert_array_equal(read(x, head), np.full((1, 1, 8192), 512))


@pytest.mark.parametrize("few_rows", [0, cpu.FEW_ROWS])
def test_bfloat16_agrees_with_transformers_by_matmuls_and_by_sums(family, monkeypatch, few_rows):
    monkeypatch.setattr(cpu, "FEW_ROWS", few_rows)
    _, reference = family("qwen2_5_vl")
    images, model = [picture(140, 252)], lead_jax.load(reference.folder)
    result = model.ask("Why?", images, method=RecordLogits(), greedy=True, max_new_tokens=9)
    assert_same_logits(result, reference, reference.inputs("Why?", images), tolerance=0.03)
