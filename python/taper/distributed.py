"""Collective operations among the processes that `mpirun` starts.

Every rank must make the same calls in the same order, with tensors of the same shape and dtype.
With `async_op` a call returns a `Work`, once all ranks have made it and before the data has moved.
"""

import datetime as _datetime
import os as _os
import pickle as _pickle
from collections.abc import Sequence
from typing import Any

from ._C import Tensor
from ._C import _distributed as _native
from ._C import _functions as _ops
from ._types import device as _device
from ._types import uint8

__all__ = [
    "ReduceOp",
    "Work",
    "all_gather",
    "all_gather_into_tensor",
    "all_gather_object",
    "all_reduce",
    "barrier",
    "broadcast",
    "broadcast_object_list",
    "destroy_process_group",
    "gather",
    "gather_object",
    "get_backend",
    "get_node_local_rank",
    "get_rank",
    "get_world_size",
    "group",
    "init_process_group",
    "is_available",
    "is_initialized",
    "is_mpi_available",
    "reduce",
    "reduce_scatter",
    "reduce_scatter_tensor",
    "scatter",
]

ReduceOp = _native.ReduceOp
Work = _native.Work


class group:
    """The process groups. There is one, and None names it too."""

    WORLD = "WORLD"


def _check_group(given: object) -> None:
    if given is not None and given is not group.WORLD:
        raise NotImplementedError(
            f"distributed: the only group is that of all ranks, got {given!r}"
        )


def _finish(work: Work, async_op: bool) -> Work | None:
    if async_op:
        return work
    work.wait()
    return None


def is_available() -> bool:
    """Whether MPI support is built and can be loaded."""
    return _native.is_available()


is_mpi_available = is_available


def init_process_group(
    backend: str | None = None,
    init_method: str | None = None,
    timeout: _datetime.timedelta | None = None,
    world_size: int = -1,
    rank: int = -1,
    *,
    device_id: _device | int | None = None,
) -> None:
    """Joins the other ranks. A collective raises after `timeout`, by default half an hour.

    MPI carries everything, through host memory, whichever of PyTorch's backends and whichever
    `device_id` is named. `mpirun` decides the rank and the world size, and any that are given, here
    or as RANK and WORLD_SIZE in the environment, must agree with it. Those two variables and
    LOCAL_RANK are then set.
    """
    if backend is not None and backend.lower() not in ("mpi", "gloo", "nccl", "xccl"):
        raise ValueError(f"init_process_group: unknown backend {backend!r}. Use 'mpi'")
    if init_method not in (None, "env://"):
        raise ValueError(f"init_process_group: mpirun connects the ranks, and not {init_method!r}")
    if timeout is not None and not isinstance(timeout, _datetime.timedelta):
        raise TypeError(f"init_process_group: timeout must be a timedelta, got {timeout!r}")
    # Processes from another launcher would each be a world of one, and train alone.
    world_size = int(_os.environ.get("WORLD_SIZE", -1)) if world_size == -1 else world_size
    rank = int(_os.environ.get("RANK", -1)) if rank == -1 else rank
    _native.init_process_group(1800.0 if timeout is None else timeout.total_seconds())
    if world_size not in (-1, get_world_size()) or rank not in (-1, get_rank()):
        raise ValueError(
            f"init_process_group: got rank={rank} and world_size={world_size}, but this is rank "
            f"{get_rank()} of {get_world_size()}. Start the program with mpirun"
        )
    _os.environ.update(
        RANK=str(get_rank()),
        WORLD_SIZE=str(get_world_size()),
        LOCAL_RANK=str(get_node_local_rank()),
    )


def is_initialized() -> bool:
    """Whether this process has joined the others."""
    return _native.is_initialized()


def destroy_process_group(group: object = None) -> None:
    """Waits for all ranks to leave. It is optional: the same happens at exit."""
    _check_group(group)
    _native.destroy_process_group()


def get_backend(group: object = None) -> str:
    """Always "mpi"."""
    get_rank(group)
    return "mpi"


def get_rank(group: object = None) -> int:
    """This process's number, from 0."""
    _check_group(group)
    return _native.get_rank()


def get_node_local_rank() -> int:
    """This process's number among those on its host."""
    return _native.get_node_local_rank()


def get_world_size(group: object = None) -> int:
    """The number of processes."""
    _check_group(group)
    return _native.get_world_size()


def all_reduce(
    tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: object = None, async_op: bool = False
) -> Work | None:
    """Replaces each rank's tensor with the combination of all."""
    _check_group(group)
    return _finish(_native.all_reduce(tensor, op), async_op)


def broadcast(
    tensor: Tensor, src: int, group: object = None, async_op: bool = False
) -> Work | None:
    """Copies the tensor of rank `src` to the others."""
    _check_group(group)
    return _finish(_native.broadcast(tensor, src), async_op)


def all_gather(
    tensor_list: Sequence[Tensor], tensor: Tensor, group: object = None, async_op: bool = False
) -> Work | None:
    """Fills `tensor_list[r]` with the tensor of rank r."""
    _check_group(group)
    return _finish(_native.all_gather(tensor_list, tensor), async_op)


def all_gather_into_tensor(
    output_tensor: Tensor, input_tensor: Tensor, group: object = None, async_op: bool = False
) -> Work | None:
    """Fills the output with all the inputs, stacked or joined along the first dimension."""
    _check_group(group)
    return _finish(_native.all_gather_into_tensor(output_tensor, input_tensor), async_op)


def reduce_scatter(
    output: Tensor,
    input_list: Sequence[Tensor],
    op: ReduceOp = ReduceOp.SUM,
    group: object = None,
    async_op: bool = False,
) -> Work | None:
    """Gives rank r the combination of all ranks' `input_list[r]`."""
    _check_group(group)
    return _finish(_native.reduce_scatter(output, input_list, op), async_op)


def reduce_scatter_tensor(
    output: Tensor,
    input: Tensor,
    op: ReduceOp = ReduceOp.SUM,
    group: object = None,
    async_op: bool = False,
) -> Work | None:
    """As `reduce_scatter`, with the inputs stacked or joined along the first dimension."""
    _check_group(group)
    return _finish(_native.reduce_scatter_tensor(output, input, op), async_op)


def _is_root(name: str, root: int, group: object) -> bool:
    if not 0 <= root < get_world_size(group):
        raise ValueError(f"{name}: there is no rank {root} among {get_world_size()}")
    return get_rank() == root


def _check_root_list(name: str, root: int, items: Sequence[Any] | None, group: object) -> None:
    needed, got = get_world_size() if _is_root(name, root, group) else 0, len(items or ())
    if got != needed:
        raise ValueError(f"{name}: rank {get_rank()} needs a list of {needed} items, got {got}")


def reduce(
    tensor: Tensor,
    dst: int,
    op: ReduceOp = ReduceOp.SUM,
    group: object = None,
    async_op: bool = False,
) -> Work | None:
    """Replaces the tensor of rank `dst` with the combination of all."""
    target = tensor if _is_root("reduce", dst, group) else tensor.detach().clone()
    return all_reduce(target, op, group, async_op)


def gather(
    tensor: Tensor,
    gather_list: Sequence[Tensor] | None = None,
    dst: int = 0,
    group: object = None,
    async_op: bool = False,
) -> Work | None:
    """On rank `dst`, fills `gather_list[r]` with the tensor of rank r."""
    _check_root_list("gather", dst, gather_list, group)
    parts = gather_list or [_ops.empty_like(tensor)] * get_world_size()
    return all_gather(parts, tensor, group, async_op)


def scatter(
    tensor: Tensor,
    scatter_list: Sequence[Tensor] | None = None,
    src: int = 0,
    group: object = None,
    async_op: bool = False,
) -> Work | None:
    """Gives rank r the `scatter_list[r]` of rank `src`."""
    _check_root_list("scatter", src, scatter_list, group)
    parts = scatter_list or [_ops.zeros_like(tensor)] * get_world_size()
    return reduce_scatter(tensor, parts, ReduceOp.SUM, group, async_op)


def barrier(
    group: object = None, async_op: bool = False, device_ids: Sequence[int] | None = None
) -> Work | None:
    """Returns when all ranks have called it. It involves no device."""
    _check_group(group)
    return _finish(_native.barrier(), async_op)


def _object_of(source: int, value: Any) -> Any:
    """The value that rank `source` gives."""
    pickled = _pickle.dumps(value) if get_rank() == source else b""
    length = _ops.tensor(len(pickled), device="cpu")
    broadcast(length, source)
    message = _ops.empty(int(length), dtype=uint8, device="cpu")
    memoryview(message.numpy())[: len(pickled)] = pickled
    broadcast(message, source)
    return _pickle.loads(message.numpy())


def broadcast_object_list(object_list: list[Any], src: int = 0, group: object = None) -> None:
    """Replaces the list's items with those of rank `src`, which are sent as a pickle."""
    is_source = get_rank(group) == src
    items = _object_of(src, object_list)
    if not is_source:
        object_list[:] = items


def all_gather_object(object_list: list[Any], obj: Any, group: object = None) -> None:
    """Sets `object_list[r]` to the object of rank r, which is sent as a pickle."""
    object_list[:] = [_object_of(rank, obj) for rank in range(get_world_size(group))]


def gather_object(
    obj: Any, object_gather_list: list[Any] | None = None, dst: int = 0, group: object = None
) -> None:
    """On rank `dst`, sets `object_gather_list[r]` to the object of rank r."""
    _check_root_list("gather_object", dst, object_gather_list, group)
    all_gather_object(object_gather_list or [], obj, group)
