"""Filling a backbone's parameter tree from a checkpoint, one parameter at a time."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jax.typing import DTypeLike

from lead_jax.checkpoints_convert.checkpoint import Checkpoint
from lead_jax.checkpoints_convert.quantise import SCALE_SUFFIX, is_quantised
from lead_jax.checkpoints_convert.tensors import ALL, FLOAT_DTYPES, THREAD_COUNT, Tensor
from lead_jax.core.errors import InputError, unknown
from lead_jax.models import sharding
from lead_jax.models.cpu import aligned_empty

_DTYPES = ("bfloat16", "float32")

Index = tuple[slice, ...]


class Parameter(NamedTuple):
    shape: tuple[int, ...]
    parts: dict[str, tuple[int, ...]]  # the tensors that are joined to make it, and their shapes
    axis: int = 0  # along which they are joined

    def read(
        self, tensors: Mapping[str, Tensor], dtype: DTypeLike | None, index: Index
    ) -> list[np.ndarray]:
        """The slice `index`; with no dtype, in int8 and with its scales. `axis` is never split."""
        parts = [_read_part(tensors[path], x, dtype, index) for path, x in self.parts.items()]
        return [_join(arrays, self.axis) for arrays in zip(*parts, strict=True)]


def _read_part(
    tensor: Tensor, shape: tuple[int, ...], dtype: DTypeLike | None, index: Index
) -> list[np.ndarray]:
    if dtype is not None and (len(tensor.shape) != 2 or tensor.shape[1] != shape[-1]):
        return [tensor.read(dtype).reshape(shape)[index]]  # biases, norms and convolutions
    rows = np.arange(tensor.shape[0]).reshape(shape[:-1])[index[:-1]]
    where = rows.ravel(), index[-1]
    if dtype is not None:
        return [tensor.read(dtype, *where).reshape(*rows.shape, -1)]
    values, scales = tensor.read_int8(*where)
    return [values.reshape(*rows.shape, -1), scales.reshape(rows.shape)]


def _join(parts: Sequence[np.ndarray], axis: int) -> np.ndarray:
    if len(parts) == 1:
        return parts[0]
    shape = list(parts[0].shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    return np.concatenate(parts, axis, out=aligned_empty(tuple(shape), parts[0].dtype))


def weight_dtype(dtype: Any) -> np.dtype:
    """The dtype that a name or a JAX type stands for."""
    name = getattr(dtype, "__name__", str(dtype)).lower()
    if name not in _DTYPES:
        raise unknown("dtype", name, _DTYPES)
    return np.dtype(name)


def plan(checkpoint: Checkpoint, paths: Collection[str]) -> dict[str, Parameter]:
    """How each parameter is made from tensors at `paths`. A missing or unused one is an error."""
    init = functools.partial(checkpoint.backbone.init, tied=checkpoint.tied and "head" not in paths)
    shapes = traverse_util.flatten_dict(jax.eval_shape(lambda: init(jax.random.key(0))), sep=".")
    parameters = {path: _parameter(path, leaf.shape, paths) for path, leaf in shapes.items()}
    needed = {part for parameter in parameters.values() for part in parameter.parts}
    for fault, wrong in (("lacks", needed - {*paths}), ("has unexpected", {*paths} - needed)):
        if wrong:
            named = ", ".join(sorted(wrong)[:3]) + (", ..." if len(wrong) > 3 else "")
            raise InputError(f"{checkpoint.source.name} {fault} tensors ({len(wrong)}): {named}")
    return parameters


def _parameter(path: str, shape: tuple[int, ...], paths: Collection[str]) -> Parameter:
    if ".gate_up." in path:
        return _fused(path, shape, "gate_up", {"gate": 1, "up": 1}, axis=0)
    if ".beta_alpha." in path:
        return _fused(path, shape, "beta_alpha", {"beta": 1, "alpha": 1}, axis=0)
    if ".qkv." in path and path.startswith("decoder."):
        return _fused(path, shape, "qkv", {"q": shape[1] - 2, "k": 1, "v": 1}, axis=1)
    if ".qkv." in path and path not in paths:
        return _fused(path, shape, "qkv", {"q": 1, "k": 1, "v": 1}, axis=0)
    return Parameter(shape, {path: shape})


def _fused(
    path: str, shape: tuple[int, ...], name: str, sizes: Mapping[str, int], axis: int
) -> Parameter:
    parts = {
        path.replace(f".{name}.", f".{part}."): (*shape[:axis], size, *shape[axis + 1 :])
        for part, size in sizes.items()
    }
    return Parameter(shape, parts, axis)


@functools.lru_cache(1)  # the mesh, the fingerprint and the loader each ask for it
def verified_plan(checkpoint: Checkpoint) -> dict[str, Parameter]:
    """The plan for the checkpoint's own tensors, whose headers are checked against the config."""
    parameters = plan(checkpoint, checkpoint.tensors)
    for parameter in parameters.values():
        for path, shape in parameter.parts.items():
            tensor = checkpoint.tensors[path]
            if tensor.dtype not in FLOAT_DTYPES and tensor.scale is None:
                raise InputError(f"{tensor.name} in {tensor.file} is quantised ({tensor.dtype})")
            if path.endswith(".patch.weight"):
                shape = checkpoint.backbone.patch_kernel_shape
            if not _joins_axes(tensor.shape, shape):
                raise InputError(
                    f"{tensor.name} in {tensor.file} has the shape {tensor.shape}, "
                    f"and config.json implies {shape}"
                )
    return parameters


def _joins_axes(stored: tuple[int, ...], shape: tuple[int, ...]) -> bool:
    """Whether `stored` is `shape` with neighbouring axes joined, and so in the same order."""
    if len(stored) >= len(shape):
        return stored == shape
    ours, theirs = ({*itertools.accumulate(x, operator.mul, initial=1)} for x in (shape, stored))
    return theirs <= ours and max(theirs) == max(ours)


def load_params(
    checkpoint: Checkpoint, dtype: DTypeLike, quantize: str | None = None, mesh: Mesh | None = None
) -> dict[str, Any]:
    """The parameter tree, on the device or the mesh. An int8 matrix has a `_scale` beside it."""
    parameters, tensors = dict(verified_plan(checkpoint)), checkpoint.tensors
    in_int8 = quantize or checkpoint.stored_quantisation
    if in_int8 and "head" not in parameters:  # the table stays whole, for LEAD's mixture
        parameters["head"] = parameters["embedding"]
    default_device = jax.default_device.value  # the setting is local to the caller's thread

    def load_parameter(path: str) -> dict[str, jax.Array]:
        shape, own = parameters[path].shape, None if in_int8 and is_quantised(path) else dtype
        read = functools.partial(parameters[path].read, tensors, own)
        if mesh is None:
            with jax.default_device(default_device):
                arrays = jax.device_put(read((ALL,) * len(shape)))
        else:
            arrays = _in_slices(read, shape, sharding.of_parameter(path, shape, mesh))
        return dict(zip((path, path + SCALE_SUFFIX), jax.block_until_ready(arrays), strict=False))

    # Largest first, so that the copies that fusing needs are small by the time memory is full.
    paths = sorted(parameters, key=lambda path: -math.prod(parameters[path].shape))
    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        loaded = functools.reduce(operator.ior, pool.map(load_parameter, paths))
    return traverse_util.unflatten_dict(loaded, sep=".")


def like(loaded: dict[str, Any], given: Any) -> dict[str, Any]:
    """The given parameters, checked against the loaded ones, with their dtypes and devices."""
    if not isinstance(given, Mapping):
        raise InputError(f"parameters are a nested dict, not {type(given).__name__}")
    old, new = (traverse_util.flatten_dict(dict(tree), sep=".") for tree in (loaded, given))
    if strange := sorted(new.keys() ^ old.keys()):
        verb = "lack" if strange[0] in old else "have no use for"
        raise InputError(f"the parameters {verb} {strange[0]}; they must match model.params")

    def converted(path: str) -> jax.Array:
        value, before = new[path], old[path]
        if np.shape(value) != before.shape:
            raise InputError(f"{path} has the shape {np.shape(value)}, and needs {before.shape}")
        if before.dtype == np.int8 and value.dtype != np.int8:
            raise InputError(f"{path} is quantised, so it must stay int8")
        if not any(isinstance(x, jax.core.Tracer) for x in (value, before)) and before.committed:
            value = jax.device_put(value, before.sharding)
        return jnp.asarray(value, before.dtype)

    return traverse_util.unflatten_dict({path: converted(path) for path in old}, sep=".")


def _in_slices(
    read: Callable[[Index], list[np.ndarray]], shape: tuple[int, ...], layout: NamedSharding
) -> list[jax.Array]:
    """Reads what this host's chips hold, each slice once."""
    indices: Any = layout.addressable_devices_indices_map(shape)
    shards: list[list[jax.Array]] = []
    for index, devices in itertools.groupby(
        sorted(indices, key=lambda d: str(indices[d])), indices.get
    ):
        arrays = read(index)
        shards += [jax.device_put(arrays, device) for device in devices]
    return [
        jax.make_array_from_single_device_arrays(
            shape[: own[0].ndim],
            NamedSharding(layout.mesh, PartitionSpec(*layout.spec[: own[0].ndim])),
            list(own),
        )
        for own in zip(*shards, strict=True)
    ]
