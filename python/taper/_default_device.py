"""The device that factories use when they are given none. Each thread has its own."""

import threading

from . import _types
from ._C import _internal


class _Outer(threading.local):
    def __init__(self) -> None:
        self.devices: list[_types.device | None] = []


_outer = _Outer()


def set_default_device(device: _types.device | str | None) -> None:
    """Makes factories use this device. None restores the CPU."""
    _internal._swap_default_device(device)


def get_default_device() -> _types.device:
    """The device that factories use."""
    device = _internal._swap_default_device(None)
    set_default_device(device)
    return device or _types.device("cpu")


def _enter(self: _types.device) -> _types.device:
    """Makes it the calling thread's default device."""
    _outer.devices.append(_internal._swap_default_device(self))
    return self


def _exit(self: _types.device, *exception: object) -> None:
    set_default_device(_outer.devices.pop())


_types.device.__enter__, _types.device.__exit__ = _enter, _exit  # type: ignore[method-assign]
