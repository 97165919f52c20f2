"""How far int8 moves SmolVLM's next-token distribution from bfloat16's, along the same captions."""

import argparse
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from common import SMOLVLM, print_row

import lead_jax

TOKENS = 64


class Info(NamedTuple):
    log_p: jax.Array


class Follow(lead_jax.Method):
    """Feeds given tokens, and records the distribution before each."""

    tokens: Any

    def init(self, vocab: lead_jax.Vocabulary, prefill: Any = None) -> jax.Array:
        return jnp.int32(0)

    def step(self, state: Any, vocab: Any, logits: Any, token: Any) -> tuple[Any, lead_jax.Output]:
        token = self.tokens[state]
        return state + 1, lead_jax.Output(
            token, vocab.embed(token), Info(jax.nn.log_softmax(logits))
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", nargs="+", type=Path)
    requests = [
        {"question": "Describe this image.", "image": x} for x in parser.parse_args().images
    ]
    options = {"greedy": True, "max_image_tokens": 64, "max_new_tokens": TOKENS, "batch_size": 16}
    model = lead_jax.load(SMOLVLM)
    for request, result in zip(
        requests, list(model.generate(requests, method="plain", **options)), strict=True
    ):
        request["method"] = Follow(tokens=np.resize(np.int32(result.token_ids), TOKENS))

    def log_p(model: lead_jax.Model) -> np.ndarray:
        return np.concatenate([r.trace["log_p"] for r in model.generate(requests, **options)])

    base = log_p(model)
    print(f"{len(base):,} steps, of mean entropy {lead_jax.entropy(base).mean():.2f} nats\n")
    header = ("against bfloat16", "KL, nats", "top-1 agreement", "entropy shift", "its mean size")
    print_row(header, header=True)
    for name, other in (("int8", {"quantize": "int8"}), ("float32", {"dtype": "float32"})):
        found = log_p(lead_jax.load(SMOLVLM, **other))
        kl = (np.exp(base) * (base - found)).sum(axis=1).mean()
        agreement = (base.argmax(axis=1) == found.argmax(axis=1)).mean()
        shift = np.asarray(lead_jax.entropy(found) - lead_jax.entropy(base))
        cells = (
            f"{kl:.5f}",
            f"{agreement:.1%}",
            f"{shift.mean():+.4f}",
            f"{abs(shift).mean():.4f}",
        )
        print_row((name, *cells))


if __name__ == "__main__":
    main()
