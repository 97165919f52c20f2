"""The alternative: a plain transformers script that answers a file of questions, greedily.

It prints one JSON line for each answer, and a last one with its times.
"""

import argparse
import json
import time
from pathlib import Path

import torch
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor


class Clock:
    """A streamer that notes when each token comes. Its first call carries the prompt."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def put(self, _: object) -> None:
        self.times.append(time.time())

    def end(self) -> None:
        pass


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="JSON lines with image and question")
    parser.add_argument("--model", required=True)
    parser.add_argument("--dtype", default="bfloat16")
    parser.add_argument("--batch-size", type=int, default=1)
    parser.add_argument("--max-new-tokens", type=int, default=256)
    parser.add_argument("--no-tiling", action="store_true")
    args = parser.parse_args()

    processor = AutoProcessor.from_pretrained(args.model, do_image_splitting=not args.no_tiling)
    processor.tokenizer.padding_side = "left"
    model = AutoModelForImageTextToText.from_pretrained(
        args.model, dtype=getattr(torch, args.dtype)
    )
    model.to("cuda" if torch.cuda.is_available() else "cpu")
    rows = [json.loads(line) for line in args.data.read_text().splitlines()]
    clock = Clock()
    for start in range(0, len(rows), args.batch_size):
        batch = rows[start : start + args.batch_size]
        parts = [[{"type": "image"}, {"type": "text", "text": row["question"]}] for row in batch]
        texts = processor.apply_chat_template(
            [[{"role": "user", "content": content}] for content in parts],
            add_generation_prompt=True,
        )
        images = [[Image.open(row["image"]).convert("RGB")] for row in batch]
        inputs = processor(text=texts, images=images, padding=True, return_tensors="pt")
        inputs = inputs.to(model.device)
        out = model.generate(**inputs, max_new_tokens=args.max_new_tokens, streamer=clock)
        for text in processor.batch_decode(
            out[:, inputs.input_ids.shape[1] :], skip_special_tokens=True
        ):
            print(json.dumps({"model_answer": text}))
    first, *later = clock.times[1:]
    print(
        json.dumps({"first_token_at": first, "tokens_per_second": len(later) / (later[-1] - first)})
    )


if __name__ == "__main__":
    main()
