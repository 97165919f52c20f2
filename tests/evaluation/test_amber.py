import json

import pytest
from commands import as_json, write_lines
from tiny import SHARED, needs_shared

import lead_jax
from lead_jax import InputError

SYNONYMS = {
    "man": ["person"],
    "ship": ["boat"],
    "bench": ["chair"],
    "tree": ["leave"],
    "television": ["TV"],
    **{name: [] for name in ("boat", "dog", "sun", "sign", "can", "hot", "pan", "frisbee")},
}
ANNOTATIONS = [
    {"id": 1, "type": "generative", "truth": ["ship", "ship", "man"], "hallu": ["sun", "bench"]},
    {"id": 2, "type": "generative", "truth": ["dog", "sign"], "hallu": ["tree"]},
    {"id": 3, "type": "relation", "truth": "no"},
    {"id": 4, "type": "relation", "truth": "yes"},
]
CAPTIONS = {
    # 6 mentions. Hallucinated: chairs, bench and dog. Covered: one ship, man. Of `hallu`: bench.
    1: "Two boats and a ship pass a person, chairs, a bench and a dog.",
    # 2 mentions, none hallucinated. Covered: dog only, because sign is a safe word.
    2: "A dog sits under a sign.",
}
EXPECTED = {"amber_chair": 3 / 8, "amber_cover": 3 / 5, "amber_hal": 1 / 2, "amber_cog": 1 / 3}


@pytest.fixture
def gold_path(tmp_path):
    (tmp_path / "relation.json").write_text(json.dumps(SYNONYMS))
    (tmp_path / "safe_words.txt").write_text("sign\n")
    (path := tmp_path / "annotations.json").write_text(json.dumps(ANNOTATIONS))
    return path


def write_replies(path, replies):
    return write_lines(path, [{"id": row_id, "response": x} for row_id, x in replies.items()])


def score_replies(gold_path, replies, **options):
    path = write_replies(gold_path.with_name("replies.jsonl"), replies)
    return lead_jax.score(path, golds=gold_path, **options)


def compare_replies(gold_path, annotations, baseline, other):
    gold_path.write_text(json.dumps(annotations))
    first = write_replies(gold_path.with_name("a.jsonl"), baseline)
    second = write_replies(gold_path.with_name("b.jsonl"), other)
    return as_json("compare", first, second, "--golds", gold_path)["comparisons"][0]


@pytest.mark.parametrize("answers", [{}, {3: "No", 4: "No"}])
@pytest.mark.parametrize(("metric", "expected"), EXPECTED.items())
def test_metric_equals_the_manual_count(gold_path, answers, metric, expected):
    assert score_replies(gold_path, answers | CAPTIONS).metrics[metric] == pytest.approx(expected)


def test_output_states_the_deviation_from_the_official_script(gold_path):
    assert "may deviate" in score_replies(gold_path, CAPTIONS).metrics["notes"][-1]


@pytest.mark.parametrize("benchmark", [None, "pope"])
def test_mixed_results_score_both_kinds(gold_path, benchmark):
    metrics = score_replies(gold_path, {3: "No", 4: "No", **CAPTIONS}, benchmark=benchmark).metrics
    assert metrics["accuracy"] == 1 / 2
    assert metrics["counts"]["right"] == 2
    assert "the 2 generative rows, and accuracy covers the other 2" in metrics["notes"][0]


def test_pass_at_k_excludes_captions(gold_path, tmp_path):
    replies = [(2, "A dog."), (3, "Yes")]
    rows = [{"id": x, "sample": n, "response": text} for x, text in replies for n in (0, 1)]
    path = write_lines(tmp_path / "replies.jsonl", rows)
    assert lead_jax.score(path, golds=gold_path).metrics["pass@2"] == 0


@pytest.mark.parametrize(
    ("caption", "expected"),
    [
        ("A dog can be seen on a hot day.", ""),
        ("A trash can, two pans and frisbees.", "can, frisbee, pan"),
        ("The man's benches face a TV.", "TV, bench, man"),
        ("Sun falls on sun-dried leaves.", ""),
        ("<think>Is it a ship?</think>A dog.", ""),
    ],
)
def test_hallucinated_nouns_are_listed(gold_path, caption, expected):
    assert score_replies(gold_path, {2: caption}).verdicts()["read"].to_pylist() == [expected]


def test_synonym_takes_precedence_over_a_name(gold_path):
    gold_path.write_text(json.dumps([{"id": 1, "truth": ["ship", "boat"], "hallu": []}]))
    assert score_replies(gold_path, {1: "A ship and a boat."}).metrics["amber_cover"] == 1 / 2


def test_empty_caption_only_lowers_cover(gold_path):
    metrics = score_replies(gold_path, CAPTIONS | {2: ""}).metrics
    assert metrics["amber_hal"] == 1
    assert metrics["amber_cover"] == 2 / 5
    assert metrics["coverage"]["unread"] == 1


@pytest.mark.parametrize("name", ["relation.json", "safe_words.txt"])
def test_missing_word_list_is_named(gold_path, name):
    gold_path.with_name(name).unlink()
    with pytest.raises(InputError, match=f"need {name} in the directory"):
        score_replies(gold_path, CAPTIONS)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("relation.json", "{", "relation.json is not valid JSON"),
        ("relation.json", '{"dog": "puppy"}', "list of synonyms"),
        ("relation.json", '{"dog": []}', "id 2: `truth` has 'sign'"),
        ("annotations.json", '[{"id": 2, "truth": ["dog"], "hallu": 1}]', "id 2: `hallu` is 1"),
    ],
)
def test_invalid_file_is_refused(gold_path, name, content, message):
    gold_path.with_name(name).write_text(content)
    with pytest.raises(InputError, match=message):
        score_replies(gold_path, {2: "A dog."})


def test_compare_gives_intervals_and_a_truncated_control(gold_path):
    annotations = [{"id": n, "truth": ["dog", "ship"], "hallu": ["sun"]} for n in range(12)]
    baseline = dict.fromkeys(range(12), "A dog, a ship and the sun.")
    comparison = compare_replies(
        gold_path, annotations, baseline, dict.fromkeys(baseline, "A dog.")
    )
    assert comparison["metrics"]["amber_hal"]["interval"] == [-1, -1]
    assert not comparison["metrics"]["amber_hal"]["within_noise"]
    assert comparison["control"]["description"] == "cut after 3 words"
    assert comparison["control"]["metrics"]["amber_hal"]["change"] == 0


def test_compare_tests_each_kind_of_row_separately(gold_path):
    captions, questions = range(12), range(12, 24)
    annotations = [{"id": n, "truth": ["dog"], "hallu": ["sun"]} for n in captions]
    annotations += [{"id": n, "truth": "yes"} for n in questions]
    baseline = dict.fromkeys(captions, "The sun.") | dict.fromkeys(questions, "Yes")
    other = dict.fromkeys(captions, "A dog.") | dict.fromkeys(questions, "No")
    metrics = compare_replies(gold_path, annotations, baseline, other)["metrics"]
    assert not metrics["amber_hal"]["within_noise"]
    assert not metrics["accuracy"]["within_noise"]


def test_run_is_scored_with_its_recorded_annotations(model, gold_path, tmp_path):
    rows = [{"id": 1, "query": "Why?"}, {"id": 3, "query": "Why?"}]
    options = {"golds": gold_path, "max_new_tokens": 2, "method": "plain"}
    run = lead_jax.run(rows, model, out=tmp_path / "run", **options)
    assert {"amber_cover", "accuracy"} <= lead_jax.score(run).metrics.keys()


def test_run_checks_the_word_lists_before_decoding(model, gold_path, tmp_path):
    gold_path.with_name("relation.json").unlink()
    with pytest.raises(InputError, match=r"relation\.json"):
        lead_jax.run([{"id": 1, "query": "Why?"}], model, out=tmp_path / "run", golds=gold_path)
    assert not (tmp_path / "run/results.jsonl").exists()


@needs_shared
def test_llava_scores_are_within_one_point_of_the_published_ones():
    directory = SHARED / "data/amber"
    scores = lead_jax.score(directory / "llava_replies.jsonl", golds=directory / "annotations.json")
    published = {"amber_chair": 0.077, "amber_cover": 0.517, "amber_hal": 0.359, "amber_cog": 0.043}
    assert {x: scores.metrics[x] for x in published} == pytest.approx(published, abs=0.01)
