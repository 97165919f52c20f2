"""How much memory a device can still allocate."""

import ctypes
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import psutil


class DriverMemory(NamedTuple):
    """A GPU's memory as its driver sees it, with every process's allocations."""

    free: int
    total: int


def query_driver_memory(device: jax.Device) -> DriverMemory | None:
    """Ask the CUDA driver, since JAX knows only its own pool. Return None for other devices."""
    if device.platform != "gpu" or "cuda" not in device.client.platform_version:
        return None
    driver = ctypes.CDLL("libcuda.so.1")

    def call_driver(function_name: str, *arguments: object) -> None:
        if status := getattr(driver, function_name)(*arguments):
            raise RuntimeError(f"{function_name} failed on {device} with CUDA error {status}")

    handle, context = ctypes.c_int(), ctypes.c_void_p()
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    call_driver("cuDeviceGet", ctypes.byref(handle), device.local_hardware_id)
    call_driver("cuDevicePrimaryCtxRetain", ctypes.byref(context), handle)
    call_driver("cuCtxPushCurrent_v2", context)
    call_driver("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
    call_driver("cuCtxPopCurrent_v2", ctypes.byref(context))
    call_driver("cuDevicePrimaryCtxRelease_v2", handle)
    return DriverMemory(free.value, total.value)


def get_free_bytes(devices: Sequence[jax.Device] | None = None) -> int:
    """Return what can be allocated on the fullest of `devices`, by default on the first device."""
    if jax.local_devices()[0].platform == "cpu":
        return psutil.virtual_memory().available // (jax.local_device_count() if devices else 1)
    return min(map(_get_allocatable_bytes, devices or jax.local_devices()[:1]))


def _get_allocatable_bytes(device: jax.Device) -> int:
    """A pool grows up to its limit only while the card has memory that no process holds."""
    stats, driver = device.memory_stats() or {}, query_driver_memory(device)
    used_bytes, bounds = stats.get("bytes_in_use", 0), []
    if stats.get("bytes_limit"):  # the `platform` allocator has neither a pool nor a limit
        bounds.append(stats["bytes_limit"] - used_bytes)
    if driver:
        bounds.append(stats.get("pool_bytes", used_bytes) - used_bytes + driver.free)
    return min(bounds, default=psutil.virtual_memory().available)


def get_capacity_bytes(device: jax.Device) -> float:
    """Return what an unused device could allocate, which is the same on every host of a job."""
    limit, driver = (device.memory_stats() or {}).get("bytes_limit"), query_driver_memory(device)
    return limit or (driver.total if driver else math.inf)


def suggest_memory_remedies(device: jax.Device, required_bytes: int) -> list[str]:
    """Name what would free `required_bytes` on a GPU that is large enough."""
    driver = query_driver_memory(device)
    if not driver or required_bytes > driver.total:
        return []
    if required_bytes <= get_capacity_bytes(device):
        return [f"all of the card's {driver.total / 1e9:.1f} GB, by stopping what else uses it"]
    return [
        "JAX's default memory limit, by unsetting XLA_CLIENT_MEM_FRACTION and each "
        "XLA_PYTHON_CLIENT_* variable"
    ]
