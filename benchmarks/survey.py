"""Makes docs/survey.md: the other methods on CHAIR and POPE, and the cost of every step."""

from coco_study import (
    BEST_AT_CAPTIONS,
    BEST_AT_POPE,
    CAPTIONS,
    FLEXAC_PAIRS,
    POPE,
    Study,
    arguments,
    table,
    write_page,
)
from common import SMOLVLM
from method_costs import STEPWISE, step_costs

import lead_jax
from lead_jax.runs.showing import markdown

CHAINS = [f"{x}+visual-entropy" for x in ("vcd", "dola", "memvr", "flexac")]
NAMES = [x for x in STEPWISE if x not in ("auto", "plain")]  # on this model, auto is plain
NAMES += ["visual-entropy+lead", *CHAINS]
OTHER_PROMPTS = {
    "prompt": "What do you see in this picture? Tell me about everything in it.",
    "fresh_prompt": "Write a thorough description of this photo for someone who cannot see it.",
}
MORE_IMAGE_TOKENS, TILED_PHOTOGRAPHS = 320, 64
OF_CAPTIONS = ("chair_s", "chair_i", "recall", "words", "distinct_words", "looping")
OF_QUESTIONS = ("f1", "accuracy", "yes_share", "answered")


def main() -> None:
    args = arguments(__doc__)
    study = Study(SMOLVLM, args.coco, args.out)

    def grounded(part: str, rows: list, options: dict = CAPTIONS) -> str:
        found = study.compared(part, ["grounded"], rows, options, perplexity=True, **study.labels)
        return table(found, (*OF_CAPTIONS, "perplexity"))

    def pope(split: str, methods: list[str]) -> str:
        return table(study.compared(split, methods, study.questions(split), POPE), OF_QUESTIONS)

    def costs() -> dict:
        methods = {name: study.options(name) for name in NAMES}
        return step_costs(lead_jax.load(SMOLVLM), study.captions[0]["image"], methods, 3)

    others = [name for name in NAMES if name not in BEST_AT_CAPTIONS]
    captions = study.compared("captions", others, study.captions, CAPTIONS, **study.labels)
    tiled = {**CAPTIONS, "max_image_tokens": MORE_IMAGE_TOKENS}
    timed = ([name, f"{cost:.2f}"] for name, cost in study.kept("costs", costs).items())
    write_page(
        "survey",
        captions=table(captions, OF_CAPTIONS),
        pope=pope("adversarial", [name for name in NAMES if name not in BEST_AT_POPE]),
        **{split: pope(split, ["grounded"]) for split in ("random", "popular")},
        **{f"with_{x}": grounded(x, study.asked(y)) for x, y in OTHER_PROMPTS.items()},
        more_tokens=grounded("more_tokens", study.captions[:TILED_PHOTOGRAPHS], tiled),
        costs=markdown([["method", "step time over plain"], *timed]),
        pairs=FLEXAC_PAIRS,
        tokens=MORE_IMAGE_TOKENS,
        tiled=TILED_PHOTOGRAPHS,
        **OTHER_PROMPTS,
    )


if __name__ == "__main__":
    main()
