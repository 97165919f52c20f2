"""Llama, Qwen2 and Qwen3, which have no vision tower."""

from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np
from PIL import Image

from lead_jax.core.errors import InputError, unknown
from lead_jax.models.backbone import Backbone
from lead_jax.models.config import DecoderConfig

_DECODERS: Mapping[str, Mapping[str, bool]] = {
    "llama": {},
    "qwen2": {"qkv_bias": True},
    "qwen3": {"qk_norm": True},
}
NO_IMAGES = "this model reads only text, and the request has an image"


def text_decoder(text: Any) -> DecoderConfig:
    """From a text model's config, whether it stands alone or beside a tower."""
    if text.model_type not in _DECODERS:
        raise unknown("text decoder", text.model_type, _DECODERS)
    return DecoderConfig.from_transformers(text, **_DECODERS[text.model_type])


class TextOnly(Backbone):
    reads_images = False
    end_tokens = ("<|im_end|>", "<|endoftext|>", "<|eot_id|>")

    def __init__(self, config: Any, preprocessing: Mapping[str, Any]) -> None:
        self.decoder, self.tower = text_decoder(config), None

    def prepare(self, image: Image.Image, max_tokens: int | None) -> NoReturn:
        raise InputError(NO_IMAGES)

    def example_tile(self) -> tuple[np.ndarray, None]:
        return np.zeros((1, 0, 3, 0), np.float32), None
