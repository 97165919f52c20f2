"""One reader serves files and `generate`, and drops no part of a request."""

import datetime
import random
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from commands import lead_jax_command, write_lines
from tiny import picture

from lead_jax import InputError
from lead_jax.evaluation.benchmarks import find_benchmark
from lead_jax.inputs.cells import parsed
from lead_jax.inputs.columns import Columns
from lead_jax.inputs.conversation import conversation
from lead_jax.inputs.decoding import Decoding
from lead_jax.inputs.rows import request_of
from lead_jax.runs.data import Data
from lead_jax.runs.records import DataSource
from lead_jax.runs.sheet_cells import shown


@pytest.fixture(autouse=True)
def desk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for n in range(13):
        picture(8, 8, n).save(f"{n}.png")


@pytest.fixture
def prompt(model):
    """A request's turns as one text, with each image's name in braces."""

    def spell(request):
        turns = conversation(request, Decoding.resolve(model.checkpoint))
        parts = (
            x.get("text") or f"{{{Path(x['image']).stem}}}" for t in turns for x in t["content"]
        )
        return "".join(parts)

    return spell


def data_of(tmp_path, rows, columns=Columns(), **options):
    return Data(DataSource(str(write_lines(tmp_path / "a.jsonl", rows))), columns, **options)


NUMBERED = {f"image_{n}": f"{n}.png" for n in range(1, 13)}
TWO = {"images": ["1.png", "2.png"]}


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"Question": "Q?", "image_path": "1.png", "choices": [4, 5]}, "{1}Q?\nA. 4\nB. 5"),
        ({"text": "Q?", "Option B": "y", "option_a": "x", "hint": "H"}, "Hint: H\nQ?\nA. x\nB. y"),
        ({"query": "Q?", "(A)": "x", "(B)": "y", "num_options": 2}, "Q?\nA. x\nB. y"),
        ({"query": "A. 10 B. 20?", "options": [1, 2]}, "A. 10 B. 20?\nA. 1\nB. 2"),
        ({"query": "Q?", "choice1": "x", "choice2": "y"}, "Q?\nA. x\nB. y"),
        ({"question": "Q?", "A": "x", "B": "y", "D": "z", "X": 1}, "Q?\nA. x\nB. y\nD. z"),
        ({"question": "Q?", "choices": {"text": ["x", "y"], "label": [1, 2]}}, "Q?\n1. x\n2. y"),
        ({"question": "Q? (A) x (B) y", "choices": ["x", "y"]}, "Q? (A) x (B) y"),
        ({"question": "Q?", "text": "Q?", "system_prompt": "S"}, "SQ?"),
        ({"question": "Q?", "image": "1.png", "image_url": "https://a.org/1.png"}, "{1}Q?"),
        ({"question": "Q?", **NUMBERED}, "".join(f"{{{n}}}" for n in range(1, 13)) + "Q?"),
        ({"problem": "<image>\nQ?", "image": "1.png"}, "{1}Q?"),
        ({"question": "Is <image> like <image>?", **TWO}, "Is {1} like {2}?"),
        ({"question": "Is <image2> it?", **TWO}, "{1}Is {2} it?"),
        ({"question": "<image 3>?", "image_1": "1.png", "image_3": "3.png"}, "{1}{3}?"),
        ({"question": "Q?", "options": ["<image 2>", "<image 1>"], **TWO}, "Q?\nA. {2}\nB. {1}"),
        ({"question": "<image1> <image2>", "image": "1.png"}, "{1}<image1> <image2>"),
        ({"messages": [{"role": "user", "content": "Q <image>"}], "image": "1.png"}, "Q {1}"),
    ],
    ids=str,
)
def test_a_file_and_generate_give_the_same_whole_prompt(tmp_path, prompt, row, expected):
    assert [*map(prompt, [*data_of(tmp_path, [row]), request_of(row)])] == [expected] * 2


@pytest.mark.parametrize(
    "more",
    [
        {"instruction": "Be brief."},
        {"prompt": "Other?"},
        {"question_text": "Other?"},
        {"mc_options": ["x", "y"]},
        {"answer_a": "x"},
        {"context": "It rains."},
        {"system": "Be kind."},
        {"conversations": [{"from": "human"}]},
        {"temperature": 1},
        {"candidates": ["x", "y"]},
        {"options": ["x", "y"], "choices": ["x", "z"]},
        {"img": "http://127.0.0.1/7"},
        {"scan": "1.png"},
        {"image": "1.png", "second_image": "2.png"},
        {"image": "1.png", "image_path": "2.png"},
    ],
    ids=str,
)
def test_a_column_in_doubt_is_refused_by_name_and_can_be_passed_over(tmp_path, model, more):
    row, name = {"id": "x", "question": "Q?", **more}, [*more][-1]
    with pytest.raises(InputError, match=f"line 1: .*'{name}'.*--column {name}=none"):
        data_of(tmp_path, [row])
    (result,) = model.generate([row])
    assert (result.id, f"'{name}'" in result.error) == ("x", True)
    (request,) = data_of(tmp_path, [row], Columns({name: "none"}))
    assert request.fields[name] == more[name]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"question": "<image>Q?"}, "1 <image> marks, and the row has 0"),
        ({"question": "<image 3>", **TWO}, "names <image 3>"),
        ({"question": "Q?", "video_path": "a.mp4"}, "video is not supported"),
        ({"question": "Q?", "image_url": "http://127.0.0.1/7"}, "never downloaded"),
        ({"messages": [{"role": "user", "content": "Q?"}], "options": ["x"]}, "only messages"),
    ],
)
def test_a_part_that_cannot_be_used_fails_its_row(model, row, message):
    assert message in next(model.generate([row])).error


@pytest.mark.parametrize(
    ("row", "advice"),
    [
        ({"image_1": "1.png", "side_image": "2.png"}, "image=image_1+side_image"),
        ({"image": b"\x89PNG", "image_b": "2.png"}, "image=image+image_b"),
        ({"query": "Hint. Q?"}, "question=query"),
    ],
)
def test_a_refusals_advice_loses_nothing_and_repeats_nothing(row, advice):
    assert f"--column {advice}," in request_of({"question": "Q?", **row}).fault


def test_columns_can_be_joined(tmp_path, prompt):
    row = {"instruction": "Be brief.", "text": "Q?", "left": "1.png", "right": "2.png"}
    columns = Columns({"question": "text+instruction", "image": "left+right"})
    assert [*map(prompt, data_of(tmp_path, [row], columns))] == ["{1}{2}Q?\nBe brief."]


def test_generate_takes_a_pandas_row_with_an_array_for_an_image(prompt):
    pixels = np.zeros((8, 8, 3), np.uint8)
    row = {"question": "Q?", "image": pixels, "choices": np.array(["x", "y"]), "hint": np.nan}
    request = request_of(row)
    assert request.images[0] is pixels
    assert request.question_with_options(None) == "Q?\nA. x\nB. y"


def test_mathvista_shows_its_choices_once_and_its_unit(tmp_path, prompt):
    row = {"question": "Q?", "choices": ["x", "y"], "unit": "g", "context": "bar chart"}
    rows = [row, row | {"query": "Q? (Unit: g)\n(A) x\n(B) y"}]
    data = data_of(tmp_path, rows, find_benchmark("mathvista").columns({}))
    assert [*map(prompt, data)] == ["Q? (Unit: g)\nA. x\nB. y", rows[1]["query"]]


@pytest.mark.parametrize("seed", range(5))
def test_a_list_is_read_back_from_its_text(seed):
    rng = random.Random(seed)
    for _ in range(50):
        texts = ["".join(rng.choices("ab '\",[]\\é1", k=rng.randint(1, 6))) for _ in range(3)]
        for items in (texts, [rng.randint(-9, 99) for _ in range(3)]):
            numpy = f"[{' '.join(map(repr, items))}]"
            assert [parsed(str(items)), parsed(numpy)] == [items] * 2


@pytest.fixture
def versions(tmp_path):
    for n, name in enumerate(("v1", "v2", "other")):
        (tmp_path / name).mkdir()
        picture(8, 8, n).save(tmp_path / name / "x.png")

    def read(root, *paths, **options):
        rows = [{"question": "Q?", "image": path} for path in paths]
        data = data_of(tmp_path, rows, image_root=tmp_path / root, **options)
        return [request.images[0].parent.name for request in data], data.notes

    return read


def test_an_image_root_never_makes_two_files_one(versions):
    for root in ("v1", "other"):
        assert versions(root, "v2/x.png", "v1/x.png") == (["v2", "v1"], [])
    assert versions("v1", "v2/x.png", "v1/x.png", limit=1) == (["v2"], [])
    assert versions(".", "/old/v2/x.png", "/old/v1/x.png") == (["v2", "v1"], [])
    with pytest.raises(InputError, match=r"/old/v2/x\.png and /old/v1/x\.png would both"):
        versions("v1", "/old/v2/x.png", "/old/v1/x.png")


def test_a_root_that_stands_in_for_a_rows_own_file_is_announced(versions):
    found, (note,) = versions("other", "v1/x.png")
    assert (found, "taken from the image root" in note) == (["other"], True)


def test_a_cut_row_is_an_error_and_rows_without_an_image_are_counted(tmp_path, model):
    (path := tmp_path / "a.csv").write_text("question,image,answer\nA?,1.png,x\nB?,,x\nHow ma")
    faults, without = Data(DataSource(str(path))).notes
    assert "line 4 has 1 of 3 cells" in faults
    assert without.startswith("1 of 3 rows have no image")
    options = "--model", model.checkpoint.source.folder, "--dtype", "float32", "--out", "run"
    assert "errors 1," in lead_jax_command("run", path, *options, "--max-new-tokens", 2, status=1)
    path.write_text("question,image,answer\nA?,1.png\nB?,2.png")
    assert Data(DataSource(str(path))).notes == []


DAY = datetime.datetime(2026, 3, 4, 15, 7, 9)


@pytest.mark.parametrize(
    ("value", "number_format", "text"),
    [
        (0.1 + 0.2, "General", "0.3"),
        (-2.5e-7, "General", "-2.5E-07"),
        (False, "General", "FALSE"),
        (42, "0000", "0042"),
        (2.675, "0.00", "2.68"),
        (0.5, "#.##", ".5"),
        (0.125, "0.0%", "12.5%"),
        (-1234.5, '"$"#,##0.00_);[Red]\\("$"#,##0.00\\)', "($1,234.50)"),
        (1234.5, "#,##0.0 [$€-407]", "1,234.5 €"),
        (0, '0;-0;"none"', "none"),
        (7, '0" cm"', "7 cm"),
        (2_500_000, '0.0,,"M"', "2.5M"),
        (5551234, "000-0000", "555-1234"),
        (12345, "0.00E+00", "1.23E+04"),
        (2.75, "# ?/?", "2 3/4"),
        (0.5, "?/8", "4/8"),
        (DAY, "d-mmm", "4-Mar"),
        (DAY, "m/d/yyyy h:mm", "3/4/2026 15:07"),
        (DAY, "[$-409]dddd, mmmm dd;@", "Wednesday, March 04"),
        (DAY, "mm-dd-yy", "2026-03-04"),
        (DAY.time(), "h:mm AM/PM", "3:07 PM"),
        (DAY.time(), "mm:ss", "07:09"),
        (datetime.timedelta(hours=30, minutes=5), "[h]:mm", "30:05"),
    ],
    ids=str,
)
def test_a_cell_reads_as_the_sheet_shows_it(value, number_format, text):
    assert shown(value, number_format) == text


def test_a_formula_without_a_value_fails_only_a_row_that_it_is_asked_in(tmp_path):
    book = openpyxl.Workbook()
    for row in (["question", "A", "B", "total"], ["Q?", 0.25, True, "=1+1"], ["Q?", "=B2", 1, 2]):
        book.active.append(row)
    book.active["B2"].number_format = "# ?/?"
    book.save(tmp_path / "a.xlsx")
    first, second = data = Data(DataSource(str(tmp_path / "a.xlsx")))
    assert (first.options, first.fault) == ({"A": "1/4", "B": "TRUE"}, None)
    assert "row 3 has a formula in A" in second.fault
    assert "row 2 has a formula in total" in data.notes[0]
