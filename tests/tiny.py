"""Small checkpoints with random weights, saved by transformers, and pictures to show them."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

from lead_jax import InputError
from lead_jax.checkpoints_convert.source import Source

SHARED = Path(__file__).parents[2] / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="needs ../shared")

QWEN_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
QWEN_TOKENS += ["<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"]
IDEFICS_TOKENS = ["<|endoftext|>", "<|im_start|>", "<end_of_utterance>", "<global-img>"]
IDEFICS_TOKENS += ["<fake_token_around_image>", "<image>"]
IDEFICS_TOKENS += [f"<row_{row}_col_{column}>" for row in (1, 2, 3) for column in (1, 2, 3)]
TEXT_ONLY, TILED = ("llama", "qwen2", "qwen3", "qwen3_5_text"), ("idefics3", "smolvlm")
TEXT = {
    "vocab_size": 288,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 2048,
    "bos_token_id": None,
    "eos_token_id": 258,
    "pad_token_id": None,
}


def template(image, end):
    """Without an image token, a turn's content is one string."""
    parts = "{% for x in turn.content %}{{ x.text if x.type == 'text' else 'IMAGE' }}{% endfor %}"
    content = parts.replace("IMAGE", image) if image else "{{ turn.content + '' }}"
    return (
        "{% for turn in messages %}<|im_start|>{{ turn.role }}\n" + content + end + "\n{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    )


def qwen_config(config_class, vision, text=(), sections=(2, 3, 3), **more):
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": list(sections)}
    return config_class(
        text_config={**TEXT, "rope_parameters": rope, **dict(text)},
        vision_config={"num_heads": 2, **vision},
        vision_start_token_id=259,
        vision_end_token_id=260,
        image_token_id=261,
        video_token_id=262,
        **more,
    )


def config_of(family, **more):
    if family == "qwen2_vl":
        vision = {"depth": 2, "embed_dim": 32, "hidden_size": 64, "mlp_ratio": 2}
        return qwen_config(transformers.Qwen2VLConfig, vision, **more)
    if family == "qwen2_5_vl":
        vision = {"depth": 3, "hidden_size": 32, "out_hidden_size": 64, "intermediate_size": 42}
        vision["fullatt_block_indexes"] = [1]
        return qwen_config(transformers.Qwen2_5_VLConfig, vision, **more)
    if family == "qwen3_vl":
        vision = {"depth": 3, "hidden_size": 32, "out_hidden_size": 64, "intermediate_size": 42}
        vision |= {"patch_size": 14, "num_position_embeddings": 36}
        vision["deepstack_visual_indexes"] = [0, 2]
        text = {"head_dim": 24, "num_hidden_layers": 3, **more.pop("text", {})}
        return qwen_config(transformers.Qwen3VLConfig, vision, text, (6, 3, 3), **more)
    if family == "qwen3_5":
        vision = {"depth": 1, "hidden_size": 32, "out_hidden_size": 64, "intermediate_size": 42}
        vision |= {"patch_size": 14, "num_position_embeddings": 36}
        text = {"head_dim": 32, "num_hidden_layers": 3, **more.pop("text", {})}
        text["layer_types"] = ["linear_attention", "full_attention", "linear_attention"]
        text |= {"linear_num_key_heads": 2, "linear_num_value_heads": 4}
        text |= {"linear_key_head_dim": 8, "linear_value_head_dim": 12}
        return qwen_config(transformers.Qwen3_5Config, vision, text, (2, 1, 1), **more)
    if family == "qwen3_5_text":
        return config_of("qwen3_5", **more).text_config
    if family in TEXT_ONLY:
        rope = {"rope_type": "llama3", "rope_theta": 100.0, "original_max_position_embeddings": 64}
        rope |= {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
        own = {"llama": {"rope_parameters": rope}, "qwen3": {"head_dim": 24}}.get(family, {})
        return transformers.AutoConfig.for_model(family, **TEXT, **own, **more)

    vision = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
    vision |= {"num_attention_heads": 2, "image_size": tile_of(family), "patch_size": 8}
    text = {**TEXT, "model_type": "llama", **more.pop("text", {})}
    if family == "llava":
        vision |= {"model_type": "clip_vision_model", "num_hidden_layers": 3}
        return transformers.LlavaConfig(
            vision_config=vision, text_config=text, image_token_index=261, **more
        )
    return transformers.AutoConfig.for_model(
        family,
        text_config=text,
        vision_config=vision,
        scale_factor=2,
        image_token_id=261,
        pad_token_id=None,
        **more,
    )


def tile_of(family):
    """As in SmolVLM2-2.2B, this one's patches leave a few pixels over."""
    return 68 if family == "smolvlm" else 64


def randomise(model, seed=0):
    """Weights large enough that a wrong position or mask shows in the logits."""
    generator = torch.Generator().manual_seed(seed)

    def is_less_one(name):
        return type(model.get_submodule(name.rpartition(".")[0])).__name__ == "Qwen3_5RMSNorm"

    for name, weight in model.named_parameters():
        noise = torch.randn(weight.shape, generator=generator)
        if weight.ndim > 1:
            weight.data = noise * (1 if "embed_tokens" in name else 1.3 * weight[0].numel() ** -0.5)
        elif name.endswith("A_log"):  # a memory that lasts over several blocks of the cache
            weight.data = noise - 4
        else:
            weight.data = 0.2 * noise + (name.endswith("weight") and not is_less_one(name))
    # With nothing in common, a mixture of embeddings is near zero and latent steps are chaotic.
    table = model.get_input_embeddings().weight
    table.data = table.data + table.data[0]
    return model.eval()


def auto_class(config):
    is_text = config.model_type in TEXT_ONLY
    return (
        transformers.AutoModelForCausalLM if is_text else transformers.AutoModelForImageTextToText
    )


def save(folder, family, **config):
    """Writes a whole checkpoint and returns its transformers model."""
    config = config_of(family, **config)
    model = randomise(auto_class(config).from_config(config))
    model.lm_head.weight.data[261] = 0  # transformers cannot read back a generated image token
    model.save_pretrained(folder)
    (sentencepiece() if family == "llava" else byte_level(family)).save_pretrained(folder)

    pixels, tile = {"min_pixels": 56 * 56, "max_pixels": 400 * 400}, tile_of(family)
    if family in TILED:
        pixels = {"size": {"longest_edge": 3 * tile}, "max_image_size": {"longest_edge": tile}}
    elif family == "llava":
        pixels = {"size": {"shortest_edge": tile}, "crop_size": {"height": tile, "width": tile}}
    if family not in TEXT_ONLY:
        (folder / "preprocessor_config.json").write_text(json.dumps(pixels))
    return model


def byte_level(family):
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(models.BPE({byte: i for i, byte in enumerate(alphabet)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    special = IDEFICS_TOKENS if family in TILED else QWEN_TOKENS
    backend.add_special_tokens(special[:3] if family == "llama" else special)
    tokenizer = transformers.TokenizersBackend(tokenizer_object=backend, eos_token=special[2])
    image = "<image>" if family in TILED else "<|vision_start|><|image_pad|><|vision_end|>"
    tokenizer.chat_template = template(None if family in TEXT_ONLY else image, special[2])
    return tokenizer


def sentencepiece():
    """Like LLaVA's, it puts a start token and a space before a prompt."""
    pieces = [*(f"<0x{byte:02X}>" for byte in range(256)), "<unk>", "<s>", "</s>", "▁", "▁▁"]
    ids = {piece: i for i, piece in enumerate(pieces)}
    backend = Tokenizer(models.BPE(ids, [("▁", "▁")], byte_fallback=True))
    backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    backend.post_processor = processors.TemplateProcessing("<s> $A", None, [("<s>", 257)])
    backend.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback()])
    backend.add_special_tokens(["<s>", "</s>", "<image>"])
    tokenizer = transformers.TokenizersBackend(
        tokenizer_object=backend, bos_token="<s>", eos_token="</s>"
    )
    tokenizer.chat_template = template("<image>", "</s>").replace("<|im_start|>", "")
    return tokenizer


def shown(family, images):
    return [] if family in TEXT_ONLY else images


def real_weights(name):
    """A small model's folder, from the hub."""
    try:
        return Source(name).weight_files()[0].parent
    except InputError as error:
        pytest.skip(str(error))


def edit_json(path, **changes):
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))


def picture(height, width, seed=0):
    rng = np.random.default_rng([height, width, seed])
    coarse = Image.fromarray(rng.integers(0, 256, (8, 8, 3), np.uint8))
    noise = rng.integers(0, 40, (height, width, 3), np.uint8)
    return Image.fromarray(np.asarray(coarse.resize((width, height))) // 2 + noise)
