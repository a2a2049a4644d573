"""Collective operations among the processes that `mpirun` starts.

Every rank must make the same calls in the same order, with tensors of the same shape and dtype.
With `async_op` a call returns a `Work`, once all ranks have made it and before the data has moved.
"""

import datetime as _datetime
import os as _os
import pickle as _pickle
from collections.abc import Callable, Sequence
from typing import Any, cast

from ._C import Tensor
from ._C import _distributed as _native
from ._C import _functions as _ops
from ._types import device as _device
from ._types import uint8

__all__ = [
    "GroupMember",
    "ProcessGroup",
    "ReduceOp",
    "Work",
    "all_gather",
    "all_gather_into_tensor",
    "all_gather_object",
    "all_reduce",
    "all_to_all",
    "all_to_all_single",
    "barrier",
    "broadcast",
    "broadcast_object_list",
    "destroy_process_group",
    "gather",
    "gather_object",
    "get_backend",
    "get_global_rank",
    "get_group_rank",
    "get_node_local_rank",
    "get_process_group_ranks",
    "get_rank",
    "get_world_size",
    "group",
    "init_process_group",
    "irecv",
    "is_available",
    "is_initialized",
    "is_mpi_available",
    "isend",
    "new_group",
    "recv",
    "reduce",
    "reduce_scatter",
    "reduce_scatter_tensor",
    "scatter",
    "send",
]

ReduceOp = _native.ReduceOp
Work = _native.Work

# The tag of `all_to_all`, above those of programs.
_OWN_TAG = 16383


class ProcessGroup:
    """Some of the ranks, as `new_group` gives them."""

    def __init__(self, ranks: list[int] | None = None, native: Any = None) -> None:
        self._ranks, self._native = ranks, native

    def rank(self) -> int:
        """This process's position in the group."""
        return get_rank(self)

    def size(self) -> int:
        """How many ranks it has."""
        return get_world_size(self)


class group:
    """`WORLD` is the group of all ranks, which None names too."""

    WORLD = ProcessGroup()
    NON_GROUP_MEMBER = -100


GroupMember = group


def _is_world(given: object) -> bool:
    if given is None or isinstance(given, ProcessGroup):
        return given is None or given._ranks is None
    if given == group.NON_GROUP_MEMBER:
        raise ValueError(f"distributed: rank {get_rank()} is not in this group")
    raise TypeError(f"distributed: needs a group from new_group, or None, got {given!r}")


def _check_group(given: object) -> None:
    if not _is_world(given):
        raise NotImplementedError("distributed: this works only on the group of all ranks")


def _within(given: Any, function: Callable[..., Any], *args: Any) -> Any:
    if _is_world(given):
        return function(*args)
    return _native.in_group(given._native, lambda: function(*args))


def new_group(
    ranks: Sequence[int] | None = None, *, backend: str | None = None
) -> ProcessGroup | int:
    """A group of these ranks. All ranks must call it, and the others get `NON_GROUP_MEMBER`."""
    _check_backend("new_group", backend)
    listed = sorted(range(get_world_size()) if ranks is None else map(int, ranks))
    native = _native.new_group(listed)
    return ProcessGroup(listed, native) if get_rank() in listed else group.NON_GROUP_MEMBER


def get_process_group_ranks(group: Any = None) -> list[int]:
    """The numbers of its ranks among all ranks."""
    return list(range(get_world_size()) if _is_world(group) else group._ranks)


def get_global_rank(group: object, group_rank: int) -> int:
    """The rank at a position in a group."""
    ranks = get_process_group_ranks(group)
    if not 0 <= group_rank < len(ranks):
        raise ValueError(f"get_global_rank: there is no rank {group_rank} among {len(ranks)}")
    return ranks[group_rank]


def get_group_rank(group: object, global_rank: int) -> int:
    """A rank's position in a group."""
    return _position("get_group_rank", global_rank, group)


def _position(name: str, rank: int, group: object) -> int:
    ranks = get_process_group_ranks(group)
    if rank not in ranks:
        among = len(ranks) if _is_world(group) else ranks
        raise ValueError(f"{name}: there is no rank {rank} among {among}")
    return ranks.index(rank)


def _check_backend(name: str, backend: str | None) -> None:
    if backend is not None and backend.lower() not in ("mpi", "gloo", "nccl", "xccl"):
        raise ValueError(f"{name}: unknown backend {backend!r}. Use 'mpi'")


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
    _check_backend("init_process_group", backend)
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
    if group != GroupMember.NON_GROUP_MEMBER and _is_world(group):
        _native.destroy_process_group()


def get_backend(group: object = None) -> str:
    """Always "mpi"."""
    get_rank(group)
    return "mpi"


def get_rank(group: object = None) -> int:
    """This process's number, from 0, or -1 if it is not in the group."""
    return -1 if group == GroupMember.NON_GROUP_MEMBER else int(_within(group, _native.get_rank))


def get_node_local_rank() -> int:
    """This process's number among those on its host."""
    return _native.get_node_local_rank()


def get_world_size(group: object = None) -> int:
    """The number of processes, or -1 if this one is not in the group."""
    if group == GroupMember.NON_GROUP_MEMBER:
        return -1
    return int(_within(group, _native.get_world_size))


def all_reduce(
    tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: object = None, async_op: bool = False
) -> Work | None:
    """Replaces each rank's tensor with the combination of all."""
    return _finish(_within(group, _native.all_reduce, tensor, op), async_op)


def broadcast(
    tensor: Tensor, src: int, group: object = None, async_op: bool = False
) -> Work | None:
    """Copies the tensor of rank `src` to the others."""
    source = _position("broadcast", src, group)
    return _finish(_within(group, _native.broadcast, tensor, source), async_op)


def all_gather(
    tensor_list: Sequence[Tensor], tensor: Tensor, group: object = None, async_op: bool = False
) -> Work | None:
    """Fills `tensor_list[r]` with the tensor of rank r."""
    return _finish(_within(group, _native.all_gather, tensor_list, tensor), async_op)


def all_gather_into_tensor(
    output_tensor: Tensor, input_tensor: Tensor, group: object = None, async_op: bool = False
) -> Work | None:
    """Fills the output with all the inputs, stacked or joined along the first dimension."""
    return _finish(
        _within(group, _native.all_gather_into_tensor, output_tensor, input_tensor), async_op
    )


def reduce_scatter(
    output: Tensor,
    input_list: Sequence[Tensor],
    op: ReduceOp = ReduceOp.SUM,
    group: object = None,
    async_op: bool = False,
) -> Work | None:
    """Gives rank r the combination of all ranks' `input_list[r]`."""
    return _finish(_within(group, _native.reduce_scatter, output, input_list, op), async_op)


def reduce_scatter_tensor(
    output: Tensor,
    input: Tensor,
    op: ReduceOp = ReduceOp.SUM,
    group: object = None,
    async_op: bool = False,
) -> Work | None:
    """As `reduce_scatter`, with the inputs stacked or joined along the first dimension."""
    return _finish(_within(group, _native.reduce_scatter_tensor, output, input, op), async_op)


def _is_root(name: str, root: int, group: object) -> bool:
    return _position(name, root, group) == get_rank(group)


def _check_root_list(name: str, root: int, items: Sequence[Any] | None, group: object) -> None:
    needed, got = get_world_size(group) if _is_root(name, root, group) else 0, len(items or ())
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
    parts = gather_list or [_ops.empty_like(tensor)] * get_world_size(group)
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
    parts = scatter_list or [_ops.zeros_like(tensor)] * get_world_size(group)
    return reduce_scatter(tensor, parts, ReduceOp.SUM, group, async_op)


def barrier(
    group: object = None, async_op: bool = False, device_ids: Sequence[int] | None = None
) -> Work | None:
    """Returns when all ranks have called it. It involves no device."""
    return _finish(_within(group, _native.barrier), async_op)


def _tag(name: str, tag: int, group: object) -> int:
    """Messages of all groups share one channel, so those of all ranks have the even tags."""
    if not 0 <= tag < _OWN_TAG:
        raise ValueError(f"{name}: needs a tag from 0 to {_OWN_TAG - 1}, got {tag}")
    return 2 * tag + (not _is_world(group))


def isend(tensor: Tensor, dst: int, group: object = None, tag: int = 0) -> Work:
    """Starts to send a copy of the tensor to rank `dst`. Messages with one tag arrive in order."""
    _position("send", dst, group)
    return _native.send(tensor, dst, _tag("send", tag, group))


def _receive(tensor: Tensor, src: int | None, group: object, tag: int, senders: list[int]) -> Work:
    if src is not None:
        _position("recv", src, group)
    source = -1 if src is None else src
    return _native.recv(tensor, source, _tag("recv", tag, group), senders.append)


def irecv(tensor: Tensor, src: int | None = None, group: object = None, tag: int = 0) -> Work:
    """Starts to fill the tensor with a message of its shape and dtype, from `src` or any rank."""
    return _receive(tensor, src, group, tag, [])


def send(tensor: Tensor, dst: int, group: object = None, tag: int = 0) -> None:
    """`isend`, and waits."""
    isend(tensor, dst, group, tag).wait()


def recv(tensor: Tensor, src: int | None = None, group: object = None, tag: int = 0) -> int:
    """`irecv`, and waits. Returns the sender's rank."""
    senders: list[int] = []
    _receive(tensor, src, group, tag, senders).wait()
    return senders[0]


class _Works:
    def __init__(self, works: list[Work]) -> None:
        self._works = works

    def wait(self) -> bool:
        return all([work.wait() for work in self._works])

    def is_completed(self) -> bool:
        return all([work.is_completed() for work in self._works])


def all_to_all(
    output_tensor_list: Sequence[Tensor],
    input_tensor_list: Sequence[Tensor],
    group: object = None,
    async_op: bool = False,
) -> Work | None:
    """Gives the group's r-th rank each rank's r-th input, as its outputs. Shapes may differ."""
    ranks = get_process_group_ranks(group)
    if (counts := (len(output_tensor_list), len(input_tensor_list))) != (len(ranks),) * 2:
        raise ValueError(f"all_to_all: needs two lists of {len(ranks)} tensors, got {counts}")
    barrier(group)
    tag = 2 * _OWN_TAG
    works = [_native.send(x, rank, tag) for x, rank in zip(input_tensor_list, ranks)]
    works += [_native.recv(x, rank, tag, int) for x, rank in zip(output_tensor_list, ranks)]
    return _finish(cast(Work, _Works(works)), async_op)


def all_to_all_single(
    output: Tensor,
    input: Tensor,
    output_split_sizes: Sequence[int] | None = None,
    input_split_sizes: Sequence[int] | None = None,
    group: object = None,
    async_op: bool = False,
) -> Work | None:
    """`all_to_all` of two tensors' parts along the first dimension, which by default are equal."""
    count = get_world_size(group)

    def parts(whole: Tensor, sizes: Sequence[int] | None) -> Sequence[Tensor]:
        if not sizes and len(whole) % count:
            raise ValueError(
                f"all_to_all_single: {len(whole)} rows do not make {count} equal parts"
            )
        return whole.detach().split(list(sizes or [len(whole) // count] * count))

    outputs, inputs = parts(output, output_split_sizes), parts(input, input_split_sizes)
    return all_to_all(outputs, inputs, group, async_op)


def _object_of(source: int, value: Any, group: object) -> Any:
    """The value that rank `source` gives."""
    pickled = _pickle.dumps(value) if get_rank() == source else b""
    length = _ops.tensor(len(pickled), device="cpu")
    broadcast(length, source, group)
    message = _ops.empty(int(length), dtype=uint8, device="cpu")
    memoryview(message.numpy())[: len(pickled)] = pickled
    broadcast(message, source, group)
    return _pickle.loads(message.numpy())


def broadcast_object_list(object_list: list[Any], src: int = 0, group: object = None) -> None:
    """Replaces the list's items with those of rank `src`, which are sent as a pickle."""
    is_source = get_rank() == src
    items = _object_of(src, object_list, group)
    if not is_source:
        object_list[:] = items


def all_gather_object(object_list: list[Any], obj: Any, group: object = None) -> None:
    """Sets `object_list[r]` to the object of rank r, which is sent as a pickle."""
    object_list[:] = [_object_of(rank, obj, group) for rank in get_process_group_ranks(group)]


def gather_object(
    obj: Any, object_gather_list: list[Any] | None = None, dst: int = 0, group: object = None
) -> None:
    """On rank `dst`, sets `object_gather_list[r]` to the object of rank r."""
    _check_root_list("gather_object", dst, object_gather_list, group)
    all_gather_object(object_gather_list or [], obj, group)
