"""Choosing how the tensors that backward needs are kept."""

import contextvars
from collections.abc import Callable
from typing import Any

from .. import _C
from .._C import Tensor

_refusal: contextvars.ContextVar[str | None] = contextvars.ContextVar("refusal", default=None)


class saved_tensors_hooks:
    """Keeps `pack_hook(tensor)` for each saved tensor, from which `unpack_hook` gives it back."""

    def __init__(
        self, pack_hook: Callable[[Tensor], Any], unpack_hook: Callable[[Any], Tensor]
    ) -> None:
        self.pack_hook, self.unpack_hook = pack_hook, unpack_hook

    def __enter__(self) -> None:
        if (message := _refusal.get()) is not None:
            raise RuntimeError(message)
        _C._open_saved_tensor_hooks(self, self.pack_hook, self.unpack_hook)

    def __exit__(self, *exception: object) -> None:
        _C._close_saved_tensor_hooks(self)


class save_on_cpu(saved_tensors_hooks):
    """Keeps saved tensors in host memory until backward needs them. None is ever pinned."""

    def __init__(self, pin_memory: bool = False, device_type: str = "cuda") -> None:
        super().__init__(lambda x: (x.cpu(), x.device), lambda packed: packed[0].to(packed[1]))


class allow_mutation_on_saved_tensors(saved_tensors_hooks):
    """Saves a copy of each tensor, so that the program may write to it before backward."""

    def __init__(self) -> None:
        super().__init__(Tensor.clone, lambda copy: copy)


class disable_saved_tensors_hooks:
    """Makes entering `saved_tensors_hooks` on this thread raise, with this message."""

    def __init__(self, error_message: str) -> None:
        self._message = error_message

    def __enter__(self) -> None:
        self._token = _refusal.set(self._message)

    def __exit__(self, *exception: object) -> None:
        _refusal.reset(self._token)
