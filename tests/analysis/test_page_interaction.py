"""Pointer, keyboard and history on a page of synthetic traces, in headless Chromium."""

import random

import numpy as np
import pytest
from playwright.sync_api import expect

from lead_jax.analysis.answer_view import build_answer_view
from lead_jax.analysis.page import Content, PageRow, render
from lead_jax.analysis.prompt_view import PromptView
from lead_jax.analysis.traced import Traced

ROWS = {"cat": "right", "dog": "wrong", "dingo": "right", "a&b #1": "wrong"}


def build_row(label, tag, token_count):
    steps = np.arange(token_count)
    trace = {"token": steps, "entropy": steps % 7 / 2, "switched": steps == 50}
    traced = Traced(None, trace, lambda tokens: f" {label}{tokens[0]}".encode())
    answer = build_answer_view("".join(traced.pieces), traced)
    return PageRow(label, [answer], [], "Why?", [PromptView([("user", ["Why?"])])], tags=[tag])


@pytest.fixture
def open_report(page, tmp_path):
    def open_page(fragment="", token_count=3, rows=ROWS):
        page_rows = [build_row(label, tag, token_count) for label, tag in rows.items()]
        (path := tmp_path / "page.html").write_text(render(Content(["plain"], page_rows, [])))
        page.set_viewport_size({"width": 1100, "height": 400})
        page.goto(path.as_uri() + fragment)

    return open_page


def wait_for_layout_events(page):
    """Chromium updates the element under a resting pointer on the frame after a layout."""
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")


def select_step_on_curve(page, step, token_count):
    box = page.locator("svg").bounding_box()
    page.mouse.click(box["x"] + box["width"] * (step + 0.5) / token_count, box["y"] + 40)
    wait_for_layout_events(page)


def test_changing_row_resets_tooltip_and_scroll_position(page, open_report):
    open_report(token_count=600)
    page.locator(".text span").nth(400).hover()
    expect(page.locator("#tip")).to_contain_text("cat400")
    page.focus("#rows")
    page.keyboard.press("ArrowDown")
    wait_for_layout_events(page)
    expect(page.locator("#label")).to_have_text("id dog")
    expect(page.locator("#tip")).to_be_hidden()
    assert page.evaluate("scrollY") == 0


def test_curve_click_shows_clicked_token_after_hovering_another(page, open_report):
    open_report(token_count=200)
    page.locator(".text span").first.hover()
    for step in (49, 190, 3):  # step 49 is within snapping distance of the switch
        select_step_on_curve(page, step, 200)
        expect(page.locator("#tip")).to_contain_text(f'{step}: " cat{step}"')
        expect(page.locator("#tip")).to_be_in_viewport(ratio=1)
        expect(page.locator(".chosen")).to_have_text(f"cat{step}")


def test_tooltip_returns_to_selected_token_after_hover(page, open_report):
    open_report()
    select_step_on_curve(page, 2, 3)
    page.locator(".text span").first.hover()
    expect(page.locator("#tip")).to_contain_text("cat0")
    page.mouse.move(5, 5)
    expect(page.locator("#tip")).to_contain_text("cat2")


def test_tooltip_stays_inside_a_short_viewport(page, open_report):
    open_report()
    page.set_viewport_size({"width": 1100, "height": 90})
    page.locator(".text span").first.focus()
    page.evaluate("scrollBy(0, document.activeElement.getBoundingClientRect().top - 36)")
    page.locator(".text span").first.dispatch_event("mouseenter")
    expect(page.locator("#tip")).to_be_in_viewport(ratio=1)


def test_keyboard_reaches_tokens(page, open_report):
    open_report(token_count=600)
    page.focus("#rows")
    for key, step in [("Tab", 0), ("ArrowRight", 1), ("End", 599), ("ArrowLeft", 598), ("Home", 0)]:
        page.keyboard.press(key)
        expect(page.locator("#tip")).to_contain_text(f'{step}: " cat{step}"')
        expect(page.locator(".chosen")).to_be_in_viewport(ratio=1)
    get_bottom = "document.querySelector('.chosen').getBoundingClientRect().bottom"
    first_line_bottom = page.evaluate(get_bottom)
    page.keyboard.press("ArrowDown")
    assert page.evaluate(get_bottom) - first_line_bottom == pytest.approx(14 * 1.8, abs=1)
    page.keyboard.press("Escape")
    expect(page.locator("#tip")).to_be_hidden()
    page.keyboard.press("Shift+Tab")
    expect(page.locator("#rows")).to_be_focused()


@pytest.mark.parametrize("rows", [ROWS, {"cat": "right"}], ids=["several", "one"])
def test_missing_row_is_named_and_no_other_is_shown(page, open_report, rows):
    open_report("#row=emu", rows=rows)
    expect(page.locator("#message")).to_have_text('Row "emu" is not in this report.')
    expect(page.locator("#case")).to_be_hidden()
    page.locator("#rows option").first.click()
    expect(page.locator("#label")).to_have_text("id cat")


def test_unknown_filter_matches_no_rows(page, open_report):
    open_report("#filter=fixed")
    expect(page.locator("#message")).to_have_text("No rows match.")


def test_selected_row_survives_filter_and_search(page, open_report):
    open_report("#row=dingo")
    page.select_option("#filter", "right")
    expect(page.locator("#label")).to_have_text("id dingo")
    page.fill("#search", "cat")
    expect(page.locator("#label")).to_have_text("id cat")
    page.fill("#search", "cats")
    expect(page.locator("#message")).to_have_text("No rows match.")
    page.fill("#search", "")
    expect(page.locator("#label")).to_have_text("id dingo")


def test_one_search_is_one_history_entry(page, open_report):
    open_report("#row=dog")
    page.locator("#search").press_sequentially("dingo")
    page.go_back()
    expect(page.locator("#search")).to_have_value("")
    expect(page.locator("#label")).to_have_text("id dog")


def test_history_restores_every_view_of_random_navigation(page, open_report):
    def read_view():
        values = [page.input_value(name) for name in ("#rows", "#filter", "#search")]
        return page.evaluate("location.hash"), page.inner_text("main"), values

    def record_view():
        if (view := read_view())[0] != views[-1][0]:
            views.append(view)

    open_report()
    rng, views = random.Random(0), [read_view()]
    for _ in range(6):
        if option_count := page.locator("#rows option").count():
            page.select_option("#rows", index=rng.randrange(option_count))
            record_view()
        page.select_option("#filter", rng.choice(["", "right", "wrong"]))
        record_view()
        page.fill("#search", rng.choice(["", "d", "&", "emu"]))
        record_view()
    assert len(views) > 8
    for view in reversed(views[:-1]):
        page.evaluate("new Promise((done) => { onhashchange = () => done(); history.back(); })")
        assert read_view() == view


def test_legend_explains_only_what_is_shown(page, open_report):
    open_report(token_count=60)
    assert page.locator(".legend span").all_inner_texts() == ["entropy, 0 to 4 nats", "switch"]
    expect(page.locator(".legend")).not_to_contain_text("boxes")


def test_bidirectional_controls_are_shown_escaped(page, tmp_path):
    text = "gnp.\u202eexe\u2067"
    answer = build_answer_view(text) | {"ending": text}
    row = PageRow(text, [answer], [], text, [PromptView([("user", [text])], text)], gold=text)
    (path := tmp_path / "page.html").write_text(render(Content([text], [row, row], [], [text])))
    page.goto(path.as_uri())
    displayed = page.title() + page.text_content("nav") + page.text_content("main")
    assert not {"\u202e", "\u2067"} & set(displayed)
    assert page.inner_text(".text") == r"gnp.\u202eexe\u2067"
