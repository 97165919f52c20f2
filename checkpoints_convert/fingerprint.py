"""Telling checkpoints apart by content, wherever they lie."""

import hashlib
import json
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from lead_jax.checkpoints_convert.checkpoint import Checkpoint
from lead_jax.checkpoints_convert.params import verified_plan
from lead_jax.checkpoints_convert.tensors import THREAD_COUNT, Tensor

_ROWS = 8  # of each tensor; run folders hold this digest, so its recipe cannot change


def fingerprint(checkpoint: Checkpoint) -> str:
    """A digest of the config, the template, the image settings and the start of every tensor."""
    verified_plan(checkpoint)
    described = [
        checkpoint.base.read_json("config.json"),
        checkpoint.preprocessing,
        checkpoint.chat_template,
        checkpoint.end_tokens,
    ]
    digest = hashlib.sha256(json.dumps(described, sort_keys=True).encode())
    for _, tensor in sorted(checkpoint.tensors.items()):
        rows = min(tensor.shape[0], _ROWS) if len(tensor.shape) > 1 else tensor.shape[0]
        digest.update(tensor._replace(shape=(rows, *tensor.shape[1:])).read(np.float32).tobytes())
    return digest.hexdigest()[:16]


def weights_digest(checkpoint: Checkpoint) -> str:
    """A digest of every value of every tensor, however they are sharded."""
    tensors = (tensor for _, tensor in sorted(checkpoint.tensors.items()))
    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        return hashlib.sha256(b"".join(pool.map(Tensor.digest, tensors))).hexdigest()[:16]


def params_digest(params: Mapping[str, Any]) -> str:
    """A digest of parameters that are on the devices, and may be in no file."""
    digest = hashlib.sha256()
    for leaf in jax.tree.leaves(params):
        digest.update(np.array(leaf).tobytes())
    return digest.hexdigest()[:16]
