"""The OpenCL devices, GPUs first. Move a tensor or a module there with `.to("xpu")`."""

from typing import NamedTuple

from . import _types
from ._C import _internal
from .random import manual_seed

__all__ = [
    "DeviceProperties",
    "Statistics",
    "current_device",
    "device_count",
    "empty_cache",
    "get_device_name",
    "get_device_properties",
    "is_available",
    "manual_seed",
    "manual_seed_all",
    "max_memory_allocated",
    "memory_allocated",
    "memory_reserved",
    "set_device",
    "statistics",
    "synchronize",
]

manual_seed_all = manual_seed

_Which = _types.device | str | int | None


class Statistics(NamedTuple):
    """What a device has done since the process began.

    A scalar or a random key travels inside a command, and is not an upload. `round_trips` counts
    the runs on the CPU of each primitive that has no device kernel.
    """

    uploads: int
    uploaded_bytes: int
    downloads: int
    downloaded_bytes: int
    launches: int
    kernels_compiled: int
    kernels_loaded: int
    round_trips: dict[str, int]


class DeviceProperties(NamedTuple):
    """What a device is."""

    name: str
    total_memory: int
    has_fp64: bool


def _index(device: _Which) -> int | None:
    if device is None or isinstance(device, int):
        return device
    named = _types.device(device)
    if named.type != "xpu":
        raise ValueError(f"xpu: needs an xpu device, got {named}")
    return named.index


def is_available() -> bool:
    """Whether there is a device. It never raises, even without OpenCL."""
    return device_count() > 0


def device_count() -> int:
    """How many devices there are."""
    return _internal._xpu_device_count()


def current_device() -> int:
    """The device that "xpu" without an index names, 0 at first."""
    return _internal._xpu_current_device()


def set_device(device: _Which) -> None:
    """Sets that device, for all threads."""
    if (index := _index(device)) is not None:
        _internal._xpu_set_device(index)


def get_device_name(device: _Which = None) -> str:
    """The name that its driver gives it."""
    return _internal._xpu_name(_index(device))


def get_device_properties(device: _Which = None) -> DeviceProperties:
    """Its name, its bytes of memory, and whether it has float64."""
    index = _index(device)
    total = _internal._xpu_memory(index)[3]
    return DeviceProperties(get_device_name(index), total, _internal._xpu_has_float64(index))


def synchronize(device: _Which = None) -> None:
    """Waits for its queued work, and raises any fault in it, such as an index out of range."""
    _internal._xpu_synchronize(_index(device))


def empty_cache(device: _Which = None) -> None:
    """Gives the memory that no tensor uses back to the driver."""
    _internal._xpu_empty_cache(_index(device))


def memory_allocated(device: _Which = None) -> int:
    """The bytes that tensors use."""
    return _internal._xpu_memory(_index(device))[0]


def max_memory_allocated(device: _Which = None) -> int:
    """The most bytes that tensors have used at once."""
    return _internal._xpu_memory(_index(device))[1]


def memory_reserved(device: _Which = None) -> int:
    """The bytes that tensors use, and those kept for new ones."""
    return _internal._xpu_memory(_index(device))[2]


def statistics(device: _Which = None) -> Statistics:
    """Its counters of transfers, kernels and round trips through the CPU."""
    return Statistics(*_internal._xpu_statistics(_index(device)))
