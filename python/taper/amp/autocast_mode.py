"""Running products and convolutions in low precision."""

from typing import Any

from .._C import _internal
from .._types import _DEVICE_TYPES, bfloat16, float16
from .._types import dtype as _dtype
from ..autograd.grad_mode import _Setting

# No tensor is ever on one of these, so a setting for them applies to nothing.
_ABSENT_DEVICES = ("cuda", "mps")


def is_autocast_available(device_type: str) -> bool:
    """Whether tensors can be on this kind of device."""
    return device_type in _DEVICE_TYPES


def is_autocast_enabled(device_type: str = "cpu") -> bool:
    """Whether `autocast` is in force for a kind of device."""
    return device_type not in _ABSENT_DEVICES and _internal._is_autocast_enabled(device_type)


def get_autocast_dtype(device_type: str = "cpu") -> _dtype:
    """The low-precision dtype for a kind of device."""
    return float16 if device_type in _ABSENT_DEVICES else _internal._autocast_dtype(device_type)


def set_autocast_enabled(device_type: str, enabled: bool) -> None:
    """Turns autocast on or off for a kind of device, on the calling thread."""
    if device_type not in _ABSENT_DEVICES:
        _internal._set_autocast(device_type, enabled, get_autocast_dtype(device_type))


def set_autocast_dtype(device_type: str, dtype: _dtype) -> None:
    """Chooses the low-precision dtype for a kind of device, on the calling thread."""
    if dtype not in (bfloat16, float16):
        raise ValueError(f"autocast: needs bfloat16 or float16, got {dtype}")
    if device_type not in _ABSENT_DEVICES:
        _internal._set_autocast(device_type, is_autocast_enabled(device_type), dtype)


class autocast(_Setting):
    """Runs products and convolutions on a kind of device in `dtype`, and losses in float32.

    No cast is ever cached, so either value of `cache_enabled` gives the same results.
    """

    def __init__(
        self,
        device_type: str,
        dtype: _dtype | None = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        if not isinstance(device_type, str):
            raise ValueError(f"autocast: needs a device's type as a string, got {device_type!r}")
        self.device = device_type.partition(":")[0]
        if self.device not in _DEVICE_TYPES + _ABSENT_DEVICES:
            raise RuntimeError(f"autocast: got {device_type!r}, and needs one of {_DEVICE_TYPES}")
        if dtype not in (None, bfloat16, float16):
            if enabled:
                import warnings

                warnings.warn(f"autocast: is off, as {dtype} is no 16-bit float", stacklevel=2)
            dtype, enabled = None, False
        self.fast_dtype = dtype or get_autocast_dtype(self.device)
        self._enabled = bool(enabled)

    def _apply(self) -> Any:
        previous = is_autocast_enabled(self.device), get_autocast_dtype(self.device)
        self._restore((self._enabled, self.fast_dtype))
        return previous

    def _restore(self, previous: Any) -> None:
        set_autocast_enabled(self.device, previous[0])
        set_autocast_dtype(self.device, previous[1])
