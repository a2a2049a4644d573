"""The lazy device: operators on it build a graph, which runs compiled when a value is needed."""

from . import _C

__all__ = ["compile_count", "mark_step"]


def mark_step() -> None:
    """Runs everything that is pending. Call it once a step, so that steps share one program."""
    _C._lazy_mark_step()


def compile_count() -> int:
    """How many programs the lazy device has compiled."""
    return int(_C._lazy_compile_count())
