"""Reading batches from a dataset, in whichever process."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import taper

from ._collate import default_collate
from .dataset import IterableDataset, Subset, TensorDataset, _examples_at
from .sampler import _in_batches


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
            return map(self._batch_at, requests)
        items: Iterable[Any] = self.dataset
        if self.batch_size is not None:
            items = _in_batches(items, self.batch_size, self.drop_last)
        return map(lambda _, item: self.collate(item), requests, items)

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
