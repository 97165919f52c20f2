"""A page replaces only a page of the same command and input."""

import shutil
from pathlib import Path

import pytest

import lead_jax
from lead_jax.analysis.page_file import PageFile
from lead_jax.core.errors import InputError

HTML = "<!doctype html>\n<p>first</p>"
RELEASE_0_8_HEADER = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; \
style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
"""


@pytest.fixture
def runs(model, tmp_path):
    rows = [{"question": "Why?"}]
    return [lead_jax.run(rows, model, out=tmp_path / name, max_new_tokens=2) for name in "ab"]


def test_page_is_replaced_from_another_working_directory(tmp_path, monkeypatch):
    path = tmp_path / "pages/index.html"
    PageFile.from_inputs(path, "check", [tmp_path / "data.jsonl"]).write_html(HTML)
    monkeypatch.chdir(tmp_path / "pages")
    page_file = PageFile.from_inputs("index.html", "check", [Path("../data.jsonl")])
    page_file.write_html(HTML.replace("first", "second"))
    assert path.read_text().endswith("<p>second</p>")


@pytest.mark.parametrize(("command", "text"), [("ask", "A dog."), ("check", "A cat.")])
def test_page_of_another_command_or_input_is_rejected(tmp_path, command, text):
    PageFile.from_inputs(tmp_path / "index.html", "check", ["A dog."]).write_html(HTML)
    with pytest.raises(InputError, match=r"index\.html exists"):
        PageFile.from_inputs(tmp_path / "index.html", command, [text])


def test_directory_is_rejected(tmp_path):
    with pytest.raises(InputError, match="exists"):
        PageFile.from_inputs(tmp_path, "check", [])


def test_empty_file_is_replaced(tmp_path):
    (path := tmp_path / "temporary.html").touch()
    PageFile.from_inputs(path, "check", []).write_html(HTML)
    assert "first" in path.read_text()


def test_file_created_after_validation_is_kept(tmp_path):
    page_file = PageFile.from_inputs(tmp_path / "index.html", "check", [])
    page_file.path.write_text("my site")
    with pytest.raises(InputError):
        page_file.write_html(HTML)
    assert page_file.path.read_text() == "my site"


def test_report_keeps_unrelated_file_at_default_path(runs):
    (runs[0].folder / "report.html").write_text(HTML)
    with pytest.raises(InputError, match="`report` wrote for this input"):
        lead_jax.report(runs[0])


def test_report_replaces_unmarked_page_only_at_default_path(runs, tmp_path):
    for path in (runs[0].folder / "report.html", tmp_path / "old.html"):
        path.write_text(RELEASE_0_8_HEADER)
    assert "Why?" in lead_jax.report(runs[0]).path.read_text()
    with pytest.raises(InputError, match=r"old\.html exists"):
        lead_jax.report(runs[0], out=tmp_path / "old.html")


def test_report_keeps_page_of_another_run(runs, tmp_path):
    lead_jax.report(runs[0], out=tmp_path / "index.html")
    lead_jax.report(runs[0], out=tmp_path / "index.html")
    with pytest.raises(InputError, match=r"index\.html exists"):
        lead_jax.report(runs[1], out=tmp_path / "index.html")


def test_default_page_is_replaced_after_run_moves_or_gains_baseline(runs, tmp_path):
    lead_jax.report(runs[1])
    moved = shutil.move(runs[1].folder, tmp_path / "moved")
    assert "against" in lead_jax.report(runs[0], moved).path.read_text()
