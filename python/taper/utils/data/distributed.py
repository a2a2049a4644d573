"""Sharing a dataset among processes."""

import importlib
from collections.abc import Iterator, Sized

import taper

from .sampler import Sampler, _batch_count

__all__ = ["DistributedSampler"]


class DistributedSampler(Sampler[int]):
    """One process's share of the indices, by default for this process in the default group.

    Shares are equally long: the first indices repeat, or with `drop_last` the last are left out.
    """

    def __init__(
        self,
        dataset: Sized,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        if num_replicas is None:
            num_replicas = importlib.import_module("taper.distributed").get_world_size()
        if rank is None:
            rank = importlib.import_module("taper.distributed").get_rank()
        if not 0 <= rank < num_replicas:
            raise ValueError(f"DistributedSampler: needs a rank in [0, {num_replicas}), got {rank}")
        self.dataset, self.num_replicas, self.rank = dataset, num_replicas, rank
        self.shuffle, self.seed, self.drop_last, self.epoch = shuffle, seed, drop_last, 0
        self.num_samples = _batch_count(len(dataset), num_replicas, drop_last)
        self.total_size = self.num_samples * num_replicas

    def set_epoch(self, epoch: int) -> None:
        """Chooses the shuffle. Every process must give the same number."""
        self.epoch = epoch

    def __iter__(self) -> Iterator[int]:
        size = len(self.dataset)
        generator = taper.Generator().manual_seed(self.seed + self.epoch)
        order = taper.randperm(size, generator=generator).tolist() if self.shuffle else range(size)
        return (order[i % size] for i in range(self.rank, self.total_size, self.num_replicas))

    def __len__(self) -> int:
        return self.num_samples
