"""The engine's own interface, and what a job costs it on an accelerator's budget."""

import dataclasses
import gc
import os
import subprocess
import sys
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from tiny import picture
from torch_reference import RecordLogits, assert_same_logits

import lead_jax
from lead_jax import InputError, Lead, Request, VisualEntropy, chain
from lead_jax.engine import batch, compile_cache
from lead_jax.engine.budget import Budget
from lead_jax.engine.kv_pool import KVPool
from lead_jax.engine.model_runner import ModelRunner
from lead_jax.models import cpu
from lead_jax.models.kv_cache import blocks_for

LEAD = chain(VisualEntropy(), Lead(window=3))
REQUEST = Request("Why?", picture(224, 280), id=0)
OPTIONS = {"temperature": 1, "max_new_tokens": 70}


@pytest.fixture(scope="module")
def model(model):
    """It never draws an end token, so every answer is as long as its limit."""
    endless = model.with_params(model.params)
    endless.vocab = dataclasses.replace(endless.vocab, end_tokens=())
    return endless


def finish(engine):
    while engine.has_unfinished:
        engine.step()


@pytest.fixture
def accelerator(model, monkeypatch):
    """The model, with the budget of an accelerator that has this many free blocks."""

    def with_free(blocks):
        def budget(_, batch_size):
            return Budget.from_free_blocks(blocks, batch_size, on_cpu=False)

        monkeypatch.setattr(ModelRunner, "budget", budget)
        return model.with_params(model.params)

    return with_free


def test_requests_come_and_go_between_steps(model):
    expected = model.ask("Why?", picture(224, 280), method=LEAD, **OPTIONS).token_ids
    with model.engine(method=LEAD, **OPTIONS) as engine:
        kept, dropped = engine.add_request(REQUEST), engine.add_request("How?")
        assert engine.step(3) == [kept, dropped]
        never_run, late = engine.add_request("Who?"), engine.add_request("When?")
        engine.abort(dropped)
        engine.abort(never_run)
        assert engine.step(2) == [kept, late]
        with pytest.raises(InputError, match="no question"):
            engine.add_request("")
        finish(engine)
        assert engine.result(kept).token_ids == expected
        assert (len(dropped.token_ids), engine.result(dropped).finish_reason) == (3, "abort")
        assert (engine.result(never_run).text, engine._pool.blocks.held) == ("", 0)
    with pytest.raises(InputError, match="closed"):
        engine.step()


@pytest.mark.parametrize("method", [LEAD, "vcd+lead", "sid", "grounded"])
def test_a_fork_and_a_rewind_go_on_as_the_original_did(model, method):
    with model.engine(method=method, **OPTIONS) as engine:
        original = engine.add_request(REQUEST)
        engine.step(9)
        snapshot = engine.snapshot(original)
        engine.step(20)
        twin, other = engine.fork(snapshot), engine.fork(snapshot, sample=1)
        finish(engine)
        first = engine.result(original)
        assert twin.token_ids == first.token_ids != other.token_ids
        assert other.token_ids[:9] == first.token_ids[:9]
        for name, values in engine.result(twin).trace.items():
            np.testing.assert_allclose(values, first.trace[name], atol=2e-3)

        engine.rewind(original, snapshot, sample=1)
        engine.discard(snapshot)
        assert original.token_ids == first.token_ids[:9]
        finish(engine)
        assert original.token_ids == other.token_ids
        assert engine._pool.blocks.held == 0
        with pytest.raises(InputError, match="discarded"):
            engine.fork(snapshot)


def test_forks_agree_with_transformers(family, accelerator):
    reference = family("qwen2_5_vl")[1]
    with accelerator(600).engine(method=RecordLogits(), batch_size=8, **OPTIONS) as engine:
        sequences = [engine.add_request(REQUEST)]
        for sample in range(1, 7):
            engine.step(7)
            sequences.append(engine.fork(engine.snapshot(sequences[-1]), sample))
        finish(engine)
        inputs = reference.inputs("Why?", [REQUEST.images])
        for sequence in sequences:
            assert_same_logits(engine.result(sequence), reference, inputs)


@pytest.mark.slow
def test_a_thousand_mixed_lengths_compile_four_loops_and_draining_gets_cheaper(
    model, accelerator, calls, monkeypatch
):
    def shape(module, params, vocab, rows, layers, cache, *_):
        reads = cache.kv.metadata.reads[0]
        return len(rows.step), next(x for x in reads.extents if x >= reads.live), len(layers[0][0])

    rng = np.random.default_rng(0)
    lengths = np.minimum(rng.lognormal((4.5, 2.7), 0.9, (1000, 2)).astype(int) + 1, (1500, 400))
    requests = [
        Request(
            f"{n}" + "?" * prompt,
            [picture(224, 224, n % 9)] * (n % 3 == 0),
            id=n,
            max_new_tokens=new,
        )
        for n, (prompt, new) in enumerate(lengths.tolist())
    ]
    options = {"method": "plain", "temperature": 1}
    expected = [result.token_ids for result in model.generate(requests[::25], **options)]

    monkeypatch.setattr(cpu, "FEW_ROWS", 0)  # an accelerator has one kind of loop
    loop, compiled = batch.run_chunk, batch.run_chunk._cache_size()
    shapes = calls(batch, "run_chunk", shape)
    results = list(accelerator(6144).generate(requests, **options))
    assert loop._cache_size() - compiled <= 4
    rows, blocks_read, pools = zip(*shapes, strict=True)
    assert {*pools} == {4096}
    assert (max(rows), rows[-1]) == (128, 4)
    assert (max(blocks_read), blocks_read[-1]) == (1280, 32)
    assert [result.token_ids for result in results[::25]] == expected


@pytest.mark.parametrize("on_cpu", [True, False])
def test_samples_share_their_images_cache(model, accelerator, calls, on_cpu):
    model = model if on_cpu else accelerator(100_000)
    request = {"question": "Why?", "images": [picture(392, 392, n) for n in range(9)]}
    one = blocks_for(model.prepare([request]).tokens.size)
    used = calls(
        batch.Batch, "run", lambda x, *_: (len(x.sequences), x._pool.blocks.held, x._pool.size)
    )
    results = list(model.generate([request], samples=64, max_new_tokens=20, temperature=1))
    rows, held, pool = np.max(used, axis=0)
    assert (one, rows, len({result.text for result in results}) > 50) == (29, 64, True)
    assert held <= one + 64  # each sample's own tokens fit in its one block
    assert pool <= (128 if on_cpu else 256)


def test_the_compile_cache_takes_only_our_executables(model, tmp_path):
    code = f"""
import jax, lead_jax
model = lead_jax.load({str(model.checkpoint.source.folder)!r})
def users_own(x): return x + 1
model.ask("Why?", max_new_tokens=2, on_text=lambda _: jax.jit(users_own)(1.0))
jax.jit(users_own)(1)
"""
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", code], env=environment, check=True)
    names = " ".join(entry.name for entry in tmp_path.glob("lead_jax/programs/*"))
    assert ("run_chunk" in names, "users_own" in names, done.returncode) == (True, False, 0)


def test_the_compile_cache_keeps_what_was_read_last(tmp_path):
    for name, read_at in (("a-cache", 3), ("b-cache", 1), ("c-cache", 2), ("other", 0)):
        (tmp_path / name).write_bytes(bytes(10))
        os.utime(tmp_path / name, (read_at, 5))
    compile_cache.prune(tmp_path, 25)
    assert {entry.name for entry in tmp_path.iterdir()} == {"a-cache", "c-cache", "other"}


def test_a_layers_cache_may_be_any_pytree():
    def empty_cache(blocks, *_):
        return ({"state": jnp.arange(blocks)[:, None] * jnp.ones(3)}, ())

    pool = KVPool(types.SimpleNamespace(empty_cache=empty_cache), "float32")
    pool.resize(4)
    *early, last = (pool.blocks.allocate() for _ in range(4))
    pool.blocks.free(early)
    pool.compact(1)
    table = pool.blocks.hold([last])
    pool.resize(2)
    pool.move(pool.blocks.append(table, 1, 1))
    assert (table[0] is not last, pool.layers[0]["state"].tolist()) == (True, [[3] * 3] * 2)


def test_memory_is_free_as_soon_as_it_is_released_or_the_model_is_dropped(folder):
    def in_use():
        return sum(x.nbytes for x in jax.live_arrays())

    gc.collect()
    gc.disable()
    try:
        before, model = in_use(), lead_jax.load(folder, dtype="float32")
        loaded = in_use()
        list(model.generate([REQUEST], method=LEAD, max_new_tokens=2))
        assert in_use() > loaded
        model.release()
        assert in_use() == loaded
        model.ask("Why?", REQUEST.images, method=LEAD, max_new_tokens=2)
        del model
        assert in_use() == before
    finally:
        gc.enable()
