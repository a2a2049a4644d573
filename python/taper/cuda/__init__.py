"""For programs that ask before they use CUDA. taper reaches GPUs as `xpu`, so the answer is no."""

from .. import _paths
from .._types import OutOfMemoryError

__all__ = [
    "OutOfMemoryError",
    "device_count",
    "empty_cache",
    "is_available",
    "is_bf16_supported",
    "manual_seed",
    "manual_seed_all",
    "max_memory_allocated",
    "memory_allocated",
]


def is_available() -> bool:
    """False."""
    return False


def device_count() -> int:
    """Zero."""
    return 0


def manual_seed_all(seed: int) -> None:
    """Seeds every CUDA device, of which there are none."""


def empty_cache() -> None:
    """Frees the memory kept for CUDA devices, of which there are none."""


def memory_allocated(device: object = None) -> int:
    """Zero."""
    return 0


manual_seed, is_bf16_supported = manual_seed_all, is_available
max_memory_allocated = memory_allocated
__getattr__ = _paths.submodule_importer(__name__)
