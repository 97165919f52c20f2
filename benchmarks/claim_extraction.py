"""Measure claim extraction on files of captions: recall of CHAIR's mentions, and precision.

    python benchmarks/claim_extraction.py FILE... --synonyms synonyms.txt --sample spans.jsonl

Precision needs labels. `--sample` writes random spans to a file that does not exist yet. Set each
row's `is_object` to true or false, and run the same command again to count them.
"""

import argparse
import json
import random
from pathlib import Path

from lead_jax.claims.finding import Claim, find_claims
from lead_jax.evaluation.objects import Objects

CONTEXT_LENGTH = 40  # characters on each side of a sampled span

type ParsedCaption = tuple[str, list[Claim]]


def read_jsonl(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def read_captions(path: Path, is_held_out: bool) -> list[str]:
    """Return the `caption` or `text` of each row, or of every third row from the ninth on."""
    rows = read_jsonl(path)
    return [row.get("caption") or row["text"] for row in (rows[8::3] if is_held_out else rows)]


def print_recall(captions: list[ParsedCaption], objects: Objects) -> None:
    is_found = [
        any(claim.start < mention.end and mention.start < claim.end for claim in claims)
        for text, claims in captions
        for mention in objects.mentions(text)
    ]
    print(f"CHAIR's mentions in a span: {sum(is_found)} of {len(is_found)}")


def write_sample(captions: list[ParsedCaption], path: Path, span_count: int, seed: int) -> None:
    rows = [
        {
            "before": text[max(claim.start - CONTEXT_LENGTH, 0) : claim.start],
            "span": text[claim.start : claim.end],
            "after": text[claim.end : claim.end + CONTEXT_LENGTH],
            "is_object": None,
        }
        for text, claims in captions
        for claim in claims
    ]
    sample = random.Random(seed).sample(rows, min(span_count, len(rows)))
    path.write_text("".join(f"{json.dumps(row)}\n" for row in sample), encoding="utf-8")


def print_precision(path: Path) -> None:
    labels = [row["is_object"] for row in read_jsonl(path)]
    print(
        f"{path}: {labels.count(True)} spans name a physical object, {labels.count(False)} do not,"
        f" and {labels.count(None)} are unlabelled"
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("files", type=Path, nargs="+", help="JSON lines with `caption` or `text`")
    parser.add_argument("--synonyms", type=Path, required=True, help="CHAIR's table of synonyms")
    parser.add_argument("--held-out", action="store_true", help="every third row, from the ninth")
    parser.add_argument("--sample", type=Path, help="the file of spans to label")
    parser.add_argument("--span-count", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    texts = [text for path in args.files for text in read_captions(path, args.held_out)]
    captions = [(text, find_claims(text)) for text in texts]
    print(f"{len(captions)} captions, {sum(len(claims) for _, claims in captions)} spans")
    print_recall(captions, Objects(args.synonyms))
    if args.sample:
        if not args.sample.exists():
            write_sample(captions, args.sample, args.span_count, args.seed)
        print_precision(args.sample)


if __name__ == "__main__":
    main()
