"""Settings that ask for a guarantee or allow a shortcut. taper always gives the one and never
takes the other, so it only remembers them. The xla device is the exception (docs/xla.md)."""

import types

from . import _C

_asked = types.SimpleNamespace(
    deterministic=False, warn_only=False, precision="highest", interop_threads=1
)


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """Asks for results that repeat. They always do, on a given device and thread count."""
    _asked.deterministic, _asked.warn_only = mode, warn_only


def is_deterministic_algorithms_warn_only_enabled() -> bool:
    """The `warn_only` that `use_deterministic_algorithms` was last given."""
    return bool(_asked.warn_only)


def are_deterministic_algorithms_enabled() -> bool:
    """What `use_deterministic_algorithms` was last given."""
    return bool(_asked.deterministic)


def set_float32_matmul_precision(precision: str) -> None:
    """Allows float32 products to be less precise. Only the xla device makes use of that."""
    levels = ("highest", "high", "medium")
    if precision not in levels:
        raise ValueError(
            f"set_float32_matmul_precision: needs 'highest', 'high' or 'medium', got {precision!r}"
        )
    _C._xla_set_precision(levels.index(precision))
    _asked.precision = precision


def get_float32_matmul_precision() -> str:
    """What `set_float32_matmul_precision` was last given."""
    return str(_asked.precision)


def set_flush_denormal(mode: bool) -> bool:
    """Allows subnormal numbers to become zero. They never do, so it returns False."""
    return False


def set_num_interop_threads(count: int) -> None:
    """Allows threads for independent operators. Those run one after another regardless."""
    if count < 1:
        raise RuntimeError(f"set_num_interop_threads: needs at least 1, got {count}")
    _asked.interop_threads = count


def get_num_interop_threads() -> int:
    """What `set_num_interop_threads` was last given, and at first 1."""
    return int(_asked.interop_threads)
