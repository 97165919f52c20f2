"""Tokens a pass and time, with drafts and without, on captions by SmolVLM."""

import argparse
import time
from pathlib import Path
from unittest import mock

from common import QUESTION, SMOLVLM, print_row, print_setup

import lead_jax
from lead_jax.engine.drafter import Drafter


def caption(
    model: lead_jax.Model, jobs: list[list[Path]], **options: object
) -> tuple[float, float, list]:
    """Tokens a pass, seconds of decoding, and the tokens. Each job learns its drafts anew."""
    seconds, answers = 0.0, []
    with mock.patch.object(Drafter, "record", autospec=True, side_effect=Drafter.record) as record:
        for images in jobs:
            requests = [lead_jax.Request(QUESTION, image) for image in images]
            list(model.generate(requests, **options | {"max_new_tokens": 1}))  # caches the prompts
            started = time.perf_counter()
            answers += [result.token_ids for result in model.generate(requests, **options)]
            seconds += time.perf_counter() - started
    tokens = sum(map(len, answers))
    saved = sum(call.args[2] - call.args[3] for call in record.call_args_list)
    return tokens / (tokens - saved), seconds, answers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, help="a folder of photographs")
    parser.add_argument("--count", type=int, default=32)
    parser.add_argument("--batches", type=int, nargs="*", default=[1, 4])
    parser.add_argument("--dtype", default="bfloat16")
    parser.add_argument("--method", default="plain")
    parser.add_argument("--temperature", type=float, default=0)
    args = parser.parse_args()
    print_setup()
    Drafter.pays = lambda *_: True  # on a CPU too

    images, model = (
        sorted(args.images.iterdir())[-args.count :],
        lead_jax.load(SMOLVLM, dtype=args.dtype),
    )
    options = {"method": args.method, "temperature": args.temperature}
    options |= {"max_image_tokens": 64, "max_new_tokens": 256}
    cases = {"lone requests": ([[image] for image in images[:8]], 1)}
    cases |= {f"a run, {size} at a time": ([images], size) for size in args.batches}
    print_row(("", "tokens a pass", "speed over no drafts", "equal answers"), header=True)
    for name, (jobs, size) in cases.items():
        found = []
        for draft in (False, True):
            caption(model, [images[:size]], **options, batch_size=size, draft=draft)  # compiles
            found.append(caption(model, jobs, **options, batch_size=size, draft=draft))
        (_, before, expected), (rate, after, answers) = found
        equal = sum(a == b for a, b in zip(answers, expected, strict=True))
        print_row((name, f"{rate:.2f}", f"{before / after:.2f}", f"{equal} of {len(answers)}"))


if __name__ == "__main__":
    main()
