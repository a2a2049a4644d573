"""Further workloads of other kinds, so that tuning is not for one set alone."""

from collections.abc import Callable
from typing import Any

import numpy as np

Workload = tuple[Callable[..., Any], tuple[Any, ...]]


def normal(t: Any, *shape: int, scale: float = 1.0, dtype: str = "float32") -> Any:
    rng = np.random.default_rng([len(shape), *shape])
    return t.from_numpy(np.asarray(scale * rng.standard_normal(shape), dtype))


def recurrent_gradient(t: Any) -> Workload:
    """Gradient of a gated recurrent cell over 40 steps: batch 32, width 64."""

    def loss(weights: Any, xs: Any) -> Any:
        from_input, from_state, bias = weights
        h = xs[0] * 0
        for step in range(40):
            a, b = xs[step] @ from_input + bias, h @ from_state
            reset, keep = t.sigmoid(a[:, :64] + b[:, :64]), t.sigmoid(a[:, 64:128] + b[:, 64:128])
            h = keep * h + (1 - keep) * t.tanh(a[:, 128:] + reset * b[:, 128:])
        return (h * h).mean()

    weights = [normal(t, 64, 192, scale=0.1), normal(t, 64, 192, scale=0.12), normal(t, 192)]
    return t.func.grad(loss), (weights, normal(t, 40, 32, 64))


def stencil_gradient(t: Any) -> Workload:
    """Gradient through eight steps of reaction and diffusion on a 384 x 384 grid."""

    def loss(u: Any) -> Any:
        for _ in range(8):
            centre = u[1:-1, 1:-1]
            around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
            u = centre + 0.1 * (around - 4 * centre) + 0.01 * centre * (1 - centre * centre)
        return (u * u).sum()

    return t.func.grad(loss), (normal(t, 384, 384),)


def distance_gradient(t: Any) -> Workload:
    """Gradient of a Gaussian kernel's mean between 1,000 and 800 points in three dimensions."""

    def discrepancy(x: Any, y: Any) -> Any:
        d = x[:, None] - y[None]
        return t.exp(-(d * d).sum(-1)).mean()

    return t.func.grad(discrepancy), (normal(t, 1000, 3), normal(t, 800, 3))


def tangent_kernel(t: Any) -> Workload:
    """The empirical tangent kernel of a small network on 128 points."""

    def network(weights: Any, x: Any) -> Any:
        return (t.tanh(t.tanh(x @ weights[0]) @ weights[1]) * weights[2]).sum()

    def kernel(weights: Any, xs: Any) -> Any:
        rows = [
            g.reshape(128, -1) for g in t.func.vmap(t.func.grad(network), (None, 0))(weights, xs)
        ]
        return sum(row @ row.T for row in rows)

    weights = [normal(t, 16, 128, scale=0.25), normal(t, 128, 128, scale=0.1), normal(t, 128)]
    return kernel, (weights, normal(t, 128, 16))


def camera_jacobian(t: Any) -> Workload:
    """Jacobians of 20,000 projections in a camera's quaternion."""

    def cross(a: Any, b: Any) -> Any:
        return t.stack([a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2] for i in range(3)])

    def project(q: Any, point: Any) -> Any:
        q = q / t.sqrt((q * q).sum())
        turned = point + 2 * cross(q[1:], cross(q[1:], point) + q[0] * point)
        return turned[:2] / (turned[2] + 10)

    arguments = normal(t, 20000, 4, dtype="float64"), normal(t, 20000, 3, dtype="float64")
    return t.func.vmap(t.func.jacfwd(project)), arguments


ALL = [recurrent_gradient, stencil_gradient, distance_gradient, tangent_kernel, camera_jacobian]
