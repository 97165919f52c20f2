"""From a checkpoint to a model on its devices."""

import dataclasses
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
from jax.sharding import Mesh
from jax.typing import DTypeLike

from lead_jax.checkpoints_convert.checkpoint import Checkpoint
from lead_jax.checkpoints_convert.fingerprint import fingerprint, params_digest, weights_digest
from lead_jax.checkpoints_convert.params import load_params, weight_dtype
from lead_jax.checkpoints_convert.quantise import checked_scheme
from lead_jax.claims.version import CLAIMS_VERSION
from lead_jax.engine.mesh import MeshLike, check_fit, choose_mesh
from lead_jax.engine.model import Model
from lead_jax.inputs.decoding import Decoding
from lead_jax.inputs.processor import InputProcessor


def load(
    model: str | Path,
    *,
    dtype: DTypeLike = "bfloat16",
    quantize: str | None = None,
    profile: str | None = None,
    mesh: MeshLike = None,
) -> Model:
    """Loads a hub id, a Hugging Face folder, a PEFT LoRA folder or a converted folder.

    Args:
        model: the id or the folder.
        dtype: of the weights and the cache: `bfloat16` or `float32`.
        quantize: `int8` halves what a step reads. A folder converted with it needs no option.
        profile: the wording and markers of a known model. A hub id finds its own.
        mesh: such as `"data=2,model=4"`, a dict, or a `jax.sharding.Mesh` with those axes. By
            default, every local device, with no more tensor parallelism than the weights need.

    Returns:
        The model, with its weights on the devices.
    """
    return Loader.open(model, dtype, quantize, profile, mesh).load()


@dataclasses.dataclass(frozen=True)
class Loader:
    """A model whose weights are not read yet, so that all else can be checked first."""

    processor: InputProcessor
    dtype: np.dtype
    quantize: str | None
    mesh: MeshLike
    model: Model | None = None  # if they are read after all

    @classmethod
    def open(
        cls,
        model: str | Path,
        dtype: DTypeLike = "bfloat16",
        quantize: str | None = None,
        profile: str | None = None,
        mesh: MeshLike = None,
    ) -> Self:
        checked = np.dtype(weight_dtype(dtype)), checked_scheme(quantize)
        return cls(InputProcessor(Checkpoint(model, profile)), *checked, mesh)

    @classmethod
    def of(cls, model: Model) -> Self:
        table = model.params["embedding"]
        quantize = "int8" if "head_scale" in model.params else None
        mesh = getattr(table.sharding, "mesh", None)
        return cls(model.processor, table.dtype, quantize, mesh, model)

    @property
    def checkpoint(self) -> Checkpoint:
        return self.processor.checkpoint

    def describe(self, decoding: Decoding) -> dict[str, Any]:
        """Every setting that decides a result."""
        quantize = self.quantize or self.checkpoint.stored_quantisation
        settings = {"dtype": self.dtype.name, "quantize": quantize, **decoding.describe()}
        if decoding.method.controller:  # its checks decide what it writes
            settings["claims_version"] = CLAIMS_VERSION
        return settings

    def identity(self) -> dict[str, str]:
        """Digests that tell this model from any other, wherever it lies."""
        found = {"model_fingerprint": fingerprint(self.checkpoint)}
        found["weights_digest"] = weights_digest(self.checkpoint)
        if self.model and self.model.is_tuned:
            found["params_digest"] = params_digest(self.model.params)
        return found

    def choose_mesh(self) -> Mesh | None:
        if self.model:
            return cast(Mesh | None, self.mesh)
        return choose_mesh(self.mesh, self.checkpoint, self.dtype, self.quantize)

    def load(self) -> Model:
        if self.model:
            return self.model
        weights, mesh = (self.checkpoint, self.dtype, self.quantize), self.choose_mesh()
        check_fit(mesh, *weights)
        return Model(self.processor, load_params(*weights, mesh))
