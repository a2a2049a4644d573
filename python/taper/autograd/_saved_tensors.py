"""Choosing how the tensors that backward needs are kept."""

from collections.abc import Callable
from typing import Any

from .. import _C
from .._C import Tensor


class saved_tensors_hooks:
    """Keeps `pack_hook(tensor)` for each saved tensor, from which `unpack_hook` gives it back."""

    def __init__(
        self, pack_hook: Callable[[Tensor], Any], unpack_hook: Callable[[Any], Tensor]
    ) -> None:
        self.pack_hook, self.unpack_hook = pack_hook, unpack_hook

    def __enter__(self) -> None:
        _C._open_saved_tensor_hooks(self, self.pack_hook, self.unpack_hook)

    def __exit__(self, *exception: object) -> None:
        _C._close_saved_tensor_hooks(self)


class save_on_cpu(saved_tensors_hooks):
    """Keeps saved tensors in host memory until backward needs them."""

    def __init__(self) -> None:
        super().__init__(lambda x: (x.cpu(), x.device), lambda packed: packed[0].to(packed[1]))
