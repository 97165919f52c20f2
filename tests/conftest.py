import functools
import gc
import os
import shutil
from pathlib import Path

import huggingface_hub.constants
import jax
import pytest
import tiny
from torch_reference import Reference

import lead_jax


def pytest_configure():
    """The tests spend their time compiling small programs."""
    quick = "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true"
    os.environ.setdefault("XLA_FLAGS", quick)


def pytest_itemcollected(item):
    if "smolvlm" in item.fixturenames:
        item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session", autouse=True)
def _programs_stay_out_of_the_users_cache(tmp_path_factory, worker_id):
    """The workers share a cache of their own, so that neither compiles what the other has."""
    run = tmp_path_factory.getbasetemp()
    cache = (run if worker_id == "master" else run.parent) / "cache"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(cache))
        patch.setenv("HF_HUB_CACHE", huggingface_hub.constants.HF_HUB_CACHE)
        yield


@pytest.fixture(scope="module", autouse=True)
def _old_programs_are_dropped():
    """Each compiled program holds memory maps, and a Linux process gets some 65,000 of them."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 20_000:
        jax.clear_caches()
        gc.collect()


@pytest.fixture(scope="session")
def family(tmp_path_factory):
    """Gives a family's tiny model in float32, and its reference."""

    @functools.cache
    def make(name):
        folder = tmp_path_factory.mktemp(name)
        reference = Reference(folder, tiny.save(folder, name))
        profile = "none" if name == "llava" else None  # the reference adds no system prompt
        return lead_jax.load(folder, dtype="float32", profile=profile), reference

    return make


@pytest.fixture(scope="session")
def model(family):
    return family("qwen2_5_vl")[0]


@pytest.fixture
def folder(model, tmp_path):
    """A copy of the tiny Qwen2.5-VL's files, to change."""
    return shutil.copytree(model.checkpoint.source.folder, tmp_path / "model")


@pytest.fixture(scope="session")
def smolvlm():
    """The folder of SmolVLM's real weights."""
    return tiny.real_weights("HuggingFaceTB/SmolVLM-256M-Instruct")


@pytest.fixture
def calls(monkeypatch):
    """Records, for each call of a method, what `note` makes of its arguments."""

    def spy(owner, name, note):
        seen, original = [], getattr(owner, name)
        monkeypatch.setattr(
            owner, name, lambda *a, **k: (seen.append(note(*a)), original(*a, **k))[1]
        )
        return seen

    return spy
