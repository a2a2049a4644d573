"""Collective operations among the processes that `mpirun` starts.

Every rank must make the same calls in the same order, with tensors of the same shape and dtype.
With `async_op` a call returns a `Work`, once all ranks have made it and before the data has moved.
"""

import datetime as _datetime
import pickle as _pickle
from collections.abc import Sequence
from typing import Any

from ._C import Tensor
from ._C import _distributed as _native
from ._C import _functions as _ops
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
    "get_backend",
    "get_node_local_rank",
    "get_rank",
    "get_world_size",
    "group",
    "init_process_group",
    "is_available",
    "is_initialized",
    "is_mpi_available",
    "reduce_scatter",
    "reduce_scatter_tensor",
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
) -> None:
    """Joins the other ranks. A collective raises after `timeout`, by default half an hour.

    MPI carries everything, whichever of PyTorch's backends is named. `mpirun` decides the rank and
    the world size, and any that are given must agree with it.
    """
    if backend is not None and backend.lower() not in ("mpi", "gloo", "nccl", "xccl"):
        raise ValueError(f"init_process_group: unknown backend {backend!r}. Use 'mpi'")
    if init_method not in (None, "env://"):
        raise ValueError(f"init_process_group: mpirun connects the ranks, and not {init_method!r}")
    if timeout is not None and not isinstance(timeout, _datetime.timedelta):
        raise TypeError(f"init_process_group: timeout must be a timedelta, got {timeout!r}")
    _native.init_process_group(1800.0 if timeout is None else timeout.total_seconds())
    if world_size not in (-1, get_world_size()) or rank not in (-1, get_rank()):
        raise ValueError(
            f"init_process_group: got rank={rank} and world_size={world_size}, but this is rank "
            f"{get_rank()} of {get_world_size()}. Start the program with mpirun"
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


def barrier(group: object = None, async_op: bool = False) -> Work | None:
    """Returns when all ranks have called it."""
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
