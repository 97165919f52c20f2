"""Whole `lead-jax run` commands on SmolVLM, against a transformers script at fixed batch sizes."""

import argparse
import itertools
import json
import tempfile
from pathlib import Path

from common import (
    LEAD_JAX,
    PEER,
    SMOLVLM,
    Timed,
    add_peer_dtype,
    print_row,
    print_setup,
    timed,
    write_rows,
)

PARTS = ("pope", "captions", "scaling")
_RUNS = itertools.count()


def run(data: Path, *options: object) -> Timed:
    out, programs = data.with_name(f"run-{next(_RUNS)}"), data.with_name(f"{data.stem}-programs")
    command = (*LEAD_JAX, "run", data, "--out", out, "--model", SMOLVLM, "--greedy", *options)
    command += "--method", "lead"
    return timed(*command, cache=programs)


def compare(data: Path, batches: list[int], tokens: int, tiled: bool, peer_dtype: str) -> None:
    budget = ("--max-new-tokens", tokens)
    cold, warm = (
        run(data, *budget, *[] if tiled else ["--max-image-tokens", 64]) for _ in range(2)
    )
    print_row(
        (data.stem, "seconds", "over lead-jax, compiling", "over lead-jax, again"), header=True
    )
    print_row(("lead-jax run, compiling", f"{cold.seconds:.1f}", "", ""))
    print_row(("lead-jax run, again", f"{warm.seconds:.1f}", "", ""))
    for batch in batches:
        options = (
            "--dtype",
            peer_dtype,
            "--batch-size",
            batch,
            *([] if tiled else ["--no-tiling"]),
        )
        seconds = timed(*PEER, data, "--model", SMOLVLM, *budget, *options).seconds
        ratios = (f"{seconds / ours.seconds:.2f}" for ours in (cold, warm))
        print_row((f"transformers, batch {batch}", f"{seconds:.1f}", *ratios))
    print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pope", type=Path, help="a file of POPE's questions")
    parser.add_argument("images", type=Path, help="the folder of its images")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--questions", type=int, default=60, help="six for each image")
    parser.add_argument("--pope-batches", nargs="*", type=int, default=[1, 6])
    parser.add_argument("--caption-batches", nargs="*", type=int, default=[1, 32, 64])
    add_peer_dtype(parser)
    args = parser.parse_args()
    print_setup()

    images = args.images.resolve()
    pope = [
        {"image": str(images / row["image"]), "question": row["text"]}
        for row in map(json.loads, args.pope.read_text().splitlines())
    ]
    captions = [
        {"image": str(image), "question": "Please describe this image in detail."}
        for image in sorted(images.iterdir())[:64]
    ]
    with tempfile.TemporaryDirectory() as scratch:
        if "pope" in args.parts:
            data = write_rows(Path(scratch, "pope.jsonl"), pope[: args.questions])
            compare(data, args.pope_batches, tokens=16, tiled=True, peer_dtype=args.peer_dtype)
        if "captions" in args.parts:
            data = write_rows(Path(scratch, "captions.jsonl"), captions)
            compare(data, args.caption_batches, tokens=256, tiled=False, peer_dtype=args.peer_dtype)
        if "scaling" in args.parts:
            data = write_rows(Path(scratch, "scaling.jsonl"), pope)
            options = ("--max-image-tokens", 64, "--max-new-tokens", 16)
            run(data, "--limit", 84, *options)  # compiles
            print_row(("rows", "seconds", "peak MB"), header=True)
            for rows in (84, 840):
                done = run(data, "--limit", rows, *options)
                print_row((rows, f"{done.seconds:.1f}", f"{done.megabytes:,.0f}"))


if __name__ == "__main__":
    main()
