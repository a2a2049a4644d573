"""For programs that ask for the best device. The answer is the CPU.

An OpenCL device may be slower than the CPU, or be the CPU, so a program must ask for `xpu` by name.
"""

from .cuda import device_count, is_available

__all__ = ["current_accelerator", "device_count", "is_available"]


def current_accelerator(check_available: bool = False) -> None:
    """None."""
