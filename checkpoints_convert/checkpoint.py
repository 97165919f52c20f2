"""A checkpoint's description: everything that can be known before its weights are read."""

import dataclasses
import functools
import re
from pathlib import Path
from typing import Any

import transformers

from lead_jax.checkpoints_convert import lora
from lead_jax.checkpoints_convert.families import FAMILIES
from lead_jax.checkpoints_convert.profiles import find_profile
from lead_jax.checkpoints_convert.source import Source
from lead_jax.checkpoints_convert.tensors import Tensor, list_tensors, with_scales
from lead_jax.core.errors import InputError, unknown

MANIFEST = "lead_jax.json"  # marks a converted folder
FORMAT_VERSION = 1
_DEFAULT_PROFILES_UNTIL_0_8 = (("llava", "none"), ("qwen3_5", "qwen3"))  # by `model_type`


class Checkpoint:
    """A hub id, a Hugging Face folder, a PEFT LoRA adapter or a converted folder."""

    def __init__(self, name: str | Path, profile: str | None = None) -> None:
        self.source = source = Source(name)
        self.adapter = source if source.has(lora.ADAPTER_CONFIG) else None
        self.base = lora.base_of(source) if self.adapter else source

        manifest = source.read_json(MANIFEST)
        if manifest and manifest.get("format_version") != FORMAT_VERSION:
            raise InputError(
                f"{name} has format version {manifest.get('format_version')}, and this release "
                f"reads version {FORMAT_VERSION}; upgrade lead_jax"
            )
        self.revision: str | None = manifest.get("revision", source.revision)
        self.stored_quantisation: str | None = self.base.read_json(MANIFEST).get("quantize")

        settings = self.base.read_json("config.json")
        if not settings:
            raise InputError(f"{self.base.name} has no config.json, so it is not a checkpoint")
        for candidate in (source, self.base):
            _reject_original_llava(candidate)
        if quantised := settings.get("quantization_config"):
            raise InputError(
                f"{self.base.name} is quantised with {quantised.get('quant_method', 'a tool')}, "
                "which is not supported; use the unquantised checkpoint"
            )
        if settings.get("model_type") not in FAMILIES:
            raise unknown("model family", str(settings.get("model_type")), FAMILIES)
        self.family = FAMILIES[settings["model_type"]]
        profile = profile or _get_stored_profile(manifest, settings["model_type"])
        self.profile = find_profile(profile, self.base.name, self.family.profile)
        try:
            self.config = transformers.AutoConfig.for_model(**settings)
        except Exception as error:  # its validators share no narrower class
            raise InputError(f"{self.base.folder / 'config.json'} is wrong: {error}") from error
        self.backbone = self.family.backbone(self.config, self.preprocessing)
        self.backbone.decoder = dataclasses.replace(self.backbone.decoder, tied=self.tied)

    def _holding(self, *files: str) -> Source:
        """The first that has one of `files`: the adapter, its base, the profile's processor."""
        for source in (self.source, self.base):
            if any(map(source.has, files)):
                return source
        if self.profile.processor:
            return Source(self.profile.processor)
        raise InputError(f"{self.source.name} has no {' or '.join(files)}")

    @functools.cached_property
    def preprocessing(self) -> dict[str, Any]:
        if not self.family.backbone.reads_images:
            return {}
        source = self._holding("preprocessor_config.json", "processor_config.json")
        nested = source.read_json("processor_config.json").get("image_processor")
        return nested or source.read_json("preprocessor_config.json")

    @functools.cached_property
    def tokenizer(self) -> Any:
        folder = self._holding("tokenizer.json", "vocab.json").folder
        try:
            tokenizer = transformers.AutoTokenizer.from_pretrained(
                folder, config=self.config, trust_remote_code=False
            )
        except Exception as error:  # the tokenizers library raises nothing narrower
            raise InputError(f"cannot read the tokenizer in {folder}: {error}") from error
        if not tokenizer.encode("a", add_special_tokens=False):  # Qwen3.5's passes over vocab.json
            raise InputError(f"the tokenizer in {folder} has no words; it may lack tokenizer.json")
        return tokenizer

    @functools.cached_property
    def chat_template(self) -> str:
        """The processor's template, before the tokenizer's: that one is often for text only."""
        for source in (self.source, self.base):
            if template := _processor_template(source):
                return template
        own, backbone = str(self.tokenizer.chat_template), self.backbone
        if self.profile.processor and backbone.reads_images and backbone.image_token not in own:
            return _processor_template(Source(self.profile.processor))
        if not self.tokenizer.chat_template:
            raise InputError(f"{self.source.name} has no chat template")
        return self.tokenizer.get_chat_template()

    @functools.cached_property
    def end_tokens(self) -> tuple[int, ...]:
        listed = self.base.read_json("generation_config.json").get("eos_token_id")
        listed = [listed] if isinstance(listed, int) else listed or []
        added = self.tokenizer.get_added_vocab()
        usual = [added[name] for name in self.backbone.end_tokens if name in added]
        return tuple(sorted({*listed, *usual, self.tokenizer.eos_token_id} - {None}))

    @property
    def tied(self) -> bool:
        """Whether a missing head means the input table."""
        levels = (self.config, self.config.get_text_config())
        return any(getattr(level, "tie_word_embeddings", False) for level in levels)

    @functools.cached_property
    def tensors(self) -> dict[str, Tensor]:
        """Each tensor by its parameter path. Downloads the weights, and reads only headers."""
        listed = list_tensors(self.base.weight_files())
        listed = with_scales(listed) if self.stored_quantisation else listed
        tensors = {self.family.path(name): tensor for name, tensor in listed.items()}
        if len(tensors) < len(listed):
            raise InputError(f"{self.base.name} holds some tensors twice, under different names")
        merged = lora.merge(tensors, self.adapter, self.family.path) if self.adapter else tensors
        return {path: x for path, x in merged.items() if not self.backbone.ignores(path)}


def _get_stored_profile(manifest: dict[str, Any], model_type: str) -> str | None:
    """Return a converted checkpoint's profile, unless it only records an outdated default."""
    release = [*map(int, re.findall(r"\d+", str(manifest.get("written_by"))))]
    is_old_default = (model_type, manifest.get("profile")) in _DEFAULT_PROFILES_UNTIL_0_8
    return None if is_old_default and release[:2] <= [0, 8] else manifest.get("profile")


def _reject_original_llava(source: Source) -> None:
    """Reject the layout of LLaVA's own code, whose config names a tower in another repository."""
    config = source.read_json("config.json")
    is_original = "mm_vision_tower" in config or "LlavaLlamaForCausalLM" in (
        config.get("architectures") or ()
    )
    if is_original and "vision_config" not in config:
        raise InputError(
            f"{source.name} is in the original LLaVA layout, which is not supported; use its "
            "transformers conversion from llava-hf, such as llava-hf/llava-1.5-7b-hf"
        )


def _processor_template(source: Source) -> str:
    """In the order in which transformers looks."""
    for file in ("processor_config.json", "chat_template.json"):
        if template := source.read_json(file).get("chat_template"):
            return template
    jinja = source.folder / "chat_template.jinja"
    return jinja.read_text(encoding="utf-8") if jinja.is_file() else ""
