"""GPUs and TPUs through XLA. Move a tensor or a module there with `.to("xla")`."""

from typing import NamedTuple

from .. import _C, _types

__all__ = [
    "Statistics",
    "compile_count",
    "device_count",
    "is_available",
    "mark_step",
    "platform",
    "statistics",
    "synchronize",
]


class Statistics(NamedTuple):
    """What a device has done since the process began.

    Numbers and tensors of up to 16 bytes travel with a launch, and are not uploads. `donations`
    counts the buffers that launches overwrote. `round_trips` counts the runs on the CPU of each
    primitive that StableHLO cannot express, and as "recovery" those of graphs after a fault.
    """

    uploads: int
    uploaded_bytes: int
    downloads: int
    downloaded_bytes: int
    launches: int
    donations: int
    round_trips: dict[str, int]


def is_available() -> bool:
    """Whether there is a device. It is False without JAX."""
    return device_count() > 0


def device_count() -> int:
    """How many devices JAX's default platform has in this process."""
    return _C._xla_device_count()


def platform() -> str:
    """What the devices are, as in "cpu", "cuda", "rocm" or "tpu"."""
    return _C._xla_platform()


def mark_step() -> None:
    """Starts the pending work, and does not wait. Call it once a step, so steps share a module."""
    _C._xla_mark_step()


def synchronize() -> None:
    """Starts the pending work, waits for it, and raises any fault in it."""
    _C._xla_synchronize()


def compile_count() -> int:
    """How many modules XLA has compiled for taper."""
    return _C._xla_compile_count()


def statistics(device: _types.device | str | int = 0) -> Statistics:
    """A device's counters of transfers, launches and round trips through the CPU."""
    named = _types.device("xla", device) if isinstance(device, int) else _types.device(device)
    if named.type != "xla":
        raise ValueError(f"xla.statistics: needs an xla device, got {named}")
    return Statistics(*_C._xla_statistics(named.index or 0))
