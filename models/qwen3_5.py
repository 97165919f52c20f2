"""Qwen3.5 (dense): Qwen3-VL's tower, and a decoder in which most blocks are Gated DeltaNet."""

from collections.abc import Mapping
from typing import Any

from lead_jax.models.config import DecoderConfig
from lead_jax.models.delta_net import DeltaNetConfig
from lead_jax.models.qwen3_vl import Qwen3VL, interleaved_axes
from lead_jax.models.text_only import TextOnly

_MTP_PREFIXES = ("mtp.", "decoder.mtp.")  # the head for multi-token prediction


class Qwen35(Qwen3VL):
    def ignores(self, path: str) -> bool:
        return path.startswith(_MTP_PREFIXES) or super().ignores(path)

    def _decoder(self, config: Any) -> DecoderConfig:
        return _build_decoder_config(config.text_config)


class Qwen35Text(TextOnly):
    """The decoder alone, as `AutoModelForCausalLM` saves it."""

    def __init__(self, config: Any, preprocessing: Mapping[str, Any]) -> None:
        self.decoder, self.tower = _build_decoder_config(config), None

    def ignores(self, path: str) -> bool:
        """Skip any tower tensors too, as `Qwen3_5ForCausalLM` does."""
        return path.startswith((*_MTP_PREFIXES, "tower.")) or super().ignores(path)


def _build_decoder_config(text: Any) -> DecoderConfig:
    rope = text.rope_parameters
    frequencies = int(text.head_dim * rope.get("partial_rotary_factor", 1)) // 2
    delta_net = DeltaNetConfig(
        layers=tuple(i for i, x in enumerate(text.layer_types) if x == "linear_attention"),
        key_heads=text.linear_num_key_heads,
        value_heads=text.linear_num_value_heads,
        key_dim=text.linear_key_head_dim,
        value_dim=text.linear_value_head_dim,
        kernel=text.linear_conv_kernel_dim,
        activation=text.hidden_act,
        epsilon=text.rms_norm_eps,
    )
    return DecoderConfig.from_transformers(
        text,
        rope_axes=interleaved_axes(rope.get("mrope_section", (11, 11, 10)), frequencies),
        qk_norm=True,
        gated_attention=True,
        norm_offset=1,
        delta_net=delta_net,
    )
