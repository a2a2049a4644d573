"""Datasets, samplers, collation and the loader's workers."""

import collections
import multiprocessing
import os
import threading

import numpy as np
import pytest

import taper
from taper.utils import data

PAIRS = data.TensorDataset(taper.arange(20.0).reshape(10, 2), taper.arange(10))
Point = collections.namedtuple("Point", "x y")


class Calls(data.Dataset):
    """Example i is function(i)."""

    def __init__(self, function, length=4):
        self.function, self.length = function, length

    def __getitem__(self, index):
        return self.function(index)

    def __len__(self):
        return self.length


class Shards(data.IterableDataset):
    def __iter__(self):
        info = data.get_worker_info()
        return iter(range(7) if info is None else range(info.id, 7, info.num_workers))


# Workers that are not forked can take only functions that they can import.


def noise(_):
    return taper.rand(()).item(), np.random.rand()


def large(i):
    return taper.full((100_000,), i)


def divide_six(i):
    return 6 // i


def die(_):
    os._exit(3)


def hang(_):
    threading.Event().wait()


def labels(loader):
    return [y.tolist() for _, y in loader]


def seeded():
    return taper.Generator().manual_seed(1)


@pytest.mark.parametrize("drop_last", [False, True])
def test_batches_and_their_count(drop_last):
    loader = data.DataLoader(PAIRS, 4, drop_last=drop_last)
    assert labels(loader) == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]][: 3 - drop_last]
    assert len(loader) == 3 - drop_last


@pytest.mark.parametrize(
    "options",
    [
        {"num_workers": 2},
        {"num_workers": 3, "persistent_workers": True},
        {"num_workers": 1, "multiprocessing_context": "spawn", "persistent_workers": True},
    ],
)
def test_workers_do_not_change_the_batches(options):
    plain, ahead = (data.DataLoader(PAIRS, 3, True, generator=seeded(), **o) for o in ({}, options))
    first, second = labels(plain), labels(plain)
    assert first != second and sorted(sum(first, [])) == list(range(10))
    assert [labels(ahead), labels(ahead)] == [first, second]


def test_gathering_a_batch_equals_stacking_its_rows():
    subset = data.Subset(data.Subset(PAIRS, [9, 2, 4, 7]), [3, 0, 1])
    (batch,) = data.DataLoader(subset, 3)
    assert all(map(taper.equal, batch, data.default_collate([subset[i] for i in range(3)])))


def test_collation_keeps_the_structure():
    examples = [{"p": Point(i, np.float32(i)), "rest": (0.5, "a", np.ones(2))} for i in range(3)]
    batch = data.default_collate(examples)
    assert (batch["p"].x.dtype, batch["p"].y.dtype) == (taper.int64, taper.float32)
    half, names, ones = batch["rest"]
    assert (half.dtype, names, ones.shape) == (taper.float64, ["a"] * 3, (3, 2))
    assert next(iter(data.DataLoader(examples, None)))["rest"][2].tolist() == [1, 1]
    for ragged in [[1], [1, 2]], [np.ones(1), np.ones(2)]:
        with pytest.raises(RuntimeError, match="of one"):
            data.default_collate(ragged)


def test_each_worker_reads_its_own_stream():
    assert [b.tolist() for b in data.DataLoader(Shards() + Shards(), 8)][1] == [1, 2, 3, 4, 5, 6]
    loader = data.DataLoader(Shards(), 3, num_workers=2, persistent_workers=True)
    next(iter(loader))
    assert [b.tolist() for b in loader] == [[0, 2, 4], [1, 3, 5], [6]]


def test_workers_draw_different_numbers_that_a_seed_repeats():
    first, second = (
        list(data.DataLoader(Calls(noise), None, num_workers=2, generator=seeded()))
        for _ in range(2)
    )
    assert first == second and len(np.unique(first)) == 8


def test_large_batches_arrive_in_any_order():
    loader = data.DataLoader(Calls(large, 6), num_workers=2, in_order=False)
    assert sorted(batch[0, -1].item() for batch in loader) == list(range(6))


def test_a_workers_error_keeps_its_type_and_the_pass_goes_on():
    batches = iter(data.DataLoader(Calls(divide_six), num_workers=1))
    with pytest.raises(ZeroDivisionError):
        next(batches)
    assert [batch.item() for batch in batches] == [6, 3, 2]


def test_a_dead_or_stuck_worker_is_an_error():
    with pytest.raises(RuntimeError, match="code 3"):
        list(data.DataLoader(Calls(die), num_workers=1))
    with pytest.raises(RuntimeError, match="timeout"):
        list(data.DataLoader(Calls(hang), num_workers=1, timeout=0.01))


def test_workers_stop_with_their_iterator():
    before = set(multiprocessing.active_children())
    next(iter(data.DataLoader(PAIRS, num_workers=2)))
    assert set(multiprocessing.active_children()) <= before


def test_splits_and_joins():
    parts = data.random_split(range(10), [0.35, 0.35, 0.3])
    assert [len(part) for part in parts] == [4, 3, 3]
    joined = data.ConcatDataset(parts)
    assert sorted(joined) == list(range(10)) and joined[-1] == parts[2][2]
    assert data.StackDataset(a="xy", b=[1, 2])[1] == {"a": "y", "b": 2}
    with pytest.raises(ValueError, match="add up"):
        data.random_split(range(10), [4, 4])


def test_samplers():
    assert sorted(data.RandomSampler(range(3), num_samples=6)) == [0, 0, 1, 1, 2, 2]
    assert set(data.RandomSampler(range(3), True, 200)) == {0, 1, 2}
    assert sorted(data.SubsetRandomSampler([5, 1, 8])) == [1, 5, 8]
    assert list(data.WeightedRandomSampler([0, 2, 0], 3)) == [1, 1, 1]
    shares = [list(data.DistributedSampler(range(7), 3, rank)) for rank in range(3)]
    assert set(map(len, shares)) == {3} and set(sum(shares, [])) == set(range(7))


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 0},
        {"shuffle": True, "sampler": [0]},
        {"batch_sampler": [[0]], "batch_size": 2},
        {"persistent_workers": True},
        {"num_workers": -1},
    ],
)
def test_options_that_conflict(options):
    with pytest.raises(ValueError, match="DataLoader"):
        data.DataLoader(PAIRS, **options)
