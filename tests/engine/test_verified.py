"""Controllers and `verified`, on a model that follows a script and a check that knows the truth."""

import itertools
import json
import random
from typing import Any

import jax.numpy as jnp
import numpy as np
import pytest
from tiny import picture

import lead_jax
from lead_jax import Bar, Controller, InputError, Lead, Request, Span, Verified, chain
from lead_jax.engine.budget import Budget
from lead_jax.engine.checking import Checker
from lead_jax.engine.model_runner import ModelRunner
from lead_jax.engine.result import text_pieces
from lead_jax.engine.sequence import Snapshot
from lead_jax.methods.verified import _Window

ABSENT = {"zebra", "yak", "walrus"}
IMAGE, NODES = picture(56, 56), 1024
OPTIONS = {"greedy": True, "max_new_tokens": 400}


class Script(lead_jax.Method):
    """Writes the first of some texts that is not barred: a walk down their trie."""

    scores: Any = None
    following: Any = None

    def init(self, vocab, prefill=None):
        return jnp.int32(0)

    def adjust(self, node, vocab, logits):
        return node, lead_jax.Adjusted(jnp.where(jnp.isneginf(logits), logits, self.scores[node]))

    def observe(self, node, token):
        return self.following[node, token]


def script(model, *texts):
    end = model.vocab.end_tokens[0]
    scores = np.full((NODES, len(model.vocab.table)), -1e4, np.float32)
    scores[:, end], following, nodes = -1e3, np.full(scores.shape, NODES - 1, np.int32), {(): 0}
    for rank, text in enumerate(texts):
        tokens = (*model.vocab.encode(text), end)
        for at, token in enumerate(tokens):
            node = nodes[tokens[:at]]
            following[node, token] = nodes.setdefault(tokens[: at + 1], len(nodes))
            scores[node, token] = max(scores[node, token], -30.0 * rank)
    return Script(scores=scores, following=following)


@pytest.fixture(autouse=True)
def _the_check_knows_the_truth(monkeypatch):
    def span(_, query, claim, blank):
        support = float((claim.thing in ABSENT) == claim.negated)
        return Span(query.text[claim.start : claim.end], *claim[:2], support, claim.negated)

    monkeypatch.setattr(Checker, "_span", span)


def verified(model, *texts, question="What?", also=(), **settings):
    pieces, method = [], chain(script(model, *texts), *also, Verified(**settings))
    result = model.ask(question, IMAGE, method=method, on_text=pieces.append, **OPTIONS)
    assert "".join(pieces) == result.text
    assert {len(column) for column in result.trace.values()} == {len(result.token_ids)}
    return result, pieces


OPENING = "A dog sits on the grass by a very tall tree. "


def test_a_failed_word_is_barred_and_only_what_passed_is_streamed(model):
    texts = [f"{OPENING}It sees a {x}. A bird flies." for x in ("zebra", "yak", "cat")]
    result, pieces = verified(model, *texts, words=2)
    assert (result.text, result.finish_reason) == (texts[2], "stop")
    assert len([*filter(None, pieces)]) > 1


def test_a_sentence_that_fails_again_opens_otherwise(model):
    texts = [OPENING + x for x in ("It sees a zebra.", "It sees a yak.", "It sees a cat.", "Rain.")]
    assert verified(model, *texts, words=1)[0].text == texts[3]


def test_the_answer_ends_before_a_sentence_that_keeps_failing(model):
    texts = [f"{OPENING}It sees a {x}. A bird flies." for x in sorted(ABSENT)]
    result, _ = verified(model, *texts, words=5, tries=2)
    assert (result.text, result.finish_reason) == (OPENING.strip(), "stop")
    assert np.flatnonzero(result.trace["answer_cut"]).tolist() == [len(result.token_ids) - 1]
    assert result.to_dict()["counts"]["answer_cut"] == 1
    assert result.counts["left_unsupported"] == 0


def get_flagged_text(result, flag):
    pieces = text_pieces(result.spell, result.token_ids, is_whole=True)
    return "".join(itertools.compress(pieces, result.trace[flag])).strip()


def test_rewritten_answer_that_passes_has_no_flags(model):
    result, _ = verified(model, *(f"{OPENING}It sees a {x}." for x in ("zebra", "cat")))
    flags = [result.counts[name] for name in ("answer_cut", "left_unsupported", "left_unchecked")]
    assert flags == [0, 0, 0]


@pytest.mark.parametrize(
    ("text", "question"),
    [
        ("A zebra.", "What?"),
        (f"{OPENING}There is a zebra. A bird flies.", "Are there zebras?"),
        (f"{OPENING}The answer is a zebra.", "What?"),
        ("<think>\nIt may be a yak.\n</think>\n\nA dog is by a zebra.", "What?"),
    ],
)
def test_failing_span_left_in_answer_is_flagged(model, text, question):
    result, _ = verified(model, text, question=question, tries=0)
    assert get_flagged_text(result, "left_unsupported") == "zebra"
    assert result.counts["left_unchecked"] == 0
    assert result.counts["answer_cut"] == 0


@pytest.mark.filterwarnings("ignore:verified checks only English")
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"{OPENING}沙发上有一只狗。", "沙发上有一只狗。"),
        ("<think>\nA dog.\n</think>\n\nYes.", "Yes."),
    ],
)
def test_unchecked_text_left_in_answer_is_flagged(model, text, expected):
    result, _ = verified(model, text)
    assert get_flagged_text(result, "left_unchecked").lstrip(">\n") == expected  # ends </think>


def test_run_summary_and_score_count_flagged_answers(model, tmp_path):
    texts = [f"{OPENING}It sees a {x}." for x in sorted(ABSENT)]
    method = chain(script(model, *texts), Verified(words=5, tries=2))
    rows = [
        {"question": "What?", "image": IMAGE, "answer": "dog"},
        {"question": "Any zebra?", "image": IMAGE, "answer": "dog"},
        {"question": "What?", "answer": "dog"},
        {"question": "Why?", "answer": "dog"},
    ]
    run = lead_jax.run(rows, model, out=tmp_path / "run", method=method, batch_size=1, **OPTIONS)
    expected = "1 cut before a failing sentence, 1 with a failing claim left in, 2 with unchecked"
    assert expected in str(run)
    scores = lead_jax.score(run)
    assert expected in str(scores)
    assert scores.metrics["left_unchecked"] == 2 / 4


def test_run_with_older_claim_extraction_opens_and_does_not_resume(model, tmp_path):
    rows = [{"question": question, "image": IMAGE} for question in ("What?", "Why?")]
    method = chain(script(model, OPENING), Verified())
    options = {"out": tmp_path / "run", "method": method, "batch_size": 1, **OPTIONS}
    run = lead_jax.run(rows, model, limit=1, **options)
    del run.info["settings"]["claims_version"]  # as release 0.8.0 wrote it
    (run.folder / "run.json").write_text(json.dumps(run.info))
    with pytest.raises(InputError, match="claims_version"):
        lead_jax.run(rows, model, **options)
    assert [x["model_answer"] for x in lead_jax.Run(run.folder).results()] == [OPENING]


@pytest.mark.parametrize("step_count", [0, 6, 100])
def test_rewind_to_prompt_restarts_verification(model, step_count):
    texts = [f"{OPENING}It sees a {x}." for x in ("zebra", "cat")]
    with model.engine(method=chain(script(model, *texts), Verified()), **OPTIONS) as engine:
        sequence = engine.add_request(Request("What?", IMAGE))
        for _ in range(step_count):
            engine.step()
        engine.rewind(sequence, None)
        while engine.has_unfinished:
            engine.step()
        assert engine.result(sequence).text == texts[1]
    assert model._runners[0].take_pool().blocks.held == 0


def test_controlled_sequence_rejects_snapshots(model):
    with model.engine(method=Verified(), **OPTIONS) as engine:
        controlled = engine.add_request(Request("What?", IMAGE))
        snapshot = Snapshot(controlled.processed, row=None, tables=[], length=0, chunks=())
        with pytest.raises(InputError, match="without a controller"):
            engine.snapshot(controlled)
        with pytest.raises(InputError, match="without a controller"):
            engine.rewind(controlled, snapshot)


def test_a_false_denial_is_written_again(model):
    assert verified(model, "I see no dog.", "I see no yak.", words=1)[0].text == "I see no yak."


@pytest.mark.parametrize(
    ("text", "question"),
    [
        ("A zebra.", "What?"),  # the only sentence
        (f"{OPENING}There is a zebra.", "Are there zebras?"),
        (f"{OPENING}The answer is a zebra.", "What?"),
        ("<think>\nIt may be a zebra. Or a yak.\n</think>\n\nB", "What?"),
        ("<think>\nHm.\n</think>\n\nA dog is by a zebra. So 42.", "What?"),
    ],
)
def test_what_must_stand_is_neither_cut_nor_changed(model, text, question):
    assert verified(model, text, question=question, tries=0)[0].text == text


def test_with_lead_the_thinking_is_left_and_the_answer_is_checked(model):
    thinking = "<think>\nIs it a zebra? Let me look again at it.\n</think>\n\n"
    texts = [f"{thinking}It is big. It is a {x}." for x in ("zebra", "horse")]
    result, _ = verified(model, *texts, also=[Lead()], words=1)
    assert result.text == texts[1] and result.counts["latent"]


def test_a_reasoning_models_short_answer_is_its_own(model):
    texts = [f"<think>\nHm.\n</think>\n\nA {x}." for x in ("zebra", "horse")]
    assert verified(model, *texts, words=1)[0].text == texts[0]


def test_a_closing_marker_of_one_token_is_part_of_the_first_sentence():
    window = _Window(50, [1, 2, 3], "</think>\n\nA dog.", [8, 10, 16])
    assert [(x.start, x.end, x.step) for x in window.sentences()] == [(0, 16, 50)]


def test_a_prompt_that_closes_the_thinking_is_steered_and_one_that_opens_it_is_not(model):
    def steered(reply):
        turns = [{"role": "user", "content": "Why?"}, {"role": "assistant", "content": reply}]
        return model.ask(messages=turns, method=Biased(), **OPTIONS).counts["steered"]

    assert (steered("<think></think>"), steered("<think>")) == (3, 0)


def test_other_languages_pass_with_a_warning(model):
    with pytest.warns(UserWarning, match="only English"):
        assert verified(model, "沙发上有一只狗。")[0].text == "沙发上有一只狗。"


def test_with_nothing_to_check_it_is_plain(model):
    options = {"temperature": 1, "max_new_tokens": 40}
    for asked in ({"question": "Why?"}, {"question": "Which?", "images": IMAGE, "options": ["x"]}):
        results = [
            next(model.generate([asked], method=x, **options)) for x in ("plain", "verified")
        ]
        assert results[0].token_ids == results[1].token_ids
        assert results[0].finish_reason == results[1].finish_reason


@pytest.mark.parametrize("blocks", [500, 12])
def test_a_batch_gives_each_row_its_own_answer_and_frees_its_blocks(model, monkeypatch, blocks):
    """With few blocks, rows are preempted between their checks."""
    monkeypatch.setattr(ModelRunner, "budget", lambda *_: Budget(4, blocks, 16, True))
    rng, requests, expected = random.Random(0), [], []
    for number in range(7):
        texts = [""]
        for _ in range(rng.randint(1, 4)):
            start = texts[-1] + rng.choice(["We see a ", "By the old wall there is a ", "- A "])
            things = [*rng.sample(sorted(ABSENT), rng.randint(0, 2)), "dog"]
            texts[-1:] = [start + x + end for end in [rng.choice([". ", ".\n"])] for x in things]
        method = chain(Verified(words=2), script(model, *texts))
        requests.append(Request("What?", picture(56, 56, number % 3), method=method))
        expected.append(texts[-1])
    assert [result.text for result in model.generate(requests, **OPTIONS)] == expected
    assert model._runners[0].take_pool().blocks.held == 0


def test_closing_an_engine_midway_frees_all(model):
    with model.engine(method=chain(Verified(), script(model, OPENING * 4)), **OPTIONS) as engine:
        answers = [engine.add_request(Request("What?", IMAGE)) for _ in range(2)]
        for _ in range(6):
            engine.step()
        engine.abort(answers[0])
        assert (OPENING * 4).startswith(engine.result(answers[0]).text) and answers[0].token_ids
    assert [x.finish_reason for x in answers] == ["abort", "abort"]
    assert model._runners[0].take_pool().blocks.held == 0


class Lowest(Controller):
    async def control(self, session):
        drafts = [session.start(sample) for sample in range(3)]
        while not all(draft.finish_reason for draft in drafts):
            await session.step()
        session.accept(min(drafts, key=lambda draft: draft.token_ids))


class Biased(Controller):
    async def control(self, session):
        draft = session.start(bias=np.isin(np.arange(288), [5, 6, 7]) * (1e3 - 30 * np.arange(288)))
        await session.step(1)
        session.rewind(draft, None, bars=[Bar(5, 0, 2)])
        await session.step(4)
        session.accept(draft)


class Silent(Controller):
    async def control(self, session):
        await session.step()


class Synchronous(Controller):
    def control(self, session):
        session.accept(session.start())


def test_synchronous_control_is_rejected(model):
    with pytest.raises(InputError, match=r"Synchronous\.control must be defined with `async def`"):
        model.ask("Why?", method=Synchronous())


def test_a_users_best_of_n_gives_one_of_the_plain_samples(model):
    options = {"temperature": 1, "max_new_tokens": 40}
    samples = [x.token_ids for x in model.generate(["Why?"], samples=3, method="plain", **options)]
    results = model.generate(["Why?"], method=Lowest(), batch_size=2, **options)
    assert next(results).token_ids == min(samples) != max(samples)


def test_a_bar_holds_for_its_steps_and_a_bias_until_its_token_is_drawn(model):
    result = model.ask("Why?", method=Biased(), **OPTIONS)
    first = model.ask("Why?", method="plain", greedy=True, max_new_tokens=1).token_ids
    assert (result.token_ids, result.counts["steered"]) == ([*first, 6, 5, 7], 3)


def test_a_controllers_mistakes_are_named(model):
    with pytest.raises(InputError, match="none of its drafts is running"):
        model.ask("Why?", method=Silent())
    with pytest.raises(InputError, match="both controllers"):
        chain(Silent(), Verified())
    with pytest.raises(InputError, match="Verified runs only in an engine"):
        Verified().init(model.vocab)


@pytest.mark.parametrize(("opening", "first"), [(3, 3), (None, 16)])
def test_the_opening_is_not_steered(model, monkeypatch, opening, first):
    monkeypatch.setattr(Checker, "_salience", lambda *_: np.arange(288.0) % 2 * 20 - 10)
    method = Verified(support=0, **({"opening": opening} if opening else {}))
    steered, plain = (
        model.ask("Why?", IMAGE, method=x, greedy=True, max_new_tokens=24)
        for x in (method, "plain")
    )
    assert steered.token_ids[:first] == plain.token_ids[:first]
    assert first <= steered.trace["steered"].argmax() < first + 8
