"""Merging a PEFT LoRA adapter into its base: W + (α / r) B A."""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from lead_jax.checkpoints_convert.source import Source
from lead_jax.checkpoints_convert.tensors import Tensor, list_tensors
from lead_jax.core.errors import InputError

ADAPTER_CONFIG = "adapter_config.json"
_VARIANTS = ("use_dora", "use_qalora", "alora_invocation_tokens", "layer_replication", "lora_bias")
_REWRITE_THE_BASE = ("pissa", "olora", "corda", "loftq", "lora_ga")


def base_of(adapter: Source) -> Source:
    """The model that an adapter was trained on. Refuses what cannot be merged into it."""
    config = adapter.read_json(ADAPTER_CONFIG)
    start = str(config.get("init_lora_weights"))
    unsupported = [name for name in _VARIANTS if config.get(name)]
    unsupported += [start] if start.startswith(_REWRITE_THE_BASE) else []
    unsupported += [str(config.get("peft_type"))] if config.get("peft_type") != "LORA" else []
    if unsupported:
        raise InputError(
            f"{adapter.name} uses {', '.join(unsupported)}, and only plain LoRA is merged here; "
            "merge it with PEFT first"
        )
    try:
        return Source(str(config.get("base_model_name_or_path")), config.get("revision"))
    except InputError as error:
        raise InputError(f"the base model in {adapter.folder / ADAPTER_CONFIG}: {error}") from None


def merge(
    base: Mapping[str, Tensor], adapter: Source, path_of: Callable[[str], str]
) -> dict[str, Tensor]:
    """`base`, keyed by parameter path, with the adapter's changes to be applied when read."""
    config = adapter.read_json(ADAPTER_CONFIG)
    tensors = list_tensors(adapter.weight_files("adapter_model"))
    merged, copies, factors = dict(base), {}, {}
    for name, tensor in tensors.items():
        plain = base_name(name)
        if re.search(r"\.(original_module|modules_to_save)\.", plain):
            continue  # second copies, which PEFT writes and does not read
        if factor := re.fullmatch(r"(.*)\.lora_(embedding_)?([AB])(\.weight)?", plain):
            factors[factor[1], bool(factor[2]), factor[3]] = tensor
        elif plain.rpartition(".")[0].endswith(tuple(config.get("modules_to_save") or ())):
            copies[path_of(plain)] = tensor
        else:  # the base's own, as training left it
            merged[path_of(plain)] = tensor

    # PEFT adapts one side of a tied table, and the other side keeps the base's values.
    adapted = {*copies, *(path_of(f"{module}.weight") for module, _, _ in factors)}
    if "embedding" in merged and adapted & {"embedding", "head"}:
        merged.setdefault("head", merged["embedding"])
    merged |= copies

    for module, transposed in {key[:2] for key in factors}:
        path = path_of(f"{module}.weight")
        if path not in merged or any((module, transposed, x) not in factors for x in "AB"):
            raise InputError(f"{adapter.name} adapts {module}, but its base or a factor is missing")
        a, b = (factors[module, transposed, x].read(np.float32) for x in "AB")
        a, b = a.reshape(len(a), -1), b.reshape(len(b), -1) * _scale(config, module, len(a))
        left, right = (a.T, b.T) if transposed else (b, a)
        shape = merged[path].shape
        if (len(left), right.shape[1]) != (shape[0], math.prod(shape[1:])):
            raise InputError(f"{adapter.name} does not fit its base model at {module}")
        merged[path] = merged[path]._replace(update=(left, right))
    return merged


def base_name(name: str) -> str:
    """A tensor's name without the wrappers that PEFT adds."""
    return name.removeprefix("base_model.model.").replace(".base_layer.", ".")


def _scale(config: Mapping[str, Any], module: str, rank: int) -> float:
    patterns = config.get("alpha_pattern") or {}
    matches = (a for key, a in patterns.items() if re.fullmatch(rf"(.*\.)?({key})", module))
    alpha = next(matches, config.get("lora_alpha", 8))
    return alpha / (math.sqrt(rank) if config.get("use_rslora") else rank)
