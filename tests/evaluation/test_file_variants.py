"""Results and label files as spreadsheets and pandas save them."""

import json

import pytest
from commands import SYNONYMS, write_lines

import lead_jax
from lead_jax import InputError
from lead_jax.analysis import labels
from lead_jax.evaluation.answer import Answer
from lead_jax.evaluation.chair import Chair
from lead_jax.evaluation.objects import Objects


@pytest.fixture
def write_file(tmp_path):
    def write_file(content, name="results.csv"):
        (path := tmp_path / name).write_text(content, "utf-8")
        return path

    return write_file


def test_sample_is_read_in_any_case_and_notation(write_file):
    path = write_file("ID,SAMPLE,ANSWER,MODEL_ANSWER\n1,0,4,4\n1,1.0,4,4\n1,2E+00,4,5\n")
    assert lead_jax.score(path).verdicts()["sample"].to_pylist() == [0, 1, 2]


def test_compare_pairs_float_ids_with_integer_ids(write_file):
    baseline = write_file("id,answer,model_answer\n1,4,4\n2,4,5\n")
    other = write_file("id,answer,model_answer\n1.0,4,4\n2.0,4,4\n", "other.csv")
    assert lead_jax.compare(baseline, other).metrics["comparisons"][0]["rows"] == 2


@pytest.mark.parametrize("row", ["Total,,9,", ",,-,", ",Average:,4.5,"])
def test_totals_and_units_rows_are_skipped_with_a_note(write_file, row):
    path = write_file(f"id,question,answer,model_answer\n1,Sum?,4,4\n2,Sum?,5,\n{row}\n")
    metrics = lead_jax.score(path).metrics
    assert metrics["accuracy"] == 1 / 2
    assert metrics["notes"][0].startswith("line 4 of")


@pytest.mark.parametrize(
    ("golds", "message"),
    [
        (["7", "0,25"], "'0,25' is ambiguous"),
        (["12.000", "1.250,5"], "'12.000' is ambiguous"),
        (["(3.5)"], "negative"),
        (["3.5-"], "negative"),
        (["#DIV/0!"], "error value"),
        (["NaN"], "error value"),
    ],
)
def test_ambiguous_golds_are_refused(write_file, golds, message):
    with pytest.raises(InputError, match=message):
        lead_jax.score(write_file("answer;model_answer\n" + "".join(f"{x};1\n" for x in golds)))


@pytest.mark.parametrize("rows", ["1,2;1, 2\n0.5;0.5\n", "1,125;1125\n12.125;12.125\n"])
def test_commas_in_english_notation_are_accepted(write_file, rows):
    assert lead_jax.score(write_file(f"answer;model_answer\n{rows}")).metrics["accuracy"] == 1


@pytest.mark.parametrize("prefix", ["sep=,\n", "# class, synonyms\n", "```text\n", "\n,,\n"])
def test_preamble_of_synonyms_is_not_a_class(write_file, prefix):
    objects = Objects(write_file(prefix + SYNONYMS))
    assert [x.name for x in objects.mentions("A class of synonyms, text, a puppy")] == ["dog"]


@pytest.mark.parametrize("text", [f"class,synonyms\n{SYNONYMS}", f"**cat**, kitten\n{SYNONYMS}"])
def test_header_or_markup_in_synonyms_is_refused(write_file, text):
    with pytest.raises(InputError, match="line 1 is"):
        Objects(write_file(text))


@pytest.fixture
def read_coco_truth(write_file, tmp_path):
    def read_caption(name, caption):
        instances = [{"image_id": "7", "category_id": "1"}]
        coco = {"categories": [{"id": 1, "name": name}], "annotations": instances}
        write_file(json.dumps(coco), "instances.json")
        captions = [{"image_id": "7", "caption": caption}]
        write_file(json.dumps({"annotations": captions}), "captions.json")
        return Chair(write_file(SYNONYMS), tmp_path).truth(Answer.of(("7", 0), {"id": 7}))

    return read_caption


def test_coco_ids_may_be_text_and_names_padded(read_coco_truth):
    assert read_coco_truth(" Dining  Table ", "A puppy.") == {"dining table", "dog"}


@pytest.mark.parametrize(
    ("name", "caption", "message"), [(None, "A dog.", "category None"), ("dog", None, "image 7")]
)
def test_null_in_coco_annotations_is_refused(read_coco_truth, name, caption, message):
    with pytest.raises(InputError, match=message):
        read_coco_truth(name, caption)


def test_image_listed_twice_in_a_class_map_is_refused(write_file):
    path = write_file('{"7": ["dog"], "COCO_0007.jpg": ["bus"]}', "objects.json")
    with pytest.raises(InputError, match="image 7 twice"):
        Chair(write_file(SYNONYMS), path)


def test_span_offsets_are_parsed_or_named(write_file):
    row = Answer.of(("1", 0), {"model_answer": "A red kite."})
    labeller = labels.by_file(write_file("id,start,end\n1.0,2E+00,5.0\n"), [row])
    assert labeller(row) == [(2, 5, True)]
    with pytest.raises(InputError, match="line 2: `end` must be an integer, not 'n/a'"):
        labels.by_file(write_file("id,start,end\n1,2,n/a\n"), [row])


def test_flags_of_verified_are_counted(tmp_path):
    row = {"model_answer": "4", "answer": "4"}
    flagged = write_lines(
        tmp_path / "a.jsonl", [row | {"counts": {"answer_cut": n}} for n in (0, 1)]
    )
    assert lead_jax.score(flagged).metrics["answer_cut"] == 1 / 2
    plain = write_lines(tmp_path / "b.jsonl", [row, row])
    assert "1 cut before a failing sentence" in str(lead_jax.compare(plain, flagged))
