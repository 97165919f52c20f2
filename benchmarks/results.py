"""Makes docs/results.md: the self-check and the best methods on two models, with controls."""

import functools
import time
from pathlib import Path

import jax
import numpy as np
from coco_study import (
    BEST_AT_CAPTIONS,
    BEST_AT_POPE,
    CAPTIONS,
    POPE,
    Study,
    arguments,
    table,
    write_page,
)
from common import SMOLVLM

import lead_jax
from lead_jax.evaluation.answers import read_answers
from lead_jax.evaluation.chair import Chair
from lead_jax.evaluation.comparing import interval
from lead_jax.runs.checks import CHECKS, read_checks
from lead_jax.runs.showing import markdown

LARGER = "HuggingFaceTB/SmolVLM-500M-Instruct"
ON_THE_LARGER = ["verified"]
OTHER_PROMPT = "Write a thorough description of this photo for someone who cannot see it."
TIMED_PHOTOGRAPHS, TILED_PHOTOGRAPHS = 16, 32
TILED = CAPTIONS | {"max_image_tokens": None}
OF_CAPTIONS = ("chair_s", "chair_i", "chair_i_once", "recall", "words", "distinct_words")


def auroc(support: np.ndarray, false: np.ndarray) -> float:
    """How often a false mention has less support than a true one."""
    return float(np.mean(np.sign(support[~false, None] - support[false]) + 1) / 2)


def self_check(study: Study) -> list[str]:
    """Of `plain`'s captions. Photographs are resampled whole."""
    run = study.run("captions", "plain", study.captions, CAPTIONS)
    if not (path := Path(run, CHECKS)).exists():
        lead_jax.check(run, study.model)
    checks = {str(row.id): row for row in read_checks(path)}
    chair = Chair(study.labels["synonyms"], study.labels["annotations"])
    found, mentions = [], 0
    for row in read_answers(run).rows:
        spans, own = checks[row.key[0]].spans, []
        for mention, is_false in chair.judged(row):
            over = [x.support for x in spans if x.start < mention.end and mention.start < x.end]
            own += [(min(over), is_false)] if over else []
            mentions += 1
        found.append(np.reshape(own, (-1, 2)))

    def pooled(indices) -> tuple[np.ndarray, np.ndarray]:
        support, false = np.concatenate([found[index] for index in indices]).T
        return support, false > 0

    draws = np.random.default_rng(0).integers(len(found), size=(2000, len(found)))
    low, high = interval(np.array([auroc(*pooled(draw)) for draw in draws]))
    support, false = pooled(range(len(found)))
    spans = [span for row in checks.values() for span in row.spans]
    words = sum(len(row.text.split()) for row in checks.values())
    shares = (
        len(support) / mentions,
        sum(len(span.text.split()) for span in spans) / words,
        np.mean(support[false] < 0.5),
        np.mean(support[~false] < 0.5),
        np.mean([span.support < 0.5 for span in spans]),
    )
    area = f"{auroc(support, false):.3f} ({low:.2f}, {high:.2f})"
    return [Path(study.name).name, area, *(f"{100 * share:.0f}" for share in shares)]


def encode_all(study: Study) -> dict:
    """Times the tower on a few photographs. The model keeps all embeddings for the later runs."""
    model, most = study.model, CAPTIONS["max_image_tokens"]

    def seconds_for(rows: list) -> float:
        prompts = (model.processor.questions.prefix([row["image"]], most) for row in rows)
        pictures, started = [prompt.pictures[0][0] for prompt in prompts], time.perf_counter()
        jax.block_until_ready(model._runners[0].encode(pictures))
        return time.perf_counter() - started

    seconds_for(study.captions)
    timed = study.tuning[:TIMED_PHOTOGRAPHS]
    return {"seconds": seconds_for(timed) * len(study.captions) / len(timed)}


def seconds(study: Study) -> list[str]:
    images = study.kept("images")["seconds"]
    runs = [study.kept(f"captions.{method}") for method in ("plain", "verified")]
    cold, warm = ([x["seconds"] - skips * x["compiling"] for x in runs] for skips in (0, 1))
    times = (f"{x:.0f} ({y:.0f})" for x, y in zip(warm, cold, strict=True))
    ratios = [(images + verified) / (images + plain) for plain, verified in (warm, cold)]
    return [Path(study.name).name, f"{images:.0f}", *times, "{:.2f} ({:.2f})".format(*ratios)]


def main() -> None:
    args = arguments(__doc__)
    small, large = (Study(name, args.coco, args.out) for name in (SMOLVLM, LARGER))

    for study in (small, large):
        study.kept("images", functools.partial(encode_all, study))

    def captions(study: Study, part: str, methods: list[str], rows: list, options=CAPTIONS) -> str:
        found = study.compared(part, methods, rows, options, perplexity=True, **study.labels)
        return table(found, (*OF_CAPTIONS, "perplexity"), controls=True)

    def pope(study: Study, methods: list[str]) -> str:
        found = study.compared("adversarial", methods, study.questions("adversarial"), POPE)
        return table(found, ("f1", "accuracy", "yes_share"), controls=True)

    heading = ["model", "AUROC", "mentions found %", "words marked %"]
    heading += [f"{x} below 0.5 %" for x in ("false mentions", "true mentions", "all spans")]
    parts = ["model", "images", "plain", "verified", "ratio, with the images"]
    write_page(
        "results",
        check=markdown([heading, self_check(small), self_check(large)]),
        small=captions(small, "captions", BEST_AT_CAPTIONS, small.captions),
        large=captions(large, "captions", ON_THE_LARGER, large.captions),
        with_prompt=captions(small, "fresh_prompt", ["verified"], small.asked(OTHER_PROMPT)),
        tiled=captions(small, "tiled", ["verified"], small.captions[:TILED_PHOTOGRAPHS], TILED),
        tiled_photographs=TILED_PHOTOGRAPHS,
        pope=pope(small, BEST_AT_POPE),
        large_pope=pope(large, ["grounded"]),
        seconds=markdown([parts, seconds(small), seconds(large)]),
        photographs=len(small.captions),
        questions=len(small.questions("adversarial")),
        prompt=OTHER_PROMPT,
    )


if __name__ == "__main__":
    main()
