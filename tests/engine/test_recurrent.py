"""Qwen3.5's recurrent state under prefix caching, forking and rewinding, against transformers."""

import random

import jax
import numpy as np
import pytest
from tiny import picture
from torch_reference import RecordLogits, assert_same_logits

import lead_jax
from lead_jax import InputError, Request
from lead_jax.engine import prefill
from lead_jax.engine.budget import Budget
from lead_jax.engine.kv_pool import KVPool
from lead_jax.engine.model_runner import ModelRunner

RECORD = {"method": RecordLogits(), "temperature": 1, "max_new_tokens": 6}
IMAGE = picture(336, 336)  # 144 tokens, so it ends in the third block


@pytest.fixture
def model(family):
    (model := family("qwen3_5")[0]).release()
    yield model
    blocks = model._runners[0].take_pool().blocks
    assert (blocks.held, blocks.states.held) == (0, 0)


@pytest.fixture
def assert_right(family):
    def check(result):
        reference, request = family("qwen3_5")[1], result.request
        assert_same_logits(
            result, reference, reference.inputs(request.question, request.image_list)
        )

    return check


def test_a_prompt_starts_from_the_state_of_its_image_or_its_own(model, assert_right, calls):
    computed = calls(prefill, "_compute", lambda _, __, new, *rest: [x.column for x in new])
    long = "Why? " * 20
    for question, columns in ((long, [0, 1, 2, 3, 4]), (long, []), (f"{long}?", [2, 3, 4])):
        computed.clear()
        assert_right(model.ask(question, IMAGE, **RECORD))
        assert [column for call in computed for column in call] == columns


def test_any_order_of_questions_is_right_while_blocks_and_states_are_evicted(
    model, assert_right, monkeypatch
):
    monkeypatch.setattr(ModelRunner, "budget", lambda *_: Budget(2, 16, 16, True))
    rng, images = random.Random(0), [[], [IMAGE], [picture(336, 336, 1)]]
    requests = [
        Request("Why? " * 12 + "?" * rng.randrange(0, 70, 9), rng.choice(images), max_new_tokens=n)
        for n in rng.choices([2, 40], k=30)
    ]
    for result in model.generate(requests, **RECORD):
        assert_right(result)


def test_samples_outgrow_the_first_pool_of_states(model, assert_right):
    for result in model.generate([Request("Why?", IMAGE)], samples=8, **RECORD):
        assert_right(result)


def test_a_shared_start_is_computed_again_in_a_few_spare_blocks(model, assert_right, calls):
    held = calls(KVPool, "reserve", lambda pool, count: pool.blocks.held + count)
    for result in model.generate(["Why? " * 100 + f"{n}" for n in range(8)], **RECORD):
        assert_right(result)
    assert max(held) <= 7 + 8 * 2 + 16  # the shared blocks, each row's own, and one call's


def test_forks_and_rewinds_go_on_from_their_snapshot(model, assert_right):
    with model.engine(**RECORD | {"max_new_tokens": 40}, batch_size=2) as engine:
        first = engine.add_request(Request("Why?", IMAGE))
        engine.step(5)
        snapshot = engine.snapshot(first)
        engine.step(9)
        fork = engine.fork(snapshot, sample=1)
        engine.step(9)
        before = first.token_ids
        engine.rewind(first, snapshot, sample=2)
        while engine.has_unfinished:
            engine.step()
        for sequence in (first, fork):
            assert sequence.token_ids[:5] == before[:5] != sequence.token_ids[:23] != before
            assert_right(engine.result(sequence))


def test_a_users_own_loop_gives_the_engines_tokens_with_a_weak_branch(model):
    requests, method = [Request("What?", IMAGE), Request("Why? " * 20)], "grounded"
    expected = model.generate(requests, method=method, greedy=True, max_new_tokens=8)

    @jax.jit
    def answer(params, inputs):
        own, greedy = model.with_params(params), lead_jax.Sampling(temperature=0)
        rows, cache = own.start(inputs, method, jax.random.key(0), 8, greedy)
        return lead_jax.decode(own.forward, own.vocab, rows, cache, 8)[2]

    trace = answer(model.params, model.prepare(requests))
    for row, result in enumerate(expected):
        found = trace.entropy[trace.valid[:, row], row]
        np.testing.assert_allclose(found, result.trace["entropy"], atol=1e-3)


def test_attend_sees_the_blocks_that_have_attention(model, assert_right):
    seen = []

    class Looks(RecordLogits):
        def attend(self, state, attention):
            seen.append(attention.index)
            return state, attention

    assert_right(model.ask("Why?", IMAGE, **RECORD | {"method": Looks()}))
    assert {*seen} == {1}


def test_what_needs_attention_in_every_block_is_refused_by_name(model):
    class Hides(lead_jax.Method):
        def tap(self, state, block):
            return state, block.replace(image_visible=~block.image_mask)

    for options, message in (
        ({"method": "sid"}, "SID needs attention in every block"),
        ({"record": "attention"}, "ImageAttention needs attention"),
        ({"method": Hides()}, "cannot hide an image from recurrent layers"),
    ):
        with pytest.raises(InputError, match=message):
            model.ask("Why?", IMAGE, **options)


def test_the_batch_leaves_room_for_its_states():
    plain, recurrent = (Budget.from_free_blocks(28_000, None, False, 2000, x) for x in (0, 25))
    assert recurrent.blocks + 4 * 25 * recurrent.rows <= 28_000 * 2 / 3
    assert (plain.controlled_rows, recurrent.rows, recurrent.controlled_rows) == (256, 128, 42)
