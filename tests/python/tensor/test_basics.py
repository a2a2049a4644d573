"""Promotion, indexing, aliasing and sizes."""

import os

import numpy as np
import pytest

import taper

S = np.s_


def operand(text):
    """ "int8" has a dimension, "int8()" has none, and anything else is a number."""
    if not isinstance(text, str):
        return text
    return taper.ones(() if "(" in text else (1,), dtype=getattr(taper, text.strip("()")))


@pytest.mark.parametrize(
    ("a", "b", "result"),
    [
        ("uint8", "int8", "int16"),
        ("int64", "float16", "float16"),
        ("float16", "bfloat16", "float32"),
        ("float64", "complex64", "complex128"),
        ("int8", "int64()", "int8"),
        ("float16", "float64()", "float16"),
        ("int64", "float64()", "float64"),
        ("float32()", "float64()", "float64"),
        ("float64", "complex64()", "complex128"),
        ("bool", 1, "int64"),
        ("bool", True, "bool"),
        ("int8", 1.5, "float32"),
        ("float16()", 1.5, "float16"),
        ("float64", 1j, "complex128"),
    ],
)
def test_promotion(a, b, result):
    a, b = operand(a), operand(b)
    assert (a * b).dtype is (b * a).dtype is taper.result_type(a, b) is getattr(taper, result)


MASK = np.arange(12).reshape(3, 4) % 3 == 0


@pytest.mark.parametrize(
    "key",
    [
        *(S[()], S[...], S[-1], S[1, 2, 3], S[None, ..., None], S[:, 5:1], S[-9:9:2], S[:, ::-2]),
        *(S[[1, 0]], S[:, [0, 2], [1, 3]], S[[0, 1], :, [1, 3]], S[:, [[0], [2]], [1, 3]], S[[]]),
        *(S[:, MASK], S[1, MASK[:, 0]], S[..., MASK[0]], S[True], S[False], S[[0], None, [1]]),
    ],
    ids=str,
)
def test_indexing_reads_and_writes_as_numpy_does(key):
    array = np.arange(24.0).reshape(2, 3, 4)
    tensor = taper.tensor(array)
    np.testing.assert_array_equal(tensor[key].numpy(), array[key], strict=True)
    array[key] = replacement = -array[key]
    tensor[key] = taper.tensor(replacement)
    np.testing.assert_array_equal(tensor.numpy(), array)


@pytest.mark.parametrize("key", [2, -3, (0, 0, 0), [2], 0.5, [True], 2**70], ids=str)
def test_a_bad_index_raises(key):
    with pytest.raises((IndexError, TypeError, OverflowError)):
        taper.zeros(2, 2)[key]


def test_aliases_see_writes():
    x = taper.zeros(2, 2, requires_grad=True)
    aliases = x.detach(), x.data, x.t()
    array = x.detach().numpy()
    with taper.no_grad():
        x += 1
    assert all(alias.sum().item() == 4 for alias in (*aliases, array))
    with pytest.raises(RuntimeError, match="one place"):
        taper.zeros(1).expand(2).add_(1)


def test_sizes_past_two_to_the_31():
    x = taper.arange(3).expand(2**33, 3)
    assert x.numel() == 3 * 2**33 and len(x) == 2**33
    assert x[2**32 + 1].tolist() == x.t()[:, -1].tolist() == [0, 1, 2]
    assert x[taper.tensor([2**32]), 2].item() == 2
    assert x[:: 2**31].sum().item() == 12
    assert x.unflatten(0, (2**16, -1)).shape == (2**16, 2**17, 3)
    with pytest.raises(RuntimeError, match="too many"):
        x.expand(2**40, -1, -1)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_child_computes_with_several_threads():
    def work():
        x = taper.ones(1 << 19, requires_grad=True)
        (x * x).sum().backward()
        return x.grad.sum().item() == 1 << 20

    threads = taper.get_num_threads()
    taper.set_num_threads(2)
    try:
        assert work()
        if (child := os.fork()) == 0:
            status = 1
            try:
                status = int(not work())
            finally:
                os._exit(status)
        assert os.waitpid(child, 0)[1] == 0
    finally:
        taper.set_num_threads(threads)


def test_a_flag_takes_zero_one_or_none_where_it_is_clearly_meant():
    x = taper.tensor([[-1.0, 2.0]])
    assert x.sum(1, keepdim=1).shape == (1, 1) and x.sum(1, keepdim=None).shape == (1,)
    assert not taper.ones(1, requires_grad=None).requires_grad
    assert taper.nn.ReLU(0)(x) is not x and taper.nn.ReLU(1)(x) is x
    for mistake in (lambda: x.sum(0, 1), lambda: x.sum(0, keepdim=2)):
        with pytest.raises(TypeError, match="must be bool"):
            mistake()


def test_an_integer_beyond_64_bits_can_become_a_float():
    assert taper.tensor([10**20], dtype=taper.float64).item() == 1e20
    assert taper.tensor([10**20, 1.0]).dtype is taper.float32
    assert taper.empty(1, dtype=taper.float64).uniform_(10**20, 10**21).item() >= 1e20
    with pytest.raises(OverflowError):
        taper.tensor([10**20])
