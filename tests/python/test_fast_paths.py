"""The paths that large tensors and fused kernels take, held to the plain ones and to NumPy."""

import bisect
import math

import numpy as np
import pytest

import taper
import taper.nn.functional as F

ROWS, COLUMNS = 264, 257


def normal(*shape, seed=0, dtype="float32"):
    return taper.from_numpy(np.random.default_rng(seed).normal(size=shape).astype(dtype))


def with_specials(x):
    x = x.clone()
    x[0, :6] = taper.tensor([math.nan, math.inf, -math.inf, 0.0, -0.0, 1e-40])
    return x


def same(a, b, tolerance=0.0):
    assert (a.dtype, a.shape) == (b.dtype, b.shape)
    a, b = (each.detach().to(taper.float64).numpy() for each in (a, b))
    np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance)


def value_and_gradients(function, *inputs):
    leaves = [each.detach().requires_grad_() for each in inputs]
    result = function(*leaves)
    gradients = taper.autograd.grad(result, leaves, inputs[0].detach(), allow_unused=True)
    return [result, *(each for each in gradients if each is not None)]


POINTWISE = {
    "add": lambda x, y: taper.add(x, y, alpha=3),
    "clamp": lambda x, y: x.clamp(-1, 1).clamp(y, y + 1),
    "addcmul": lambda x, y: taper.addcmul(x, x, y, value=0.5),
    "lerp": lambda x, y: taper.lerp(x, y, y),
    "remainder": lambda x, y: x % y,
    "nan_to_num": lambda x, y: (x * y).nan_to_num(),
    "activations": lambda x, y: F.hardswish(F.leaky_relu(x)) + F.softshrink(F.elu(y)),
    "chain": lambda x, y: (x * y).tanh() * x.sigmoid() + taper.where(x > y, x, y.exp()),
    "loss": lambda x, y: F.smooth_l1_loss(x, y, reduction="none"),
    "in_place": lambda x, y: (x * 2).clamp_(-1, 1).addcmul_(x, y).relu_().add_(y, alpha=2),
    "in_a_view": lambda x, y: taper.cat([x, x])[: len(x)].lerp_(y, 0.25),
}
LAYOUTS = {
    "dense": lambda x, y: (x, y),
    "transposed": lambda x, y: (x.T.contiguous().T, y),
    "both_transposed": lambda x, y: (x.T.contiguous().T, y.T.contiguous().T),
    "broadcast": lambda x, y: (x, y[:, :1].expand_as(x)),
    "strided": lambda x, y: (x.repeat(1, 2)[:, ::2], y[:1].expand_as(x)),
    "bfloat16": lambda x, y: (x.bfloat16(), y.bfloat16()),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", POINTWISE)
def test_fused_composites_give_the_bits_of_small_ones(name, layout):
    x, y = LAYOUTS[layout](with_specials(normal(ROWS, COLUMNS)), normal(ROWS, COLUMNS, seed=1))
    parts = [value_and_gradients(POINTWISE[name], *pair) for pair in zip(x.chunk(2), y.chunk(2))]
    for whole, pieces in zip(value_and_gradients(POINTWISE[name], x, y), zip(*parts), strict=True):
        same(whole, taper.cat(pieces))


@pytest.mark.parametrize("name", POINTWISE)
def test_fusion_works_under_transforms(name):
    x, y = normal(2, ROWS // 2, COLUMNS), normal(2, ROWS // 2, COLUMNS, seed=1)
    slope = taper.func.grad(lambda a, b: POINTWISE[name](a, b).sum())
    curvature = taper.func.grad(lambda a, b: slope(a, b).square().sum() + a.sum())
    for function in (
        slope,
        curvature,
        lambda *pair: taper.func.jvp(POINTWISE[name], pair, pair)[1],
    ):
        same(taper.vmap(function)(x, y), taper.stack(list(map(function, x, y))), 1e-5)


@pytest.mark.parametrize("dims", [(0,), (1,), (2,), (0, 2), (1, 2), (0, 1, 2)])
@pytest.mark.parametrize("shape", [(40, 50, 37), (3, 20000, 2), (2, 1, 40001)])
def test_fused_reductions(shape, dims):
    x = normal(*shape)
    wide = x.numpy().astype(np.float64)
    np.testing.assert_allclose(x.var(dims, correction=0), wide.var(dims), rtol=1e-5, atol=1e-7)
    np.testing.assert_allclose(x.norm(math.inf, dims), abs(wide).max(dims))
    np.testing.assert_array_equal((x > 0).sum(dims), (wide > 0).sum(dims))


def test_fused_writes_see_the_old_elements():
    x = normal(ROWS, ROWS)
    for change in (
        lambda a: a.add_(a.T, alpha=2),
        lambda a: a[1:].lerp_(a[:-1], 0.25),
        lambda a: a.addcmul_(a, a[:1]),
        lambda a: taper.addcmul(a, a, a.flip(0), out=a),
        lambda a: taper.add(a[1:], 1, out=a[:-1]),
    ):
        fused, plain = x.clone(), x.clone()
        change(fused)
        with taper.autograd.graph.saved_tensors_hooks(lambda t: t, lambda t: t):
            change(plain)
        same(fused, plain)


def test_an_error_in_fused_work_is_raised_and_leaves_no_trace():
    numbers = taper.arange(ROWS * COLUMNS)
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        numbers // numbers
    with pytest.raises(RuntimeError):
        taper.addcmul(numbers, numbers, numbers[1:], value=2)
    assert (numbers // 2)[-1] == numbers[-1].item() // 2


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16", "int32", "int64"])
@pytest.mark.parametrize("bits", [7, 30, 31, 63])
def test_integer_loops(dtype, bits):
    rng = np.random.default_rng(bits)
    a, b = rng.integers(-(2**bits), 2**bits, (2, 700)).astype(dtype)
    b = b >> rng.integers(0, 8 * b.itemsize - 1, 700).astype(dtype) | 1
    counts = rng.integers(-2, 70, 700).astype(dtype)
    x, y, shifts = map(taper.from_numpy, (a, b, counts))
    with np.errstate(over="ignore"):
        for got, wanted in (
            (x // y, a // b),
            (x % y, a % b),
            (x.fmod(y), np.fmod(a, b)),
            (x // 7, a // 7),
            (x << shifts, a << counts),
            (x >> shifts, a >> counts),
            (x >> 3, a >> 3),
            (x * y - x.abs(), a * b - abs(a)),
            (taper.where(x < y, x, 5), np.where(a < b, a, 5)),
            (x.float(), a.astype("float32")),
            (x.double(), a.astype("float64")),
            (x.bool(), a != 0),
        ):
            np.testing.assert_array_equal(got, wanted)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_fmod_is_exact(dtype):
    rng = np.random.default_rng(0)
    b = rng.normal(size=4000).astype(dtype)
    multiples = (b * rng.integers(1, 2**22, 4000)).astype(dtype)
    for a in (multiples, np.nextafter(multiples, 0 * b), (b**-3).astype(dtype)):
        np.testing.assert_array_equal(taper.fmod(*map(taper.from_numpy, (a, b))), np.fmod(a, b))


@pytest.mark.parametrize("base", [2, 10, 0.3, -2, 0, 1])
def test_powers_of_a_number(base):
    y = with_specials(normal(1, 3000) * 50)
    with np.errstate(all="ignore"):
        wanted = (np.float64(np.float32(base)) ** y.double().numpy()).astype("float32")
    np.testing.assert_allclose(base**y, wanted, rtol=2**-23, atol=2e-45)


def test_special_functions_in_vectors():
    x = taper.cat([normal(3000).exp(), 1 + normal(100) * 1e-5, taper.tensor([1, 2, 1e-40, 1e35])])
    np.testing.assert_allclose(x.lgamma(), [math.lgamma(at) for at in x.tolist()], rtol=1.5e-7)
    x = x[:-2].double()
    np.testing.assert_allclose((x + 1).digamma() - x.digamma(), 1 / x, rtol=1e-12)
    assert taper.tensor(1.0).double().digamma().item() == pytest.approx(-np.euler_gamma, rel=2e-15)
    tails = taper.logspace(-9, -0.001, 3000, dtype=taper.float64)
    y = 1 - tails
    np.testing.assert_allclose([math.erfc(at) for at in y.erfinv().tolist()], 1 - y, rtol=3e-14)
    np.testing.assert_allclose([math.erf(at) for at in tails.erfinv().tolist()], tails, rtol=1e-15)
    same(y.float().erfinv(), y.float().double().erfinv().float(), 1.2e-7)


@pytest.mark.parametrize("length", [1, 3, 8, 9, 33, 300, 1100, 5000])
@pytest.mark.parametrize("kind", ["few", "wide", "close", "float32", "float64"])
def test_sorts_are_stable(kind, length):
    rng = np.random.default_rng(length)
    shape = (3, length)
    a = {
        "few": rng.integers(-5, 5, shape),
        "wide": rng.integers(-(2**62), 2**62, shape) >> rng.integers(0, 63, shape),
        "close": np.where(rng.random(shape) < 0.1, -1e300, 1 + rng.integers(0, 9, shape) * 2e-16),
        "float32": rng.normal(size=shape).astype("float32").round(2),
        "float64": rng.normal(size=shape),
    }[kind]
    x = taper.from_numpy(a)
    np.testing.assert_array_equal(x.argsort(1), a.argsort(1, kind="stable"))
    falling = (-a).argsort(1, kind="stable")
    for k in (1, length // 9, length // 2, length):
        np.testing.assert_array_equal(x.topk(k).indices, falling[:, :k])
    for side in ("left", "right"):
        found = taper.searchsorted(x[0].sort().values, x, side=side)
        np.testing.assert_array_equal(found, np.sort(a[0]).searchsorted(a, side))


@pytest.mark.parametrize("shape", [(70, 3), (600, 300), (5000, 2)])
def test_extremes_and_scans_down_columns(shape):
    x = normal(*shape).round()
    same(x.cumsum(0), x.T.contiguous().cumsum(1).T)
    np.testing.assert_array_equal(x.cumsum(0), x.numpy().cumsum(0))
    x[shape[0] // 2 :: 7, 1] = math.nan
    np.testing.assert_array_equal(x.argmax(0), x.numpy().argmax(0))
    np.testing.assert_array_equal(x.argmin(0), x.numpy().argmin(0))


def test_large_copies_and_masks():
    x = normal(3, 410, 301)
    a = x.numpy()
    for dim in range(4):
        np.testing.assert_array_equal(taper.stack([x, -x], dim), np.stack([a, -a], dim))
    np.testing.assert_array_equal(x[..., ::2].contiguous(), a[..., ::2])
    np.testing.assert_array_equal(x.flip(2), a[..., ::-1])
    np.testing.assert_array_equal(x[x > 0], a[a > 0])
    np.testing.assert_array_equal(x[:, x[0] > 1], a[:, a[0] > 1])
    np.testing.assert_array_equal((x > 1).nonzero(), np.argwhere(a > 1))


@pytest.mark.parametrize("lines", [1, 3, 9])
@pytest.mark.parametrize("n", [1, 2, 7, 30, 37, 256, 286, 1021, 1155, 9000, 20014, 2**15])
def test_fourier_transforms(n, lines):
    a = np.random.default_rng(n).normal(size=(2, lines, n))
    waves = a[0] + 1j * a[1]
    for got, wanted in (
        (taper.fft.fft(taper.from_numpy(waves)), np.fft.fft(waves)),
        (taper.fft.ifft(taper.from_numpy(waves).T, dim=0), np.fft.ifft(waves).T),
        (taper.fft.rfft(taper.from_numpy(a[0])), np.fft.rfft(a[0])),
        (taper.fft.irfft(taper.from_numpy(waves), n), np.fft.irfft(waves, n)),
    ):
        np.testing.assert_allclose(got, wanted, rtol=0, atol=3e-15 * abs(wanted).max())


def sampled(padding, aligns):
    def sample(x):
        grid = normal(len(x), *[13] * (x.ndim - 2), x.ndim - 2, dtype="float64")
        grid.view(-1)[:3] = taper.tensor([1.0, -1.0, 1e30])
        return F.grid_sample(x, grid, padding_mode=padding, align_corners=aligns)

    return sample


KERNELS = [
    lambda x: F.interpolate(x, scale_factor=1.7, mode="bilinear"),
    lambda x: F.interpolate(x, (1, 30), mode="bilinear", align_corners=True),
    lambda x: F.interpolate(x, (40, 5), mode="bicubic"),
    lambda x: F.interpolate(x, scale_factor=0.6, mode="bicubic", align_corners=True),
    lambda x: F.adaptive_avg_pool2d(x, (4, 23)),
    lambda x: F.max_pool2d(x, 2),
    lambda x: F.max_pool2d(x, (3, 1), 2, (1, 0), ceil_mode=True),
    lambda x: F.max_pool2d(x[..., :3], 4, 1, 2, (3, 2)),
    lambda x: F.max_pool2d(x[..., :1], 2, 1, 1, 2),
    lambda x: F.max_pool3d(x, 3, 2, 1),
    lambda x: sampled("zeros", False)(x[None]),
    *(sampled(p, a) for p in ("zeros", "border", "reflection") for a in (False, True)),
]


@pytest.mark.parametrize("number", range(len(KERNELS)))
def test_kernels_agree_with_the_bodies_that_autograd_runs(number):
    x = normal(2, 9, 11, 18, dtype="float64")
    x[0, 0, 3, :2] = taper.tensor([math.nan, -math.inf])
    for given in (x, x.contiguous(memory_format=taper.channels_last)):
        same(KERNELS[number](given), KERNELS[number](given.detach().requires_grad_()), 1e-13)


@pytest.mark.parametrize("mode", ["sum", "mean"])
def test_bags_are_sums_of_embeddings(mode):
    weight, indices = normal(300, 200), normal(300, 5).abs().long()
    bags = value_and_gradients(lambda w: F.embedding_bag(indices, w, mode=mode), weight)
    plain = value_and_gradients(lambda w: getattr(w[indices], mode)(1), weight)
    for pair in zip(bags, plain):
        same(*pair, 1e-4)
    with pytest.raises(IndexError):
        F.embedding_bag(indices + 299, weight, mode=mode)


def test_searchsorted_probes_the_usual_midpoints():
    line, queries = normal(10), normal(50, seed=1)
    wanted = [bisect.bisect_left(line.tolist(), query) for query in queries.tolist()]
    assert taper.searchsorted(line, queries).tolist() == wanted
