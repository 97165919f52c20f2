import json

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from commands import lead_jax_command, write_lines

import lead_jax
from lead_jax import InputError
from lead_jax.runs import limits
from lead_jax.runs.data import Data
from lead_jax.runs.records import DataSource

LIMIT = 100_000


def write_nested_row(path, depth):
    row = '{"id": 1, "sample": 0, "question": "Why?", "model_answer": "4", "answer": "4", "x": %s}'
    path.write_text("\n" + row % ("[" * depth + "]" * depth) + "\n")
    return path


@pytest.mark.parametrize("depth", [100, 2000, 10**6])
def test_deep_row_is_refused_with_its_file_and_line(tmp_path, depth):
    path = write_nested_row(tmp_path / "deep.jsonl", depth)
    with pytest.raises(InputError, match=r"deep.jsonl: .*line 2 .* nested"):
        Data(DataSource(str(path)))


def test_row_at_the_depth_limit_is_scored(tmp_path):
    assert lead_jax.score(write_nested_row(tmp_path / "r.jsonl", 99)).metrics["accuracy"] == 1


def test_deep_list_in_a_table_cell_stays_text(tmp_path):
    cell = '[{"a":' * 1000 + "1" + "}]" * 1000
    (path := tmp_path / "a.tsv").write_text(f"question\toptions\nWhy?\t{cell}\n")
    assert [request.options for request in Data(DataSource(str(path)))] == [cell]


def test_deep_row_from_python_is_refused(model, tmp_path):
    row = {"question": "Why?", "x": json.loads("[" * 2000 + "]" * 2000)}
    with pytest.raises(InputError, match="row 1: the row is nested"):
        lead_jax.run([row], model, out=tmp_path)


def test_dry_run_names_a_row_without_a_question(model, tmp_path):
    rows = [{"id": "a", "question": "Why?"}, {"id": "b", "question": None}]
    path, options = write_lines(tmp_path / "q.jsonl", rows), ("--dry-run", "--model")
    message = lead_jax_command("run", path, *options, model.checkpoint.source.folder, status=2)
    assert message == f"error: {path}: line 2 (id b): the row has no question\n"


def test_note_names_a_row_without_a_question(tmp_path):
    path = write_lines(tmp_path / "q.jsonl", [{"question": "Why?"}] * 4 + [{"question": ""}])
    assert Data(DataSource(str(path))).notes[0].endswith("line 5 (id 4): the row has no question")


def write_table(path, texts, **parquet_options):
    if path.suffix == ".parquet":
        pq.write_table(pa.table({"question": texts}), path, **parquet_options)
    elif path.suffix == ".jsonl":
        write_lines(path, [{"question": text} for text in texts])
    elif path.suffix == ".csv":
        path.write_text("\n".join(["question", *texts]))
    else:
        workbook = openpyxl.Workbook()
        for text in ["question", *texts]:
            workbook.active.append([text])
        workbook.save(path)
    return DataSource(str(path))


@pytest.fixture
def small_limits(monkeypatch):
    monkeypatch.setattr(limits, "MAX_ROW_CHARACTERS", LIMIT)
    monkeypatch.setattr(limits, "_MAX_DECOMPRESSED_BYTES", LIMIT)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("a.jsonl", {}, "line 2 exceeds"),
        ("a.csv", {}, "line 3 exceeds"),
        ("a.parquet", {"compression": "zstd"}, "'question' decompresses to"),
        ("a.parquet", {"compression": "none"}, "row 2 exceeds"),
    ],
)
def test_oversized_row_is_refused(tmp_path, small_limits, name, options, message):
    with pytest.raises(InputError, match=message):
        Data(write_table(tmp_path / name, ["Why?", "x" * (LIMIT + 1), "How?"], **options))


def test_oversized_workbook_is_refused_before_it_is_parsed(tmp_path, small_limits, monkeypatch):
    source = write_table(tmp_path / "a.xlsx", [letter * 30_000 for letter in "abcd"])
    monkeypatch.delattr(openpyxl, "load_workbook")
    with pytest.raises(InputError, match="workbook decompresses to"):
        Data(source)


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv", "a.parquet"])
def test_limit_applies_to_a_row_and_not_to_the_file(tmp_path, small_limits, name):
    texts = [letter * (LIMIT - 100) for letter in "abc"]
    source = write_table(tmp_path / name, texts, compression="none")
    assert [request.question for request in Data(source)] == texts
