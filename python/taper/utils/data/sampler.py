"""Orders in which to visit a dataset."""

import itertools
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any, Generic, TypeVar

import taper
from taper import Generator, Tensor

__all__ = [
    "BatchSampler",
    "RandomSampler",
    "Sampler",
    "SequentialSampler",
    "SubsetRandomSampler",
    "WeightedRandomSampler",
]

T_co = TypeVar("T_co", covariant=True)


def _positive(count: Any, role: str, op: str) -> int:
    if isinstance(count, bool) or not hasattr(count, "__index__") or count <= 0:
        raise ValueError(f"{op}: needs a positive integer as {role}, got {count!r}")
    return int(count)


def _in_batches(items: Iterable[Any], size: int, drop_last: bool) -> Iterator[list[Any]]:
    iterator = itertools.chain.from_iterable([items])

    def next_batch() -> list[Any] | None:
        batch = list(itertools.islice(iterator, size))
        return batch if len(batch) == size or (batch and not drop_last) else None

    # Unlike a generator, this goes on after an item has raised.
    return iter(next_batch, None)


def _batch_count(length: int, size: int, drop_last: bool) -> int:
    return length // size if drop_last else -(-length // size)


class Sampler(Generic[T_co]):
    """Keys of a dataset. A subclass defines `__iter__`, and usually `__len__`."""

    def __iter__(self) -> Iterator[T_co]:
        raise NotImplementedError(f"{type(self).__name__}: a Sampler needs an __iter__ method")


class SequentialSampler(Sampler[int]):
    """Every index, in order."""

    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler[int]):
    """Indices in random order. Without replacement, none repeats until all have come."""

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Generator | None = None,
    ) -> None:
        self.data_source, self.replacement, self.generator = data_source, replacement, generator
        self._num_samples = num_samples
        _positive(self.num_samples, "num_samples", "RandomSampler")

    @property
    def num_samples(self) -> int:
        """How many indices it gives: by default, the dataset's length."""
        return len(self.data_source) if self._num_samples is None else self._num_samples

    def __iter__(self) -> Iterator[int]:
        size = _positive(len(self.data_source), "the dataset's length", "RandomSampler")
        left = self.num_samples
        while left > 0:
            if self.replacement:
                drawn = taper.randint(size, (min(left, 4096),), generator=self.generator)
            else:
                drawn = taper.randperm(size, generator=self.generator)[:left]
            left -= len(drawn)
            yield from drawn.tolist()

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(Sampler[int]):
    """The given indices, in random order."""

    def __init__(self, indices: Sequence[int], generator: Generator | None = None) -> None:
        self.indices, self.generator = indices, generator

    def __iter__(self) -> Iterator[int]:
        order = taper.randperm(len(self), generator=self.generator)
        return (self.indices[i] for i in order.tolist())

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(Sampler[int]):
    """Indices drawn in proportion to their weights."""

    def __init__(
        self,
        weights: Sequence[float] | Tensor,
        num_samples: int,
        replacement: bool = True,
        generator: Generator | None = None,
    ) -> None:
        self.weights = taper.as_tensor(weights, dtype=taper.float64)
        if self.weights.ndim != 1:
            raise ValueError(f"WeightedRandomSampler: needs 1-d weights, got {self.weights.shape}")
        self.num_samples = _positive(num_samples, "num_samples", "WeightedRandomSampler")
        self.replacement, self.generator = replacement, generator

    def __iter__(self) -> Iterator[int]:
        drawn = self.weights.multinomial(len(self), self.replacement, generator=self.generator)
        return iter(drawn.tolist())

    def __len__(self) -> int:
        return self.num_samples


class BatchSampler(Sampler[list[int]]):
    """Another sampler's indices, in lists. `drop_last` leaves out a last one that is short."""

    def __init__(self, sampler: Any, batch_size: int, drop_last: bool) -> None:
        self.sampler, self.drop_last = sampler, drop_last
        self.batch_size = _positive(batch_size, "batch_size", "BatchSampler")

    def __iter__(self) -> Iterator[list[int]]:
        return _in_batches(self.sampler, self.batch_size, self.drop_last)

    def __len__(self) -> int:
        return _batch_count(len(self.sampler), self.batch_size, self.drop_last)
