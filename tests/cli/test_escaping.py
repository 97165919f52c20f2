import unicodedata

import pytest
from commands import lead_jax_command, write_lines

import lead_jax
from lead_jax.core.escaping import escape_control_characters

ROW = {"model_answer": "yes", "answer": "yes"}


def test_every_bidirectional_and_terminal_control_is_escaped():
    overrides = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}
    controls = "".join(
        x
        for x in map(chr, range(0x3000))
        if x not in "\t\n\r"
        and (unicodedata.category(x) == "Cc" or unicodedata.bidirectional(x) in overrides)
    )
    assert escape_control_characters(controls).isprintable()


def test_escape_names_the_character():
    actual = escape_control_characters("a\u202eb\x1b[2J\u200b\U000e0041\r\n")
    assert actual == "a\\u202eb\\x1b[2J\\u200b\\U000e0041\n"


def test_ordinary_text_is_unchanged():
    text = "שלום می\u200cخواهم 👩\u200d🔬 café\t中文\n"
    assert escape_control_characters(text) == text


def test_score_table_escapes_categories(tmp_path):
    rows = [ROW | {"category": "a\u202eb"}, ROW | {"category": "c"}]
    assert "a\\u202eb" in lead_jax_command("score", write_lines(tmp_path / "r.jsonl", rows))


def test_error_escapes_ids(tmp_path):
    path = write_lines(tmp_path / "r.jsonl", [ROW | {"id": "a\u202eb"}] * 2)
    with pytest.raises(lead_jax.InputError, match=r"a\\u202eb"):
        lead_jax.score(path)


def test_usage_error_escapes_arguments():
    assert "\u202e" not in lead_jax_command("score", "--a\u202eb", status=2)
