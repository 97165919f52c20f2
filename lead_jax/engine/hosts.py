"""Several processes: joining them, and keeping those that share a replica in step.

A replica's schedule follows from its budget and its requests alone, never from timing. So hosts
that agree on those run the same executables in the same order, and no plan has to be sent.
"""

import hashlib
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from lead_jax.core.errors import InputError
from lead_jax.inputs.processor import ProcessedRequest

_HEARTBEAT_SECONDS = 30
_WEEK = 7 * 24 * 3600  # a replica that has ended waits for the slowest


def join(coordinator: str, host: tuple[int, int] | None) -> None:
    """`coordinator` is host 0's `address:port`, or `auto` to ask the TPU, Slurm or Kubernetes."""
    if (coordinator == "auto") == (host is not None):
        raise InputError("give --coordinator auto alone, or ADDRESS:PORT with --host I/N")
    told: dict[str, Any] = {}
    if host is not None:
        told = {"coordinator_address": coordinator, "cluster_detection_method": "deactivate"}
        told |= {"process_id": host[0], "num_processes": host[1]}
        if coordinator.startswith(("127.0.0.1:", "localhost:")):  # JAX would listen to the world
            told["coordinator_bind_address"] = coordinator
    elif _is_alone_on_its_node() and "JAX_LOCAL_DEVICE_IDS" not in os.environ:
        told["local_device_ids"] = []  # all; JAX would take one GPU for each task
    jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM
    try:
        jax.distributed.initialize(
            **told, heartbeat_timeout_seconds=_HEARTBEAT_SECONDS, shutdown_timeout_seconds=_WEEK
        )
    except (RuntimeError, ValueError) as error:
        raise InputError(f"cannot join the other hosts: {error}") from None


def _is_alone_on_its_node() -> bool:
    tasks, nodes = (os.environ.get(f"SLURM_{name}") for name in ("NTASKS", "STEP_NUM_NODES"))
    return tasks is not None and tasks == nodes


def part() -> None:
    """For hosts that need nothing more from each other. Each may then end, or be lost, alone."""
    jax.local_devices()
    jax.distributed.shutdown()


class Share(NamedTuple):
    """Which part of a job's rows falls to this host, and to any others of its replica."""

    number: int = 0
    total: int = 1
    writes: bool = True

    @classmethod
    def of(cls, mesh: Mesh | None) -> Share:
        together = len({device.process_index for device in mesh.devices.flat}) if mesh else 1
        number, rank = divmod(jax.process_index(), together)
        return cls(number, jax.process_count() // together, rank == 0)


def gather(mesh: Mesh | None, values: Any) -> np.ndarray:
    """What the hosts of the mesh pass for `values`, stacked, the first host's first."""
    own = np.asarray(values)[None]
    if mesh is None or not mesh.is_multi_process:
        return own
    spread = NamedSharding(mesh, PartitionSpec(mesh.axis_names))
    stack = jax.make_array_from_callback((mesh.size, *own.shape[1:]), spread, lambda _: own)
    return np.asarray(jax.jit(_same, out_shardings=NamedSharding(mesh, PartitionSpec()))(stack))


def agree(mesh: Mesh | None, content: bytes) -> bool:
    """Whether every host of the mesh passes the same content."""
    digests = gather(mesh, np.frombuffer(hashlib.sha256(content).digest(), np.uint8))
    return bool((digests == digests[0]).all())


def in_step(
    mesh: Mesh | None, requests: Iterator[ProcessedRequest | None]
) -> Iterator[ProcessedRequest | None]:
    """The requests, with any that is not the same on every host failed on all of them."""
    if mesh is None or not mesh.is_multi_process:
        yield from requests
        return
    while True:
        request = next(requests, None)
        if not agree(mesh, b"end" if request is None else str(request.number).encode()):
            raise InputError("the hosts of one replica were given different numbers of requests")
        if request is None:
            return
        if not agree(mesh, b"failed" if request.error else request.content) and not request.error:
            request.error = "this request failed on another host, or is not the same there"
        yield request


def _same(x: jax.Array) -> jax.Array:
    return x
