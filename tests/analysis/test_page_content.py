"""The prompts, answers and self-check statuses on a run's page, in headless Chromium."""

import base64
import json

import numpy as np
import pytest
from commands import write_lines
from playwright.sync_api import expect
from tiny import picture

import lead_jax
from lead_jax.analysis.page import of_checks, of_result, thumbnail
from lead_jax.core.control import Span
from lead_jax.core.unchecked import UncheckedRange
from lead_jax.runs import traces
from lead_jax.runs.checks import Checked

CAPTION = "A cat. There is no dog. How lovely."
CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Name a colour."},
    {"role": "assistant", "content": "Red."},
    {"role": "user", "content": "Is it warm?"},
]


def build_check(row_id, denial_support):
    spans = [Span("cat", 2, 5, 0.9), Span("dog", 19, 22, denial_support, negated=True)]
    return Checked(row_id, 0, CAPTION, spans, unchecked=[UncheckedRange(24, 35, "no_claim")])


def read_prompt(page):
    roles, texts = (page.locator(name).all_text_contents() for name in (".role", ".turn"))
    return [*zip(roles, texts, strict=True)]


def read_answer(page):
    return "".join(page.locator(".text").all_text_contents())


@pytest.fixture
def run_rows(model, tmp_path):
    def run(rows, name="run", **options):
        data = write_lines(tmp_path / "data.jsonl", rows)
        return lead_jax.run(data, model, out=tmp_path / name, **{"max_new_tokens": 6} | options)

    return run


@pytest.fixture
def checked_run(run_rows):
    """Rows 0 and 3 are checked, row 1 has a check of another text, and row 2 has none."""
    run = run_rows([{"question": "Why?"}] * 4, method="plain", choices=[CAPTION], max_new_tokens=60)
    checks = [build_check(0, 0.8), Checked(1, 0, "A cat.", [Span("cat", 2, 5, 0.9)])]
    write_lines(run.folder / "checks.jsonl", [x.to_dict() for x in [*checks, build_check(3, 0.1)]])
    return run


@pytest.mark.parametrize("data_exists", [True, False])
def test_chat_is_shown_with_roles_and_benchmark_instruction(page, run_rows, tmp_path, data_exists):
    picture(56, 56).save(tmp_path / "a.png")
    url = "data:image/png;base64," + base64.b64encode((tmp_path / "a.png").read_bytes()).decode()
    parts = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": "A cup?"}]
    messages = [*CHAT[1:3], {"role": "user", "content": parts}]
    run = run_rows([{"messages": messages, "label": "no"}], system="Be brief.", benchmark="pope")
    if not data_exists:
        (tmp_path / "data.jsonl").unlink()
    page.goto(lead_jax.report(run).path.as_uri())
    assert read_prompt(page) == [
        ("system", "Be brief."),
        ("user", "Name a colour."),
        ("assistant", "Red."),
        ("user", "[image 1]A cup?\nAnswer yes or no."),
    ]
    expect(page.locator("img")).to_have_count(int(data_exists))


def test_rendered_prompt_equals_that_of_transformers(page, model, run_rows):
    page.goto(lead_jax.report(run_rows([{"messages": CHAT[1:]}])).path.as_uri())
    expected = model.checkpoint.tokenizer.apply_chat_template(
        [turn | {"content": [{"type": "text", "text": turn["content"]}]} for turn in CHAT[1:]],
        chat_template=model.checkpoint.chat_template,
        tokenize=False,
        add_generation_prompt=True,
    )
    assert page.text_content("#rendered pre") == expected


def test_older_run_shows_neither_dropped_reasoning_nor_a_new_rendering(page, run_rows):
    run = run_rows([{"messages": [CHAT[1], CHAT[2] | {"reasoning_content": "Hm."}, CHAT[3]]}])
    page.goto(lead_jax.report(run).path.as_uri())
    assert ("assistant reasoning", "Hm.") in read_prompt(page)
    (run.folder / "run.json").write_text(json.dumps(run.info | {"prompt_version": 2}))
    page.goto(lead_jax.report(run).path.as_uri())
    assert read_prompt(page) == [(turn["role"], turn["content"]) for turn in CHAT[1:]]
    expect(page.locator("details")).to_have_count(0)


def test_images_are_in_prompt_order(page, run_rows, tmp_path):
    paths = [tmp_path / f"{index}.png" for index in range(2)]
    for seed, path in enumerate(paths):
        picture(56, 56, seed).save(path)
    run = run_rows([{"question": "Is <image 2> like <image 1>?", "images": [*map(str, paths)]}])
    page.goto(lead_jax.report(run).path.as_uri())
    assert page.text_content("#question") == "Is [image 1] like [image 2]?"
    assert page.locator("img").first.get_attribute("src") == thumbnail(paths[1])


def test_differing_prompts_of_two_runs_are_both_shown(page, run_rows):
    runs = [run_rows([{"question": "Why?"}], name, instruction=f"Say {name}.") for name in "ab"]
    page.goto(lead_jax.report(*runs).path.as_uri())
    assert page.locator(".turn").all_text_contents() == ["Why?\nSay a.", "Why?\nSay b."]


def test_result_page_shows_earlier_turns_and_reply_prefix(page, model):
    messages = [*CHAT, {"role": "assistant", "content": "It is"}]
    (result,) = model.generate([{"messages": messages}], max_new_tokens=2)
    page.set_content(of_result(result))
    assert read_prompt(page) == [(turn["role"], turn["content"]) for turn in messages]


def test_stop_string_is_not_shown_or_searched(page, run_rows):
    options = {"method": "plain", "choices": [CAPTION], "stop": "re is", "max_new_tokens": 60}
    report = lead_jax.report(run_rows([{"question": "Why?"}] * 2, **options))
    assert report.table()["model_answer"].to_pylist() == ["A cat. The"] * 2
    page.goto(report.path.as_uri())
    assert read_answer(page) == "A cat. The"
    page.locator(".text span").last.hover()
    expect(page.locator("#tip")).to_contain_text("stop string")
    page.fill("#search", "re is")
    expect(page.locator("#rows option")).to_have_count(0)


@pytest.mark.parametrize("has_crc", [True, False])
def test_answer_and_check_are_shown_when_trace_is_damaged(page, checked_run, has_crc):
    path = checked_run.folder / "traces.bin"
    header_line, structs = path.read_bytes().split(b"\n", 1)
    header = {key: x for key, x in json.loads(header_line).items() if has_crc or key != "crc"}
    path.write_bytes(json.dumps(header).encode() + b"\n" + bytes(64) + structs[64:])
    page.goto(f"{lead_jax.report(checked_run).path.as_uri()}#row={header['id']}")
    assert read_answer(page) == CAPTION
    expect(page.locator("h2")).to_contain_text("no intact trace")
    assert page.locator(".text .supported").all_text_contents() == ["cat", "dog"]


def test_statuses_are_counted_and_filtered(page, checked_run):
    page.goto(lead_jax.report(checked_run).path.as_uri())
    expect(page.locator(".note").nth(1)).to_contain_text("1 supported, 1 unsupported, 2 unchecked")
    page.select_option("#filter", "unchecked")
    assert page.locator("#rows option").all_text_contents() == [
        "1 · unchecked · Why?",
        "2 · unchecked · Why?",
    ]
    expect(page.locator(".check-summary")).to_contain_text("unchecked the answer changed")
    page.select_option("#rows", index=1)
    expect(page.locator(".check-summary")).to_contain_text("unchecked no check is recorded")


def test_row_limit_keeps_unsupported_rows(checked_run):
    assert lead_jax.report(checked_run, rows=1).table()["id"].to_pylist() == ["3"]


def test_run_without_checks_is_unchecked_beside_a_checked_baseline(checked_run, run_rows):
    table = lead_jax.report(checked_run, run_rows([{"question": "Why?"}] * 4, "other")).table()
    assert table["tags"].to_pylist()[0] == ["baseline supported", "unchecked"]


@pytest.mark.parametrize("command", ["report", "check"])
def test_denial_and_unchecked_range_are_labelled(page, checked_run, command):
    if command == "report":
        page.goto(lead_jax.report(checked_run).path.as_uri() + "#row=3")
    else:
        page.set_content(of_checks([build_check(3, 0.1)], [[]]))
    expect(page.locator("#label")).to_have_text("id 3")
    expect(page.locator(".status")).to_have_text("unsupported")
    assert page.locator(".ranges li").all_inner_texts() == [
        "no dog: unsupported, support 0.1",
        "cat: supported, support 0.9",
        "How lovely.: no verdict, no claim found",
    ]
    assert "".join(page.locator(".text .unchecked").all_text_contents()).strip() == "How lovely."
    page.locator(".text .unsupported").last.hover()
    expect(page.locator("#tip")).to_contain_text("no dog: unsupported")
    assert ("entropy" in page.text_content(".legend")) == (command == "report")


def test_overlapping_ranges_do_not_repeat_text(page):
    spans = [Span("hot dog", 2, 9, 0.9), Span("dog", 6, 9, 0.1)]
    page.set_content(of_checks([Checked(0, 0, "A hot dog.", spans)], [[]]))
    assert read_answer(page) == "A hot dog."
    expect(page.locator(".text .unsupported")).to_have_text("dog")


def test_flags_of_verified_are_counted_filtered_and_explained(page, run_rows):
    run = run_rows([{"question": "Why?"}] * 2)
    lines, records = [*run.results()], []
    for line, (row_id, sample, trace) in zip(lines, run.traces(), strict=True):
        is_cut = np.arange(len(trace["token"])) == (0 if row_id == 1 else -1)
        line["counts"] |= {"answer_cut": int(is_cut.sum()), "left_unsupported": 0}
        records.append(traces.record(row_id, sample, trace | {"answer_cut": is_cut}))
    write_lines(run.folder / "results.jsonl", lines)
    (run.folder / "traces.bin").write_bytes(b"".join(records))
    page.goto(lead_jax.report(run).path.as_uri())
    expect(page.locator(".note").nth(1)).to_contain_text("1 cut before a failing sentence")
    expect(page.locator(".legend")).not_to_contain_text("verified")
    page.select_option("#filter", "answer cut")
    expect(page.locator("#label")).to_have_text("id 1")
    expect(page.locator("h2")).to_contain_text("cut before a failing sentence")
    expect(page.locator(".legend")).to_contain_text("verified cut the answer here")
