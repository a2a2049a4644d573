"""Corners of sizes and strides that PyTorch programs rely on."""

import numpy as np
import pytest

import taper
from taper import func
from taper.testing import assert_close


def test_as_strided_under_vmap_reaches_the_elements_of_an_example_with_gaps():
    x = taper.arange(8.0).reshape(4, 2)
    for shape, strides, skip in (((4,), (2,), 0), ((2, 2), (2, 2), 2), ((2,), (4,), 2)):

        def f(column, shape=shape, strides=strides, skip=skip):
            return column.as_strided(shape, strides, column.storage_offset() + skip)

        assert_close(func.vmap(f, 1)(x), taper.stack([f(column) for column in x.t()]))
    with pytest.raises(RuntimeError, match="gaps"):
        func.vmap(lambda column: column.as_strided((2,), (1,)), 1)(x)


def test_cat_of_empty_vectors_takes_any_dimension():
    assert taper.cat([taper.empty(0)] * 2, dim=3).shape == (0,)


def test_a_size_holds_integers():
    assert [type(n) for n in taper.Size([taper.tensor(2), np.int64(3), True])] == [int] * 3
    with pytest.raises(TypeError, match="Size: needs integers"):
        taper.Size([1.5])


@pytest.mark.parametrize(
    "expression",
    "x.masked_fill(x > 0, 1); x.tril(); x.scatter(1, i, x); x.index_add(1, i[0, 0], x); "
    "F.one_hot(i); F.instance_norm(x); F.batch_norm(x, None, None, training=True); "
    "x.matrix_exp(); x.mT[:1] * x; x[:, :, None] * x.mT[..., None]".split("; "),
)
def test_a_result_is_contiguous_where_pytorchs_is(expression):
    x = taper.rand(3, 3, 3).mT
    names = {"x": x, "i": (3 * x).long(), "F": taper.nn.functional}
    assert eval(expression, names).is_contiguous()
