"""Real models' shapes, as checkpoints with no weights and a made-up tokenizer of the real size."""

import copy
import itertools
import json
from pathlib import Path
from typing import Any

import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

# Logits of this spread have entropies of a few nats that rise and fall, so LEAD switches.
LOGIT_SPREAD = 6
TOKENS = 151_643  # before the special ones
SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
SPECIAL += ["<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>", "<image>"]
TEMPLATE = (
    "{% set content = messages[0].content %}"
    "{% for part in ([{'type': 'text', 'text': content}] if content is string else content) %}"
    "{{ part.text if part.type == 'text' else '<|vision_start|><|image_pad|><|vision_end|>' }}"
    "{% endfor %}"
)


def _text(
    vocabulary: int, width: int, inner: int, heads: int, kv_heads: int, depth: int = 4
) -> dict:
    names = "vocab_size", "hidden_size", "intermediate_size", "num_attention_heads"
    sizes = dict(zip(names, (vocabulary, width, inner, heads), strict=True))
    return sizes | {"num_key_value_heads": kv_heads, "num_hidden_layers": depth}


# One model of each further family, at its own widths. The large ones are cut to four text blocks.
FAMILIES = {
    "SmolVLM2-256M": {
        "model_type": "smolvlm",
        "text_config": {"model_type": "llama", **_text(49_280, 576, 1536, 9, 3, depth=30)},
        "vision_config": {
            "hidden_size": 768,
            "num_attention_heads": 12,
            "image_size": 512,
            "patch_size": 16,
        },
        "scale_factor": 4,
    },
    "Llama-3.1-8B": {"model_type": "llama", **_text(128_256, 4096, 14_336, 32, 8)},
    "Qwen2.5-7B": {"model_type": "qwen2", **_text(152_064, 3584, 18_944, 28, 4)},
    "Qwen3-8B": {"model_type": "qwen3", **_text(151_936, 4096, 12_288, 32, 8)},
    "LLaVA-1.5-7B": {
        "model_type": "llava",
        "text_config": {"model_type": "llama", **_text(32_064, 4096, 11_008, 32, 32)},
    },
    "Qwen3.5-9B": {
        "model_type": "qwen3_5",
        "text_config": _text(248_320, 4096, 12_288, 16, 4),
        "vision_config": {"out_hidden_size": 4096},
    },
}
PREPROCESSING = {"max_pixels": 12_845_056}
PREPROCESSING_OF = {
    "SmolVLM2-256M": {"max_image_size": {"longest_edge": 512}},
    "LLaVA-1.5-7B": {"size": {"shortest_edge": 336}, "crop_size": 336},
}


def count_ordinary_tokens(vocab_size: int) -> int:
    """Return the id of the first special token."""
    return min(TOKENS, vocab_size - len(SPECIAL))


def config_of(size: str) -> Any:
    """`7b` is Qwen2.5-VL-7B, `2b` is Qwen2-VL-2B, and `tiny` is for trying the benchmark out."""
    if size in FAMILIES:
        return transformers.AutoConfig.for_model(**copy.deepcopy(FAMILIES[size]))
    vocabulary, width, inner, depth, heads, kv_heads = {
        "7b": (152_064, 3584, 18_944, 28, 28, 4),
        "2b": (151_936, 1536, 8960, 28, 12, 2),
        "tiny": (1024, 128, 128, 2, 1, 1),
    }[size]
    special = count_ordinary_tokens(vocabulary)
    settings = {
        "text_config": {
            "vocab_size": vocabulary,
            "hidden_size": width,
            "intermediate_size": inner,
            "num_hidden_layers": depth,
            "num_attention_heads": heads,
            "num_key_value_heads": kv_heads,
            "rms_norm_eps": 1e-6,
            "bos_token_id": special,
            "eos_token_id": special + 2,
        },
        "vision_start_token_id": special + 3,
        "vision_end_token_id": special + 4,
        "image_token_id": special + 5,
        "video_token_id": special + 6,
    }
    if size == "7b":
        vision = {"hidden_size": 1280, "out_hidden_size": width}
        return transformers.Qwen2_5_VLConfig(vision_config=vision, **settings)
    vision = {"hidden_size": width} | ({"depth": 1, "embed_dim": 128} if size == "tiny" else {})
    return transformers.Qwen2VLConfig(vision_config=vision, **settings)


def write_description(folder: Path, size: str) -> None:
    """Every file of a checkpoint but its weights. A text takes one token for each byte."""
    (config := config_of(size)).save_pretrained(folder)
    preprocessing = PREPROCESSING_OF.get(size, PREPROCESSING)
    (folder / "preprocessor_config.json").write_text(json.dumps(preprocessing))
    tokens = count_ordinary_tokens(config.get_text_config().vocab_size)
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    words = map("".join, itertools.product("abcdefghijklmnopqrstuvwxyz", repeat=4))
    pieces = itertools.islice(itertools.chain(alphabet, words), tokens)
    backend = Tokenizer(models.BPE({piece: i for i, piece in enumerate(pieces)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(SPECIAL)
    tokenizer = transformers.TokenizersBackend(tokenizer_object=backend, chat_template=TEMPLATE)
    tokenizer.save_pretrained(folder)
