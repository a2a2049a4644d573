"""Training one model on all ranks, each with its own part of the batch."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from .._C import _distributed
from .._C._functions import is_grad_enabled
from .._types import device
from .modules.module import Module

__all__ = ["DistributedDataParallel"]


class DistributedDataParallel(Module):
    """Wraps a module so that backward leaves the mean of all ranks' gradients in its parameters.

    It starts from the weights of rank 0, unless `init_sync` is false. With `broadcast_buffers`,
    each training call starts from the buffers of rank 0 too. Gradients travel while backward runs,
    in buckets of `bucket_cap_mb`. Unused parameters are always handled, at no cost, so
    `find_unused_parameters`, `static_graph` and `gradient_as_bucket_view` change no result.
    """

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[int | device] | None = None,
        output_device: int | device | None = None,
        *,
        broadcast_buffers: bool = True,
        init_sync: bool = True,
        process_group: object = None,
        bucket_cap_mb: float | None = None,
        find_unused_parameters: bool = False,
        gradient_as_bucket_view: bool = False,
        static_graph: bool = False,
    ) -> None:
        from ..distributed import _check_group  # Most users of nn never need that module.

        super().__init__()
        _check_group(process_group)
        if device_ids or output_device is not None:
            raise ValueError(
                "DistributedDataParallel: takes no devices. "
                "Move the module and its inputs with .to()"
            )
        self.module, self.broadcast_buffers = module, broadcast_buffers
        self.bucket_bytes_cap = int((25 if bucket_cap_mb is None else bucket_cap_mb) * 2**20)
        self.require_backward_grad_sync = True
        self._attach()
        if init_sync:
            _distributed.broadcast_all([*module.parameters(), *module.buffers()], 0)

    def _attach(self) -> None:
        self._averager = _distributed.Averager(
            list(self.module.parameters()), self.bucket_bytes_cap
        )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_averager"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._attach()

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        """The gradients of calls made in this block stay on their rank, until a later backward."""
        before, self.require_backward_grad_sync = self.require_backward_grad_sync, False
        try:
            yield
        finally:
            self.require_backward_grad_sync = before

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Calls the module. Under no_grad it involves no other rank."""
        if is_grad_enabled():
            syncs = self.require_backward_grad_sync
            self._averager.set_sync(syncs)
            if syncs and self.broadcast_buffers and (buffers := list(self.module.buffers())):
                _distributed.broadcast_all(buffers, 0)
        return self.module(*args, **kwargs)
