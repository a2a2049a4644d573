"""Further workloads of other kinds, so that tuning is not for one set alone."""

from typing import Any

import numpy as np
from workloads import Workload, normal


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


def lstm_gradient(t: Any) -> Workload:
    """Gradient of a long short-term memory over 20 steps: batch 64, width 128."""

    def loss(weights: Any, xs: Any) -> Any:
        h = c = xs[0] * 0
        for step in range(20):
            z = t.cat([xs[step], h], 1) @ weights[0] + weights[1]
            enter, stay, show, new = (z[:, i * 128 : (i + 1) * 128] for i in range(4))
            c = t.sigmoid(stay) * c + t.sigmoid(enter) * t.tanh(new)
            h = t.sigmoid(show) * t.tanh(c)
        return (h * h).sum()

    weights = [normal(t, 256, 512, scale=0.06), normal(t, 512)]
    return t.func.grad(loss), (weights, normal(t, 20, 64, 128))


def recurrent_per_example(t: Any) -> Workload:
    """Per-example gradients of a plain recurrent cell: 128 sequences of 24 steps, width 32."""

    def loss(weights: Any, xs: Any) -> Any:
        h = weights[2] * 0
        for step in range(24):
            h = t.tanh(weights[0] @ h + weights[1] @ xs[step] + weights[2])
        return (h * h).sum()

    weights = [normal(t, 32, 32, scale=0.15), normal(t, 32, 8, scale=0.3), normal(t, 32)]
    return t.func.vmap(t.func.grad(loss), (None, 0)), (weights, normal(t, 128, 24, 8))


def wave_gradient(t: Any) -> Workload:
    """Gradient in the wave speed through twelve steps on a periodic 256 x 256 grid."""

    def loss(speed: Any, u: Any) -> Any:
        before = u
        for _ in range(12):
            around = sum(t.roll(u, shift, axis) for shift in (1, -1) for axis in (0, 1))
            before, u = u, 2 * u - before + speed * speed * (around - 4 * u)
        return (u * u).mean()

    return t.func.grad(loss), (normal(t, 256, 256, scale=0.1), normal(t, 256, 256))


def sinkhorn_gradient(t: Any) -> Workload:
    """Gradient through ten rounds of entropic transport between 400 and 500 points in 16-d."""

    def cost(x: Any, y: Any) -> Any:
        c = (x * x).sum(1)[:, None] + (y * y).sum(1) - 2 * x @ y.T
        g = y[:, 0] * 0
        for _ in range(10):
            f = -t.logsumexp(g - c, 1)
            g = -t.logsumexp(f[:, None] - c, 0)
        return (t.exp(f[:, None] + g - c) * c).sum()

    return t.func.grad(cost), (normal(t, 400, 16, scale=0.3), normal(t, 500, 16, scale=0.3))


def cluster_gradient(t: Any) -> Workload:
    """Gradient of soft k-means: 4,000 points, 32 centres, 48 dimensions."""

    def loss(centres: Any, x: Any) -> Any:
        distance = t.sqrt(((x[:, None] - centres[None]) ** 2).sum(-1))
        return (t.softmax(-distance, -1) * distance).sum()

    return t.func.grad(loss), (normal(t, 32, 48), normal(t, 4000, 48))


def process_gradient(t: Any) -> Workload:
    """Gradient of a Gaussian process's likelihood on 400 points, in its four length scales."""
    x, y = normal(t, 400, 4, dtype="float64"), normal(t, 400, dtype="float64")
    noise = t.from_numpy(0.1 * np.eye(400))

    def likelihood(scales: Any) -> Any:
        d = (x[:, None] - x[None]) * t.exp(scales)
        covariance = t.exp(-0.5 * (d * d).sum(-1)) + noise
        half_log_det = t.log(t.diagonal(t.linalg.cholesky(covariance))).sum()
        return 0.5 * y @ t.linalg.solve(covariance, y) + half_log_det

    return t.func.grad(likelihood), (normal(t, 4, scale=0.1, dtype="float64"),)


def jacobian_kernel(t: Any) -> Workload:
    """The tangent kernel between 48 and 32 points, for a network with ten outputs."""

    def network(weights: Any, x: Any) -> Any:
        return t.tanh(t.tanh(x @ weights[0]) @ weights[1]) @ weights[2]

    def kernel(weights: Any, xs: Any, ys: Any) -> Any:
        jacobians = t.func.vmap(t.func.jacrev(network), (None, 0))
        pairs = zip(jacobians(weights, xs), jacobians(weights, ys))
        return sum(t.einsum("naij,mbij->nmab", a, b) for a, b in pairs)

    weights = [normal(t, m, n, scale=m**-0.5) for m, n in ((20, 64), (64, 64), (64, 10))]
    return kernel, (weights, normal(t, 48, 20), normal(t, 32, 20))


def element_hessians(t: Any) -> Workload:
    """Hessians of the elastic energy of 2,000 tetrahedra in their corners."""

    def energy(corners: Any, rest: Any) -> Any:
        f = (corners[1:] - corners[0]).T @ rest
        volume = (t.linalg.cross(f[0], f[1]) * f[2]).sum()
        return t.trace(f.T @ f) + (volume - 1) ** 2 - t.log(1 + volume * volume)

    arguments = normal(t, 2000, 4, 3, dtype="float64"), normal(t, 2000, 3, 3, dtype="float64")
    return t.func.vmap(t.func.hessian(energy)), arguments


def spring_gradient(t: Any) -> Workload:
    """Forces in a network of 200,000 springs between 20,000 points."""
    a, b = (t.from_numpy(i) for i in np.random.default_rng(0).integers(20000, size=(2, 200000)))

    def energy(x: Any) -> Any:
        d = x[a] - x[b]
        return ((t.sqrt((d * d).sum(-1) + 0.01) - 1) ** 2).sum()

    return t.func.grad(energy), (normal(t, 20000, 3),)


def logistic_hessian(t: Any) -> Workload:
    """The Hessian of a logistic regression with 100 weights on 4,000 examples."""
    x = normal(t, 4000, 100, scale=0.1)

    def loss(w: Any) -> Any:
        return t.log1p(t.exp(-(x @ w))).mean() + 0.01 * (w * w).sum()

    return t.func.hessian(loss), (normal(t, 100),)


def filter_gradient(t: Any) -> Workload:
    """Gradient of a Kalman filter's likelihood over 30 steps, for 200 models with four states."""
    eye, ys = t.from_numpy(np.eye(4)), normal(t, 30, 2, dtype="float64")

    def likelihood(step: Any) -> Any:
        mean, covariance, total = eye[0], eye, 0
        for i in range(30):
            mean, covariance = step @ mean, step @ covariance @ step.T + 0.1 * eye
            spread, error = covariance[:2, :2] + eye[:2, :2], ys[i] - mean[:2]
            inverse = t.linalg.inv(spread)
            gain = covariance[:, :2] @ inverse
            mean, covariance = mean + gain @ error, covariance - gain @ covariance[:2]
            total = total + error @ inverse @ error + t.log(t.linalg.det(spread))
        return total

    return t.func.vmap(t.func.grad(likelihood)), (normal(t, 200, 4, 4, scale=0.3, dtype="float64"),)


def adapted_gradient(t: Any) -> Workload:
    """Gradient through two steps of gradient descent on each of 32 regression tasks."""

    def loss(weights: Any, x: Any) -> Any:
        h = t.tanh(t.tanh(x[:, :1] @ weights[0]) @ weights[1])
        return ((h @ weights[2] - x[:, 1:]) ** 2).mean()

    def after_steps(weights: Any, x: Any) -> Any:
        for _ in range(2):
            weights = [w - 0.05 * g for w, g in zip(weights, t.func.grad(loss)(weights, x[:20]))]
        return loss(weights, x[20:])

    def meta_loss(weights: Any, tasks: Any) -> Any:
        return t.func.vmap(after_steps, (None, 0))(weights, tasks).mean()

    weights = [normal(t, m, n, scale=m**-0.5) for m, n in ((1, 40), (40, 40), (40, 1))]
    return t.func.grad(meta_loss), (weights, normal(t, 32, 40, 2))


ALL = [
    recurrent_gradient,
    lstm_gradient,
    recurrent_per_example,
    stencil_gradient,
    wave_gradient,
    distance_gradient,
    sinkhorn_gradient,
    cluster_gradient,
    process_gradient,
    tangent_kernel,
    jacobian_kernel,
    camera_jacobian,
    element_hessians,
    spring_gradient,
    logistic_hessian,
    filter_gradient,
    adapted_gradient,
]
