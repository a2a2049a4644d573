"""Finds the tensors of a checkpoint that share memory, and what to store for them.

A tensor's extent runs from its lowest byte to its highest. Tensors whose extents overlap form a
run. If one of a run is contiguous and covers the others, it is stored and they are views of it.
If none does and some element is shown twice, the run's whole extent is stored, with zeros where no
tensor looks. Any other tensor is stored by itself, so a slice does not bring its base along.
"""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

import taper

from .._C import Tensor, _internal


def identity(tensor: Tensor) -> object:
    """Equal for tensors that show the same elements, as tied weights do."""
    if tensor.numel() == 0:
        return id(tensor)
    return _internal._address_of(tensor), tensor.dtype, tensor.shape, tensor.stride()


class Extent:
    """Where a tensor's elements are, in bytes."""

    def __init__(self, tensor: Tensor, name: str) -> None:
        self.tensor, self.name = tensor, name
        self.memory, self.first = _internal._address_of(tensor)
        width = tensor.itemsize
        reaches = [(size - 1) * step * width for size, step in zip(tensor.shape, tensor.stride())]
        self.low = self.first + sum(reach for reach in reaches if reach < 0)
        self.high = self.first + sum(reach for reach in reaches if reach > 0) + width


@dataclasses.dataclass
class Group:
    """Tensors to be made again on `base`, a contiguous tensor that stands for memory from `low`."""

    base: Tensor
    low: int
    views: list[Extent]
    # The name of the tensor that `base` is, if it is one of the checkpoint's.
    name: str | None = None

    def layout_of(self, view: Extent) -> dict[str, Any]:
        """A view's place in the base, in the view's own elements."""
        tensor = view.tensor
        offset = (view.first - self.low) // tensor.itemsize
        layout = {"shape": list(tensor.shape), "strides": tensor.stride(), "offset": offset}
        return {"dtype": tensor.dtype._name, **layout}


def shared_groups(tensors: dict[str, Tensor]) -> Iterator[Group]:
    """The tensors have different identities, and no history."""
    for run in _runs(Extent(tensor, name) for name, tensor in tensors.items() if tensor.numel()):
        high = max(view.high for view in run)
        if len(run) == 1 and run[0].tensor.nbytes <= high - run[0].low:
            continue
        for base in run:
            if (base.low, base.high) == (run[0].low, high) and _can_hold(base, run):
                views = [view for view in run if view is not base]
                yield Group(base.tensor, base.low, views, base.name)
                break
        else:
            yield from _gathered(run)


def _runs(extents: Iterable[Extent]) -> Iterator[list[Extent]]:
    run: list[Extent] = []
    high = 0
    for extent in sorted(extents, key=lambda extent: (extent.memory, extent.low)):
        if run and (extent.memory != run[0].memory or extent.low >= high):
            yield run
            run = []
        high = max(high, extent.high) if run else extent.high
        run.append(extent)
    if run:
        yield run


def _can_hold(base: Extent, run: list[Extent]) -> bool:
    # A file aligns a tensor only for its own dtype, and reading a bool makes it 0 or 1.
    dtype = base.tensor.dtype
    return base.tensor.is_contiguous() and all(
        (view.first - base.low) % view.tensor.itemsize == 0
        and view.tensor.dtype.to_real().itemsize <= dtype.to_real().itemsize
        and (dtype is not taper.bool or view.tensor.dtype is dtype)
        for view in run
    )


def _gathered(run: list[Extent]) -> Iterator[Group]:
    import numpy

    widest = max(run, key=_strictness)
    dtype = widest.tensor.dtype
    low = run[0].low - (run[0].low - widest.first) % dtype.itemsize
    run = [view for view in run if (view.first - low) % view.tensor.itemsize == 0]
    unit = min(view.tensor.itemsize for view in run)
    base_length = -((low - max(view.high for view in run)) // dtype.itemsize)
    count = base_length * dtype.itemsize // unit
    is_shown = numpy.zeros(count, bool)
    for view in run:
        parts = view.tensor.itemsize // unit
        axes = [axis for axis in zip(view.tensor.shape, view.tensor.stride()) if axis[0] > 1]
        shape = [size for size, step in axes if step] + [parts]
        strides = [step * parts for _, step in axes if step] + [1]
        numpy.ndarray(shape, bool, is_shown, (view.first - low) // unit, strides)[...] = True
    if numpy.count_nonzero(is_shown) * unit == sum(view.tensor.nbytes for view in run):
        return
    data = taper.empty(count * unit, dtype=taper.uint8, device="cpu")
    reached = low
    for view in run:
        tensor, width = view.tensor, view.tensor.itemsize
        start = max(view.low, reached - (reached - low) % width)
        if (length := (view.high - start) // width) > 0:
            offset = tensor.storage_offset() + (start - view.first) // width
            target = _internal._on_storage(
                data, tensor.dtype, [length], [1], (start - low) // width
            )
            target.copy_(tensor.as_strided([length], [1], offset))
            reached = view.high
    data.view(count, unit).masked_fill_(taper.from_numpy(~is_shown)[:, None], 0)
    yield Group(_internal._on_storage(data, dtype, [base_length], [1], 0), low, run)


def _strictness(view: Extent) -> tuple[int, int, bool]:
    dtype = view.tensor.dtype
    return dtype.to_real().itemsize, dtype.itemsize, dtype is not taper.bool
