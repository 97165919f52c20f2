"""`check` on files and runs: statuses, the exit status, resuming, and what it may replace."""

import json
import random
import shutil

import pytest
import safetensors.numpy
from commands import lead_jax_command, write_lines
from tiny import picture

import lead_jax
from lead_jax import InputError, Span
from lead_jax.core.spans import CheckedSpans
from lead_jax.engine.checking import Checker
from lead_jax.engine.loading import Loader
from lead_jax.runs.check_file import CheckFile
from lead_jax.runs.checks import Checked, read_checks

SUPPORTS = {"zebra": 0.1, "yak": 0.3}  # of any other object, 0.9
CAPTIONS = ["A dog.", "A zebra.", "A cup.", "A yak.", "A bus."]
CHINESE = "沙发上有一只狗。"


@pytest.fixture(autouse=True)
def checked_texts(monkeypatch):
    """Replace the model's evidence by `SUPPORTS`, and record each text that reaches it."""
    texts = []

    def build_spans(query):
        texts.append(query.text)
        spans = (
            Span(query.text[x.start : x.end], x.start, x.end, SUPPORTS.get(x.thing, 0.9))
            for x in query.claims
        )
        return CheckedSpans(spans, query.unchecked)

    monkeypatch.setattr(Checker, "answer", lambda _, pool, queries: [*map(build_spans, queries)])
    return texts


@pytest.fixture
def image(tmp_path):
    picture(56, 56).save(tmp_path / "a.png")
    return tmp_path / "a.png"


@pytest.fixture
def write_data(tmp_path, image):
    def write_captions(captions=CAPTIONS, name="data.jsonl"):
        return write_lines(tmp_path / name, [{"image": image.name, "caption": x} for x in captions])

    return write_captions


@pytest.fixture
def run_check(model, monkeypatch):
    """Run the command with the session's model, in place of loading a copy."""
    monkeypatch.setattr(Loader, "load", lambda _: model)
    options = "--model", model.checkpoint.source.folder, "--dtype", "float32"
    return lambda *arguments, status=0: lead_jax_command(
        "check", *arguments, *options, status=status
    )


def create_run(model, image):
    rows = [{"image": image, "question": question} for question in ("Why?", "What?", "How?")]
    options = {"method": "plain", "choices": ["A dog sits."], "batch_size": 1}
    return lead_jax.run(rows, model, out=image.parent / "run", **options)


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def build_legacy_line(row_id, text, spans=()):
    """Return a line as release 0.8.0 wrote it."""
    spans = [span._asdict() for span in spans]
    return {"id": row_id, "sample": 0, "text": text, "spans": spans, "error": None}


@pytest.mark.parametrize(
    ("text", "status", "reasons"),
    [
        ("A dog.", "supported", []),
        ("A dog. It is nice.", "supported", ["no_claim"]),
        ("A dog and a zebra.", "unsupported", []),
        (f"A zebra. {CHINESE}", "unsupported", ["unsupported_language"]),
        (f"A dog. {CHINESE}", "unchecked", ["unsupported_language"]),
        ("It is nice.", "unchecked", ["no_claim"]),
        ("", "unchecked", []),
        (" \n", "unchecked", []),
    ],
)
def test_status_and_ranges_match_in_python_and_json(model, image, run_check, text, status, reasons):
    spans = model.check(text, image)
    assert isinstance(spans, list)
    assert spans.status == status
    assert [text_range.reason for text_range in spans.unchecked] == reasons
    assert status in repr(spans)
    line = json.loads(run_check(text, "--image", image, "--json"))
    assert line["status"] == status
    assert line["unchecked"] == [text_range._asdict() for text_range in spans.unchecked]
    assert f"status: {status}" in run_check(text, "--image", image)


def test_missing_text_is_an_error_and_a_question_is_not_checked_instead(model, image, tmp_path):
    cells = [{"caption": "A dog."}, {"caption": ["A dog.", "A zebra."]}, {"caption": ""}]
    cells += [{"caption": None}, {"summary": "A dog."}, {"question": "Is there a dog?"}]
    data = write_lines(tmp_path / "a.jsonl", [{"image": image.name} | x for x in cells])
    checks = lead_jax.check(data, model)
    assert checks.rows[1].text == '["A dog.", "A zebra."]'
    assert [row.status for row in checks.rows[2:]] == ["unchecked"] * 4
    assert [row.error for row in checks.rows[3:]] == ["column 'caption' has no text"] * 3
    assert "the text is empty" in str(checks)


def test_row_with_two_spellings_of_the_text_column_is_an_error(model, image, tmp_path):
    row = {"image": image.name, "caption": "A zebra.", "Caption": "A dog."}
    checks = lead_jax.check(write_lines(tmp_path / "a.jsonl", [row]), model)
    assert "['caption', 'Caption']" in checks.rows[0].error


def test_checks_print_and_tabulate_statuses(model, write_data):
    checks = lead_jax.check(write_data(["A dog and a zebra.", "A cup.", "It is nice."]), model)
    assert "3 texts: 1 supported, 1 unsupported, 1 unchecked" in str(checks)
    assert checks.table()["text"].to_pylist() == ["dog", "zebra", "cup"]
    assert checks.table()["status"].to_pylist() == ["unsupported", "unsupported", "supported"]
    last_row = checks.table(per="text").to_pylist()[-1]
    assert last_row["status"] == "unchecked"
    assert last_row["unchecked"] == [{"start": 0, "end": 11, "reason": "no_claim"}]


@pytest.mark.parametrize(
    ("text", "threshold", "status"),
    [
        ("A dog.", 0.9, 0),
        ("A dog.", 0.95, 1),
        ("A yak.", 0.2, 0),
        ("A yak.", 0.5, 1),
        (f"A yak. {CHINESE}", 0.2, 1),
        ("It is nice.", 0, 1),
        ("", 0, 1),
    ],
)
def test_fail_below_sets_exit_status(run_check, write_data, image, text, threshold, status):
    run_check(write_data(["A cup.", text]), "--fail-below", threshold, status=status)
    run_check(text, "--image", image, "--fail-below", threshold, status=status)


def test_command_rejects_file_arguments_with_image(run_check, image, tmp_path):
    (path := tmp_path / "caption.txt").write_text("A dog.")
    assert "existing path" in run_check(path, "--image", image, status=2)
    assert "--limit" in run_check("A dog.", "--image", image, "--limit", 1, status=2)
    assert "status: supported" in run_check("A dog. " * 100, "--image", image)


def test_finished_lines_survive_moved_images(model, write_data, image, tmp_path):
    data, out, run = write_data(), tmp_path / "out.jsonl", create_run(model, image)
    expected = [lead_jax.check(data, model, out=out).rows, lead_jax.check(run, model).rows]
    image.rename(tmp_path / "moved.png")
    assert [lead_jax.check(data, model, out=out).rows, lead_jax.check(run, model).rows] == expected
    assert [[*read_checks(x)] for x in (out, run.folder / "checks.jsonl")] == expected


def test_error_lines_are_retried_in_input_order(model, image, tmp_path, checked_texts):
    rows = [{"image": "late.png", "caption": "A cup."}, {"image": "a.png", "caption": "A dog."}]
    data, out = write_lines(tmp_path / "a.jsonl", rows), tmp_path / "out.jsonl"
    lead_jax.check(data, model, out=out)
    shutil.copy(image, tmp_path / "late.png")
    lead_jax.check(data, model, out=out)
    assert checked_texts == ["A dog.", "A cup."]
    assert [(x["id"], x["error"]) for x in read_lines(out)] == [(0, None), (1, None)]


def test_interrupt_keeps_lines_and_resumes(model, write_data, tmp_path, monkeypatch):
    data, out, append_row = write_data(), tmp_path / "out.jsonl", CheckFile.append_row
    lead_jax.check(data, model, out=out, limit=2)

    def append_then_interrupt(file, row):
        append_row(file, row)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(CheckFile, "append_row", append_then_interrupt)
        lead_jax.check(data, model, out=out)
    assert [line["text"] for line in read_lines(out)] == CAPTIONS[:3]
    assert len(lead_jax.check(data, model, out=out, limit=1).rows) == 1
    assert [line["text"] for line in read_lines(out)] == CAPTIONS[:3]


def test_resume_from_any_byte_gives_the_same_file(model, write_data, tmp_path, checked_texts):
    data, out = write_data(), tmp_path / "out.jsonl"
    lead_jax.check(data, model, out=out)
    expected = out.read_bytes()
    line_end = expected.index(b"\n")
    sizes = [0, 3, line_end, line_end + 1, *random.Random(0).sample(range(len(expected)), 12)]
    for size in sizes:
        out.write_bytes(expected[:size])
        checked_texts.clear()
        lead_jax.check(data, model, out=out)
        assert out.read_bytes() == expected
        assert checked_texts == CAPTIONS[expected[: size + 1].count(b"\n") :]


def test_report_skips_a_truncated_last_line(model, image):
    run = create_run(model, image)
    lead_jax.check(run, model)
    path = run.folder / "checks.jsonl"
    path.write_bytes(path.read_bytes()[:-40])
    assert len([*read_checks(path)]) == 2
    assert lead_jax.report(run).path.exists()


@pytest.mark.parametrize("content", ["my notes", "my notes\n", '{"id": 1}', "[1]\n", "a\nb\n"])
def test_out_rejects_unrelated_file(model, write_data, tmp_path, content):
    (out := tmp_path / "out.jsonl").write_text(content)
    with pytest.raises(InputError, match="something else"):
        lead_jax.check(write_data(), model, out=out)
    assert out.read_text() == content


def test_out_rejects_checks_of_other_texts_or_images(model, write_data, image, tmp_path):
    lead_jax.check(write_data(), model, out=(out := tmp_path / "out.jsonl"))
    expected = out.read_bytes()
    for captions in (CAPTIONS[:2], ["A cat.", *CAPTIONS[1:]]):
        with pytest.raises(InputError, match="another input"):
            lead_jax.check(write_data(captions, "other.jsonl"), model, out=out)
    rows = [{"image": "lost.png", "caption": caption} for caption in CAPTIONS]
    with pytest.raises(InputError, match="another input"):
        lead_jax.check(write_lines(tmp_path / "lost.jsonl", rows), model, out=out)
    picture(56, 56, 1).save(image)
    with pytest.raises(InputError, match="another input"):
        lead_jax.check(write_data(), model, out=out)
    assert out.read_bytes() == expected


def test_out_rejects_other_model_or_settings(model, write_data, tmp_path):
    data, out = write_data(), tmp_path / "out.jsonl"
    lead_jax.check(data, model, out=out, limit=2)
    expected = out.read_bytes()
    with pytest.raises(InputError, match=r"max_image_tokens changed from \w+ to 9"):
        lead_jax.check(data, model, out=out, max_image_tokens=9)
    with pytest.raises(InputError, match="params_digest changed"):
        lead_jax.check(data, model.with_params(model.params), out=out)
    with pytest.raises(InputError, match="dtype changed from 'float32' to 'bfloat16'"):
        lead_jax.check(data, model.checkpoint.source.folder, out=out)
    assert out.read_bytes() == expected


def test_out_rejects_a_second_writer(model, write_data, tmp_path, monkeypatch):
    data, out = write_data(), tmp_path / "out.jsonl"
    monkeypatch.setattr(CheckFile, "append_row", lambda *_: lead_jax.check(data, model, out=out))
    with pytest.raises(InputError, match="another process"):
        lead_jax.check(data, model, out=out)


def test_report_replaces_only_its_own_page(model, write_data, tmp_path):
    (path := tmp_path / "index.html").write_text("<h1>Home</h1>")
    with pytest.raises(InputError, match=r"index\.html exists"):
        lead_jax.check(write_data(), model, report=path)
    assert path.read_text() == "<h1>Home</h1>"
    path.unlink()
    lead_jax.check(write_data(), model, report=path, limit=1)
    lead_jax.check(write_data(), model, report=path)
    assert "zebra" in path.read_text()
    with pytest.raises(InputError, match=r"index\.html exists"):
        lead_jax.check(write_data(name="other.jsonl"), model, report=path)
    with pytest.raises(InputError, match="different files"):
        lead_jax.check(write_data(), model, out=tmp_path / "x", report=tmp_path / "x")


def test_changed_answer_of_a_run_is_checked_again(model, image, checked_texts):
    run = create_run(model, image)
    lead_jax.check(run, model)
    path = run.folder / "results.jsonl"
    path.write_text(path.read_text().replace("A dog sits.", "A yak sits.", 1))
    checked_texts.clear()
    assert lead_jax.check(run, model).counts == {"supported": 2, "unsupported": 1, "unchecked": 0}
    assert [text.strip() for text in checked_texts] == ["A yak sits."]


def test_default_model_must_be_the_runs(model, folder, image):
    run = create_run(model, image)
    info_path = run.folder / "run.json"
    info_path.write_text(json.dumps(run.info | {"model": str(folder)}))  # an identical copy
    recorded = lead_jax.check(run).rows[0].model
    assert recorded["name"] == str(folder)
    assert recorded["weights_digest"] == run.info["settings"]["weights_digest"]

    weights_path = next(folder.glob("*.safetensors"))
    tensors = safetensors.numpy.load_file(weights_path)
    max(tensors.values(), key=len).flat[-1] += 1
    safetensors.numpy.save_file(tensors, weights_path)
    with pytest.raises(InputError, match="weights_digest changed"):
        lead_jax.check(run)


def test_tuned_run_requires_an_explicit_model(model, image):
    tuned = model.with_params(model.params)
    run = create_run(tuned, image)
    with pytest.raises(InputError, match="tuned parameters"):
        lead_jax.check(run)
    recorded = lead_jax.check(run, tuned).rows[0].model
    assert recorded["params_digest"] == run.info["settings"]["params_digest"]


@pytest.mark.parametrize(
    ("text", "spans", "status"),
    [
        ("A dog.", [Span("dog", 2, 5, 0.9)], "supported"),
        ("A dog.", [Span("dog", 2, 5, 0.1)], "unsupported"),
        ('{"caption": "A dog."}', [], "unchecked"),
        ("", [], "unchecked"),
        ("A dog and a cat.", [Span("dog", 2, 5, 0.9)], "unchecked"),
        ("A dog.", [Span("dog", 2, 5, 0.9, negated=True)], "unchecked"),
    ],
)
def test_legacy_line_gets_a_status(text, spans, status):
    row = Checked.from_dict(build_legacy_line(0, text, spans))
    assert row.spans == spans
    assert row.status == status


def test_legacy_file_is_replaced_only_by_a_complete_check(model, write_data, image, tmp_path):
    lines = [build_legacy_line(index, text) for index, text in enumerate(CAPTIONS)]
    data, out = write_data(), write_lines(tmp_path / "out.jsonl", lines)
    lead_jax.check(data, model, out=out, limit=2)
    moved = image.rename(tmp_path / "moved.png")
    lead_jax.check(data, model, out=out)
    assert read_lines(out) == lines
    moved.rename(image)
    lead_jax.check(data, model, out=out)
    assert [line["spans"][0]["support"] for line in read_lines(out)] == [0.9, 0.1, 0.9, 0.3, 0.9]
    assert [path.name for path in tmp_path.glob("*out*")] == ["out.jsonl"]
