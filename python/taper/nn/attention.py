"""The choice among PyTorch's attention kernels. taper has one, which any choice allows."""

import contextlib
import enum
from collections.abc import Iterator, Sequence

__all__ = ["SDPBackend", "sdpa_kernel"]


class SDPBackend(enum.Enum):
    """PyTorch's kernels for `scaled_dot_product_attention`."""

    MATH = 0
    FLASH_ATTENTION = 1
    EFFICIENT_ATTENTION = 2
    CUDNN_ATTENTION = 3


@contextlib.contextmanager
def sdpa_kernel(
    backends: SDPBackend | Sequence[SDPBackend], set_priority: bool = False
) -> Iterator[None]:
    """Changes nothing: the one kernel takes every input and works under every transform."""
    listed = backends if isinstance(backends, Sequence) else [backends]
    if not listed or not all(isinstance(backend, SDPBackend) for backend in listed):
        raise TypeError(f"sdpa_kernel: needs an SDPBackend or a list of them, got {backends!r}")
    yield
