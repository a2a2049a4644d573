"""What crosses between a loader and its workers, under each way of starting them."""

import collections
import multiprocessing
import subprocess
import sys
import types

import numpy as np
import pytest

import taper
from taper.utils import data


class Labels(data.Dataset):
    def __len__(self):
        return 12

    def __getitem__(self, i):
        return next(label for label in range(12) if label == i != 7)


def until_error(loader, kind=RuntimeError, match="StopIteration"):
    seen, batches = [], iter(loader)
    with pytest.raises(kind, match=match):
        for batch in batches:
            seen.append(batch)
    return seen, list(batches)


def stop(_):
    raise StopIteration


def stop_at_two(item):
    return stop(item) if item == 2 else item


class Stream(data.IterableDataset):
    """Begins again after its end, and may fail once on the way."""

    def __init__(self, failing=None):
        self.at, self.failing = -1, failing

    def __iter__(self):
        return self

    def __next__(self):
        self.at = self.at + 1 if self.at < 4 else -1
        if self.at == self.failing:
            raise KeyError("bad example")
        return stop(self) if self.at < 0 else self.at


@pytest.mark.parametrize("workers", [0, 1, 2])
def test_a_stray_stop_iteration_is_an_error_and_not_the_end(workers):
    loader = data.DataLoader(Labels(), None, num_workers=workers)
    assert until_error(loader) == ([*range(7)], [*range(8, 12)])
    loader = data.DataLoader(range(5), None, num_workers=workers, collate_fn=stop_at_two)
    assert until_error(loader) == ([0, 1], [3, 4])


@pytest.mark.parametrize("workers", [0, 1])
def test_a_stream_ends_once_and_survives_an_error(workers):
    loader = data.DataLoader(Stream(), None, num_workers=workers, collate_fn=stop_at_two)
    assert until_error(loader) == ([0, 1], [3, 4])
    loader = data.DataLoader(Stream(2), 2, num_workers=workers, collate_fn=list)
    assert until_error(loader, KeyError, "bad example") == ([[0, 1]], [[3, 4]])


def test_a_worker_that_cannot_start_is_an_error():
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(data.DataLoader(range(4), num_workers=1, worker_init_fn=stop))


@pytest.mark.parametrize("workers", [0, 2])
def test_a_samplers_error_comes_in_its_turn(workers):
    loader = data.DataLoader(range(9), None, sampler=Stream(3), num_workers=workers)
    assert until_error(loader, KeyError, "bad example") == ([0, 1, 2], [4])


class Unreadable:
    def __reduce__(self):
        return int, ("unreadable",)


def spoil_one(item):
    return Unreadable() if item == 1 else item


def test_a_batch_that_cannot_be_unpickled_loses_no_other():
    loader = data.DataLoader(range(4), None, num_workers=1, collate_fn=spoil_one, timeout=60)
    assert until_error(loader, ValueError, "unreadable") == ([0], [2, 3])


class Tagged(taper.Tensor):
    pass


def test_only_the_elements_of_a_view_are_sent():
    table = taper.arange(60_000.0).view(200, 300)
    tagged = taper.Tensor._make_subclass(Tagged, table[3], True)
    tagged.unit = "m"
    views = [table[1], table[:, 2], table[5, 5], table[:0], table[2].expand(5000, 300), tagged]
    views += [taper.nn.Parameter(table[4])]
    (batch,) = data.DataLoader([views], None, num_workers=1)
    for got, sent in zip(batch, views, strict=True):
        assert got.equal(sent) and (type(got), got.requires_grad) == (
            type(sent),
            sent.requires_grad,
        )
        assert got.untyped_storage().nbytes() <= 300 * 4
    assert batch[5].unit == "m"


class Sizes(data.Dataset):
    def __getitem__(self, index):
        return index.untyped_storage().nbytes()


def test_only_the_elements_of_a_request_are_sent():
    order = taper.arange(1000)[:2]
    assert list(data.DataLoader(Sizes(), None, sampler=order, num_workers=1)) == [8, 8]


class Halves(data.Dataset):
    def __len__(self):
        return 3

    def __getitem__(self, index):
        return taper.tensor(index / 2)


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_every_start_method_gives_the_same_batches(method):
    taper.set_default_dtype(taper.float64)
    try:
        (batch,) = data.DataLoader(Halves(), 3, num_workers=1, multiprocessing_context=method)
    finally:
        taper.set_default_dtype(taper.float32)
    assert batch.dtype is taper.float64 and batch.tolist() == [0, 0.5, 1]


def test_workers_fork_unless_the_program_chooses():
    program = """
import multiprocessing, taper
# The default of Python 3.14.
default = multiprocessing.context._default_context
default._default_context = multiprocessing.get_context("forkserver")
loader = taper.utils.data.DataLoader(range(3), 3, num_workers=1, collate_fn=lambda xs: sum(xs))
assert list(loader) == [3]
multiprocessing.set_start_method("spawn")
try:
    list(loader)
except Exception as error:
    print(error)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "pickle" in done.stdout, done.stderr


class Attributes(dict):
    def __init__(self, **items):
        super().__init__(items)
        self.__dict__ = self


class Wrapper(collections.abc.MutableMapping):
    def __init__(self, **items):
        self.inner = items

    def __getitem__(self, key):
        return self.inner[key]

    def __setitem__(self, key, value):
        self.inner[key] = value

    def __delitem__(self, key):
        del self.inner[key]

    def __iter__(self):
        return iter(self.inner)

    def __len__(self):
        return len(self.inner)


class Row(list):
    pass


@pytest.mark.parametrize(
    ("make", "key"),
    [
        (lambda x: Attributes(x=x), "x"),
        (lambda x: Wrapper(x=x), "x"),
        (lambda x: collections.Counter(x=x), "x"),
        (lambda x: collections.UserDict(x=x), "x"),
        (lambda x: types.MappingProxyType({"x": x}), "x"),
        (lambda x: Row([x]), 0),
        (lambda x: collections.deque([x]), 0),
    ],
)
def test_collation_keeps_the_container_and_leaves_the_examples(make, key):
    examples = [make(1), make(2)]
    batch = data.default_collate(examples)
    assert type(batch) is type(examples[0]) and batch[key].tolist() == [1, 2]
    assert examples == [make(1), make(2)]
    if isinstance(batch, Attributes):
        assert batch.x is batch["x"]


def test_collation_of_what_cannot_hold_tensors_or_be_one():
    for make in (lambda x: range(x, x + 1), lambda x: bytearray([x])):
        assert data.default_collate([make(1), make(2)])[0].tolist() == [1, 2]
    assert data.default_collate([np.uint16(65535)] * 2).tolist() == [65535] * 2
