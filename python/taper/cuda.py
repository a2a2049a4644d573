"""For programs that ask before they use CUDA. taper reaches GPUs as `xpu`, so the answer is no."""

__all__ = ["device_count", "empty_cache", "is_available", "manual_seed", "manual_seed_all"]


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


manual_seed = manual_seed_all
