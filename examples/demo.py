"""LEAD's mode switches and the self-check, on one image: `python examples/demo.py IMAGE`."""

import itertools
import sys

import lead_jax

QUESTION = "Describe the house."
TEXTS = ("The sun shines above a house.", "A dog sleeps beside the house.")
IMAGE_OPTIONS = {"images": sys.argv[1], "max_image_tokens": 64}  # one tile


def format_modes(result: lead_jax.Result) -> str:
    """Return the answer with each run of latent steps in brackets."""
    steps = zip(result.token_ids, result.trace["latent"], strict=True)
    pieces = []
    for is_latent, run in itertools.groupby(steps, key=lambda step: step[1]):
        text = result.spell(token for token, _ in run).decode(errors="replace")
        pieces.append(f"[{text}]" if is_latent else text)
    return "".join(pieces).strip()


model = lead_jax.load("HuggingFaceTB/SmolVLM-256M-Instruct", dtype="float32")

# LEAD's defaults suit long reasoning. These suit a short caption by a model that does not think.
method = lead_jax.Lead(window=8, enter_above=3, max_switches=None, anchor_weight=0)
result = model.ask(QUESTION, method=method, greedy=True, max_new_tokens=48, **IMAGE_OPTIONS)
print(f"LEAD switched mode {result.counts['switched']} times.", end=" ")
print("After each token in brackets, the model was fed a mixture of embeddings:\n")
print(format_modes(result))

print("\nThe self-check gives each object a support from 0 to 1:\n")
for text in TEXTS:
    spans = model.check(text, **IMAGE_OPTIONS)
    supports = ", ".join(f"{span.label} {span.support:.2f}" for span in spans)
    print(f"{spans.status}: {text} ({supports})")
