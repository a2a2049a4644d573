"""Work on which the peers are at their best: long loops, indexing, small solves, whole networks.

A library with `scan` or `while_loop` gets to use it. The others run a Python loop.
"""

from typing import Any

import numpy as np
from workloads import Workload, cross_entropy, dense_layers, mlp, normal


def scan(t: Any, step: Any, state: Any, xs: Any) -> Any:
    """The last state of `state = step(state, x)` over the rows of `xs`."""
    if hasattr(t, "scan"):
        return t.scan(lambda s, x: (step(s, x), ()), state, xs)[0]
    for x in xs:
        state = step(state, x)
    return state


def indices(t: Any, bound: int, *shape: int) -> Any:
    return t.from_numpy(np.random.default_rng([bound, *shape]).integers(0, bound, shape))


def cartpole_rollout(t: Any) -> Workload:
    """Gradient in 1,000 controls through a cart and pole, by the midpoint rule: scalar work."""

    def rate(s: Any, u: Any) -> Any:
        sin, cos = t.sin(s[1]), t.cos(s[1])
        push = (u + 0.1 * sin * (0.5 * s[3] ** 2 + 9.8 * cos)) / (1 + 0.1 * sin * sin)
        return t.stack([s[2], s[3], push, -2 * (push * cos + 9.8 * sin) - s[3]])

    def cost(controls: Any, start: Any) -> Any:
        end = scan(t, lambda s, u: s + 0.01 * rate(s + 0.005 * rate(s, u), u), start, controls)
        return (end * end).sum()

    return t.func.grad(cost), (normal(t, 1000, dtype="float64"), normal(t, 4, dtype="float64"))


def kalman_likelihood(t: Any) -> Workload:
    """Gradient of one Kalman filter's likelihood over 500 steps: 6 states, 3 sensors."""
    ys = normal(t, 500, 3, dtype="float64")
    eye6, eye3 = t.from_numpy(np.eye(6)), t.from_numpy(np.eye(3))

    def likelihood(model: Any) -> Any:
        a, h = model

        def step(state: Any, y: Any) -> Any:
            mean, cov, total = state
            mean, cov = a @ mean, a @ cov @ a.T + 0.1 * eye6
            s, error = h @ cov @ h.T + eye3, y - h @ mean
            gain = t.linalg.solve(s, h @ cov).T
            total = total + error @ t.linalg.solve(s, error) + t.linalg.slogdet(s)[1]
            return mean + gain @ error, cov - gain @ h @ cov, total

        return scan(t, step, (eye6[0], eye6, eye6[0, 0]), ys)[2]

    model = [normal(t, *s, scale=0.3, dtype="float64") for s in ((6, 6), (3, 6))]
    return t.func.grad(likelihood), (model,)


def markov_likelihood(t: Any) -> Workload:
    """Gradient of a hidden Markov model's likelihood: 2,000 steps, 16 states."""

    def likelihood(moves: Any, emissions: Any) -> Any:
        moves = t.log_softmax(moves, -1)
        last = scan(t, lambda a, e: t.logsumexp(a[:, None] + moves, 0) + e, moves[0], emissions)
        return t.logsumexp(last, 0)

    arguments = normal(t, 16, 16, dtype="float64"), normal(t, 2000, 16, dtype="float64")
    return t.func.grad(likelihood), arguments


def graph_network(t: Any) -> Workload:
    """Gradient of two rounds of gated messages: 20,000 nodes, 200,000 edges, 32 features."""
    source, target = indices(t, 20000, 2, 200000)

    def loss(weights: Any, h: Any) -> Any:
        for w in weights:
            z = h @ w
            gate = t.sigmoid((z[source] * z[target]).sum(-1))
            h = t.tanh(t.index_add(z, 0, target, 0.2 * gate[:, None] * z[source]))
        return (h * h).mean()

    weights = [normal(t, 32, 32, scale=s) for s in (0.1, 0.15)]
    return t.func.grad(loss), (weights, normal(t, 20000, 32))


def cloth_forces(t: Any) -> Workload:
    """Gradient of the areas of 100,000 triangles in their 50,000 corners."""
    first = indices(t, 49000, 100000)
    second, third = first + 1, first + 224

    def energy(x: Any) -> Any:
        n = t.linalg.cross(x[second] - x[first], x[third] - x[first])
        return ((t.sqrt((n * n).sum(-1)) - 1) ** 2).sum()

    return t.func.grad(energy), (normal(t, 50000, 3, dtype="float64"),)


def small_choleskys(t: Any) -> Workload:
    """Gradients of 10,000 Gaussian likelihoods, each with its own 6 x 6 covariance."""
    eye = t.from_numpy(np.eye(6))

    def loss(root: Any, y: Any) -> Any:
        lower = t.linalg.cholesky(root @ root.T + eye)
        z = t.linalg.solve_triangular(lower, y, upper=False)
        return (z * z).sum() + 2 * t.log(t.diagonal(lower)).sum()

    arguments = normal(t, 10000, 6, 6, dtype="float64"), normal(t, 10000, 6, 1, dtype="float64")
    return t.func.vmap(t.func.grad(loss)), arguments


def residual_network(t: Any) -> Workload:
    """Gradient of four residual convolutions with batch normalisation: 32 images of 32 x 32."""
    functional = t.nn.functional

    def loss(filters: Any, x: Any) -> Any:
        for w in filters:
            h = functional.batch_norm(functional.conv2d(x, w, padding=1), None, None, training=True)
            x = x + functional.gelu(h)
        return (x * x).mean()

    filters = [normal(t, 32, 32, 3, 3, scale=0.05 + 0.01 * i) for i in range(4)]
    return t.func.grad(loss), (filters, normal(t, 32, 32, 32, 32))


def spectral_layers(t: Any) -> Workload:
    """Gradient of three Fourier layers: 8 fields of 16 channels on a 64 x 64 grid."""

    def loss(filters: Any, x: Any) -> Any:
        for w in filters:
            x = t.tanh(t.fft.irfft2(t.fft.rfft2(x) * w) + x)
        return (x * x).mean()

    filters = [normal(t, 16, 64, 33, scale=s) for s in (0.3, 0.4, 0.5)]
    return t.func.grad(loss), (filters, normal(t, 8, 16, 64, 64))


def wide_laplacian(t: Any) -> Workload:
    """The Laplacian of a 32-128-128-1 network at 256 points."""
    layers = dense_layers(t, 32, 128, 128, 1)

    def laplacian(x: Any) -> Any:
        return t.trace(t.func.hessian(lambda y: mlp(t, layers, y)[0])(x))

    return t.func.vmap(laplacian), (normal(t, 256, 32),)


def word_vectors(t: Any) -> Workload:
    """Gradient of a bag of words: 512 texts of 32 words, a table of 30,000 x 64, 2,000 classes."""
    words = indices(t, 30000, 512, 32)

    def loss(p: Any, targets: Any) -> Any:
        return cross_entropy(t, p[0][words].mean(1) @ p[1], targets)

    weights = [normal(t, 30000, 64), normal(t, 64, 2000, scale=0.1)]
    return t.func.grad(loss), (weights, t.softmax(normal(t, 512, 2000), -1))


ALL = [
    cartpole_rollout,
    kalman_likelihood,
    markov_likelihood,
    graph_network,
    cloth_forces,
    small_choleskys,
    residual_network,
    spectral_layers,
    wide_laplacian,
    word_vectors,
]
