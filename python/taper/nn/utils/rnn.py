"""Batches of sequences of different lengths."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import taper

from ..._C import Tensor

__all__ = [
    "PackedSequence",
    "invert_permutation",
    "pack_padded_sequence",
    "pack_sequence",
    "pad_packed_sequence",
    "pad_sequence",
    "unpack_sequence",
    "unpad_sequence",
]


def invert_permutation(permutation: Tensor | None) -> Tensor | None:
    """The permutation that undoes this one."""
    return None if permutation is None else permutation.argsort()


class _Packed(NamedTuple):
    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None
    unsorted_indices: Tensor | None


class PackedSequence(_Packed):
    """Each step's elements in turn, of the sequences that reach it, longest first."""

    __slots__ = ()

    def __new__(
        cls,
        data: Tensor,
        batch_sizes: Tensor,
        sorted_indices: Tensor | None = None,
        unsorted_indices: Tensor | None = None,
    ) -> PackedSequence:
        if unsorted_indices is None:
            unsorted_indices = invert_permutation(sorted_indices)
        return super().__new__(cls, data, batch_sizes, sorted_indices, unsorted_indices)

    def to(self, *args: Any, **kwargs: Any) -> PackedSequence:
        """The same sequences with converted data. The batch sizes stay on the CPU."""
        data = self.data.to(*args, **kwargs)
        orders = (None if x is None else x.to(data.device) for x in self[2:])
        return PackedSequence(data, self.batch_sizes, *orders)

    def cpu(self) -> PackedSequence:
        """On the CPU."""
        return self.to("cpu")

    def float(self) -> PackedSequence:
        """As float32."""
        return self.to(taper.float32)

    def double(self) -> PackedSequence:
        """As float64."""
        return self.to(taper.float64)


def _indices(numbers: Iterable[int], device: Any) -> Tensor:
    """A tensor that remembers its numbers. Shapes depend on them, even if it is fake or traced."""
    listed = list(numbers)
    tensor = taper.tensor(listed, dtype=taper.int64, device=device)
    vars(tensor)["_numbers"] = listed, tensor._version
    return tensor


def _numbers(indices: Tensor) -> list[int]:
    listed, version = vars(indices).get("_numbers", (None, None))
    return list(listed if version == indices._version else indices.tolist())


def _transposed_counts(counts: list[int]) -> list[int]:
    """For falling counts, how many exceed 0, 1, 2, ...: lengths to batch sizes, and back."""
    result: list[int] = []
    for number in range(len(counts), 0, -1):
        result += [number] * (counts[number - 1] - len(result))
    return result


def _positions(batch_sizes: list[int], order: Sequence[int], device: Any) -> tuple[Tensor, Tensor]:
    """The step and the sequence of each packed row."""
    steps = _indices((step for step, size in enumerate(batch_sizes) for _ in range(size)), device)
    return steps, _indices((i for size in batch_sizes for i in order[:size]), device)


def pack_padded_sequence(
    input: Tensor,
    lengths: Tensor | Sequence[int],
    batch_first: bool = False,
    enforce_sorted: bool = True,
) -> PackedSequence:
    """Packs [L, N, ...] or [N, L, ...]. With `enforce_sorted`, the longest must come first."""
    padded = input.transpose(0, 1) if batch_first else input
    given = [int(n) for n in (_numbers(lengths) if isinstance(lengths, Tensor) else lengths)]
    if (
        padded.ndim < 2
        or len(given) != padded.shape[1]
        or not given
        or not 0 < min(given) <= max(given) <= len(padded)
    ):
        raise RuntimeError(
            "pack_padded_sequence: needs a length for each sequence, from 1 to the padded length, "
            f"got {given} for the shape {list(input.shape)}"
        )
    order = sorted(range(len(given)), key=lambda i: -given[i])
    if enforce_sorted and order != sorted(order):
        raise RuntimeError(
            f"pack_padded_sequence: needs lengths sorted in decreasing order, or "
            f"enforce_sorted=False, got {given}"
        )
    batch_sizes = _transposed_counts([given[i] for i in order])
    data = padded[_positions(batch_sizes, order, input.device)]
    return PackedSequence(
        data,
        _indices(batch_sizes, "cpu"),
        None if enforce_sorted else _indices(order, input.device),
    )


def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The padded sequences in their original order, and their lengths."""
    data, batch_sizes = sequence.data, _numbers(sequence.batch_sizes)
    steps = len(batch_sizes) if total_length is None else total_length
    if steps < len(batch_sizes):
        raise ValueError(
            f"pad_packed_sequence: needs total_length >= {len(batch_sizes)}, got {steps}"
        )
    count = batch_sizes[0]
    order = range(count) if sequence.sorted_indices is None else _numbers(sequence.sorted_indices)
    turn = -1 if batch_first else 1
    blank = data.new_full((*[steps, count][::turn], *data.shape[1:]), padding_value)
    padded = blank.index_put(_positions(batch_sizes, order, data.device)[::turn], data)
    lengths = sorted(zip(order, _transposed_counts(batch_sizes)))
    return padded, _indices((length for _, length in lengths), "cpu")


def pad_sequence(
    sequences: Iterable[Tensor],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    """Stacks tensors of shape [length, ...], padded to the longest."""
    items = list(sequences)
    if not items or padding_side not in ("left", "right"):
        raise RuntimeError(
            f"pad_sequence: needs sequences and the side 'left' or 'right', "
            f"got {len(items)} and {padding_side!r}"
        )
    longest, first = max(map(len, items)), items[0]
    blank = first.new_full((longest, *first.shape[1:]), padding_value)
    turn = -1 if padding_side == "left" else 1
    padded = [taper.cat([x.to(first.dtype), blank[len(x) :]][::turn]) for x in items]
    return taper.stack(padded, 0 if batch_first else 1)


def unpad_sequence(
    padded_sequences: Tensor, lengths: Tensor, batch_first: bool = False
) -> list[Tensor]:
    """The sequences without their padding."""
    sequences = padded_sequences.unbind(0 if batch_first else 1)
    return [x[: int(length)] for x, length in zip(sequences, lengths, strict=True)]


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    """Packs tensors of shape [length, ...]."""
    return pack_padded_sequence(
        pad_sequence(sequences), [len(x) for x in sequences], False, enforce_sorted
    )


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    """The sequences, in their original order."""
    return unpad_sequence(*pad_packed_sequence(packed_sequences))
