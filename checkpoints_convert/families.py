"""The supported families, and where each one's tensors go in the parameter tree."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from lead_jax.models.backbone import Backbone
from lead_jax.models.idefics3 import Idefics3
from lead_jax.models.llava import Llava
from lead_jax.models.qwen2_vl import Qwen2VL, Qwen25VL
from lead_jax.models.qwen3_5 import Qwen35, Qwen35Text
from lead_jax.models.qwen3_vl import Qwen3VL
from lead_jax.models.text_only import TextOnly

Renames = tuple[tuple[str, str], ...]

_BLOCK: Renames = (
    (r"\.(layers|blocks)\.(\d+)\.", r".blocks_\2."),
    (r"\.(input_layernorm|(layer_)?norm1)\.", ".attention_norm."),
    (r"\.(post_attention_layernorm|(layer_)?norm2)\.", ".mlp_norm."),
    (r"\.(self_)?attn\.(o_proj|out_proj|proj)\.", ".out."),
    (r"\.(self_)?attn\.([qkv]+|[qk]_norm)(_proj)?\.", r".\2."),
    (r"\.mlp\.(gate|up|down)_proj\.", r".mlp.\1."),
    (r"\.mlp\.(fc1|0)\.", ".mlp.up."),
    (r"\.mlp\.(fc2|2)\.", ".mlp.down."),
    (r"^decoder\.embed_tokens\.weight$", "embedding"),
    (r"^lm_head\.weight$", "head"),
)
_TEXT: Renames = ((r"^model\.(language_model\.)?", "decoder."),)
_QWEN: Renames = (
    (r"^(model\.)?visual\.", "tower."),
    *_TEXT,
    (r"\.patch_embed\.proj\.", ".embedding.patch."),
    (r"\.ln_q\.", ".norm."),
)
_QWEN3: Renames = (
    *_QWEN,
    (r"\.pos_embed\.", ".positions."),
    (r"\.deepstack_merger_list\.(\d+)\.", r".deep_\1."),
    (r"(\.mlp)?\.linear_(fc\d)\.", r".mlp.\2."),
)
_QWEN3_5: Renames = (
    *_QWEN3,
    (r"\.linear_attn\.", ".delta_net."),
    (r"\.in_proj_qkv\.", ".in_proj."),
    (r"\.in_proj_z\.", ".z."),
    (r"\.in_proj_b\.", ".beta."),
    (r"\.in_proj_a\.", ".alpha."),
    (r"\.out_proj\.", ".out."),
    (r"\.conv1d\.weight", ".convolution"),
)
_PATCHES: Renames = (
    (r"\.embeddings\.patch_embedding\.", ".embedding.patch."),
    (r"\.embeddings\.position_embedding\.weight", ".embedding.position"),
)
_LLAVA: Renames = (
    (r"^(model\.)?vision_tower\.(vision_model\.)?(encoder\.)?", "tower."),
    *_PATCHES,
    (r"\.embeddings\.class_embedding", ".embedding.class"),
    (r"\.pre_layrnorm\.", ".embedding.norm."),
    (r"^(model\.)?multi_modal_projector\.linear_1\.", "tower.merger.up."),
    (r"^(model\.)?multi_modal_projector\.linear_2\.", "tower.merger.down."),
    (r"^language_model\.", ""),
    *_TEXT,
)
_IDEFICS3: Renames = (
    (r"^model\.text_model\.", "decoder."),
    (r"^model\.vision_model\.(encoder\.)?", "tower."),
    *_PATCHES,
    (r"\.post_layernorm\.", ".merger.norm."),
    (r"^model\.connector\.modality_projection\.proj\.", "tower.merger.projection."),
)


class Family(NamedTuple):
    backbone: type[Backbone]
    renames: Renames
    profile: str = "none"  # of a model that has no profile of its own

    def path(self, tensor: str) -> str:
        """The dotted path of a checkpoint's tensor, before projections are fused."""
        for pattern, replacement in self.renames + _BLOCK:
            tensor = re.sub(pattern, replacement, tensor)
        return tensor


# By the config's `model_type`.
FAMILIES: Mapping[str, Family] = {
    "qwen2_vl": Family(Qwen2VL, _QWEN),
    "qwen2_5_vl": Family(Qwen25VL, _QWEN),
    "qwen3_vl": Family(Qwen3VL, _QWEN3, profile="qwen3-vl"),
    "qwen3_5": Family(Qwen35, _QWEN3_5, profile="qwen3.5"),
    "qwen3_5_text": Family(Qwen35Text, _QWEN3_5, profile="qwen3.5"),
    "idefics3": Family(Idefics3, _IDEFICS3),
    "smolvlm": Family(Idefics3, _IDEFICS3),
    "llava": Family(Llava, _LLAVA, profile="llava"),
    "llama": Family(TextOnly, _TEXT),
    "qwen2": Family(TextOnly, _TEXT),
    "qwen3": Family(TextOnly, _TEXT, profile="qwen3"),
}
