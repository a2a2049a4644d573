"""Forward mode on ordinary tensors. `func.jvp` does the same for a whole function."""

import threading
from typing import Any, NamedTuple

from .. import _C
from .._C import Tensor, _internal
from ..overrides import handle_torch_function, has_torch_function
from .grad_mode import _Setting

__all__ = [
    "UnpackedDualTensor",
    "dual_level",
    "enter_dual_level",
    "exit_dual_level",
    "make_dual",
    "unpack_dual",
]


class _Levels(threading.local):
    def __init__(self) -> None:
        self.open: list[Any] = []


_levels = _Levels()


class UnpackedDualTensor(NamedTuple):
    """The two parts of a dual tensor."""

    primal: Tensor
    tangent: Tensor | None


def _check_level(name: str, level: int | None) -> None:
    if level is not None and level != len(_levels.open) - 1:
        raise RuntimeError(f"{name}: got level {level}, which is not the innermost open one")


def enter_dual_level() -> int:
    """Lets the calling thread make dual tensors, and returns the level's number."""
    _levels.open.append(_C._DualLevel())
    return len(_levels.open) - 1


def exit_dual_level(*, level: int | None = None) -> None:
    """Closes the level. Its dual tensors lose their tangents."""
    if not _levels.open:
        raise RuntimeError("exit_dual_level: no level is open")
    _check_level("exit_dual_level", level)
    _levels.open.pop().close()


class dual_level(_Setting):
    """A block in which dual tensors can be made. They lose their tangents at its end."""

    def __enter__(self) -> Any:
        super().__enter__()
        return self._previous[0]

    def _apply(self) -> int:
        return enter_dual_level()

    def _restore(self, previous: int) -> None:
        exit_dual_level(level=previous)


def make_dual(tensor: Tensor, tangent: Tensor, *, level: int | None = None) -> Any:
    """A tensor on `tensor`'s elements whose tangent every operator carries along."""
    if has_torch_function((tensor, tangent)):
        return handle_torch_function(make_dual, (tensor, tangent), tensor, tangent, level=level)
    _check_level("make_dual", level)
    return _internal._make_dual(tensor, tangent)


def unpack_dual(tensor: Tensor, *, level: int | None = None) -> UnpackedDualTensor:
    """A tensor's primal and its tangent, which is None if it has none."""
    if has_torch_function((tensor,)):
        parts = handle_torch_function(unpack_dual, (tensor,), tensor, level=level)
        return UnpackedDualTensor(*parts)
    _check_level("unpack_dual", level)
    return UnpackedDualTensor(*_internal._unpack_dual(tensor))
