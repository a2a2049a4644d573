"""Reading batches from a dataset, in whichever process."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import taper

from ._collate import default_collate
from .dataset import IterableDataset, Subset, TensorDataset, _examples_at
from .sampler import _in_batches


def without_stops(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Keeps a StopIteration in the program's code from passing for the end of the data."""

    def call(argument: Any) -> Any:
        try:
            return function(argument)
        except StopIteration as stop:
            raise RuntimeError(
                "DataLoader: __getitem__, collate_fn or worker_init_fn raised StopIteration"
            ) from stop

    return call


@dataclasses.dataclass
class Reader:
    """A dataset and how to make batches of it."""

    dataset: Any
    collate: Callable[[Any], Any]
    batched: bool
    batch_size: int | None
    drop_last: bool

    def read(self, requests: Iterable[Any]) -> Iterator[Any]:
        """One batch for each request, until a stream ends. A request is what the sampler gave."""
        if not isinstance(self.dataset, IterableDataset):
            return map(without_stops(self._batch_at), requests)
        # A chain stays ended, even on a stream that would begin again.
        items: Iterable[Any] = itertools.chain(iter(self.dataset))
        if self.batch_size is not None:
            items = _in_batches(items, self.batch_size, self.drop_last)
        collate = without_stops(self.collate)
        return map(lambda _, item: collate(item), requests, items)

    def _batch_at(self, request: Any) -> Any:
        if not self.batched:
            return self.collate(self.dataset[request])
        source, indices = self.dataset, request
        while type(source) is Subset:
            indices = [source.indices[i] for i in indices]
            source = source.dataset
        if type(source) is TensorDataset and self.collate is default_collate:
            if len(indices) > 0 and all(type(i) is int for i in indices):
                # One gather for each tensor gives what stacking its rows would.
                rows = taper.tensor(indices)
                return [tensor[rows] for tensor in source.tensors]
        return self.collate(_examples_at(source, indices))
