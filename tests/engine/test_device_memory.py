import types

import jax
import pytest

import lead_jax
from lead_jax.engine import device_memory, loading
from lead_jax.engine.device_memory import DriverMemory


@pytest.fixture
def install_gpu(monkeypatch):
    def install_fake_gpu(stats, driver_memory):
        gpu = types.SimpleNamespace(platform="gpu", memory_stats=lambda: stats)
        monkeypatch.setattr(jax, "local_devices", lambda: [gpu])
        monkeypatch.setattr(device_memory, "query_driver_memory", lambda _: driver_memory)

    return install_fake_gpu


def build_stats(limit, pool, used):
    return {"bytes_limit": limit, "pool_bytes": pool, "bytes_in_use": used}


@pytest.mark.parametrize(
    ("stats", "driver_free", "expected"),
    [
        pytest.param(build_stats(80, 60, 16), 19, 63, id="growing pool"),
        pytest.param(build_stats(60, 60, 16), 19, 44, id="fixed pool"),
        pytest.param(build_stats(80, 36, 16), 3, 23, id="another process"),
        pytest.param(build_stats(60, 17, 16), 22, 23, id="another process, no preallocation"),
        pytest.param(None, 63, 63, id="platform allocator"),
    ],
)
def test_free_bytes_are_what_the_gpu_can_allocate(install_gpu, stats, driver_free, expected):
    install_gpu(stats, DriverMemory(driver_free, 80))
    assert device_memory.get_free_bytes() == expected


def test_free_bytes_follow_the_limit_without_a_cuda_driver(install_gpu):
    install_gpu({"bytes_limit": 32, "bytes_in_use": 12}, None)
    assert device_memory.get_free_bytes() == 20


@pytest.mark.parametrize(
    ("limit", "free", "total", "remedy"),
    [
        (0.9, 0.9, 0.9, r"dtype bfloat16 .*int8.*mesh model=\d+ \(\S+ GB\)$"),
        (0.01, 2, 2, "JAX's default memory limit, by unsetting XLA_CLIENT_MEM_FRACTION"),
        (2, 0.01, 2, "all of the card's .* by stopping what else uses it"),
        (None, 0.01, 0.01, "a smaller model"),
    ],
)
def test_load_refuses_weights_that_do_not_fit(
    model, install_gpu, monkeypatch, limit, free, total, remedy
):
    size = sum(leaf.nbytes for leaf in jax.tree.leaves(model.params))
    install_gpu(limit and build_stats(limit * size, 0, 0), DriverMemory(free * size, total * size))
    monkeypatch.setattr(loading, "load_params", lambda *_: pytest.fail("the weights were read"))
    with pytest.raises(lead_jax.InputError, match=f"the weights take .* free; use {remedy}"):
        lead_jax.load(model.checkpoint.source.folder, dtype="float32")


def test_load_accepts_weights_that_fit_exactly(model, install_gpu):
    size = sum(leaf.nbytes for leaf in jax.tree.leaves(model.params))
    install_gpu(build_stats(size + 5, 5, 5), DriverMemory(size, 2 * size))
    loaded = lead_jax.load(model.checkpoint.source.folder, dtype="float32")
    assert sum(leaf.nbytes for leaf in jax.tree.leaves(loaded.params)) == size
