"""Training one model on all ranks, each with its own part of the batch."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from .._C import Tensor, _distributed
from .._C._functions import is_grad_enabled
from .._tree import tree_map
from .._types import device
from .modules.module import Module

__all__ = ["DataParallel", "DistributedDataParallel"]


class DataParallel(Module):
    """Calls `module` on the whole batch, as PyTorch's does without GPUs. `dim` is not cut."""

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[int | device] | None = None,
        output_device: int | device | None = None,
        dim: int = 0,
    ) -> None:
        super().__init__()
        if device_ids or output_device is not None:
            raise ValueError(
                "DataParallel: takes no devices. Move the module and inputs with .to()"
            )
        self.module, self.dim = module, dim

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)


def _named_device(module: Module, names: Sequence[int | device]) -> device | None:
    if not names:
        return None
    homes = list({parameter.device for parameter in module.parameters()})
    kind = "xla" if any(home.type == "xla" for home in homes) else "xpu"
    named = [device(kind, name) if isinstance(name, int) else device(name) for name in names]
    if named != homes or len(homes) > 1:
        raise ValueError(
            "DistributedDataParallel: device_ids and output_device must name the one device of "
            f"the module, got {named} for a module on {homes}"
        )
    return named[0]


class DistributedDataParallel(Module):
    """Wraps a module so that backward leaves the mean of all ranks' gradients in its parameters.

    It starts from the weights of rank 0, unless `init_sync` is false. With `broadcast_buffers`,
    each training call starts from the buffers of rank 0 too. Gradients travel while backward runs,
    in buckets of `bucket_cap_mb`. Unused parameters are always handled, at no cost, so
    `find_unused_parameters`, `static_graph` and `gradient_as_bucket_view` change no result. With
    `device_ids`, which names the module's one xpu device, a call first moves its inputs there.
    """

    _init_sync = True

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
        self.device_ids = list(device_ids) if device_ids else None
        self._input_device = _named_device(module, device_ids or ())
        _named_device(module, () if output_device is None else [output_device])
        self.module, self.broadcast_buffers = module, broadcast_buffers
        self.bucket_bytes_cap = int((25 if bucket_cap_mb is None else bucket_cap_mb) * 2**20)
        self.require_backward_grad_sync = True
        self._init_sync = init_sync
        self._attach(list(module.parameters()))
        if init_sync:
            _distributed.broadcast_all([*module.parameters(), *module.buffers()], 0)

    def _attach(self, parameters: Sequence[Tensor]) -> None:
        self._averager = _distributed.Averager(parameters, self.bucket_bytes_cap)
        # Each parameter, by its id, and whether its gradient is averaged.
        self._known = {id(each): (each, each.requires_grad) for each in parameters}

    def _follow_parameters(self) -> None:
        """Takes in the parameters that were replaced, added or unfrozen since the last call."""
        current, known = list(self.module.parameters()), self._known
        if not all(each.is_leaf for each in current):
            return  # functional_call has put in functions of the parameters.
        new = [each for each in current if id(each) not in known]
        if new and self._init_sync:
            _distributed.broadcast_all(new, 0)
        averaged = {key for key, (_, is_averaged) in known.items() if is_averaged}
        if any(each.requires_grad and id(each) not in averaged for each in current):
            self._attach(current)
        elif new:
            self._known = {id(each): (each, id(each) in averaged) for each in current}

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k not in ("_averager", "_known")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._attach(list(self.module.parameters()))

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
            self._follow_parameters()
            syncs = self.require_backward_grad_sync
            self._averager.set_sync(syncs)
            if syncs and self.broadcast_buffers and (buffers := list(self.module.buffers())):
                _distributed.broadcast_all(buffers, 0)
        if (home := self._input_device) is not None:
            args, kwargs = tree_map(
                lambda x: x.to(home) if isinstance(x, Tensor) else x, (args, kwargs)
            )
        return self.module(*args, **kwargs)
