"""A small write to a large tensor from outside costs only its own size."""

import pytest
from compile_helpers import agree, normal, same

import taper
import taper.nn.functional as F
from taper import func
from taper._C import _internal

ROWS = 1 << 14


def by_slice(buffer, i, x):
    buffer[3:5] = x


def by_position(buffer, i, x):
    buffer[i[0]] = x[0]
    buffer[i[1]].add_(x[1])


def by_indices(buffer, i, x):
    buffer[i] = x
    return buffer[i + 1].sum() + buffer[i].sum()


def by_operators(buffer, i, x):
    buffer.index_copy_(0, i, x).index_add_(0, i, x * 2)


def through_views(buffer, i, x):
    before = buffer[i].clone()
    buffer.view(4, -1, 8)[0].t()[:, i] = x.t()
    buffer[1:3] += buffer[2:4]
    return before, buffer[:9].sum(0)


def unrecorded(buffer, i, x):
    with taper.no_grad():
        buffer[i] = x
        return buffer[:3].sum(0)


def attended(buffer, i, x):
    with taper.no_grad():
        buffer[i] = x
        return F.scaled_dot_product_attention(x[None], buffer[None, :9], buffer[None, :9])


def with_old_elements(buffer, i, x):
    other = buffer.index_copy(0, i, x)
    total = buffer.sum()
    buffer.copy_(other)
    return total


def with_a_copy_returned(buffer, i, x):
    other = buffer.index_copy(0, i, x)
    buffer.copy_(other)
    return other


IN_PLACE = [by_slice, by_position, by_indices, by_operators, through_views, unrecorded]


def arguments(i):
    return taper.tensor([i, i + 2]), normal(2, 8, seed=i)


@pytest.mark.parametrize("f", [*IN_PLACE, attended, with_old_elements, with_a_copy_returned])
def test_it_does_what_eager_does(f):
    def make():
        buffer = normal(ROWS + 1, 8)[1:]
        return f, lambda i: (buffer, *arguments(i)), buffer

    agree(make, fullgraph=True)
    buffer = normal(ROWS, 8)
    result = taper.compile(f)(buffer, *arguments(0))
    assert not taper.is_tensor(result) or result.data_ptr() != buffer.data_ptr()


@pytest.mark.parametrize("f", IN_PLACE)
def test_it_makes_no_copy(f):
    fast, buffer = taper.compile(f), normal(ROWS, 8)
    fast(buffer, *arguments(0))
    given, before = arguments(1), _internal._large_allocations()
    fast(buffer, *given)
    assert _internal._large_allocations() == before


def test_the_number_of_rows_may_change():
    def make():
        def store(x):
            buffer[: x.shape[0]] = x
            return buffer[: x.shape[0] + 1].sum()

        buffer = normal(ROWS, 8)
        return store, lambda i: (normal(2 + i, 8, seed=i),), buffer

    agree(make, traces=2)


def test_a_later_error_or_branch_repeats_no_write():
    def f(buffer, i, j):
        buffer[i] += 1
        buffer[2:4] *= 2
        picked = buffer[j].sum()
        return picked if j[0] > 0 else -picked

    fast, buffer, want = taper.compile(f), normal(ROWS, 8), normal(ROWS, 8)
    i = taper.tensor([2, 7])
    for j in ([1, 2], [0, 2], [1, 2], [0, 3]):
        same((fast(buffer, i, taper.tensor(j)), buffer), (f(want, i, taper.tensor(j)), want))
    for bad in ((i, taper.tensor([1, ROWS])), (i + ROWS, i)):
        with pytest.raises(IndexError, match=r"^index"):
            fast(buffer, *bad)
        with pytest.raises(IndexError):
            f(want, *bad)
        same(buffer, want)


def test_a_transform_keeps_the_old_elements_of_its_own_tensors():
    fast = taper.compile(by_slice)

    def f(w):
        buffer = taper.ones(ROWS, 8, dtype=w.dtype)
        total = (buffer * w).sum()
        fast(buffer, *arguments(0))
        return total

    for _ in range(2):
        assert func.grad(f)(normal()).item() == ROWS * 8
