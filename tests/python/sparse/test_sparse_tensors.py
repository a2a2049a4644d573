"""Sparse tensors, against the dense ones with the same elements."""

import copy
import io
import pickle
from xml.etree import ElementTree

import numpy as np
import pytest
import scipy.sparse

import taper
from taper import func, sparse
from taper.testing import assert_close

LAYOUTS = [taper.sparse_coo, taper.sparse_csr, taper.sparse_csc]
layouts = pytest.mark.parametrize("layout", LAYOUTS)


def normal(*shape, dtype=taper.float64):
    return taper.randn(*shape, dtype=dtype, generator=taper.Generator().manual_seed(sum(shape)))


def holes(*shape, dtype=taper.float64):
    x = normal(*shape, dtype=dtype)
    return x * (x.abs() > 0.8)


def repeated():
    """Out of order, with two entries at one place."""
    return taper.sparse_coo_tensor([[2, 0, 2, 1], [1, 3, 1, 0]], [1.0, -2.0, -4.0, 3.0], (3, 4))


def test_layouts_store_what_scipy_stores():
    dense = holes(6, 9)
    csr, csc = dense.to_sparse_csr(), dense.to_sparse_csc()
    for ours, theirs in [
        ((csr.crow_indices(), csr.col_indices(), csr.values()), scipy.sparse.csr_array(dense)),
        ((csc.ccol_indices(), csc.row_indices(), csc.values()), scipy.sparse.csc_array(dense)),
    ]:
        wanted = theirs.indptr, theirs.indices, theirs.data
        assert [x.tolist() for x in ours] == [x.tolist() for x in wanted]
    assert dense.to_sparse().indices().tolist() == dense.nonzero().T.tolist()


@layouts
@pytest.mark.parametrize("shape", [(5, 7), (0, 3), (3, 0), (1, 1)])
def test_every_layout_converts_to_every_other(layout, shape):
    dense = holes(*shape)
    x = dense.to_sparse(layout=layout)
    assert (x.layout, x.shape, x.dtype) == (layout, dense.shape, dense.dtype)
    for other in LAYOUTS:
        assert_close(x.to_sparse(layout=other).to_dense(), dense)
        assert_close(x.t().to_sparse(layout=other).to_dense(), dense.T)


def test_coalesce_sorts_and_adds():
    x = repeated().coalesce()
    assert x.is_coalesced() and not repeated().is_coalesced()
    assert (x.indices().tolist(), x.values().tolist()) == ([[0, 1, 2], [3, 0, 1]], [-2, 3, -3])
    assert_close(repeated().abs().to_dense(), repeated().to_dense().abs())
    assert_close((repeated() ** 2).to_dense(), repeated().to_dense() ** 2)


@pytest.mark.parametrize("sparse_dim", range(4))
def test_dense_dimensions(sparse_dim):
    dense = holes(3, 4, 2)
    x = dense.to_sparse(sparse_dim)
    assert (x.sparse_dim(), x.dense_dim()) == (sparse_dim, 3 - sparse_dim)
    assert_close((x + x * dense).to_dense(), dense + dense * dense)
    for dims in (0, 2, (0, 1), (-1, 0), (0, 1, 2)):
        assert_close(sparse.sum(x, dims).to_dense(), dense.sum(dims))
        assert_close(x.sum(dims, keepdim=True).to_dense(), dense.sum(dims, keepdim=True))


@layouts
def test_arithmetic(layout):
    a, b, row = holes(5, 6), holes(6, 5).T, normal(6)
    x, y = a.to_sparse(layout=layout), b.to_sparse()
    for got, want in [
        (x + y, a + b),
        (taper.sub(x, y, alpha=3), a - 3 * b),
        (x * y, a * b),
        (-2 * x / 4, a / -2),
        (row * x, a * row),
        (b.sparse_mask(x), b * (a != 0)),
        (taper.sin(x), a.sin()),
        (x.float(), a.float()),
    ]:
        assert got.layout == layout
        assert_close(got.to_dense(), want)
    assert_close([x + b, b + x, b - x, x - b, x.sum()], [a + b, a + b, b - a, a - b, a.sum()])
    total = b.clone()
    total -= x
    assert_close(total.add_(x, alpha=3), b + 2 * a)


@layouts
@pytest.mark.parametrize("dtype", [taper.float32, taper.float64, taper.complex128, taper.bfloat16])
@pytest.mark.parametrize("columns", [(), (0,), (1,), (2,), (3,), (13,), (127,)])
def test_products(layout, dtype, columns):
    a, b = holes(9, 6, dtype=dtype), normal(6, *columns, dtype=dtype)
    x = a.to_sparse(layout=layout)
    assert_close(x @ b, a @ b)
    assert_close(b.t() @ x.t(), b.t() @ a.t())


@layouts
def test_products_that_threads_share(layout):
    a, b, c = holes(700, 300), normal(300, 40), normal(700, 40)
    x = a.to_sparse(layout=layout)
    assert_close(taper.spmm(x, b), a @ b)
    got = sparse.sampled_addmm(x, c, b.T, beta=2, alpha=3)
    assert_close(got.to_dense(), 2 * a + 3 * (c @ b.T) * (a != 0))


@layouts
def test_other_forms_of_product(layout):
    a, b, stack = holes(4, 6), holes(6, 5), normal(2, 3, 6, 5)
    x = a.to_sparse(layout=layout)
    assert_close(x @ stack, a @ stack)
    assert_close(sparse.mm(x, b.to_sparse()).to_dense(), a @ b)
    assert_close(taper.addmm(b[0], x, b, beta=2, alpha=3), taper.addmm(b[0], a, b, beta=2, alpha=3))
    assert_close(taper.mm(b.T, x.t()), b.T @ a.T)
    assert_close(taper.nn.functional.linear(x, b.T, b[0]), a @ b + b[0])
    for_each = func.vmap(lambda v: x @ v)
    assert_close(for_each(b.T), b.T @ a.T)


@layouts
@pytest.mark.parametrize("dtype", [taper.float64, taper.complex128])
def test_products_have_derivatives_of_every_kind(layout, dtype):
    x = holes(4, 3, dtype=dtype).to_sparse(layout=layout)

    def both(values, left, right):
        own = x.with_values(values)
        return own @ right, sparse.sampled_addmm(own, left, right.T).values()

    given = x.values(), normal(4, 2, dtype=dtype), normal(3, 2, dtype=dtype)
    given = [each.clone().requires_grad_() for each in given]
    assert taper.autograd.gradcheck(both, given, check_forward_ad=True, check_batched_grad=True)
    assert taper.autograd.gradgradcheck(both, given)


def test_a_derivative_in_a_sparse_tensor_has_its_entries():
    dense, v = holes(4, 5), normal(5)
    x = dense.to_sparse_csr()

    def f(a):
        return (a @ v).sin().sum()

    assert_close(func.grad(f)(x).to_dense(), func.grad(f)(dense) * (dense != 0))
    _, tangent = func.jvp(lambda a: a * a, (x,), (x * 3,))
    assert_close(tangent.to_dense(), 6 * dense * dense)
    with pytest.raises(ValueError, match="entries of the tensors"):
        func.jvp(f, (x,), (dense.flip(0).to_sparse_csr(),))
    leaf = repeated().requires_grad_()
    (leaf @ taper.arange(4.0)).sum().backward()
    assert_close(leaf.grad.to_dense(), taper.arange(4.0) * (repeated().to_dense() != 0))


def test_vmap_gives_a_batch():
    x, scales, v = holes(4, 5).to_sparse_csr(), normal(3), normal(3, 5, 2)
    batch = func.vmap(lambda scale: x * scale)(scales)
    dense = scales[:, None, None] * x.to_dense()
    assert batch.shape == (3, 4, 5)
    assert_close([batch.to_dense(), batch[1].to_dense()], [dense, dense[1]])
    assert_close([batch @ v, func.vmap(taper.matmul)(batch, v)], [dense @ v] * 2)
    again = taper.sparse_csr_tensor(batch.crow_indices(), batch.col_indices(), batch.values())
    assert_close(again, batch)


@layouts
def test_a_compiled_function_takes_and_gives_them(layout):
    def f(x, v):
        return (x * 2 + x).t(), x @ v

    compiled = taper.compile(f, fullgraph=True)
    for scale in (1, 2, 3):
        x = (holes(4, 5) * scale).to_sparse(layout=layout)
        assert_close(compiled(x, normal(5, 2)), f(x, normal(5, 2)))
    assert (compiled.trace_count(), compiled._body_count()) == (1, 0)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: taper.sparse_coo_tensor([[0, 3]], [1.0, 2.0], (3,)), "dimension 0, got 3"),
        (lambda: taper.sparse_coo_tensor([[0], [-1]], [1.0]), "dimension 1, got -1"),
        (lambda: taper.sparse_coo_tensor([[0.5]], [1.0]), "integer dtype"),
        (lambda: taper.sparse_coo_tensor([[0, 1]], [1.0]), "for each value"),
        (lambda: taper.sparse_coo_tensor([[0]], [1.0], (2, 2)), "does not fit"),
        (lambda: taper.sparse_coo_tensor([[1, 0]], [1, 2], is_coalesced=True), "in order"),
        (lambda: taper.sparse_csr_tensor([1, 1], [0], [1.0]), "start at 0"),
        (lambda: taper.sparse_csr_tensor([0, 2], [0], [1.0]), "number of entries"),
        (lambda: taper.sparse_csr_tensor([0, 2, 1], [0], [1.0]), "never fall"),
        (lambda: taper.sparse_csr_tensor([0, 2], [1, 1], [1.0, 2.0]), "to rise"),
        (lambda: taper.sparse_csc_tensor([0, 1], [4], [1.0], (2, 1)), "dimension 0, got 4"),
        (lambda: taper.sparse_csr_tensor([0, 1], [0], [1.0], (2, 2)), "3 compressed indices"),
        (lambda: repeated() @ taper.ones(3), "inner sizes"),
        (lambda: repeated() @ taper.ones(4).double(), "one dtype"),
        (lambda: repeated() + repeated().t(), "one shape"),
        (lambda: repeated().crow_indices(), "needs the layout"),
    ],
)
def test_bad_input_is_refused(make, message):
    with pytest.raises(RuntimeError, match=message):
        make()


@pytest.mark.parametrize(("starts", "columns"), [([0, 1], [7]), ([0, 1], [-1]), ([0, 9, 1], [0])])
def test_a_product_checks_indices_that_were_trusted(starts, columns):
    x = taper.sparse_csr_tensor(
        starts, columns, [1.0], (len(starts) - 1, 2), check_invariants=False
    )
    with pytest.raises(IndexError, match="out of range"):
        x @ taper.ones(2, 32)


@pytest.mark.parametrize(
    "use", [taper.exp, lambda x: x.cos(), lambda x: taper.cat([x, x]), lambda x: x[0], bool]
)
def test_other_operators_say_that_they_need_dense_tensors(use):
    with pytest.raises(NotImplementedError, match="does not take sparse tensors"):
        use(repeated())


def test_printing():
    assert repr(taper.eye(2).to_sparse()) == (
        "tensor(indices=tensor([[0, 1],\n"
        "                       [0, 1]]),\n"
        "       values=tensor([1., 1.]),\n"
        "       size=(2, 2), nnz=2, layout=taper.sparse_coo)"
    )
    picture = ElementTree.fromstring(taper.eye(1000).to_sparse_csr()._repr_svg_())
    assert picture[1].get("d").count("M") == 200 and "1,000 entries" in picture[2].text


@layouts
def test_copies_and_files(layout):
    x = holes(4, 5).to_sparse(layout=layout)
    file = io.BytesIO()
    taper.save({"x": x, "repeated": repeated()}, file)
    file.seek(0)
    assert_close(taper.load(file), {"x": x, "repeated": repeated()})
    assert_close([copy.deepcopy(x), pickle.loads(pickle.dumps(x))], [x, x])


def test_a_file_with_a_bad_index_is_refused():
    file = io.BytesIO()
    taper.save(taper.sparse_coo_tensor([[5]], [1.0], (2,), check_invariants=False), file)
    file.seek(0)
    with pytest.raises(RuntimeError, match="got 5"):
        taper.load(file)


@layouts
def test_scipy_shares_the_memory(layout):
    x = holes(6, 7).to_sparse(layout=layout)
    matrix = x.to_scipy()
    assert (matrix.toarray() == x.to_dense().numpy()).all()
    ours = x.indices() if x.is_sparse else x._parts[3]
    assert np.shares_memory(matrix.row if x.is_sparse else matrix.indices, ours.numpy())
    back = sparse.from_scipy(matrix)
    assert back.layout == layout and back.values().data_ptr() == x.values().data_ptr()
    unsorted = scipy.sparse.csr_array(([1.0, 2.0, 4.0], [1, 0, 1], [0, 3]), shape=(1, 2))
    assert sparse.from_scipy(unsorted).to_dense().tolist() == [[2, 5]]


class GraphLayer(taper.nn.Module):
    def __init__(self, adjacency):
        super().__init__()
        self.register_buffer("adjacency", adjacency)

    def forward(self, x):
        return self.adjacency @ x


def test_a_module_holds_one_as_a_buffer():
    layer, dense, x = GraphLayer(repeated()).double(), holes(3, 4), normal(4, 2)
    compiled = taper.compile(layer, fullgraph=True)
    assert_close(compiled(x), repeated().to_dense().double() @ x)
    layer.load_state_dict(GraphLayer(dense.to_sparse_csr()).state_dict())
    assert_close([compiled(x), copy.deepcopy(layer)(x)], [dense @ x] * 2)
    with pytest.raises(RuntimeError, match="needs a SparseTensor"):
        layer.load_state_dict({"adjacency": dense})
