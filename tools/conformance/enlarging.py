"""Large samples, which are recorded as a small one and a summary of PyTorch's answer.

Eager operators fuse their steps only from 65,536 elements, and OpInfo's samples are far smaller.
So rows of a sample are repeated, in an irregular order. `lib` is PyTorch or taper.
"""

from typing import Any

LEAST_ELEMENTS = 70_000
SUMMARY_ELEMENTS = 100


def repeat_rows(lib: Any, x: Any, rows: int) -> Any:
    steps = lib.arange(rows)
    return x[(steps + steps * steps // 97) % x.shape[0]]


def cotangent(lib: Any, like: Any) -> Any:
    return lib.arange(like.numel(), dtype=like.dtype).cos().reshape(like.shape)


def summary(lib: Any, x: Any) -> tuple[Any, ...]:
    """The shape, evenly spaced elements with the last among them, and means of all the elements."""
    flat = x.detach().flatten()
    spaced = flat.flip(0)[:: flat.numel() // SUMMARY_ELEMENTS | 1]
    wide = flat.to(lib.complex128 if x.is_complex() else lib.float64)
    bounded = lib.where(wide.isfinite(), wide / (1 + wide.abs()), 2)
    return lib.tensor(x.shape, dtype=lib.int64), spaced, bounded.sum() / max(flat.numel(), 1)
