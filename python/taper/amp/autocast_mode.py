"""Running products and convolutions in low precision."""

import functools
from collections.abc import Callable
from typing import Any

from .._C import Tensor, _internal
from .._tree import is_object, tree_map
from .._types import _DEVICE_TYPES, bfloat16, float16, float64
from .._types import dtype as _dtype
from ..autograd.grad_mode import _Setting

__all__ = ["autocast", "custom_bwd", "custom_fwd", "is_autocast_available"]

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


def custom_fwd(
    fwd: Callable[..., Any] | None = None, *, device_type: str, cast_inputs: _dtype | None = None
) -> Any:
    """Decorates a Function's `forward`. Under autocast, `cast_inputs` converts and turns it off."""
    if fwd is None:
        return functools.partial(custom_fwd, device_type=device_type, cast_inputs=cast_inputs)

    def cast(x: Any) -> Any:
        applies = isinstance(x, Tensor) and x.is_floating_point() and x.device.type == device_type
        return x.to(cast_inputs) if applies and x.dtype is not float64 else x

    @functools.wraps(fwd)
    def forward(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        is_on = is_autocast_enabled(device_type)
        ctx._autocast = get_autocast_dtype(device_type), is_on and cast_inputs is None
        if is_on and cast_inputs is not None:
            args, kwargs = tree_map(cast, (args, kwargs), is_object)
        with autocast(device_type, *ctx._autocast):
            return fwd(ctx, *args, **kwargs)

    return forward


def custom_bwd(bwd: Callable[..., Any] | None = None, *, device_type: str) -> Any:
    """Decorates a Function's `backward`, so that it has the autocast that `custom_fwd` had."""
    if bwd is None:
        return functools.partial(custom_bwd, device_type=device_type)

    @functools.wraps(bwd)
    def backward(ctx: Any, *gradients: Any) -> Any:
        with autocast(device_type, *ctx._autocast):
            return bwd(ctx, *gradients)

    return backward
