"""In a bool array from outside, any byte but zero is true."""

import numpy as np
import pytest

import taper

OPERATIONS = {
    "sum": lambda m: m.sum(),
    "not": lambda m: ~m,
    "and": lambda m: m & m.flip(0),
    "xor": lambda m: m ^ True,
    "equal": lambda m: m == m.flip(0),
    "all": lambda m: m.all(0),
    "float": lambda m: m.float(),
    "product": lambda m: (m * 2.0 + 1).sum(0),
    "where": lambda m: taper.where(m, 1, 2),
    "select": lambda m: taper.arange(m.numel()).reshape(m.shape)[m],
    "nonzero": lambda m: m.nonzero(),
    "cumsum": lambda m: m.cumsum(0),
    "sort": lambda m: m.sort(0).indices,
    "argmax": lambda m: m.flatten().argmax(),
    "gather": lambda m: m[taper.tensor([1, 0])].sum(),
    "clone": lambda m: m.clone().sum(),
    "cat": lambda m: taper.cat([m, m]).sum(),
    "scatter": lambda m: m.index_fill(0, taper.tensor([0]), False).sum(),
    "copy": lambda m: taper.zeros_like(m).copy_(m).sum(),
    "in_place": lambda m: taper.ones_like(m).logical_and_(m).sum(),
    "list": lambda m: taper.tensor(m[:2].tolist()),
    "lazy": lambda m: m.to("lazy").sum().cpu(),
}


def some_bytes(rows):
    return np.random.default_rng(0).choice(np.array([0, 1, 2, 128, 255], np.uint8), (rows, 6))


@pytest.mark.parametrize("rows", [4, 12_000])
@pytest.mark.parametrize("name", OPERATIONS)
def test_operators_take_any_byte_but_zero_as_true(name, rows):
    numbers, f = some_bytes(rows), OPERATIONS[name]
    for view in (lambda x: x, lambda x: x[::-1, 1::2]):
        want = f(taper.tensor((view(numbers) != 0).tolist()))
        for make in (taper.from_numpy, taper.tensor, taper.from_dlpack):
            assert taper.equal(f(make(view(numbers).view(bool))), want)
        assert taper.equal(f(view(taper.tensor(numbers)).view(taper.bool)), want)
    assert (numbers == some_bytes(rows)).all()


def test_the_array_stays_shared():
    numbers = np.zeros(3, np.uint8)
    mask = taper.from_numpy(numbers.view(bool))
    numbers[:2] = 255, 2
    assert mask.sum() == 2
    mask[taper.tensor([2])] = True
    mask[:1] &= taper.tensor([False])
    assert numbers.tolist() == [0, 2, 1]


@pytest.mark.parametrize("run", [taper.compile, taper.vmap])
def test_bytes_that_are_viewed_as_bools_inside_a_function(run):
    def count(x):
        mask = x.view(taper.bool)
        mask[..., 0] = False
        return mask.sum(-1)

    numbers = some_bytes(4)
    x = taper.tensor(numbers)
    assert run(count)(x).tolist() == (numbers[:, 1:] != 0).sum(-1).tolist() and not x[:, 0].any()


def test_a_compiled_function_takes_such_an_array():
    count, numbers = taper.compile(lambda m: (~m).sum() + m.float().sum()), some_bytes(4)
    for mask in (taper.ones(4, 6, dtype=taper.bool), taper.from_numpy(numbers.view(bool))):
        assert count(mask) == 24
