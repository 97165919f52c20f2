"""Saying less, repeating a true object and saying yes more often do not pass for gains."""

import json

import numpy as np
import pytest
from commands import SYNONYMS, lead_jax_command, write_lines

import lead_jax
from lead_jax.runs import traces


def controlled(comparisons):
    (found,) = comparisons.metrics["comparisons"]
    metrics = found["control"] and found["control"]["metrics"]
    return metrics and (
        found["control"]["description"],
        {x: y["baseline"] for x, y in metrics.items()},
    )


def test_a_shorter_caption_is_matched_by_cutting_the_baseline(tmp_path):
    (synonyms := tmp_path / "synonyms.txt").write_text(SYNONYMS)

    def captions(name, text):
        rows = [{"id": n, "model_answer": text, "gt_object": ["dog", "teddy bear"]} for n in (1, 2)]
        return write_lines(tmp_path / f"{name}.jsonl", rows)

    plain = captions("plain", "A dog, a dog, a bus, a teddy bear and a knife.")
    short = captions("short", "A dog.")
    found = lead_jax.compare(plain, short, synonyms=synonyms)
    expected = {"chair_s": 1, "chair_i": 1 / 3, "chair_i_once": 1 / 2, "recall": 1 / 2}
    assert controlled(found) == ("cut after 8 words", pytest.approx(expected))
    assert found.controls()["metric"].to_pylist() == [*expected]
    assert "cut after 8 words" in lead_jax_command("compare", plain, short, "--synonyms", synonyms)
    assert controlled(lead_jax.compare(short, plain, synonyms=synonyms)) is None
    metrics = lead_jax.score(plain, synonyms=synonyms).metrics
    assert (metrics["chair_i"], metrics["chair_i_once"]) == (2 / 5, 2 / 4)


def pope_run(folder, golds, says_yes, sureness):
    folder.mkdir()
    (folder / "run.json").write_text(json.dumps({"format_version": 1, "settings": {}}))
    rows = [
        {
            "id": n,
            "sample": 0,
            "label": ["no", "yes"][gold],
            "model_answer": [" No.", " Yes."][said],
        }
        for n, (gold, said) in enumerate(zip(golds.tolist(), says_yes.tolist(), strict=True))
    ]
    write_lines(folder / "results.jsonl", [row | {"error": None} for row in rows])
    own = ({"token": np.zeros(1, np.int32), "probability": np.array([x])} for x in sureness)
    (folder / "traces.bin").write_bytes(b"".join(traces.record(n, 0, x) for n, x in enumerate(own)))
    return folder


@pytest.mark.parametrize("threshold", [0.3, 0.8])
def test_a_method_that_only_moves_the_threshold_equals_its_control(tmp_path, threshold):
    rng = np.random.default_rng(0)
    golds = rng.random(200) < 0.5
    p_yes = 1 / (1 + np.exp(-rng.normal(2.0 * golds - 1.5)))
    sureness = np.maximum(p_yes, 1 - p_yes)
    plain = pope_run(tmp_path / "plain", golds, p_yes > 0.5, sureness)
    moved = pope_run(tmp_path / "moved", golds, p_yes > threshold, sureness)
    description, metrics = controlled(lead_jax.compare(plain, moved, benchmark="pope"))
    own = lead_jax.score(moved, benchmark="pope").metrics
    assert metrics == pytest.approx({x: own[x] for x in ("f1", "accuracy", "yes_share")})
    assert "least sure" in description

    bare = [folder / "results.jsonl" for folder in (plain, moved)]
    description, metrics = controlled(lead_jax.compare(*bare, benchmark="pope"))
    assert "at random" in description and metrics["yes_share"] == pytest.approx(own["yes_share"])
    assert metrics["accuracy"] < own["accuracy"]
