"""How arrays are split over the chips of one replica. The compiler derives the collectives.

Those chips form a grid. `model` splits the key-value heads as far as they divide, and `group`
holds the chips that then share a head. Everything else is split over both.
"""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding, PartitionSpec

AXES = ("data", "model", "group")

_RULES: Mapping[str, tuple[str, ...]] = {
    "kv_heads": ("model",),
    "heads": ("model", "group"),
    "intermediate": ("model", "group"),
    "vocabulary": ("model", "group"),
}
# By parameter path: each array's leading axes. Any other array is whole on every chip.
_LOGICAL_AXES: Mapping[str, tuple[str | None, ...]] = {
    r"embedding|head": ("vocabulary",),
    r"decoder.*\.qkv\.\w+": ("kv_heads",),
    r"tower.*\.qkv\.\w+": (None, "heads"),
    r".*\.(in_proj|z)\.\w+": ("heads",),
    r".*\.out\.weight": (None, "heads"),
    r".*\.gate_up\.\w+": (None, "intermediate"),
    r".*\.up\.\w+": ("intermediate",),
    r".*\.down\.weight": (None, "intermediate"),
}


def grid(chips: int, kv_heads: int) -> tuple[int, int]:
    """The sizes of `model` and `group`."""
    model = math.gcd(chips, kv_heads)
    return model, chips // model


def make_mesh(devices: np.ndarray, kv_heads: int) -> Mesh:
    """From devices [replicas, chips]."""
    shape = len(devices), *grid(devices.shape[1], kv_heads)
    return Mesh(devices.reshape(shape), AXES, axis_types=(AxisType.Auto,) * 3)


def of_parameter(path: str, shape: tuple[int, ...], mesh: Mesh | AbstractMesh) -> NamedSharding:
    names = next((x for pattern, x in _LOGICAL_AXES.items() if re.fullmatch(pattern, path)), ())
    spec = (axes_for(name, size, mesh) for name, size in zip(names, shape, strict=False))
    return NamedSharding(mesh, PartitionSpec(*spec))


def axes_for(
    logical: str | None, size: int, mesh: Mesh | AbstractMesh | None = None
) -> tuple[str, ...] | None:
    """A size that does not divide is split over fewer chips, or not at all."""
    chips = (mesh or jax.sharding.get_abstract_mesh()).shape
    axes = _RULES.get(logical or "", ())
    while size % math.prod(chips.get(axis, 1) for axis in axes):
        axes = axes[:-1]
    return axes or None


def in_use() -> bool:
    """Whether this code runs under a replica's mesh."""
    return jax.sharding.get_abstract_mesh().axis_names == AXES


def constrain(tree: Any, *logical: str | None) -> Any:
    """Under a replica's mesh, splits every leaf along these axes; with none, keeps it whole."""
    if not in_use():
        return tree
    spec = PartitionSpec(*(name and _RULES[name] for name in logical))
    return jax.lax.with_sharding_constraint(tree, spec)


def on_each_chip(
    kernel: Callable[..., Any], specs: tuple[PartitionSpec, ...]
) -> Callable[..., Any]:
    """The compiler cannot split a kernel. The result is split as the first argument is."""
    if not in_use():
        return kernel
    return jax.shard_map(kernel, in_specs=specs, out_specs=specs[0], check_vma=False)


def put(tree: Any) -> Any:
    """Host arrays, whole, on every chip of the replica in use."""
    mesh = jax.sharding.get_mesh()
    if mesh.axis_names != AXES:
        return jax.device_put(tree)
    whole = NamedSharding(mesh, PartitionSpec())
    # `device_put` would first compare the array across hosts.
    return jax.tree.map(
        lambda x: jax.make_array_from_process_local_data(whole, np.asarray(x), np.shape(x)), tree
    )
