"""Writing a converted checkpoint: verified, merged, in one dtype, and needing no other file."""

import contextlib
import glob
import json
import math
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
import jax.numpy as jnp
import safetensors.numpy
from jax.typing import DTypeLike

import lead_jax
from lead_jax.checkpoints_convert.checkpoint import FORMAT_VERSION, MANIFEST, Checkpoint
from lead_jax.checkpoints_convert.lora import base_name
from lead_jax.checkpoints_convert.params import verified_plan
from lead_jax.checkpoints_convert.quantise import SCALE_SUFFIX, is_quantised
from lead_jax.checkpoints_convert.source import user_path
from lead_jax.checkpoints_convert.tensors import Tensor
from lead_jax.core.errors import InputError

_SHARDS = 8  # a shard is held in memory while it is written


def write_converted(
    checkpoint: Checkpoint, destination: str | Path, dtype: DTypeLike, quantize: str | None = None
) -> None:
    """The folder appears whole or not at all, and never replaces one that holds anything."""
    if "://" in str(destination):
        raise InputError(f"{destination} is a URL; mount the bucket and give its path")
    destination = user_path(destination).resolve()
    if destination.exists() and (destination.is_file() or any(destination.iterdir())):
        raise InputError(f"{destination} already exists; choose another folder")
    verified_plan(checkpoint)
    quantize = quantize or checkpoint.stored_quantisation
    destination.parent.mkdir(parents=True, exist_ok=True)
    with _draft_of(destination) as folder:
        _write_description(checkpoint, folder, dtype, quantize)
        _write_weights(checkpoint, folder, dtype, quantize)
        for path in folder.iterdir():
            with path.open("rb+") as file:
                os.fsync(file.fileno())
        folder.replace(destination)


@contextlib.contextmanager
def _draft_of(destination: Path) -> Iterator[Path]:
    """An empty folder beside it. Drafts that no live process holds are cleared first."""
    prefix, suffix = f".{destination.name}.", ".partial"
    for draft in filter(Path.is_dir, destination.parent.glob(f"{glob.escape(prefix)}*{suffix}")):
        lock = filelock.FileLock(draft / ".lock", blocking=False)
        with contextlib.suppress(filelock.Timeout), lock:
            shutil.rmtree(draft, ignore_errors=True)
    with (
        tempfile.TemporaryDirectory(suffix, prefix, destination.parent) as name,
        filelock.FileLock(Path(name, ".lock")),
    ):
        (folder := Path(name, "checkpoint")).mkdir()
        yield folder


def _write_description(
    checkpoint: Checkpoint, folder: Path, dtype: DTypeLike, quantize: str | None
) -> None:
    checkpoint.tokenizer.save_pretrained(folder)
    (folder / "chat_template.jinja").write_text(checkpoint.chat_template, encoding="utf-8")
    _write_json(folder / "config.json", checkpoint.base.read_json("config.json"))
    if checkpoint.backbone.reads_images:
        _write_json(folder / "preprocessor_config.json", checkpoint.preprocessing)
    _write_json(folder / "generation_config.json", {"eos_token_id": checkpoint.end_tokens})
    manifest = {
        "format_version": FORMAT_VERSION,
        "written_by": lead_jax.__version__,
        "source": checkpoint.source.name,
        "revision": checkpoint.revision,
        "profile": checkpoint.profile.name,
        "dtype": jnp.dtype(dtype).name,
        "quantize": quantize,
    }
    _write_json(folder / MANIFEST, manifest)


def _write_weights(
    checkpoint: Checkpoint, folder: Path, dtype: DTypeLike, quantize: str | None
) -> None:
    index: dict[str, str] = {}
    for number, shard in enumerate(_shards(checkpoint.tensors), start=1):
        file = f"model-{number:05}.safetensors"
        arrays = {}
        for path, tensor in shard.items():
            # A head that an adapter has untied is read from the table.
            name = "lm_head.weight" if path == "head" else base_name(tensor.name)
            if quantize and is_quantised(path):
                arrays[name], arrays[name + SCALE_SUFFIX] = tensor.read_int8()
            else:
                arrays[name] = tensor.read(dtype)
        try:
            safetensors.numpy.save_file(arrays, folder / file, metadata={"format": "pt"})
        except safetensors.SafetensorError as error:
            raise InputError(f"cannot write {file}: {error}") from None
        # safetensors leaves its files readable by their owner alone.
        shutil.copymode(folder / MANIFEST, folder / file)
        index |= dict.fromkeys(arrays, file)
    _write_json(folder / "model.safetensors.index.json", {"metadata": {}, "weight_map": index})


def _shards(tensors: Mapping[str, Tensor]) -> Iterator[dict[str, Tensor]]:
    most = min(sum(math.prod(tensor.shape) for tensor in tensors.values()) // _SHARDS, 2**30)
    shard: dict[str, Tensor] = {}
    size = 0
    for path, tensor in tensors.items():
        if shard and size + math.prod(tensor.shape) > most:
            yield shard
            shard, size = {}, 0
        shard[path] = tensor
        size += math.prod(tensor.shape)
    yield shard


def _write_json(path: Path, value: Any) -> None:
    path.write_text(json.dumps(value, indent=2) + "\n", encoding="utf-8")
