import json
import random

import pytest
from commands import SYNONYMS, as_json, write_lines
from tiny import SHARED, needs_shared

import lead_jax
from lead_jax import InputError

QUESTIONS = [
    {"question_id": 1, "image": "a.jpg", "text": "Is there a drum?", "label": "yes"},
    {"question_id": 2, "image": "a.jpg", "text": "Is there a harp?", "label": "no"},
    {"question_id": 3, "image": "b.jpg", "text": "Is there a bell?", "label": "no"},
]
REPLIES = [
    {"question_id": 3, "text": "Yes"},
    {"question_id": 1, "text": "There is a drum."},
    {"question_id": 2, "text": "No"},
]


@pytest.fixture
def score_joined(tmp_path):
    def score(replies=REPLIES, golds=QUESTIONS, **options):
        golds = write_lines(tmp_path / "golds.jsonl", golds)
        return lead_jax.score(write_lines(tmp_path / "r.jsonl", replies), golds=golds, **options)

    return score


def list_verdicts(scores):
    return scores.verdicts()["verdict"].to_pylist()


@pytest.mark.parametrize("column", ["text", "response", "answer", "model_answer", "Output"])
def test_reply_column_is_detected(score_joined, column):
    replies = [{"id": str(x["question_id"]), column: x["text"]} for x in REPLIES]
    assert list_verdicts(score_joined(replies)) == ["right", "right", "wrong"]


def test_join_equals_scoring_one_merged_file(score_joined, tmp_path):
    generator = random.Random(0)
    golds = [
        {"id": n, "answer": generator.choice(["yes", "no"]), "category": generator.choice("ab")}
        for n in range(40)
    ]
    replies = [{"id": n, "model_answer": generator.choice(["Yes", "No", "Hm"])} for n in range(40)]
    merged = write_lines(tmp_path / "m.jsonl", [x | y for x, y in zip(golds, replies, strict=True)])
    expected = lead_jax.score(merged, benchmark="pope").metrics
    shuffled = (generator.sample(rows, 40) for rows in (replies, golds))
    assert score_joined(*shuffled, benchmark="pope").metrics == expected


def test_id_column_in_both_files_wins_over_a_row_number(score_joined):
    replies = [row | {"id": number} for number, row in enumerate(REPLIES, start=1)]
    assert list_verdicts(score_joined(replies)) == ["wrong", "right", "right"]


def test_column_mapping_applies_to_the_file_that_has_the_column(score_joined):
    golds = [{"key": 7.0, "solution": "4", "label": "easy"}]
    columns = {"id": "key", "answer": "solution", "model_answer": "said"}
    scores = score_joined([{"id": 7, "said": "4", "label": "5"}], golds, columns=columns)
    assert list_verdicts(scores) == ["right"]


def test_gold_without_a_result_is_named_and_counted(score_joined):
    metrics = score_joined(REPLIES[1:]).metrics
    assert metrics["coverage"]["missing"] == 1
    assert metrics["notes"][0].endswith("have no result: 3")


def test_prompt_may_add_an_instruction_to_the_question(score_joined):
    replies = [REPLIES[2] | {"prompt": "<image>\nIs there a  harp?\nAnswer in one word."}]
    assert list_verdicts(score_joined(replies)) == ["right"]


@pytest.mark.parametrize(
    ("replies", "golds", "message"),
    [
        (REPLIES, QUESTIONS[:2], r"golds.jsonl has no row for 1 ids of .*: 3$"),
        (REPLIES, [*QUESTIONS, QUESTIONS[1]], "duplicate id 2, at line 2 and line 4"),
        ([*REPLIES, REPLIES[0]], QUESTIONS, "id 3 stands at both line 1"),
        ([{"text": "Yes"}], QUESTIONS, "r.jsonl lacks an id column"),
        (REPLIES, [*QUESTIONS, {"label": "no"}], "line 4 has no `question_id`"),
        ([REPLIES[0] | {"prompt": "Is there a cow?"}], QUESTIONS, "id 3 has the question"),
        ([REPLIES[0] | {"image": "x/c.png"}], QUESTIONS, "id 3 has the image"),
        ([REPLIES[0] | {"answer": "No"}], QUESTIONS, "both 'text' and 'answer'"),
        (REPLIES[:1], [{"id": 3, "truth": ["sky"], "hallu": ["sun"]}], "relation.json and safe"),
    ],
)
def test_join_error_names_the_cause(score_joined, replies, golds, message):
    with pytest.raises(InputError, match=message):
        score_joined(replies, golds)


def test_chair_takes_objects_from_the_gold_file(score_joined, tmp_path):
    (synonyms := tmp_path / "synonyms.txt").write_text(SYNONYMS)
    replies, golds = [{"id": 1, "text": "A dog on a bus."}], [{"id": 1, "gt_object": ["dog"]}]
    assert score_joined(replies, golds, synonyms=synonyms).metrics["chair_i"] == 1 / 2


def test_compare_joins_both_files(tmp_path):
    golds = write_lines(tmp_path / "golds.jsonl", QUESTIONS)
    baseline = write_lines(tmp_path / "a.jsonl", REPLIES)
    other = write_lines(tmp_path / "b.jsonl", [REPLIES[0] | {"text": "No"}, *REPLIES[1:]])
    (comparison,) = as_json("compare", baseline, other, "--golds", golds)["comparisons"]
    assert comparison["fixed"] == [{"id": "3", "sample": 0}]


def test_run_records_its_gold_file(model, tmp_path):
    rows = [{"id": 1, "question": "Why?"}]
    golds = write_lines(tmp_path / "golds.jsonl", [{"id": 1, "solution": "no", "category": "c"}])
    options = {"golds": golds, "columns": {"answer": "solution"}, "max_new_tokens": 2}
    run = lead_jax.run(rows, model, out=tmp_path / "run", method="plain", **options)
    assert lead_jax.score(run).metrics["coverage"]["scored"] == 1
    moved = golds.rename(tmp_path / "moved.jsonl")
    with pytest.raises(InputError, match="--golds"):
        lead_jax.score(run)
    scores = lead_jax.score(run, golds=moved, columns=options["columns"])
    assert [*scores.metrics["by_category"]] == ["c"]


def test_run_checks_the_join_before_decoding(model, tmp_path):
    golds = write_lines(tmp_path / "golds.jsonl", QUESTIONS)
    with pytest.raises(InputError, match="no row for 1 ids"):
        lead_jax.run([{"id": 9, "question": "Why?"}], model, out=tmp_path / "run", golds=golds)
    assert not (tmp_path / "run/results.jsonl").exists()


@needs_shared
def test_amber_yes_no_queries_are_scored(tmp_path):
    golds = SHARED / "data/amber/annotations.json"
    truths = {x["id"]: x["truth"] for x in json.loads(golds.read_text()) if "hallu" not in x}
    replies = write_lines(tmp_path / "r.jsonl", [{"id": x, "response": "No"} for x in truths])
    expected = [*truths.values()].count("no") / len(truths)
    assert lead_jax.score(replies, golds=golds).metrics["accuracy"] == pytest.approx(expected)
