"""Each family of generated kernels against the CPU, at sizes that reach each of its paths."""

import numpy as np
import pytest

import taper

F = taper.nn.functional


def numbers(*shape, dtype=taper.float32, seed=0):
    return taper.tensor(np.random.default_rng([seed, *shape]).normal(size=shape)).to(dtype)


def positions(limit, *shape):
    return taper.tensor(np.random.default_rng(limit).integers(0, limit, shape))


def agree(function, *inputs, tolerance=1e-4):
    """Also asserts that nothing went through the host."""
    moved = [x.to("xpu") for x in inputs]
    before = taper.xpu.statistics()
    got = function(*moved)
    after = taper.xpu.statistics()
    assert (after.uploads, after.downloads) == (before.uploads, before.downloads)
    want = function(*inputs)
    for ours, theirs in zip(got, want) if isinstance(got, tuple) else [(got, want)]:
        assert ours.device.type == "xpu"
        taper.testing.assert_close(
            ours.cpu(), theirs, rtol=tolerance, atol=tolerance, equal_nan=True
        )


def with_gradients(function):
    def both(*inputs):
        out, pull = taper.func.vjp(function, *inputs)
        return (out, *pull(out))

    return both


def test_elementwise_operands_may_have_any_strides():
    agree(lambda a, b: a + b, numbers(1000), numbers(1000, seed=1))
    agree(lambda a, b: a.mT[:, 1::2] + b, numbers(2, 7, 5), numbers(3, 1, 1, 7))
    agree(lambda a: a + a.permute(5, 4, 3, 2, 1, 0), numbers(2, 2, 2, 2, 2, 2))
    agree(lambda a: a * 2.5 + taper.tensor(3.0), numbers(5))
    agree(lambda a: a + a, numbers(0, 3))


def test_writes_reach_views_and_may_overlap():
    def shift(x):
        x = x.clone()
        x[1:] = x[:-1]
        x[::2].add_(x[1::2])
        return x

    agree(shift, numbers(200))


@pytest.mark.parametrize("dtype", [taper.float16, taper.bfloat16, taper.int8, taper.complex64])
def test_conversions_round_as_on_the_cpu(dtype):
    x = taper.cat([numbers(100) * 100, taper.tensor([0.0, 1e-7, 1e6, -1e-40])])
    agree(lambda x: x.to(dtype), x, tolerance=0)


@pytest.mark.parametrize("shape", [(1,), (70,), (20_000,), (3, 1000), (300, 70), (4, 5, 6), (0, 3)])
def test_reductions(shape):
    x = numbers(*shape)
    agree(lambda x: (x.sum(), x.sum(0), x.sum(-1)), x, tolerance=1e-3)
    if x.numel():
        agree(lambda x: (x.amax(0), x.argmax(), x.argmax(0)), x.round(), tolerance=0)


def test_a_nan_is_the_extreme():
    x = numbers(3, 200)
    x[1, [150, 70]] = taper.nan
    agree(lambda x: (x.amax(1), x.argmax(1), *x.cummax(1)), x)


@pytest.mark.parametrize("shape", [(1,), (17,), (1001,), (70, 33)])
def test_scans(shape):
    x = numbers(*shape)
    agree(lambda x: (x.cumsum(0), x.cumsum(-1), *x.round().cummax(0)), x)


def test_a_long_scan_is_shared_between_groups():
    x = numbers(2, 20_001)
    agree(with_gradients(lambda x: x.cumsum(1)), x / 100, tolerance=1e-3)
    agree(lambda x: (x > 0).flatten().cumsum(0), x, tolerance=0)


def test_the_gradient_of_a_running_product_with_a_zero():
    x = 1 + numbers(2, 300) / 20
    x[0, 100] = 0
    agree(with_gradients(lambda x: x.cumprod(1)), x, tolerance=1e-3)


@pytest.mark.parametrize(("count", "width"), [(5, 3), (500, 3), (100, 600)])
def test_gather_and_scatter_with_repeated_indices(count, width):
    table, rows, index = numbers(7, width), numbers(count, width), positions(7, count)
    agree(lambda table, index: table[index - 7], table, index, tolerance=0)
    agree(lambda table, index, rows: table.index_add(0, index, rows), table, index, rows)
    agree(
        lambda table, index, rows: table.index_put((index,), rows), table, index, rows, tolerance=0
    )


def test_overlapping_windows_sum_their_gradients():
    agree(with_gradients(lambda x: x.unfold(1, 4, 1)), numbers(3, 50))


def test_searches():
    x = numbers(40, 30)
    taper.testing.assert_close((x.to("xpu") > 0).nonzero().cpu(), (x > 0).nonzero())
    agree(
        lambda a, b: (taper.searchsorted(a, b), taper.searchsorted(a, b, right=True)),
        x.round().sort().values,
        numbers(40, 5).round(),
    )


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((33, 17), (17, 65)),
        ((3, 9, 20), (20, 8)),
        ((2, 8, 3000), (2, 3000, 9)),
        ((50, 3, 3), (50, 3, 3)),
        ((70, 900), (900,)),
        ((4, 7, 1), (4, 1, 9)),
        ((6, 0), (0, 6)),
    ],
)
def test_products(left, right):
    agree(taper.matmul, numbers(*left), numbers(*right), tolerance=1e-3)
    agree(lambda a, b: a.mT.contiguous().mT @ b, numbers(*left), numbers(*right), tolerance=1e-3)


@pytest.mark.parametrize(
    "options", [{}, {"stride": (2, 3), "padding": 2}, {"dilation": 2, "groups": 2}]
)
def test_convolution_and_its_gradients(options):
    x, w = numbers(3, 4, 21, 20), numbers(6, 4 // options.get("groups", 1), 3, 2)
    agree(with_gradients(lambda x, w: F.conv2d(x, w, **options)), x, w / 10, tolerance=1e-3)


@pytest.mark.parametrize("dtype", [taper.float32, taper.float64])
def test_random_numbers_are_those_of_the_cpu(dtype):
    def draw(device):
        taper.manual_seed(2**40 + 5)
        options = {"dtype": dtype, "device": device}
        rows = taper.vmap(lambda _: taper.rand(5, **options), randomness="different")
        return taper.rand(1001, **options), rows(taper.zeros(3)), taper.randn(1001, **options)

    for ours, theirs, tolerance in zip(draw("xpu"), draw("cpu"), [0, 0, 1e-5]):
        taper.testing.assert_close(ours.cpu(), theirs, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("name", ["standard_gamma", "poisson", "binomial"])
def test_samplers_draw_what_the_cpu_draws(name):
    def draw(sizes, probabilities):
        taper.manual_seed(3)
        return getattr(taper, name)(sizes, *[probabilities][: name == "binomial"])

    sizes = taper.cat([taper.logspace(-2, 9, 198), taper.tensor([0, taper.inf])]).double()
    agree(draw, sizes, (taper.arange(200) % 11).double() / 10, tolerance=1e-10)


@pytest.mark.parametrize("dtype", [taper.float32, taper.complex128])
def test_matrix_exp_reads_back_one_number(dtype):
    x = numbers(4, 6, 6, dtype=dtype) * taper.tensor([0.01, 1, 5, taper.inf])[:, None, None]
    moved = x.to("xpu")
    before = taper.xpu.statistics()
    got = taper.linalg.matrix_exp(moved)
    after = taper.xpu.statistics()
    assert after.downloaded_bytes - before.downloaded_bytes == dtype.to_real().itemsize
    want = taper.linalg.matrix_exp(x)
    taper.testing.assert_close(got[:3].cpu(), want[:3], rtol=1e-3, atol=1e-5)
    assert got[3].isnan().all()


@pytest.mark.parametrize("shape", [(5, 7), (70, 300), (2, 9000)])
def test_reductions_in_fused_regions(shape):
    def mixed(x, row):
        y = (row - x.t().contiguous().t()).tanh()
        return y, (y * x).sum(0), y.amax(1), y.square().sum(), (x > 0).sum(1), y.softmax(1)

    fast = taper.compile(mixed, fullgraph=True)
    agree(fast, numbers(*shape), numbers(shape[1]), tolerance=1e-3)
