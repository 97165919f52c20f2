"""Choosing the devices: `data` replicas, each with tensor parallelism over `model` chips."""

import functools
import math
import re
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jax.typing import DTypeLike

from lead_jax.checkpoints_convert.checkpoint import Checkpoint
from lead_jax.checkpoints_convert.params import verified_plan
from lead_jax.checkpoints_convert.quantise import is_quantised
from lead_jax.core.errors import InputError
from lead_jax.engine.device_memory import (
    get_capacity_bytes,
    get_free_bytes,
    suggest_memory_remedies,
)
from lead_jax.models import sharding

type MeshLike = str | Mapping[str, int] | Mesh | None

_MOST_FOR_WEIGHTS = 0.7  # of a chip's memory, when the mesh is left to us


def mesh_sizes(mesh: str | Mapping[str, int]) -> tuple[int, int]:
    """(data, model) from text such as `data=2,model=4`, or a mapping. One left out is 1."""
    text = mesh if isinstance(mesh, str) else ",".join(f"{x}={n}" for x, n in mesh.items())
    parts = [
        re.fullmatch(r"\s*(data|model)\s*=\s*([1-9]\d*)\s*", x) for x in text.lower().split(",")
    ]
    sizes = {part[1]: int(part[2]) for part in parts if part}
    if len(sizes) < len(parts):
        raise InputError(f"a mesh is written data=N,model=M, not {text!r}")
    return sizes.get("data", 1), sizes.get("model", 1)


def choose_mesh(
    mesh: MeshLike, checkpoint: Checkpoint, dtype: DTypeLike, quantize: str | None
) -> Mesh | None:
    """The replicas that this host has a part in. None stands for the default device alone."""
    if isinstance(mesh, Mesh):
        devices = _from_jax_mesh(mesh)
    elif mesh is not None:
        devices = _arrange(*mesh_sizes(mesh))
    elif jax.local_device_count() == 1:
        return None
    else:
        chips = _fewest_chips(checkpoint, dtype, quantize)
        devices = _arrange(jax.local_device_count() // chips, chips)
    devices = devices[[bool({*row} & {*jax.local_devices()}) for row in devices]]
    if not devices.size:
        raise InputError("the mesh has none of this host's devices")
    if [*devices.flat] == jax.local_devices()[:1]:
        return None
    return sharding.make_mesh(devices, checkpoint.backbone.decoder.num_kv_heads)


def weight_bytes(
    shapes: Mapping[str, tuple[int, ...]], kv_heads: int, chips: int, dtype: DTypeLike, int8: bool
) -> int:
    """What each chip holds of parameters with these paths and shapes."""
    mesh = jax.sharding.AbstractMesh((1, *sharding.grid(chips, kv_heads)), sharding.AXES)
    if int8:
        shapes = {"head": shapes["embedding"], **shapes}
    return sum(
        math.prod(sharding.of_parameter(path, shape, mesh).shard_shape(shape))
        * (1 if int8 and is_quantised(path) else jnp.dtype(dtype).itemsize)
        for path, shape in shapes.items()
    )


def check_fit(
    mesh: Mesh | None, checkpoint: Checkpoint, dtype: DTypeLike, quantize: str | None
) -> None:
    """Refuses weights that an accelerator has no room for, before any is read."""
    devices = mesh.local_devices if mesh else jax.local_devices()[:1]
    if devices[0].platform == "cpu":
        return
    chips, free = mesh.devices[0].size if mesh else 1, get_free_bytes(devices)
    size = functools.partial(_bytes_on_a_chip, checkpoint)
    if (needed := size(chips, dtype, quantize)) <= free:
        return
    remedies = {
        "dtype bfloat16": size(chips, jnp.bfloat16, quantize),
        "dtype bfloat16 with quantize int8": size(chips, jnp.bfloat16, "int8"),
    }
    for more in (2 * chips, 4 * chips, 8 * chips, 16 * chips):
        if (split := size(more, dtype, quantize)) <= _MOST_FOR_WEIGHTS * free:
            remedies[f"{more} chips with mesh model={more}"] = split
            break
    fitting = [f"{name} ({x / 1e9:.1f} GB)" for name, x in remedies.items() if x < free]
    fitting += suggest_memory_remedies(devices[0], needed)
    raise InputError(
        f"the weights take {needed / 1e9:.1f} GB on each chip, which has {free / 1e9:.1f} GB free; "
        f"use {', or '.join(fitting) or 'a smaller model'}"
    )


def _bytes_on_a_chip(
    checkpoint: Checkpoint, chips: int, dtype: DTypeLike, quantize: str | None
) -> int:
    shapes = {path: parameter.shape for path, parameter in verified_plan(checkpoint).items()}
    int8 = bool(quantize or checkpoint.stored_quantisation)
    return weight_bytes(shapes, checkpoint.backbone.decoder.num_kv_heads, chips, dtype, int8)


def _fewest_chips(checkpoint: Checkpoint, dtype: DTypeLike, quantize: str | None) -> int:
    """Replicas need no collectives, so the model is split no further than it must be."""
    count = jax.local_device_count()
    memory = get_capacity_bytes(jax.local_devices()[0])
    fitting = (
        chips
        for chips in range(1, count)
        if count % chips == 0
        and _bytes_on_a_chip(checkpoint, chips, dtype, quantize) <= _MOST_FOR_WEIGHTS * memory
    )
    return next(fitting, count)


def _arrange(data: int, model: int) -> np.ndarray:
    local, total = jax.local_device_count(), jax.device_count()
    if data * model <= local:
        return np.array(jax.local_devices()[: data * model]).reshape(data, model)
    if data * model > total:
        raise InputError(f"the mesh needs {data * model} devices, and there are {total}")
    if (local % model and model % local) or total % (data * model):
        raise InputError(
            f"data={data},model={model} does not divide {total // local} hosts of {local} chips"
        )
    return np.array(sorted(jax.devices(), key=lambda x: (x.process_index, x.id))).reshape(-1, model)


def _from_jax_mesh(mesh: Mesh) -> np.ndarray:
    if not {*mesh.axis_names} <= {"data", "model"}:
        raise InputError(f"a mesh's axes are called data and model, not {mesh.axis_names}")
    devices = mesh.devices.T if mesh.axis_names[0] == "model" else mesh.devices
    return devices.reshape(mesh.shape.get("data", 1), -1)
