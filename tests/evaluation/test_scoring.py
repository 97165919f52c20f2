import itertools
import json

import numpy as np
import pytest
import scipy.stats
from commands import SYNONYMS, as_json, lead_jax_command, write_lines

from lead_jax.evaluation.groups import pass_at
from lead_jax.evaluation.objects import Objects


@pytest.fixture
def score(tmp_path):
    return lambda rows, *more: as_json("score", write_lines(tmp_path / "r.jsonl", rows), *more)


@pytest.fixture
def chair(tmp_path):
    (tmp_path / "synonyms.txt").write_text(SYNONYMS)
    (tmp_path / "truth.json").write_text(json.dumps({"7": ["dog", "person"], "8": ["bus"]}))
    return "--synonyms", tmp_path / "synonyms.txt", "--annotations", tmp_path / "truth.json"


def test_five_counts_and_failed_rows_are_not_wrong(score):
    texts = ["A", "B", "Hm.", "<think>so", None]
    rows = [{"model_answer": x, "answer": "A", "subtopic": "x" if x == "A" else "y"} for x in texts]
    rows[3]["finish_reason"] = "length"
    found = score(rows)
    assert found["counts"] == {"right": 1, "wrong": 1, "no_answer": 1, "cut_off": 1, "failed": 1}
    assert found["accuracy"] == 1 / 4
    assert [x["accuracy"] for x in found["by_category"].values()] == [1, 0]


def test_pope(score):
    pairs = [("Yes", "yes")] * 3 + [("Yes", "no"), ("No", "yes"), ("Hm", "yes"), ("No", "no")]
    found = score([{"model_answer": x, "label": y} for x, y in pairs], "--benchmark", "POPE")
    assert (found["precision"], found["recall"], found["yes_share"]) == (3 / 4, 3 / 5, 4 / 6)
    assert found["f1"] == pytest.approx(2 / (4 / 3 + 5 / 3))


@pytest.mark.parametrize("first", [0, 1])
def test_mmvp_counts_pairs_whose_ids_start_anywhere(score, first):
    rows = [
        {"Index": first + i, "Question": f"q{i // 2}", "Options": "(a) x (b) y", "model_answer": x}
        | {"Correct Answer": "(a)"}
        for i, x in enumerate("AAABA")
    ]
    found = score(rows[::-1], "--benchmark", "mmvp")
    assert (found["pair_accuracy"], found["accuracy"]) == (1 / 2, 4 / 5)
    assert found["notes"] == ["1 rows are in no whole pair"]


def test_triplets(score):
    rows = [{"triplet_id": i % 2, "model_answer": x, "answer": "A"} for i, x in enumerate("AAAAAB")]
    assert score(rows, "--benchmark", "mmeval-pro")["triplet_accuracy"] == 1 / 2


def test_pass_at_k_is_the_mean_over_all_subsets(score):
    for n, right, k in [(5, 2, 3), (4, 0, 2), (6, 1, 1), (3, 1, 3)]:
        subsets = [min(x) < right for x in itertools.combinations(range(n), k)]
        assert pass_at(k, n, right) == pytest.approx(np.mean(subsets))
    rows = [{"id": 0, "sample": i, "model_answer": x, "answer": "A"} for i, x in enumerate("ABB")]
    assert [score(rows)[f"pass@{k}"] for k in (1, 2, 3)] == pytest.approx([1 / 3, 2 / 3, 1])


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("A bus, two buses, people, skis and knives", "bus,bus,person,skis,knife"),
        ("Wine glasses by his glasses and ties", "wine glass,tie"),
        ("Hot dogs and a teddy bear. It is hot. Dog!", "hot dog,teddy bear,dog"),
        ("A bear-shaped sign, a bus-stop, a man - a dog--a tie", "person,dog,tie"),
        ("home plate and train tracks", ""),
        ("a baby bear, an adult puppy, a baby", "bear,dog,person"),
        ("a passenger train, a passenger jet, a bow tie", "train,airplane,tie"),
        ("The seat is up on the toilet", "toilet"),
        ("the women's seats at the TABLE", "person,chair,dining table"),
    ],
)
def test_mentions(chair, text, names):
    assert ",".join(x.name for x in Objects(chair[1]).mentions(text)) == names


def test_chair_for_thinking_and_answer_apart(score, chair):
    rows = [
        {"id": 8, "image": "COCO_val2014_007.jpg", "model_answer": "A dog, a dog and a bus."},
        {"id": 9, "image_id": 8, "model_answer": "<think>A train?</think>A bus."},
        {"id": 7, "model_answer": " "},
    ]
    found = score(rows, "--benchmark", "chair", *chair)
    assert (found["chair_s"], found["chair_i"], found["recall"]) == (1 / 2, 1 / 4, 2 / 5)
    assert (found["chair_i_per_caption"], found["thinking_chair_i"]) == (1 / 6, 1)
    assert found["counts"]["no_answer"] == 1


def test_coco_captions_add_to_the_truth(score, chair, tmp_path):
    instances = [{"image_id": i, "category_id": 1} for i in (7, 8)]
    coco = {"categories": [{"id": 1, "name": "dog"}], "annotations": instances}
    (tmp_path / "instances_val.json").write_text(json.dumps(coco))
    captions = {"annotations": [{"image_id": 7, "caption": "A man."}]}
    (tmp_path / "captions_val.json").write_text(json.dumps(captions))
    found = score([{"id": i, "model_answer": "A woman."} for i in (7, 8)], *chair[:3], tmp_path)
    assert found["chair_s"] == 1 / 2
    assert "1 of 2 images have no human captions" in found["notes"][0]


@pytest.mark.parametrize(
    ("rows", "more", "message"),
    [
        ([{"answer": "A"}], [], "no `model_answer`"),
        ([{"model_answer": "A"}], [], "no gold"),
        ([{"model_answer": "A", "options": ["x", "y"], "answer": 0}], [], "none of its options"),
        ([{"id": 1, "model_answer": "A"}] * 2, [], "both line 1 of"),
        ([{"model_answer": "A"}], ["--benchmark", "chair"], "--synonyms"),
        ([{"model_answer": "A", "gt_answer": "x"}], ["--benchmark", "mmhal"], "--judge-url"),
        ([{"model_answer": "A"}], ["--benchmark", "mvvp"], "did you mean 'mmvp'"),
    ],
)
def test_mistakes(tmp_path, rows, more, message):
    path = write_lines(tmp_path / "r.jsonl", rows)
    assert message in lead_jax_command("score", path, *more, status=2)


def test_an_unknown_class_is_refused(tmp_path, chair):
    path = write_lines(tmp_path / "a.jsonl", [{"model_answer": "A TV.", "gt_object": ["telly"]}])
    assert "class 'telly'" in lead_jax_command("score", path, *chair[:2], status=2)


def test_an_unknown_image_is_refused(tmp_path, chair):
    path = write_lines(tmp_path / "r.jsonl", [{"id": 7, "image": "9.jpg", "model_answer": "x"}])
    assert "the image 9" in lead_jax_command("score", path, *chair, status=2)


def run_file(path, right, images=None, **more):
    rows = [
        {"id": i, "image": f"{images[i] if images else i}.jpg", "answer": "A", **more}
        | {"model_answer": "AB"[not ok], "token_ids": [5, 6, int(ok)]}
        for i, ok in enumerate(right)
    ]
    return write_lines(path, rows)


def test_compare_agrees_with_scipy(tmp_path):
    a, b = np.random.default_rng(0).random((2, 400)) < [[0.5], [0.65]]
    files = run_file(tmp_path / "a.jsonl", a), run_file(tmp_path / "b.jsonl", b)
    (found,) = as_json("compare", *files)["comparisons"]
    fixed, damaged = np.flatnonzero(b & ~a), np.flatnonzero(a & ~b)
    assert [int(row["id"]) for row in found["fixed"]] == fixed.tolist()
    expected = scipy.stats.binomtest(len(fixed), len(fixed) + len(damaged)).pvalue
    assert found["mcnemar_p"] == pytest.approx(expected)
    span = scipy.stats.bootstrap((b * 1.0 - a,), np.mean, method="percentile", rng=0)
    assert found["metrics"]["accuracy"]["interval"] == pytest.approx(
        span.confidence_interval, abs=0.01
    )
    assert {row["token"] for row in found["first_different_token"]} == {2}
    assert "accuracy is beyond noise" in lead_jax_command("compare", *files, "--markdown")


def test_rows_of_one_image_are_resampled_together(tmp_path):
    images = [i // 30 for i in range(360)]
    a = run_file(tmp_path / "a.jsonl", [x >= 3 for x in images], images)
    b = run_file(tmp_path / "b.jsonl", [x != 5 for x in images], images)
    assert as_json("compare", a, b)["comparisons"][0]["mcnemar_p"] < 1e-6
    assert "accuracy is within noise" in lead_jax_command("compare", a, b)


def test_other_requests_under_the_same_ids_are_refused(tmp_path):
    a, b = (run_file(tmp_path / f"{x}.jsonl", [True], question=x) for x in "ab")
    assert "another request" in lead_jax_command("compare", a, b, status=2)


def test_a_model_that_loops_does_not_pass_for_a_better_one(tmp_path, chair):
    a, b = (
        write_lines(tmp_path / name, [{"image_id": 7, "model_answer": text}] * 1)
        for name, text in (("a.jsonl", "A man, a dog, a bus."), ("b.jsonl", "It is a dog. " * 40))
    )
    (found,) = as_json("compare", a, b, *chair)["comparisons"]
    changes = [found["metrics"][name]["change"] for name in ("chair_s", "looping", "recall")]
    assert changes == [-1, 1, -0.5]
    distinct = found["metrics"]["distinct_words"]
    assert (distinct["baseline"], distinct["value"]) == (4, 4)  # of 6 and of 160 words


def test_a_model_that_stops_answering_does_not_pass_for_a_better_one(tmp_path, chair):
    (tmp_path / "truth.json").write_text(json.dumps({str(n): ["dog"] for n in range(40)}))
    a, b = (
        write_lines(
            tmp_path / name,
            [{"image_id": n, "model_answer": odd if n % 2 else "A dog."} for n in order],
        )
        for name, odd, order in (
            ("a.jsonl", "A dog and a bus.", range(40)),
            ("b.jsonl", "<think>A dog", range(39, -1, -1)),
        )
    )
    (found,) = as_json("compare", a, b, *chair)["comparisons"]
    assert [found["metrics"][name]["change"] for name in ("chair_s", "recall")] == [0, -0.5]
    assert any("fewer rows have an answer" in note for note in found["notes"])


def test_popes_label_is_the_gold_even_beside_an_answer_or_options(score):
    rows = [{"model_answer": "Yes", "answer": "Yes", "label": x} for x in ("yes", "no")]
    for more in ({}, {"options": "A. Yes\nB. No"}):
        assert score([row | more for row in rows], "--benchmark", "pope")["f1"] == 2 / 3


def test_perplexity_is_transformers_own(score):
    import torch
    import transformers

    try:
        model = transformers.AutoModelForCausalLM.from_pretrained("openai-community/gpt2")
    except OSError as error:
        pytest.skip(str(error))
    tokenizer = transformers.AutoTokenizer.from_pretrained("openai-community/gpt2")
    ids = torch.tensor([tokenizer.encode("<|endoftext|>A dog sits on a bus.")])
    found = score([{"model_answer": " A dog sits on a bus."}], "--perplexity")
    assert found["perplexity"] == pytest.approx(model(ids, labels=ids).loss.exp().item(), rel=1e-3)
