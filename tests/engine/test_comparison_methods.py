"""Each comparison method against hooks over transformers, on a tiny Qwen2.5-VL of 12 blocks."""

import hooked_reference
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tiny
import torch
from commands import lead_jax_command, write_lines
from tiny import picture
from torch_reference import RecordLogits, Reference

import lead_jax
from lead_jax import (
    ICD,
    M3ID,
    PAI,
    SID,
    VCD,
    Contrast,
    DeCo,
    DoLa,
    FlexAC,
    Grounded,
    Lead,
    MemVR,
    SoftThinking,
    VisualEntropy,
    chain,
)

pytestmark = pytest.mark.slow
VECTORS = np.random.default_rng(0).standard_normal((12, 64)).astype(np.float32)
GREEDY = {"greedy": True, "max_new_tokens": 8}
# Of different sizes, and more than the batch holds, so that slots are refilled.
REQUESTS = [
    {"question": "Why? " * n, "images": [picture(*size) for size in sizes]}
    for n, sizes in enumerate([[(140, 140)], [(308, 252), (56, 56)], [(84, 140)]], start=1)
]


class FixedNoise(VCD):
    def weaken(self, pixels, rng):
        return super().weaken(pixels, np.random.default_rng(0))


@pytest.fixture(scope="module")
def deep(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deep")
    torch_model = tiny.save(folder, "qwen2_5_vl", text={"num_hidden_layers": 12})
    torch_model.set_attn_implementation("eager")
    return lead_jax.load(folder, dtype="float32"), Reference(folder, torch_model)


def compared(deep, method, requests=REQUESTS, **options):
    model, reference = deep
    options = {"max_new_tokens": 8, **options} if options else GREEDY
    results = model.generate(
        requests, method=chain(method, RecordLogits()), batch_size=2, **options
    )
    for request, result in zip(requests, results, strict=True):
        yield result, (reference, reference.inputs(**request), result.token_ids)


def assert_close(result, expected, atol=2e-4):
    found = result.trace["logits"][:, : expected.shape[1]]
    np.testing.assert_allclose(found, expected, atol=atol)


def assert_is_plain(deep, method):
    plain = [
        x.token_ids for x in deep[0].generate(REQUESTS, method="plain", batch_size=2, **GREEDY)
    ]
    assert [result.token_ids for result, _ in compared(deep, method)] == plain


def test_vcd(deep):
    for result, case in compared(deep, FixedNoise(), REQUESTS[::2]):
        assert_close(result, hooked_reference.vcd(*case))
    assert_is_plain(deep, FixedNoise(alpha=0, beta=0))


def test_sid(deep):
    for result, case in compared(deep, SID()):
        assert_close(result, hooked_reference.sid(*case))
    assert_is_plain(deep, SID(alpha=0))
    assert_is_plain(deep, SID(keep=1))


def test_dola(deep):
    for result, case in compared(deep, DoLa()):
        assert_close(result, hooked_reference.dola(*case))
    assert_is_plain(deep, DoLa(relative_top=1))


def assert_same_distribution(result, expected):
    found = hooked_reference.log_softmax(result.trace["logits"][:, : expected.shape[1]])
    np.testing.assert_allclose(found, expected, atol=2e-4)


def test_pai(deep):
    for request, (result, case) in zip(REQUESTS, compared(deep, PAI(attention=0.5)), strict=True):
        text_only = deep[1].inputs(request["question"])
        assert_same_distribution(result, hooked_reference.pai(*case, text_only, alpha=0.5))
    assert_is_plain(deep, PAI(attention=0, alpha=0))


def test_m3id(deep):
    gates = []
    for request, (result, case) in zip(
        REQUESTS, compared(deep, M3ID(confidence=0.05, beta=0)), strict=True
    ):
        expected, unsure = hooked_reference.m3id(*case, deep[1].inputs(request["question"]), 0.05)
        assert_same_distribution(result, expected)
        gates += unsure
    assert {*gates} == {True, False}
    assert_is_plain(deep, M3ID(confidence=0, beta=0))


def test_icd(deep):
    for request, (result, case) in zip(REQUESTS, compared(deep, ICD()), strict=True):
        disturbed = deep[1].inputs(**request, system=ICD().disturbance)
        assert_close(result, hooked_reference.contrast(*case, disturbed))
    assert_is_plain(deep, ICD(alpha=0))


def test_deco(deep):
    for mass in (0.9, 0.2):  # the first keeps all 20 candidates of so unsure a model
        for result, case in compared(deep, DeCo(mass=mass)):
            assert_close(result, hooked_reference.deco(*case, exits=[8, 9, 10], mass=mass))
    assert_is_plain(deep, DeCo(alpha=0))


class OtherImage(Contrast):
    def weak_prompt(self, messages):
        content = [{"type": "image", "image": picture(280, 420)}, {"type": "text", "text": "Eh?"}]
        return [{"role": "user", "content": content}]


def test_a_weak_branch_may_have_another_and_longer_image(deep):
    other = deep[1].inputs("Eh?", [picture(280, 420)])
    for result, case in compared(deep, OtherImage(), max_new_tokens=70, seed=0):
        assert_close(result, hooked_reference.contrast(*case, other))


class ByHead(lead_jax.Method):
    """In prefill too, odd heads see less of the image, and all less of the position before."""

    strength: float = 1.0
    attends_prompt = True

    def attend(self, state, attention):
        heads, keys = attention.scores.shape
        change = (jnp.arange(heads)[:, None] % 2) * attention.is_image * (1 + attention.index)
        change += jnp.arange(keys) == attention.position - 1
        return state, attention.replace(scores=attention.scores - self.strength * change)


def by_head(reference, inputs, tokens, strength):
    image = torch.where(inputs["input_ids"][0] == 261)[0]

    def change(block, scores):
        scores[1::2, :, image] -= strength * (1 + block)
        return scores - strength * torch.ones(len(scores[0]) - 1).diag(-1)

    with hooked_reference.changed_scores(reference, change):
        return reference.logits(inputs, tokens)


def test_scores_change_by_head_and_position_in_prefill_too_with_each_row_s_settings(deep):
    model, reference = deep
    cases = [(request, strength) for request in REQUESTS[1:] for strength in (0.0, 0.5, 2.0)]
    requests = [{**x, "method": chain(ByHead(strength=s), RecordLogits())} for x, s in cases]
    for (request, strength), result in zip(cases, model.generate(requests, **GREEDY), strict=True):
        inputs = reference.inputs(**request)
        assert_close(result, by_head(reference, inputs, result.token_ids, strength))


class Blind(Contrast):
    attends_prompt = True

    def attend(self, state, attention):
        hidden = attention.is_image & attention.weak
        return state, attention.replace(scores=jnp.where(hidden, -jnp.inf, attention.scores))

    def adjust(self, state, vocab, logits):
        return state._replace(weak=None), lead_jax.Adjusted(state.weak)


@pytest.mark.parametrize("name", ["qwen3_vl", "idefics3"])
def test_hiding_the_image_hides_all_of_it(family, name):
    def logits(method, seed):
        method = chain(method, RecordLogits())
        result = family(name)[0].ask("Why?", picture(140, 140, seed), method=method, **GREEDY)
        return result.trace["logits"]

    np.testing.assert_array_equal(logits(Blind(), 0), logits(Blind(), 1))
    assert not np.allclose(logits(Lead(), 0)[0], logits(Lead(), 1)[0], atol=1e-2)


@pytest.mark.parametrize("method", [ByHead(), PAI(attention=1)], ids=["prefill", "weak prompt"])
def test_a_loop_of_one_s_own_gives_the_engine_s_logits(deep, method):
    model, request, chained = deep[0], REQUESTS[0], chain(method, RecordLogits())
    weak = {"weak_inputs": model.prepare(request["question"])} if method.has_weak_branch else {}
    start = (
        model.prepare(**request),
        chained,
        jax.random.key(0),
        8,
        lead_jax.Sampling(temperature=0),
    )
    trace = lead_jax.decode(model.forward, model.vocab, *model.start(*start, **weak), 8)[2]
    assert_close(model.ask(**request, method=chained, **GREEDY), trace.info[0][1].logits[:, 0])
    if weak:
        with pytest.raises(lead_jax.InputError, match="PAI needs weak_inputs"):
            model.start(*start)


def test_teacher_forcing_reads_transformers_attention(deep):
    (model, reference), seen = deep, []
    inputs = model.prepare(**REQUESTS[0])
    model.apply(model.params, inputs, attend=lambda x: seen.append(x.scores) or x)
    expected = reference.forward(reference.inputs(**REQUESTS[0]), output_attentions=True).attentions
    found = jax.nn.softmax(jnp.concatenate(seen)).swapaxes(1, 2)
    np.testing.assert_allclose(found, torch.cat(expected), atol=1e-5)


def test_attention_is_recorded_and_biased_beside_a_hook_on_the_scores(deep):
    options = {"record": "attention", **GREEDY}
    for method in (Grounded(), SID()):
        alone, beside = (
            deep[0].ask(**REQUESTS[0], method=chain(*x, method, RecordLogits()), **options)
            for x in ([], [ByHead(strength=0.0)])
        )
        assert_close(beside, alone.trace["logits"])
        np.testing.assert_allclose(
            *(x.trace["image_attention"] for x in (alone, beside)), atol=1e-5
        )


@pytest.mark.parametrize(
    ("rewrite", "message"),
    [
        (lambda _: None, "must return a list of turns"),
        (lambda x: [*x, {"role": "assistant", "content": "So"}], "leave the prompt's end"),
    ],
)
def test_a_bad_weak_prompt_is_named(deep, rewrite, message):
    class Bad(Contrast):
        def weak_prompt(self, messages):
            return rewrite(messages)

    with pytest.raises(lead_jax.InputError, match=message):
        deep[0].ask("Why?", method=Bad())


def test_memvr(deep):
    triggers = []
    for result, case in compared(deep, MemVR(entropy_threshold=0.95)):
        logits, retraced = hooked_reference.memvr(*case, threshold=0.95)
        assert_close(result, logits)
        assert result.trace["retraced"].tolist() == retraced
        triggers += retraced
    assert {*triggers} == {True, False}
    assert_is_plain(deep, MemVR(ratio=0))


def test_flexac(deep):
    for result, case in compared(deep, FlexAC(vectors=VECTORS)):
        assert_close(result, hooked_reference.flexac(*case, VECTORS, steered=[6]))
    assert_is_plain(deep, FlexAC(vectors=VECTORS, strength=0))


def test_soft_thinking(deep):
    for result, case in compared(deep, SoftThinking(), seed=0):
        expected = hooked_reference.soft_thinking(*case)
        assert_close(result, expected)
        assert result.token_ids == expected.argmax(-1).tolist()
    assert_is_plain(deep, SoftThinking())  # greedy decoding leaves one token to mix


def test_grounded(deep):
    for result, case in compared(deep, Grounded(), REQUESTS[:2], max_new_tokens=48, seed=0):
        # The tower's norm magnifies the rounding of grey pixels, which are all but zero.
        assert_close(result, hooked_reference.grounded(*case), atol=1e-3)
    assert_is_plain(deep, Grounded(attention=0, tax=0, reuse=0, phrase=0))


def test_grounded_does_nothing_without_an_image(deep):
    texts = [deep[0].ask("Why?", method=x, max_new_tokens=48).text for x in ("grounded", "plain")]
    assert texts[0] == texts[1]


def test_last_states_are_the_blocks_outputs(deep):
    model, reference = deep
    states = reference.forward(reference.inputs(**REQUESTS[0]), output_hidden_states=True)
    found = model.last_states(lead_jax.Request(**REQUESTS[0]))
    np.testing.assert_allclose(found[:-1], torch.cat(states.hidden_states)[1:-1, -1], atol=1e-4)


def test_recording_gives_transformers_values_and_the_same_tokens(deep):
    model, reference = deep
    options = {"method": "plain", "max_new_tokens": 8}
    result = model.ask(**REQUESTS[1], **options, record="all")
    assert result.token_ids == model.ask(**REQUESTS[1], **options).token_ids

    inputs, tokens, trace = reference.inputs(**REQUESTS[1]), result.token_ids, result.trace
    out = reference.forward(inputs, tokens[:-1], output_attentions=True, output_hidden_states=True)
    image = torch.where(inputs["input_ids"][0] == 261)[0]
    shares = torch.cat(out.attentions)[:, :, -len(tokens) :, image].sum(-1).mean((0, 1))
    np.testing.assert_allclose(trace["image_attention"], shares, atol=1e-5)
    top = torch.tensor(reference.logits(inputs, tokens)).softmax(-1).topk(5)
    assert trace["alternatives"].tolist() == top.indices.tolist()
    np.testing.assert_allclose(trace["alternative_probabilities"], top.values, atol=1e-5)
    scores = reference.model.lm_head.weight.data[tokens] @ out.hidden_states[-1][0, image].T
    assert trace["evidence_places"].tolist() == scores.topk(8).indices.tolist()


@pytest.mark.parametrize(
    "parts", [(SID(), FlexAC(vectors=VECTORS)), (VCD(), MemVR(), DoLa())], ids=["sid", "vcd"]
)
def test_stacked_on_visual_entropy_and_lead_a_batch_equals_single_requests(deep, parts):
    model, options = (
        deep[0],
        {"method": chain(*parts, VisualEntropy(), Lead()), "max_new_tokens": 5},
    )
    requests = [{**x, "id": i} for i, x in enumerate([*REQUESTS, {"question": "No picture?"}])]
    together = [result.token_ids for result in model.generate(requests, batch_size=2, **options)]
    assert all(together)
    assert together == [next(model.generate([x], **options)).token_ids for x in requests]


@pytest.mark.parametrize("method", ["grounded+dola+lead", "sid+memvr+lead"])
def test_in_int8_a_resumed_run_equals_a_whole_one(deep, tmp_path, method):
    picture(84, 140).save(tmp_path / "a.png")
    rows = [{"question": "Why? " * n, "image": "a.png"} for n in (1, 2)]
    command = ["run", write_lines(tmp_path / "a.jsonl", rows), "--method", method]
    command += ["--model", deep[1].folder, "--quantize", "int8", "--dtype", "float32"]
    command += ["--max-new-tokens", 4, "--batch-size", 2]
    for out, limit in (("parts", 1), ("parts", 2), ("whole", 2)):
        lead_jax_command(*command, "--out", tmp_path / out, "--limit", limit)
    parts, whole = (
        {x["id"]: x["token_ids"] for x in lead_jax.Run(tmp_path / out).results()}
        for out in ("parts", "whole")
    )
    assert parts == whole
    assert len(whole) == 2


def test_questions_on_one_image_share_its_noise_and_samples_do_not(deep):
    def first_logits(**identity):
        request = lead_jax.Request(**REQUESTS[0], **identity)
        (result,) = deep[0].generate([request], method=chain(VCD(), RecordLogits()), **GREEDY)
        return result.trace["logits"][0].tolist()

    assert first_logits(id="a") == first_logits(id="b") != first_logits(id="a", sample=1)


@pytest.mark.parametrize(
    ("method", "settings", "message"),
    [
        ("flexac", {}, "calibrate flexac"),
        ("flexac", {"vectors": __file__}, "not a .npy file"),
        ("vcd+sid", {}, "each need a weak branch"),
        ("soft-thinking+lead", {}, "each choose the next input"),
        ("sid", {"block": "40"}, "from 1 to 12"),
        ("os:getcwd", {}, "neither a subclass nor an instance"),
    ],
)
def test_mistakes_are_named(deep, method, settings, message):
    with pytest.raises(lead_jax.InputError, match=message):
        deep[0].ask("Why?", method=method, settings=settings)


def test_a_request_cannot_import_a_module(deep):
    (result,) = deep[0].generate([{"question": "Why?", "method": "this:that"}])
    assert "cannot name a module" in result.error


@pytest.mark.parametrize("method", [Grounded(), MemVR(entropy_threshold=0)])
def test_beside_flexac_a_method_taps_the_positions_that_it_taps_alone(deep, method):
    idle = FlexAC(vectors=VECTORS, strength=0)
    alone, chained = (
        deep[0].ask(**REQUESTS[0], method=chain(*x, RecordLogits()), **GREEDY)
        for x in ([method], [idle, method])
    )
    assert_close(chained, alone.trace["logits"])
