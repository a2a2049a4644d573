"""Batches of a dataset."""

import itertools
import multiprocessing
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, TypeVar

import taper
from taper import Generator

from ._collate import default_collate as default_collate
from ._collate import default_convert as default_convert
from ._reader import Reader
from ._workers import WorkerBatches, WorkerPool, default_context
from .dataset import IterableDataset
from .sampler import BatchSampler, RandomSampler, SequentialSampler, _batch_count, _positive

__all__ = ["DataLoader", "default_collate", "default_convert"]

T_co = TypeVar("T_co", covariant=True)


def _refuse(conflict: object, reason: str) -> None:
    if conflict:
        raise ValueError(f"DataLoader: {reason}")


class DataLoader(Generic[T_co]):
    """Iterates over a dataset in collated batches, or in single examples if `batch_size` is None.

    With `num_workers`, that many processes read ahead. No device needs pinned memory, so
    `pin_memory` changes nothing.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[list[Any]] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], Any] | None = None,
        multiprocessing_context: Any = None,
        generator: Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
    ) -> None:
        is_stream = isinstance(dataset, IterableDataset)
        orders = bool(shuffle) + (sampler is not None) + (batch_sampler is not None)
        _refuse(is_stream and orders, "an IterableDataset takes no shuffle or sampler")
        _refuse(orders > 1, "needs at most one of shuffle, sampler and batch_sampler")
        _refuse(
            batch_sampler is not None and (batch_size != 1 or drop_last),
            "a batch_sampler takes the place of batch_size and drop_last",
        )
        _refuse(batch_size is None and drop_last, "drop_last needs a batch_size")
        _refuse(num_workers < 0, f"needs num_workers to be at least 0, got {num_workers}")
        _refuse(timeout < 0, f"needs timeout to be at least 0, got {timeout}")
        for_workers = prefetch_factor is not None or persistent_workers or multiprocessing_context
        _refuse(
            num_workers == 0 and (for_workers or timeout),
            "prefetch_factor, persistent_workers, multiprocessing_context and timeout need workers",
        )
        if batch_sampler is not None:
            batch_size = None
        if batch_size is not None:
            batch_size = _positive(batch_size, "batch_size", "DataLoader")
        if num_workers > 0:
            prefetch_factor = _positive(
                2 if prefetch_factor is None else prefetch_factor, "prefetch_factor", "DataLoader"
            )
        if sampler is None and not is_stream:
            sampler = (
                RandomSampler(dataset, generator=generator)
                if shuffle
                else SequentialSampler(dataset)
            )
        if batch_size is not None and not is_stream:
            batch_sampler = BatchSampler(sampler, batch_size, drop_last)
        if isinstance(multiprocessing_context, str):
            multiprocessing_context = multiprocessing.get_context(multiprocessing_context)

        self.dataset, self.batch_size, self.drop_last = dataset, batch_size, drop_last
        self.sampler, self.batch_sampler, self.generator = sampler, batch_sampler, generator
        self._batched = batch_size is not None or batch_sampler is not None
        self.collate_fn = collate_fn or (default_collate if self._batched else default_convert)
        self.pin_memory, self.pin_memory_device = pin_memory, pin_memory_device
        self.num_workers, self.worker_init_fn, self.timeout = num_workers, worker_init_fn, timeout
        self.multiprocessing_context, self.prefetch_factor = (
            multiprocessing_context,
            prefetch_factor,
        )
        self.persistent_workers, self.in_order = persistent_workers, in_order
        self._pool: WorkerPool | None = None

    @property
    def _requests(self) -> Any:
        if isinstance(self.dataset, IterableDataset):
            return itertools.repeat(None)
        return self.batch_sampler if self._batched else self.sampler

    def __len__(self) -> int:
        source: Any = self.dataset
        if isinstance(self.dataset, IterableDataset):
            return _batch_count(len(source), self.batch_size or 1, self.drop_last)
        return len(self._requests)

    def __iter__(self) -> Iterator[Any]:
        reader = Reader(
            self.dataset, self.collate_fn, self._batched, self.batch_size, self.drop_last
        )
        # Drawn in every pass, so that the order of the examples does not depend on the workers.
        seed = int(taper.randint(2**62, (), generator=self.generator))
        if self.num_workers == 0:
            return reader.read(self._requests)
        pool = self._pool
        if pool is None or not pool.close.alive:
            context = self.multiprocessing_context or default_context()
            pool = WorkerPool(reader, self.num_workers, seed, self.worker_init_fn, context)
            self._pool = pool if self.persistent_workers else None
        return WorkerBatches(
            pool, iter(self._requests), self.prefetch_factor or 2, self.timeout, self.in_order
        )
