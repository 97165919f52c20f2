import itertools
import queue
import sqlite3
from unittest import mock

import jax
import numpy as np
import pytest
from tiny import picture

import lead_jax
from lead_jax import Lead, Request, Sampling, VisualEntropy, chain
from lead_jax.engine import batch, budget, image_encoder, model_runner, prefill, scheduler, starting

METHOD = chain(VisualEntropy(), Lead(window=3))
REQUESTS = [
    Request(
        "Why? " * (1 + 7 * (n % 5)),
        [picture(112, 168, n % 3)] * (n % 4 > 0),
        id=n,
        max_new_tokens=5 + 37 * (n % 4),
    )
    for n in range(14)
]


def tokens(model, requests=REQUESTS, **options):
    results = model.generate(requests, **{"method": METHOD, "temperature": 1, **options})
    return {(result.id, result.sample): result.token_ids for result in results}


def ids(batch):
    return [sequence.processed.request.id for sequence in batch.sequences.values()]


@pytest.fixture(scope="module")
def alone(model):
    return tokens(model, batch_size=1)


@pytest.mark.parametrize("batch_size", [3, None])
def test_tokens_do_not_depend_on_batch_size_or_order(model, alone, batch_size):
    shuffled = [REQUESTS[n] for n in np.random.default_rng(0).permutation(len(REQUESTS))]
    found = tokens(model, shuffled, batch_size=batch_size)
    assert found == alone
    assert [own for own, _ in found] == [request.id for request in shuffled]


def test_seeds_and_samples_change_the_draws(model, alone):
    sampled = tokens(model, REQUESTS[3:4], samples=3)
    assert sampled[3, 0] == alone[3, 0] != tokens(model, REQUESTS[3:4], seed=1)[3, 0]
    assert len({*map(tuple, sampled.values())}) == 3


def test_requests_may_bring_their_own_settings(model):
    own = [
        {"method": Lead(threshold=0)},
        {"method": Lead(window=1), "sampling": Sampling(temperature=0)},
        {"method": "plain"},
        {"method": VisualEntropy(layer=1)},
    ]
    requests = [
        {"id": n, "question": "Why?", "image": picture(56, 56), **x} for n, x in enumerate(own)
    ]
    together = tokens(model, requests, max_new_tokens=20)
    for request in requests:
        assert tokens(model, [request], max_new_tokens=20).items() <= together.items()


def test_work_on_an_image_and_on_a_prefix_is_done_once(model, calls):
    towers = calls(image_encoder, "_apart", lambda *_: 1)
    blocks = calls(prefill, "_compute", lambda runner, pool, new, *_: len(new))
    image = picture(392, 392, seed=7)  # with the text before it, three blocks and a little
    requests = [{"question": f"Is it a {n}?", "image": image.copy()} for n in range(6)]
    assert len(tokens(model, requests, samples=2, max_new_tokens=2)) == 12
    assert (sum(towers), sum(blocks)) == (1, 3 + 6)

    tokens(model, requests[:1], max_image_tokens=100, max_new_tokens=2)
    assert sum(towers) == 2


def test_the_pool_follows_the_tokens_that_rows_hold(model, calls):
    sizes = calls(batch.Batch, "run", lambda self, *_: self._pool.size)
    requests = [Request("a" * 1900, max_new_tokens=3), *[Request("b", max_new_tokens=3)] * 15]
    tokens(model, requests, max_new_tokens=10**6)
    assert max(sizes) == 64  # padded to the longest row, they would hold 16 × 32 blocks


@pytest.mark.parametrize("on_cpu", [True, False])
def test_rows_that_outgrow_the_memory_are_replayed(model, monkeypatch, calls, on_cpu):
    requests = [f"{n}?" for n in range(12)]
    expected = tokens(model, requests, max_new_tokens=200)
    over = calls(scheduler.Scheduler, "to_preempt", lambda self: self.blocks_needed() > 10)
    monkeypatch.setattr(
        model_runner.ModelRunner, "budget", lambda *_: budget.Budget(4, 10, 4, on_cpu)
    )
    assert tokens(model, requests, max_new_tokens=200) == expected
    assert any(over)


def test_running_out_of_memory_lowers_the_batch(model, alone, monkeypatch):
    run, chunks = batch.Batch.run, itertools.count()

    def scarce(self, *arguments, **more):
        if 5 in ids(self) or (next(chunks) and len(ids(self)) > 2):
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")
        return run(self, *arguments, **more)

    monkeypatch.setattr(batch.Batch, "run", scarce)
    assert tokens(model) == {**alone, (5, 0): []}


def test_a_row_that_is_too_large_does_not_shrink_the_batch_for_good(model, monkeypatch):
    run, sizes = batch.Batch.run, []

    def scarce(self, *arguments, **more):
        sizes.append(len(ids(self)))
        if 0 in ids(self):
            raise MemoryError
        return run(self, *arguments, **more)

    monkeypatch.setattr(batch.Batch, "run", scarce)
    tokens(model, ["Why?"] * 9, batch_size=4, max_new_tokens=2)
    assert sizes == [4, 2, 1, 4, 4]


def test_bad_requests_fail_alone(model, alone):
    bad = [
        {"question": "Why?", "image": "gone.png"},
        "a" * 3000,
        7,
        {"question": "?", "video": "a"},
    ]
    results = list(model.generate([*bad, REQUESTS[1]], method=METHOD, temperature=1))
    for result, cause in zip(
        results, ["gone.png", "context", "a request is", "video"], strict=False
    ):
        assert (result.finish_reason, result.text) == ("error", "")
        assert cause in result.error
    assert results[-1].token_ids == alone[1, 0]


def test_a_row_with_nan_poisons_no_row_that_takes_its_blocks(model):
    nan = model.checkpoint.tokenizer.encode("§")[0]
    table = model.params["embedding"].at[nan].set(np.nan)
    broken = model.with_params({**model.params, "embedding": table})
    requests = [Request(text, id=n) for n, text in enumerate(["§" * 99, "a", "§" * 60, "b", "c"])]
    options = {"method": "plain", "max_new_tokens": 6, "batch_size": 2, "temperature": 0}
    expected = tokens(model, requests, **options)
    assert tokens(broken, requests, **options) == {**expected, (0, 0): [], (2, 0): []}
    with pytest.raises(lead_jax.InputError, match="not finite"):
        broken.ask("§")


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="only a CPU prefills half blocks")
def test_half_blocks_give_what_whole_ones_do_whatever_the_pool_held(model, calls, monkeypatch):
    requests = [Request("?" * n, [picture(56, 56, n)] * (n % 2), id=n) for n in range(1, 90, 3)]
    options = {"method": METHOD, "max_new_tokens": 4, "temperature": 0, "batch_size": 32}
    with monkeypatch.context() as patch:
        patch.setattr(prefill, "_LEAST_SHORT_BLOCKS", np.inf)
        expected = tokens(model, requests, **options)
    model.release()

    def poisoned(runner, pool, prompts, original=starting.prefill):
        pool.layers = tuple(x._replace(keys=x.keys + np.nan) for x in pool.layers)
        return original(runner, pool, prompts)

    monkeypatch.setattr(starting, "prefill", poisoned)
    widths = calls(prefill, "_compute", lambda runner, pool, new, shape, images: shape[1])
    assert tokens(model, requests, **options) == expected
    assert {*widths} == {32, 64}
    model.release()


def test_an_endless_input_is_read_as_it_is_needed(model):
    counter = itertools.count()
    results = model.generate((f"{n}?" for n in counter), max_new_tokens=2, batch_size=4)
    assert [result.id for result in itertools.islice(results, 5)] == [0, 1, 2, 3, 4]
    assert next(counter) < 30


def test_an_input_may_wait_for_each_answer(model):
    questions, answered = queue.Queue(), []
    questions.put("0?")
    for result in model.generate(iter(lambda: questions.get(timeout=120), None), max_new_tokens=2):
        answered.append(result.id)
        questions.put(f"{len(answered)}?" if len(answered) < 7 else None)
    assert answered == [*range(7)]


def test_an_input_that_belongs_to_the_callers_thread(model):
    rows = sqlite3.connect(":memory:").execute("select 'Why?' union select 'How?'")
    assert len(tokens(model, (text for (text,) in rows), threaded=False, max_new_tokens=2)) == 2


def test_an_inputs_own_error_reaches_the_caller(model):
    with pytest.raises(ZeroDivisionError):
        tokens(model, (f"{1 / n}?" for n in (2, 1, 0)), max_new_tokens=2)


def test_an_image_is_made_again_once_its_embeddings_are_released(model):
    request = [Request("Why?", picture(56, 84, seed=9), max_new_tokens=5)]
    expected = tokens(model, request, method="vcd")
    model.release()
    assert tokens(model, request, method="vcd") == expected


def test_an_interrupted_prefill_leaves_no_false_prefix(model, monkeypatch):
    request = [Request("Interrupted? " * 20, max_new_tokens=5)]
    expected = tokens(model, request)
    model.release()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(prefill, "_compute", mock.Mock(side_effect=KeyboardInterrupt))
        tokens(model, request)
    assert tokens(model, request) == expected
