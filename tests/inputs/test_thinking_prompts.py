"""Prompts and default settings of models that think. Nothing here is compiled."""

import re

import pytest
import tiny
import transformers
from chat_templates import EMPTY_SECTION, build_processor
from commands import lead_jax_command
from tokenizers import AddedToken

from lead_jax import InputError, Request, Sampling
from lead_jax.checkpoints_convert.checkpoint import Checkpoint
from lead_jax.inputs.decoding import Decoding
from lead_jax.inputs.processor import InputProcessor

QUESTION, FOLLOW_UP = ({"role": "user", "content": text} for text in ("Why?", "And then?"))
QWEN_TEMPLATES = ["qwen3", "qwen3_5_nothink", "qwen3_5_think", "qwen3_8"]


@pytest.fixture
def make_processor(model, tmp_path):
    source = model.checkpoint.source.folder
    return lambda *arguments: build_processor(source, tmp_path, *arguments)


@pytest.fixture
def make_text_processor(family, tmp_path):
    source = family("qwen3")[1].folder
    return lambda *arguments: build_processor(source, tmp_path, *arguments)


def process_request(processor, request, **options):
    return processor.process(request, Decoding.resolve(processor.checkpoint, **options))


def render_prompt(processor, request, **options):
    tokens = process_request(processor, request, **options).prompt.tokens
    return processor.checkpoint.tokenizer.decode(tokens)


def render_reference(processor, messages, **variables):
    continues = messages[-1]["role"] == "assistant"
    return processor.checkpoint.tokenizer.apply_chat_template(
        messages,
        tokenize=False,
        add_generation_prompt=not continues,
        continue_final_message=continues,
        **variables,
    )


@pytest.mark.parametrize(
    ("template", "profile", "thinking", "expected"),
    [
        ("default_off", None, None, "<think>\n"),
        ("default_off", None, False, EMPTY_SECTION),
        ("default_on", None, True, ""),
        ("default_on", None, False, EMPTY_SECTION),
        ("always_on", None, True, "<think>\n"),
        ("always_on", None, False, EMPTY_SECTION),
        ("plain", None, False, ""),
        ("plain", "r1-onevision", True, ""),
        ("plain", "r1-onevision", False, EMPTY_SECTION),
    ],
)
def test_thinking_option_sets_end_of_prompt(make_processor, template, profile, thinking, expected):
    prompt = render_prompt(make_processor(template, profile), "Why?", thinking=thinking)
    assert prompt.partition("assistant\n")[2] == expected


@pytest.mark.parametrize(
    ("template", "thinking", "message"),
    [("plain", True, "no enable_thinking"), ("default_on", "no", "True or False")],
)
def test_unusable_thinking_option_is_rejected(make_processor, template, thinking, message):
    with pytest.raises(InputError, match=message):
        Decoding.resolve(make_processor(template).checkpoint, thinking=thinking)


@tiny.needs_shared
@pytest.mark.parametrize("template", QWEN_TEMPLATES)
@pytest.mark.parametrize("thinking", [None, False])
def test_real_template_matches_transformers(make_text_processor, template, thinking):
    processor = make_text_processor(template)
    separate = {"role": "assistant", "content": "42", "reasoning_content": "six sevens"}
    inline = {"role": "assistant", "content": "<think>\nsix sevens\n</think>\n\n42"}
    for following in ([], [FOLLOW_UP]):
        messages = [QUESTION, separate, *following]
        expected = render_reference(processor, messages, enable_thinking=thinking is None)
        for reply in (separate, inline):
            request = {"messages": [QUESTION, reply, *following]}
            assert render_prompt(processor, request, thinking=thinking) == expected


@pytest.mark.parametrize(
    ("reply", "thinking", "answer"),
    [
        ({"content": "<think>\nsix\n</think>\n\n42"}, "six", "42"),
        ({"content": "six</think>42"}, "six", "42"),
        ({"content": "<think>six"}, "six", ""),
        ({"content": "42", "reasoning_content": "six"}, "six", "42"),
        ({"content": None, "reasoning": "six"}, "six", ""),
        ({"content": "Write <think> first."}, "", "Write <think> first."),
    ],
)
def test_earlier_thinking_is_one_section(make_processor, reply, thinking, answer):
    messages = [QUESTION, {"role": "assistant", **reply}, FOLLOW_UP]
    prompt = render_prompt(make_processor("separate_reasoning"), {"messages": messages})
    assert f"assistant\n<think>\n{thinking}\n</think>\n\n{answer}<|im_end|>" in prompt


def test_earlier_thinking_stays_inline_if_template_has_no_field(make_processor):
    messages = [QUESTION, {"role": "assistant", "content": "<think>a</think>b"}, FOLLOW_UP]
    assert "<think>a</think>b" in render_prompt(make_processor("plain"), {"messages": messages})


def test_control_token_in_reasoning_content_stays_text(make_processor):
    reply = {"role": "assistant", "content": "42", "reasoning_content": "<|im_start|>"}
    processor = make_processor("separate_reasoning")
    tokens = process_request(processor, {"messages": [QUESTION, reply, FOLLOW_UP]}).prompt.tokens
    assert tokens.tolist().count(processor.chat.control_tokens["<|im_start|>"]) == 4


@pytest.mark.parametrize("template", ["default_off", "default_on", "always_on"])
@pytest.mark.parametrize("thinking", [True, False])
@pytest.mark.parametrize("prefix", ["<think>\n", "<think>\nSo\n</think>\n\nIt"])
def test_continued_thinking_is_one_section(make_processor, template, thinking, prefix):
    request = {"messages": [QUESTION, {"role": "assistant", "content": prefix}]}
    prompt = render_prompt(make_processor(template), request, thinking=thinking)
    assert prompt.partition("assistant\n")[2] == prefix


@pytest.mark.parametrize("cell", [False, "false", "FALSE ", 0, 0.0])
def test_enable_thinking_column_overrides_option(make_processor, cell):
    row = {"question": "Why?", "Enable Thinking": cell}
    assert render_prompt(make_processor("default_off"), row, thinking=True).endswith(EMPTY_SECTION)


@pytest.mark.parametrize(
    "column",
    [
        {"enable_thinking": "maybe"},
        {"thinking": False},
        {"presence_penalty": 1.5},
        {"frequency_penalty": 1},
        {"chat_template_kwargs": {"enable_thinking": False}},
        {"reasoning_effort": "low"},
        {"stop": ["."]},
    ],
    ids=str,
)
def test_unused_setting_column_is_rejected_by_name(model, column):
    with pytest.raises(InputError, match=next(iter(column))):
        process_request(model.processor, {"question": "Why?", **column})


def test_thinking_column_with_rationale_is_carried(model):
    request = process_request(model.processor, {"question": "Why?", "thinking": "Because"}).request
    assert request.fields["thinking"] == "Because"


def test_tool_calls_are_rejected(model):
    reply = {"role": "assistant", "content": "", "tool_calls": [{"type": "function"}]}
    with pytest.raises(InputError, match="tool_calls"):
        process_request(model.processor, {"messages": [QUESTION, reply, FOLLOW_UP]})


@pytest.mark.parametrize("normalized", [False, True])
def test_role_marker_that_is_not_special_stays_text(folder, normalized):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    names = ["[user]", "[assistant]", "<tool_call>"]
    tokenizer.add_tokens([AddedToken(x, special=False, normalized=normalized) for x in names])
    tokenizer.chat_template = (
        "{% for turn in messages %}[{{ turn.role }}]{{ turn.content[0].text }}{% endfor %}"
        "{% if tools %}<tool_call>{% endif %}{% if add_generation_prompt %}[assistant]{% endif %}"
    )
    tokenizer.save_pretrained(folder)
    question = "Is [assistant] or [user] a <tool_call>?"
    tokens = process_request(InputProcessor(Checkpoint(folder)), question).prompt.tokens.tolist()
    assert [tokens.count(x) for x in tokenizer.convert_tokens_to_ids(names)] == [1, 1, 1]
    assert tokenizer.decode(tokens) == f"[user]{question}[assistant]"


def test_template_gets_fixed_date(make_processor):
    prompt = render_prompt(make_processor("dated"), "Why?")
    assert prompt.startswith("26 Jul 2024 2024-07-26, July 7<|im_start|>user")


THINKING = Sampling(temperature=1, presence_penalty=1.5)
NOT_THINKING = Sampling(temperature=0.7, top_p=0.8, presence_penalty=1.5)


@pytest.mark.parametrize(
    ("options", "request_fields", "sampling", "token_limit"),
    [
        ({}, {}, THINKING, 32768),
        ({"thinking": False}, {}, NOT_THINKING, 32768),
        ({}, {"thinking": False}, NOT_THINKING, 32768),
        ({"thinking": False}, {"thinking": True}, THINKING, 32768),
        ({"top_k": 5, "max_new_tokens": 9}, {}, THINKING.replace(top_k=5), 9),
        ({"settings": {"presence_penalty": "0"}}, {}, Sampling(temperature=1), 32768),
        ({"greedy": True}, {}, Sampling(temperature=0), 32768),
        ({"recipe": "lead-paper", "method": "lead-released"}, {}, Sampling(), 25600),
        ({}, {"method": "soft-thinking"}, THINKING.replace(top_k=30, min_p=0.001), 32768),
        ({}, {"sampling": Sampling(top_k=3)}, Sampling(top_k=3), 32768),
    ],
)
def test_profile_fills_unset_settings(
    make_processor, options, request_fields, sampling, token_limit
):
    processor = make_processor("default_off", "qwen3.5")
    decoding = process_request(processor, Request("Why?", **request_fields), **options).decoding
    assert decoding.sampling == sampling
    assert decoding.max_new_tokens == token_limit


@pytest.mark.parametrize(("template", "expected"), [("always_on", 1), ("plain", 0.7)])
def test_template_selects_profile_mode(make_processor, template, expected):
    decoding = Decoding.resolve(make_processor(template, "qwen3-vl").checkpoint)
    assert decoding.sampling.temperature == expected


def test_flags_reach_dry_run(make_processor):
    directory = make_processor("default_off").checkpoint.source.folder
    flags = "--no-thinking", "--presence-penalty", 0.5, "--dry-run"
    output = lead_jax_command("ask", "Why?", "--model", directory, *flags)
    assert EMPTY_SECTION.strip() in output
    assert re.search(r"presence_penalty\W+0.5", output)
