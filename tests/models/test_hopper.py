"""The paged-attention kernel: interpreted on a CPU, and run where there is an H100 or an H200."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tiny
from jax._src.pallas.mosaic_gpu.interpret.params import InterpretGPUParams
from torch_reference import RecordLogits, Reference, assert_same_logits

import lead_jax
from lead_jax.models import hopper_attention, paged_attention, sharding

needs_hopper = pytest.mark.skipif(
    getattr(jax.devices()[0], "compute_capability", None) != "9.0", reason="needs an H100 or H200"
)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="the interpreter is for a CPU")
@pytest.mark.parametrize(("group", "head_dim", "new"), [(7, 128, 1), (3, 64, 30)])
def test_the_interpreted_kernel_agrees_with_the_reference(monkeypatch, group, head_dim, new):
    plgpu, interpret = hopper_attention.plgpu, InterpretGPUParams()
    kernel = plgpu.kernel
    monkeypatch.setattr(plgpu, "kernel", lambda *a, **k: kernel(*a, **k, interpret=interpret))
    monkeypatch.setattr(hopper_attention, "_MOST_SPLITS", 2)
    assert paged_attention.kernel_error(1, group, head_dim, new) < 0.02


@needs_hopper
@pytest.mark.parametrize("new", [1, 5, 64, 200])
@pytest.mark.parametrize("heads", [(4, 7, 128), (3, 3, 64), (2, 1, 128)])
def test_the_kernel_agrees_with_the_reference(heads, new):
    assert paged_attention.kernel_error(*heads, new) < 0.02


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """A bfloat16 model whose heads suit the kernel, and its reference."""
    folder = tmp_path_factory.mktemp("wide")
    reference = Reference(folder, tiny.save(folder, "idefics3", text={"head_dim": 64}))
    model = lead_jax.load(folder)
    return model, reference


@needs_hopper
@pytest.mark.parametrize("on_mesh", [False, True])
def test_a_batch_with_shared_blocks_follows_transformers(wide, on_mesh):
    model, reference = wide
    if on_mesh:
        mesh = sharding.make_mesh(np.array([jax.devices()[:1]]), 2)
        whole = jax.NamedSharding(mesh, jax.P())
        with jax.set_mesh(mesh):
            model = lead_jax.Model(model._processor, jax.device_put(model.params, whole))
    images = [tiny.picture(224, 224)]
    requests = [{"question": "Why? " * 20 * n, "images": images} for n in range(1, 7)]
    options = {"method": RecordLogits(), "greedy": True, "max_new_tokens": 70, "batch_size": 4}
    for request, result in zip(requests, model.generate(requests, **options), strict=True):
        assert_same_logits(result, reference, reference.inputs(**request), 5e-2)
    assert model._runners[0].take_pool().for_kernel


@needs_hopper
def test_a_nan_past_a_rows_end_is_not_read():
    pool = jnp.ones((1, 64, 2, 64), jnp.bfloat16).at[0, 9:, 0].set(jnp.nan)
    q, tables = jnp.ones((2, 1, 1, 1, 64), jnp.bfloat16), jnp.zeros((2, 1), jnp.int32)
    out = jax.jit(hopper_attention.attend_to_blocks)(q, pool, tables, jnp.int32([8, 9]))
    assert (np.all(out[0] == 1), np.isnan(out[1]).all()) == (True, True)
