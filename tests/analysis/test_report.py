"""The report, in headless Chromium."""

import dataclasses
import json

import numpy as np
import pytest
from commands import SYNONYMS, lead_jax_command, write_lines
from tiny import picture

import lead_jax
from lead_jax.analysis.page import of_result

ATTACK = (
    "</script><script>document.title='run'</script><img src=x onerror=\"document.title='run'\">"
)


def test_two_runs_side_by_side(model, page, tmp_path):
    picture(84, 140).save(tmp_path / "a.png")
    rows = [{"question": f"{ATTACK} {n}", "image": "a.png", "answer": "A"} for n in range(3)]
    options = ["--model", model.checkpoint.source.folder, "--dtype", "float32", "--record", "all"]
    options += ["--method", "visual-entropy", "--max-new-tokens", 16]
    for seed in "01":
        data = write_lines(tmp_path / "a.jsonl", rows)
        lead_jax_command("run", data, "--out", tmp_path / seed, "--seed", seed, *options)
    lead_jax_command("report", tmp_path / "0", tmp_path / "1")
    page.goto((tmp_path / "1/report.html").as_uri())

    assert page.inner_text("#question") == f"{ATTACK} 0"
    first = next(x for x in lead_jax.Run(tmp_path / "0").results() if x["id"] == 0)
    assert "".join(page.locator(".text").all_text_contents()[:2]) == first["model_answer"]
    assert page.locator(".parted").count() == page.locator("svg").count() == 2
    page.locator(".text span").first.dispatch_event("mouseenter")
    assert "%" in page.inner_text("#tip")
    assert page.locator(".picture .box").count() > 0
    assert page.evaluate("document.querySelector('.picture img').naturalWidth") == 140
    page.fill("#search", "> 2")
    assert page.inner_text("#question").endswith("2")
    page.fill("#search", "")
    page.select_option("#filter", index=1)
    tag = page.input_value("#filter")
    assert all(tag in text for text in page.locator("#rows option").all_text_contents())


def is_in_view(page, selector):
    """Whether its middle is in the window, with nothing over it."""
    return page.locator(selector).last.evaluate(
        """(node) => {
          const { x, y, width, height } = node.getClientRects()[0];
          return node.contains(document.elementFromPoint(x + width / 2, y + height / 2));
        }"""
    )


def test_counts_equal_compare_s_and_the_address_keeps_the_row(model, page, tmp_path):
    rows = [{"question": f"Is it {n}?", "answer": "yes"} for n in range(40)]
    rows += [{"question": "Lost?", "image": "lost.png", "answer": "yes"}]
    rows += [{"messages": [{"role": "user", "content": "In a message?"}], "answer": "yes"}]
    options = {"choices": ["yes", "no"], "temperature": 9, "batch_size": 8}
    runs = [lead_jax.run(rows, model, out=tmp_path / str(n), seed=n, **options) for n in range(2)]
    (compared,) = lead_jax.compare(*runs).metrics["comparisons"]
    fixed, damaged = ([row["id"] for row in compared[name]] for name in ("fixed", "damaged"))
    assert [counts["failed"] for counts in compared["counts"].values()] == [1, 1]

    page.goto(lead_jax.report(*runs, rows=len(fixed + damaged) + 2).path.as_uri())
    counts = f"42 rows, {len(fixed)} fixed, {len(damaged)} damaged, 1 failed in"
    assert page.inner_text(".note").startswith(counts)
    shown = {x.split(" · ")[0] for x in page.locator("#rows option").all_text_contents()}
    assert {*fixed, *damaged, "40"} < shown
    page.select_option("#filter", "damaged")
    page.select_option("#rows", index=1)
    page.reload()
    assert page.input_value("#filter") == "damaged"
    assert page.inner_text("#question") == f"Is it {damaged[1]}?"

    page.goto(lead_jax.report(runs[0]).path.as_uri() + "#row=41")
    assert page.inner_text("#question") == "In a message?"
    page.fill("#search", "NO")
    said_no = [x for x in runs[0].results() if "no" in x["model_answer"]]
    assert page.locator("#rows option").count() == len(said_no) > 0


@pytest.mark.parametrize("width", [390, 720, 1280])
@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_a_long_answer_beside_two_pictures(model, page, tmp_path, width, scheme):
    images = [picture(280, 140, n) for n in range(2)]
    result = model.ask("Why?", images, method="lead", record="all", max_new_tokens=3)
    trace = {name: np.concatenate([x] * 1000) for name, x in result.trace.items()}
    trace |= {"token": np.arange(3000) % 3, "switched": np.arange(3000) == 2500}
    trace |= {"evidence_places": np.tile(np.arange(60, 68), (3000, 1))}
    trace |= {"evidence_shares": np.full((3000, 8), 0.1)}
    spellings = {**result.spellings, **{n: "猫".encode()[n : n + 1] for n in range(3)}}
    path = tmp_path / "a.html"
    path.write_text(of_result(dataclasses.replace(result, trace=trace, spellings=spellings)))
    page.set_viewport_size({"width": width, "height": 700})
    page.emulate_media(color_scheme=scheme)
    page.goto(path.as_uri())

    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert is_in_view(page, ".text span:first-child")
    assert page.locator(".text span").evaluate_all("(all) => all.every((x) => x.offsetWidth > 2)")
    size = page.locator("svg").bounding_box()
    page.locator("svg").click(position={"x": size["width"] * 2500 / 3000 + 4, "y": 20})
    assert "switched chosen" in page.locator(".text span").nth(2500).get_attribute("class").replace(
        " thinking", ""
    )
    assert all(is_in_view(page, x) for x in (".chosen", "svg", ".nats", ".box", ".share"))
    assert page.locator(".share").all_text_contents() == [
        "0% of the evidence",
        "80% of the evidence",
    ]
    red = page.evaluate("getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0]")
    assert (int(red) < 128) == (scheme == "dark")


def test_chair_s_files_go_together_and_a_failed_row_needs_no_labels(model, tmp_path):
    picture(56, 56).save(tmp_path / "1.png")
    rows = [{"question": "Why?", "image": str(tmp_path / f"{n}.png")} for n in (1, 2)]
    run = lead_jax.run(rows, model, out=tmp_path / "run", max_new_tokens=2)
    (labels := tmp_path / "labels.json").write_text(json.dumps({"1": ["dog"]}))
    (synonyms := tmp_path / "synonyms.txt").write_text(SYNONYMS)
    assert "--synonyms" in lead_jax_command("report", run.folder, "--annotations", labels, status=2)
    table = lead_jax.report(run, annotations=labels, synonyms=synonyms).table()
    assert table["verdict"].to_pylist() == ["right", "failed"]


def test_a_result_shows_itself_in_a_notebook_with_its_answer_as_text(model, page):
    result = model.ask("Why?", picture(56, 56), max_new_tokens=1)
    result = dataclasses.replace(result, spellings={result.token_ids[0]: ATTACK.encode()})
    page.set_content(result._repr_html_())
    frame = page.frame_locator("iframe")
    assert frame.locator(".text span").text_content() == ATTACK
    assert frame.locator("img").count() == 1


def test_a_report_shows_what_was_asked_and_seen_whatever_became_of_the_data(model, tmp_path):
    def write(*rows):
        rows = [{"question": x, "choices": ["yes!", "no!"], "image": y} for x, y in rows]
        return write_lines(tmp_path / "a.jsonl", rows)

    for n in range(3):
        picture(56, 56, n).save(tmp_path / f"{n}.png")
    options = "--model", model.checkpoint.source.folder, "--dtype", "float32", "--max-new-tokens", 2
    data = write(("Kept?", "0.png"), ("Asked?", "1.png"), ("Seen?", "2.png"))
    lead_jax_command("run", data, "--out", tmp_path / "run", *options)
    write(("Kept?", "0.png"), ("Rewritten?", "1.png"), ("Seen?", "2.png"))
    picture(56, 56, 9).save(tmp_path / "2.png")
    lead_jax_command("report", tmp_path / "run")
    text = (tmp_path / "run/report.html").read_text()
    assert (r"Asked?\nA. yes!" in text, "Rewritten" in text) == (True, False)
    assert (text.count("data:image/jpeg"), "2 rows have no picture" in text) == (1, True)


def test_ask_writes_a_page_and_replaces_nothing_else(model, tmp_path):
    options = "--model", model.checkpoint.source.folder, "--dtype", "float32", "--max-new-tokens", 2
    lead_jax_command("ask", "Why?", "--report", tmp_path / "a.html", *options)
    assert '"alternatives"' in (tmp_path / "a.html").read_text()
    (tmp_path / "a.jsonl").write_text("{}")
    lead_jax_command("ask", "Why?", "--report", tmp_path / "a.jsonl", *options, status=2)
    assert (tmp_path / "a.jsonl").read_text() == "{}"


@pytest.mark.parametrize(
    ("verdicts", "tags"),
    [
        (["wrong", "right"], ["right", "fixed"]),
        (["right", "cut_off"], ["cut off", "damaged"]),
        (["right", "failed"], ["failed"]),
        ([None], []),
    ],
)
def test_tags(verdicts, tags):
    from lead_jax.analysis.report import _tags

    assert _tags(verdicts) == tags


def test_checked_spans_are_marked_and_their_text_stays_text(model, page, tmp_path):
    picture(56, 56).save(tmp_path / "a.png")
    text = f"A dog sits on the sofa in the room of a house. {ATTACK}"
    data = write_lines(tmp_path / "a.jsonl", [{"image": "a.png", "caption": text}])
    spans = lead_jax.check(data, model, report=tmp_path / "check.html").rows[0].spans
    page.goto((tmp_path / "check.html").as_uri())
    assert "".join(page.locator(".text").all_text_contents()) == text
    marked = page.locator(".text .supported, .text .unsupported")
    assert marked.all_text_contents() == [span.text for span in spans]
    marked.first.dispatch_event("mouseenter")
    assert f"support {spans[0].support:.3f}".rstrip("0") in page.inner_text("#tip")

    rows = [{"image": tmp_path / "a.png", "question": "Why?"}]
    run = lead_jax.run(rows, model, out=tmp_path / "run", method="plain", choices=["A dog sits."])
    lead_jax.check(run, model)
    page.goto(lead_jax.report(run).path.as_uri())
    assert "".join(marked.all_text_contents()) == "dog"
