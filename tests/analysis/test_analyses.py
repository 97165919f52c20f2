"""Each analysis on traces written by hand, whose numbers can be worked out on paper."""

import json

import numpy as np
import pytest
import scipy.optimize
import scipy.stats
from commands import lead_jax_command, write_lines

import lead_jax
from lead_jax.analysis import attention, detector, divergence, labels, masking, transitions
from lead_jax.analysis.traced import Traced
from lead_jax.core.thinking import Markers
from lead_jax.evaluation.answer import Answer


def traced(text, own=0, **columns):
    """Bars part the tokens."""
    pieces = text.split("|")
    row = Answer.of((str(own), 0), {"model_answer": "".join(pieces)})
    trace = {"token": np.arange(len(pieces)), "entropy": np.ones(len(pieces))}
    trace |= {name: np.array(values) for name, values in columns.items()}
    return Traced(row, trace, lambda tokens: "".join(pieces[x] for x in tokens).encode())


def dogs_are_false(*rows):
    def spans(row):
        found = [
            (at, x)
            for x in ("dog", "cat")
            for at in range(len(row.text))
            if row.text.startswith(x, at)
        ]
        return [labels.Span(at, at + 3, x == "dog") for at, x in found]

    return labels.labelled(rows, spans)


def means(estimates):
    return {name: x["mean"] for name, x in estimates.items()}


def test_a_character_split_over_tokens_belongs_to_the_last():
    one = Traced(None, {"token": np.array(list("aé!".encode()))}, bytes)
    assert one.pieces == ["a", "", "é", "!"]
    assert one.tokens_in(1, 2) == slice(2, 3)


def test_transitions():
    one = traced("A| cat|.| How|ever|,| a| d|og", entropy=[1, 1, 0, 4, 0, 0, 1, 3, 0])
    found = transitions.analyze(dogs_are_false(one))
    assert means(found["entropy"]) == {"transitions": 4, "other_words": 1.5, "other_tokens": 0.75}
    assert means(found["preceded_by_a_transition"]) == {"hallucinated": 1, "grounded": 0}
    assert means(found["followed_by_a_hallucination"]) == {"transitions": 1, "other_words": 3 / 4}


def test_attention():
    shares, thinking = [0.4, 0.1, 0.2, 0.6], [True, True, False, False]
    one = traced("a| dog|,| cat", image_attention=shares, thinking=thinking, entropy=[0, 3, 0, 1])
    found = attention.analyze(dogs_are_false(one))
    assert means(found["by_section"]) == pytest.approx({"thinking": 0.25, "answer": 0.4})
    assert [*means(found["by_label"]).values()] == [0.1, 0.6, 0.1, None]
    assert [*means(found["by_step"]).values()] == shares


def test_divergence():
    texts = ["A dog.| A cat.| A dog.", "A cat.| A cat.| A cat.", "A dog.| A dog.| A dog."]
    columns = {"visual_entropy": [0.9, 0.1, 0.2], "thinking": [True, True, False]}
    rows = [traced(text, own, **columns) for own, text in enumerate(texts)]
    found = divergence.analyze(dogs_are_false(*rows), gamma=0.5)
    assert means(found["hallucination_rate"]) == {"divergent": 2 / 3, "normal": 3 / 6}
    expected = scipy.stats.pearsonr([0.5, 0, 1], [1, 0, 1]).statistic
    assert found["thinking_and_answer"]["correlation"] == pytest.approx(expected)
    assert len(divergence.draw(found).axes) == 3


def test_masks_take_the_tokens_that_they_name():
    chosen = masking.masks(np.array([5, 0, 1, 2, 3, 9, 8, 4, 6, 7]), 0.2, np.random.default_rng(0))
    assert [chosen[x].tolist() for x in ("none", "high_entropy", "low_entropy")] == [
        [],
        [5, 6],
        [1, 2],
    ]
    assert [chosen[x].tolist() for x in "12345"] == [[0], [3], [5], [6], [9]]


@pytest.mark.parametrize(
    ("text", "prefix"),
    [
        ("It| is| red|,| so|.| The| answer| is| A", " _ is red, so.".strip() + "\n\nAnswer:"),
        ("<think|>It| is| red|,| so|.</|think>|A", "<think>\n_ is red, so.\n</think>\n\nAnswer:"),
    ],
)
def test_masked_reasoning_is_followed_by_a_cue_and_no_answer(text, prefix):
    one = traced(text, entropy=-np.arange(text.count("|") + 1))
    found = masking._prefixes(one, 0.2, np.random.default_rng(0), Markers())
    assert found["high_entropy"] == prefix
    assert found["none"] == prefix.replace("_", "It")


def test_the_detector_finds_a_planted_threshold_as_scipy_does():
    rng = np.random.default_rng(0)
    false = rng.random((60, 20)) < 0.3
    values = rng.normal(np.where(false, 0.7, 0.5), 0.1)
    rows = [
        traced("|".join(np.where(own, "dog ", "cat ")), i, visual_entropy=x, entropy=rng.random(20))
        for i, (own, x) in enumerate(zip(false, values, strict=True))
    ]
    found = detector.calibrate(dogs_are_false(*rows))
    assert found["detects"]
    assert found["gamma"] == pytest.approx(0.6, abs=0.02)
    assert (
        found["tokens"]["visual_entropy"]["pseudo_r2"]
        > 0.3
        > 0.01
        > found["tokens"]["entropy"]["pseudo_r2"]
    )

    x, y = values.ravel(), false.ravel()
    best = scipy.optimize.minimize(
        lambda w: np.logaddexp(0, (w[0] * x + w[1]) * (1 - 2 * y)).sum(), [0, 0]
    )
    assert detector.fit(x, y) == pytest.approx(best.x, rel=1e-3)
    pairs = scipy.stats.mannwhitneyu(x[y], x[~y]).statistic
    assert detector.auroc(x, y) == pytest.approx(pairs / y.sum() / (~y).sum())


def test_spans_by_text_or_by_place_and_their_mistakes(tmp_path):
    one, path = traced("a| dog| and| a| cat"), tmp_path / "spans.csv"
    path.write_text("ID;Text;Start;End\n0;dog;;\n0.0;;12.0;15\n")
    (found,) = labels.labelled([one], labels.by_file(path, [one.row]))
    assert found.hallucinated.tolist() == (~found.grounded).tolist() == [0, 1, 0, 0, 1]
    for line, message in [("0,a", "stands 4 times"), ("9,dog", "no id 9")]:
        path.write_text(f"id,text\n{line}\n")
        with pytest.raises(lead_jax.InputError, match=message):
            labels.by_file(path, [one.row])


def test_every_command_on_a_run(model, tmp_path):
    data = write_lines(
        tmp_path / "a.jsonl", [{"question": f"{n}?", "answer": "A"} for n in range(6)]
    )
    options = ["--model", model.checkpoint.source.folder, "--dtype", "float32", "--samples", 2]
    options += ["--method", "visual-entropy", "--record", "all", "--max-new-tokens", 16]
    lead_jax_command("run", data, "--out", run := tmp_path / "run", *options)
    spans = write_lines(tmp_path / "spans.jsonl", [{"id": 0, "start": 0, "end": 1}])
    for kind in ("transitions", "masking", "attention", "efficiency", "divergence"):
        printed = json.loads(lead_jax_command("analyze", kind, run, "--spans", spans))
        assert printed == json.loads((run / f"analysis/{kind}.json").read_text())
        assert (run / f"analysis/{kind}.png").stat().st_size > 5000
    assert "--spans" in lead_jax_command("analyze", "attention", run, status=2)
    assert "more rows" in lead_jax_command(
        "calibrate", "visual-entropy", run, "--spans", spans, status=2
    )

    table, results = lead_jax.Run(run).table(), [*lead_jax.Run(run).results()]
    assert table["token"].to_pylist() == [x for line in results for x in line["token_ids"]]


def test_the_default_trace_is_under_32_bytes_a_token(model):
    trace = model.ask("Why?", method="visual-entropy+lead", max_new_tokens=2).trace
    assert sum(column.itemsize for column in trace.values()) < 32
