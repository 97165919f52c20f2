"""One question about one tiled picture on SmolVLM, against transformers' `generate`."""

import json
import statistics
import tempfile
from pathlib import Path

from common import (
    LEAD_JAX,
    PEER,
    QUESTION,
    SMOLVLM,
    TOKENS,
    photo_parser,
    print_row,
    print_setup,
    timed,
    write_rows,
)

import lead_jax

METHODS = ("plain", "lead", "visual-entropy+lead")


def main() -> None:
    args = photo_parser(__doc__, repeats=9).parse_args()
    print_setup()

    common = ("--model", SMOLVLM, "--max-new-tokens", TOKENS)
    peer_speeds: dict[str, list[float]] = {"bfloat16": [], "float32": []}
    peer_waits = []
    with tempfile.TemporaryDirectory() as scratch:
        data = write_rows(
            Path(scratch, "a.jsonl"), [{"image": str(args.image), "question": QUESTION}]
        )
        for dtype in [*peer_speeds] * 3:
            run = timed(*PEER, data, *common, "--dtype", dtype)
            times = json.loads(run.output.splitlines()[-1])
            peer_speeds[dtype].append(times["tokens_per_second"])
            peer_waits.append(times["first_token_at"] - run.started)
        ask = (*LEAD_JAX, "ask", QUESTION, "--image", args.image, "--greedy", *common)
        ask += "--method", "lead"
        cold, warm = (timed(*ask, cache=Path(scratch, "programs")).first_output for _ in range(2))
        caption = "--model", SMOLVLM, "--max-new-tokens", 256
        whole = {
            f"transformers, {dtype}": (*PEER, data, *caption, "--no-tiling", "--dtype", dtype)
            for dtype in peer_speeds
        }
        whole["lead-jax ask"] = (*ask, *caption, "--max-image-tokens", 64)
        rounds = [
            [timed(*x, cache=Path(scratch, "programs")).seconds for x in whole.values()]
            for _ in range(3)
        ]

    model = lead_jax.load(SMOLVLM)
    speeds: dict[str, list[float]] = {method: [] for method in METHODS}
    for _ in range(args.repeats):  # in turn, so that a slow spell falls on all alike
        for method in METHODS:
            result = model.ask(
                QUESTION, args.image, method=method, greedy=True, max_new_tokens=TOKENS
            )
            speeds[method].append(result.tokens_per_second)

    print_row(("decoding", "tokens/s", "over transformers", "step time over plain"), header=True)
    peer = {dtype: statistics.median(values) for dtype, values in peer_speeds.items()}
    for dtype, speed in peer.items():
        print_row((f"transformers, {dtype}", f"{speed:.1f}", "", ""))
    for method, values in speeds.items():
        speed = statistics.median(values)
        cost = statistics.median(a / b for a, b in zip(speeds["plain"], values, strict=True)) - 1
        print_row((method, f"{speed:.1f}", f"{speed / max(peer.values()):.2f}", f"{cost:+.1%}"))
    print()
    print_row(("whole command", "seconds to the first token"), header=True)
    print_row(("transformers, its best run", f"{min(peer_waits):.1f}"))
    print_row(("lead-jax ask, compiling", f"{cold:.1f}"))
    print_row(("lead-jax ask, again", f"{warm:.1f}"))
    print()
    print_row(("a caption of up to 256 tokens, 64 image tokens", "seconds, first", "best"), True)
    for name, seconds in zip(whole, zip(*rounds, strict=True), strict=True):
        print_row((name, f"{seconds[0]:.1f}", f"{min(seconds):.1f}"))


if __name__ == "__main__":
    main()
