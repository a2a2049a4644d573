"""Random tensors for tests."""

import math
from typing import Any

import taper

from .._C import Tensor


def make_tensor(
    *shape: Any,
    dtype: taper.dtype,
    device: Any,
    low: float | None = None,
    high: float | None = None,
    requires_grad: bool = False,
    noncontiguous: bool = False,
    exclude_zero: bool = False,
) -> Tensor:
    """Uniform numbers in [low, high): by default about -9 to 9, as far as the dtype holds them."""
    is_inexact = dtype.is_floating_point or dtype.is_complex
    if dtype is taper.bool:
        least, most = 0.0, 2.0
    else:
        limits = taper.finfo(dtype) if is_inexact else taper.iinfo(dtype)
        least, most = limits.min, limits.max
    start = max(-9 if low is None else low, least)
    end = min((9 if is_inexact else 10) if high is None else high, most)
    if not start < end:
        raise ValueError(f"make_tensor: needs low < high within {dtype}, got {low} and {high}")
    result = taper.empty(*shape, dtype=dtype, device=device)
    if noncontiguous:
        result = taper.stack([result, result], -1)[..., 0]
    if is_inexact:
        (taper.view_as_real(result) if dtype.is_complex else result).uniform_(start, end)
    else:
        result.random_(math.ceil(start), math.ceil(end))
    if exclude_zero:
        result.masked_fill_(result == 0, taper.finfo(dtype).tiny if is_inexact else 1)
    return result.detach().requires_grad_(requires_grad)
