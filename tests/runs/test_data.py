import base64
import csv
import io
import json

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from tiny import SHARED, needs_shared, picture

from lead_jax import InputError
from lead_jax.inputs.columns import Columns
from lead_jax.runs.data import Data
from lead_jax.runs.records import DataSource

HEADER = ["id", "image", "question", "options", "answer"]
ROWS = [
    [1, "a.png", 'Is it "café", or; not?\nSay.', ["x, y", "z"], "A"],
    [2, "", "a \\ne b\\n", [], "6"],
]
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
CELLS = [[json.dumps(x) if isinstance(x, list) else x for x in row] for row in ROWS]


@pytest.fixture(autouse=True)
def png(tmp_path):
    picture(8, 8).save(tmp_path / "a.png")
    return (tmp_path / "a.png").read_bytes()


def table(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def read(path, content=None, encoding="utf-8", columns=None, **options):
    if content is not None:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return list(Data(DataSource(str(path), encoding), Columns(columns or {}), **options))


def assert_clean(requests, folder):
    assert [
        (r.id, r.images, r.question_with_options(None), r.fields["answer"]) for r in requests
    ] == [
        (1, [folder / "a.png"], 'Is it "café", or; not?\nSay.\nA. x, y\nB. z', "A"),
        (2, [], "a \\ne b\\n", "6"),
    ]


LINES = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)
UNTIDY = [["Results, 2024"], [], [" ID", "Image ", "QUESTION", "Options", "Answer", ""], CELLS[0]]
UNTIDY += [[""] * 5, [*CELLS[1], ""], []]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", LINES),
        ("a.json", LINES),
        ("A.JSONL", "\ufeff\r\n" + LINES.replace("}\n", "}\r\n\r\n").rstrip()),
        ("a.jsonl", LINES.encode("utf-16")),
        ("a.jsonl", LINES.replace('""', "NaN").replace("question", "Question")),
        ("a.json", json.dumps(RECORDS)),
        ("a.json", json.dumps(RECORDS, indent=2).encode("utf-8-sig")),
        ("a.csv", table([HEADER, *CELLS])),
        ("a.csv", table([HEADER, *CELLS], quoting=csv.QUOTE_ALL).encode("utf-8-sig")),
        ("a.csv", "sep=;\r\n" + table([HEADER, *CELLS], delimiter=";")),
        (
            "a.csv",
            table([HEADER, CELLS[0], HEADER, CELLS[1]], lineterminator="\n").replace("\n", "\r"),
        ),
        ("a.csv", table([HEADER, *ROWS])),
        ("a.csv", table(UNTIDY)),
        ("a.tsv", table(UNTIDY, delimiter="\t").encode("utf-16")),
    ],
    ids=lambda value: value if len(value) < 9 else "",
)
def test_text_files_as_they_are_really_saved(tmp_path, name, content):
    assert_clean(read(tmp_path / name, content), tmp_path)


def test_a_legacy_encoding_is_named_and_never_guessed(tmp_path):
    content = table([HEADER, *CELLS]).encode("cp1252")
    with pytest.raises(InputError, match="--encoding windows-1252"):
        read(tmp_path / "a.csv", content)
    assert_clean(read(tmp_path / "a.csv", encoding="windows-1252"), tmp_path)


def test_a_workbook_with_a_cover_sheet(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet()
    for row in UNTIDY:
        sheet.append([None, *(6.0 if cell == "6" else cell for cell in row)])
    book.save(tmp_path / "a.xlsx")
    assert_clean(read(tmp_path / "a.xlsx"), tmp_path)


@pytest.mark.parametrize("as_data_set", [False, True])
def test_parquet_with_embedded_images(tmp_path, png, as_data_set):
    (tmp_path / "set").mkdir()
    rows = [{"pid": "x", "problem": "Why?", "images": [{"bytes": png, "path": "b.png"}] * 2}]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "set/test.parquet")
    (request,) = read(tmp_path / ("set" if as_data_set else "set/test.parquet"))
    assert (request.id, request.question, request.images) == ("x", "Why?", [png, png])
    assert request.fields["images"] == [{"bytes": None, "path": "b.png"}] * 2


def test_vlmevalkit_rows_share_images_by_index(tmp_path, png):
    rows = [["index", "image", "question", "hint", "A", "B", "C"], [5, 9, "One?", "", "x", "y", ""]]
    rows += [[9, base64.b64encode(png).decode(), "Two?", "Look.", "", "", ""]]
    (tmp_path / "a.tsv").write_text(table(rows, delimiter="\t"))
    data = Data(DataSource(str(tmp_path / "a.tsv")))
    first, second = data
    assert first.images[0].read_bytes() == second.images[0] == png
    assert first.question_with_options(None) == "One?\nA. x\nB. y"
    assert (second.question, "image" in second.fields) == ("Hint: Look.\nTwo?", False)


@pytest.mark.parametrize(
    "written", ["/old/开源/a.png", "C:\\data\\a.png", "https://example.org/x/a.png?s=1", "a.png"]
)
def test_the_image_root_takes_ever_shorter_tails(tmp_path, written):
    (tmp_path / "data").mkdir()
    line = json.dumps({"instruction": "Why?", "image_id": written})
    (request,) = read(tmp_path / "data/a.json", line, image_root=tmp_path)
    assert (request.id, request.images) == (0, [tmp_path / "a.png"])


def test_a_shared_image_is_named_by_index_whatever_the_ids_and_the_limit(tmp_path, png):
    cells = [base64.b64encode(data).decode() for data in (png, png + b"other")]
    rows = [["index", "id", "image", "question"], [1, 2, cells[0], "?"], [2, 1, cells[1], "?"]]
    (tmp_path / "a.csv").write_text(table([*rows, [3, 3, 1, "?"]]))
    data = Data(DataSource(str(tmp_path / "a.csv")), limit=1)
    assert [*data.all_requests()][2].images[0].read_bytes() == png


def test_nothing_is_added_to_a_question_or_changed_in_it(tmp_path):
    line = '{"id": "4", "q": "Why?", "a": "Gold", "image_1": "~1.png", "Image 2": "a.png"}'
    (request,) = read(tmp_path / "a.jsonl", line, columns={"question": "q"})
    assert (request.id, request.question_with_options(None)) == ("4", "Why?")
    assert (request.fields["a"], len(request.images)) == ("Gold", 2)
    rows = [["question", "options"], ["?", r"['\frac12', 'a \ne b', '\\beta', 'x\nY']"]]
    assert read(tmp_path / "a.csv", table(rows))[0].options == [
        r"\frac12",
        r"a \ne b",
        r"\beta",
        "x\nY",
    ]


def test_columns_can_be_mapped(tmp_path):
    content = "id,Prompt Text,photo\n1,Why?,a.png\n1,How?,a.png\n"
    columns = {"question": "prompt text", "image": "photo", "id": "none"}
    requests = read(tmp_path / "a.csv", content, columns=columns)
    assert [(r.id, r.question, *r.images) for r in requests] == [
        (0, "Why?", tmp_path / "a.png"),
        (1, "How?", tmp_path / "a.png"),
    ]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", LINES + "\n" + LINES, "the id 1 stands at both line 1 and line 4"),
        ("a.jsonl", LINES + "{oops}\n" + LINES, "line 3 is not valid JSON"),
        ("a.jsonl", LINES + "7\n", "line 3 is not a JSON object"),
        ("a.json", json.dumps(RECORDS)[:-1], "cut short"),
        ("a.json", '{"a":' * 10**5, "line 1 is not valid JSON"),
        ("a.jsonl", "", "no rows"),
        ("a.jsonl", '{"prompt": "Why?"}', "--column question=NAME with: prompt"),
        ("a.jsonl", '{"question": "Why?", "photo": "a.png"}', "--column image=photo"),
        ("a.csv", f"question,img\nWhy?,/9j/{'A' * 99}\n", "--column image=img"),
        ("a.csv", "id,prompt\n1,Why?\n", "--column question=NAME"),
        ("a.csv", "id,question\n1,Why, then?\n", "line 2 has more cells"),
        ("a.csv", 'id,question\n1,"Why?\n2,How?\n', "line 2 has an unclosed"),
        ("a.csv", "question,Question\n1,2\n", "two columns"),
        ("a.xlsx", "text", "not an xlsx"),
        ("a.parquet", "text", "not a readable Parquet"),
        ("a.xls", "text", "ends in one of"),
    ],
    ids=lambda value: value[:20],
)
def test_faults_are_named(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path / name, content)


@pytest.mark.parametrize("seed", range(12))
def test_random_texts_survive_every_format(tmp_path, seed):
    rng = np.random.default_rng(seed)
    letters = [*"a,;\t|\"'\\{}[]\n é\u2028🙂"]
    texts = [f"x{''.join(rng.choice(letters, rng.integers(10**5) // 9))}x" for _ in range(20)]
    records = [{"question": text, "n": n} for n, text in enumerate(texts)]
    rows = [["question", "n"], *(record.values() for record in records)]
    for name, content in {
        "a.json": json.dumps(records, indent=seed % 3 or None, ensure_ascii=bool(seed % 2)),
        "a.jsonl": "\n".join(json.dumps(record, ensure_ascii=False) for record in records),
        "a.csv": table(rows, delimiter=",;\t|"[seed % 4]),
    }.items():
        assert [request.question for request in read(tmp_path / name, content)] == texts


@needs_shared
@pytest.mark.parametrize(
    ("name", "root", "rows", "lacking"),
    [
        ("coco/describe.jsonl", None, 258, 0),
        ("coco/pope_random.json", "coco/images", 864, 0),
        ("mathvision/testmini_third.jsonl", None, 102, 0),
        ("mmhal/response_template.json", "mmhal/images", 96, 15),
        ("lead_questions/vstar.jsonl", None, 40, 40),
    ],
)
def test_real_files(name, root, rows, lacking):
    data = Data(DataSource(str(SHARED / "data" / name)), image_root=root and SHARED / "data" / root)
    assert (len(data.ids), data.lacking_images) == (rows, lacking)
    assert all(request.question and request.images for request in data)
