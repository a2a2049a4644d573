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


def enter(device: _types.device) -> None:
    _outer.devices.append(_internal._swap_default_device(device))


def leave() -> None:
    set_default_device(_outer.devices.pop())
