"""Random programs of views and in-place writes, against NumPy and finite differences."""

import numpy as np
import pytest

import taper
from taper import func
from taper.autograd import forward_ad

SHAPE = (3, 4)


class Program:
    """The same steps on arrays or on tensors. Every choice comes from the seed and the shapes."""

    def __init__(self, seed, library):
        self.random, self.library = np.random.default_rng(seed), library

    def pick(self, items):
        return items[self.random.integers(len(items))]

    def view(self, x):
        axis = int(self.random.integers(x.ndim))
        before, size = (slice(None),) * axis, x.shape[axis]
        kind = self.pick(["slice", "slice", "select", "swap", "new axis", "split", "diagonal"])
        if kind == "slice":
            start, step = int(self.random.integers(size)), self.pick([1, 1, 2])
            return x[(*before, slice(start, self.pick([size, start + 2]), step))]
        if kind == "select" and x.ndim > 1:
            return x[(*before, int(self.random.integers(size)))]
        if kind == "split" and size % 2 == 0:
            return x.reshape((*x.shape[:axis], 2, size // 2, *x.shape[axis + 1 :]))
        if kind == "diagonal" and x.ndim == 2:
            return (
                np.einsum("ii->i", x[: min(x.shape), : min(x.shape)])
                if self.library is np
                else x.diagonal()
            )
        return x[(*before, None)] if kind == "new axis" and x.ndim < 4 else x.swapaxes(0, axis)

    def write(self, target, other):
        # A source of the same shape may overlap the target. NumPy reads it before it writes.
        source = other if other.shape == target.shape else self.library.sin(other.sum())
        rows = self.random.permutation(len(target))[:2].tolist()
        kind = self.pick(["copy", "add", "scale", "sine", "rows", "mask", "constant", "shift"])
        if kind == "copy":
            target[...] = source
        elif kind == "add":
            target += source
        elif kind == "scale":
            target *= self.library.cos(source * 1)
        elif kind == "sine":
            np.sin(target, out=target) if self.library is np else target.sin_()
        elif kind == "rows":
            target[rows] += source.sum()
        elif kind == "mask":
            target[target > 0.3127] = 0.25
        elif kind == "constant":
            target[-1] = 0.5
        else:
            target[1:] = target[:-1] + 0 if self.library is np else target[:-1]

    def __call__(self, x):
        pool = [x * 1, x * x, self.library.zeros(SHAPE, dtype=x.dtype)]
        for _ in range(14):
            step, chosen = self.pick(["view", "view", "write", "write", "compute"]), self.pick(pool)
            if step == "view":
                pool.append(self.view(chosen))
            elif step == "write":
                self.write(chosen, self.pick(pool))
            else:
                pool.append(self.library.sin(chosen * 2))
        return self.library.concatenate([y.reshape(-1) for y in pool])


def finite_differences(f, x):
    steps = 1e-6 * np.eye(x.size).reshape(-1, *x.shape)
    return np.stack([(f(x + step) - f(x - step)) / 2e-6 for step in steps], -1).reshape(
        -1, *x.shape
    )


def close(got, want):
    np.testing.assert_allclose(got.numpy(force=True), want, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("seed", range(150))
def test_values_and_gradients(seed):
    def reference(x):
        return Program(seed, np)(x)

    def f(x):
        return Program(seed, taper)(x)

    points = np.random.default_rng(seed).normal(size=(2, *SHAPE))
    values = np.stack([reference(x) for x in points])
    weights = np.cos(np.arange(values.shape[1]))
    jacobians = np.stack([finite_differences(reference, x) for x in points])
    gradients = np.einsum("k,nkij->nij", weights, jacobians)

    def loss(x):
        return (f(x) * taper.tensor(weights)).sum()

    batch = taper.tensor(points)
    close(f(batch[0]), values[0])
    close(func.vmap(f, in_dims=2)(batch.movedim(0, 2).contiguous()), values)
    leaf = batch[0].clone().requires_grad_()
    close(f(leaf), values[0])
    loss(leaf).backward()
    close(leaf.grad, gradients[0])
    close(func.jacfwd(f)(batch[0]), jacobians[0])
    close(func.vmap(func.grad(loss))(batch), gradients)
    close(func.grad(lambda xs: func.vmap(loss)(xs).sum())(batch), gradients)
    with forward_ad.dual_level():
        tangent = forward_ad.unpack_dual(f(forward_ad.make_dual(leaf, batch[1]))).tangent
    close(tangent, np.einsum("kij,ij->k", jacobians[0], points[1]))
    close(taper.autograd.grad(taper.compile(loss, fullgraph=True)(leaf), leaf)[0], gradients[0])
    close(batch, points)


def test_a_long_succession_of_views_still_writes_to_the_base():
    x = taper.arange(6.0, requires_grad=True)
    base = x.clone()
    view = base
    for _ in range(2_000):
        view = view.view(2, 3).t().t().unsqueeze(0).view(-1)
        view[1:2].mul_(1)
    view.view(2, 3).t()[1].mul_(2)
    base.sum().backward()
    assert x.grad.tolist() == [1, 2, 1, 1, 2, 1]
