"""One replica: the model with its weights on a device, or split over several."""

import contextlib
import dataclasses
import functools
import threading
from collections.abc import Hashable, Iterator
from typing import Any

import cachetools
import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jaxtyping import Array, PyTree

from lead_jax.core.vocabulary import Vocabulary
from lead_jax.engine import compile_cache, hosts
from lead_jax.engine.budget import SCRATCH_BYTES, Budget
from lead_jax.engine.device_memory import get_free_bytes
from lead_jax.engine.image_encoder import ImageEncoder
from lead_jax.engine.kv_pool import KVPool
from lead_jax.models import sharding
from lead_jax.models.layers import Params
from lead_jax.models.step import up_magnitudes
from lead_jax.models.vlm import VisionLanguageModel

_KEPT_STATE_BYTES = 2**26


class ModelRunner:
    """What outlives an engine: the weights, image embeddings, methods' first states, and a pool."""

    def __init__(self, module: VisionLanguageModel, params: Params, vocab: Vocabulary) -> None:
        self.module, self.config, self.params, self.vocab = module, module.config, params, vocab
        self.dtype: np.dtype = params["embedding"].dtype
        self.mesh: Mesh | None = getattr(params["embedding"].sharding, "mesh", None)
        self._lock, self._idle_pool = threading.Lock(), list[KVPool]()
        self.encode = ImageEncoder(module, params)
        self.kept_state = _memo(_KEPT_STATE_BYTES)

    @property
    def spans_hosts(self) -> bool:
        return self.mesh is not None and self.mesh.is_multi_process

    def replicas(self) -> list[ModelRunner]:
        """One for each row of the mesh, on the same buffers."""
        if (mesh := self.mesh) is None:
            return [self]
        rows = (row.reshape(1, -1) for row in mesh.devices)
        return [self._on(sharding.make_mesh(row, self.config.num_kv_heads)) for row in rows]

    def _on(self, mesh: Mesh) -> ModelRunner:
        def view(leaf: Any) -> jax.Array:
            layout = NamedSharding(mesh, leaf.sharding.spec)
            own = [x.data for x in leaf.addressable_shards if x.device in layout.device_set]
            return jax.make_array_from_single_device_arrays(leaf.shape, layout, own)

        with jax.set_mesh(mesh):
            automaton = sharding.put(self.vocab.automaton)
        params, vocab = jax.tree.map(
            view,
            (self.params, dataclasses.replace(self.vocab, automaton=None)),  # type: ignore[arg-type]
        )
        return ModelRunner(self.module, params, dataclasses.replace(vocab, automaton=automaton))

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Within this, the thread's executables and new arrays are on this replica."""
        on_mesh = contextlib.nullcontext() if self.mesh is None else jax.set_mesh(self.mesh)
        with on_mesh, compile_cache.in_use():
            yield

    def budget(self, batch_size: int | None) -> Budget:
        mesh = self.mesh
        block_bytes = self.config.block_bytes(self.dtype) // (mesh.shape["model"] if mesh else 1)
        free = get_free_bytes(mesh.local_devices if mesh else None) // block_bytes
        free += sum(pool.size for pool in self._idle_pool)
        free = int(hosts.gather(mesh, np.int32(min(free, 2**30))).min())
        on_cpu = jax.default_backend() == "cpu"
        state = -(-self.config.state_bytes // self.config.block_bytes(self.dtype))
        return Budget.from_free_blocks(
            free, batch_size, on_cpu, SCRATCH_BYTES // block_bytes, state
        )

    def take_pool(self) -> KVPool:
        """The one that the last engine left, with its cached prefixes, or else a new one."""
        with self._lock:
            if self._idle_pool:
                return self._idle_pool.pop()
        return KVPool(self.config, self.dtype, self._has_kernel)

    def leave_pool(self, pool: KVPool | None) -> None:
        with self._lock:
            self._idle_pool = [pool] if pool else []

    def release(self) -> None:
        """Frees all but the weights."""
        self.leave_pool(None)
        self.encode.forget()
        self.kept_state.cache_clear()

    def step_params(self, taps: bool) -> Params:
        params = self.params | {"tower": None}
        return params | {"up_magnitudes": self._up_magnitudes} if taps else params

    @functools.cached_property
    def _has_kernel(self) -> bool:
        with self.in_use():
            works = self.config.has_attention_kernel(self.dtype)
        return bool(hosts.gather(self.mesh, works).all())

    @functools.cached_property
    def _up_magnitudes(self) -> Array:
        return up_magnitudes(self.config, self.params)


def _memo(most_bytes: int) -> Any:
    """`memo(key, make)` keeps what `make()` gives. A cached method would keep the weights alive."""
    kept = cachetools.LRUCache[Hashable, PyTree](most_bytes, _nbytes)
    return cachetools.cached(kept, lambda key, _: key, threading.Lock())(lambda _, make: make())


def _nbytes(tree: PyTree) -> int:
    """With a share for the bookkeeping, so that a cache of small trees is bounded too."""
    return sum(leaf.nbytes for leaf in jax.tree.leaves(tree)) + 2**16
