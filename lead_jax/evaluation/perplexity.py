"""GPT-2's perplexity of a text: a check that a method has not bought its score with fluency."""

import functools
from typing import Any

from lead_jax.core.errors import InputError

MODEL = "openai-community/gpt2"


@functools.cache
def _loaded() -> tuple[Any, Any]:
    try:
        import torch  # noqa: F401
    except ImportError:
        raise InputError("perplexity needs lead_jax's `perplexity` extra") from None
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, use_safetensors=True)
    return transformers.AutoTokenizer.from_pretrained(MODEL), model.eval().requires_grad_(False)


@functools.lru_cache(4096)  # a comparison scores its first run once for every other
def surprise(text: str) -> tuple[float, int]:
    """The sum of -ln p over the text's tokens, and their number. Long texts go in pieces."""
    tokenizer, model = _loaded()
    import torch

    tokens, total = tokenizer.encode(text.strip(), verbose=False), 0.0
    room = model.config.n_positions - 1
    for start in range(0, len(tokens), room):
        piece = torch.tensor([[tokenizer.bos_token_id, *tokens[start : start + room]]])
        logits = model(piece, use_cache=False).logits[0, :-1]
        total += torch.nn.functional.cross_entropy(logits, piece[0, 1:], reduction="sum").item()
    return total, len(tokens)
