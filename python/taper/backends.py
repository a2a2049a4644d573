"""For programs that ask about or configure libraries which taper does not use."""

from . import cuda as _cuda

__all__ = ["cuda", "cudnn", "mps"]


class _Absent:
    """A library that is not there. Its switches can be set, and apply to nothing."""

    is_available = is_built = staticmethod(_cuda.is_available)
    enabled = benchmark = deterministic = allow_tf32 = False
    matmul: "_Absent"

    def version(self) -> None:
        """None."""


cuda, cudnn, mps = _Absent(), _Absent(), _Absent()
cuda.matmul = _Absent()
