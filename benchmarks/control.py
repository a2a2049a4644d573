"""Robotics and optimal-control derivatives: taper beside CasADi, in float64 on one thread.

    python benchmarks/control.py [NAME ...] [--all] [--explain]

Needs scipy, casadi and, for CasADi's generated C, gcc. Each model is written once, over the
operations of `Ops`. taper runs it in two spellings, "array" (3-vectors are tensors) and "scalar"
(every number is a 0-d tensor), and the best form of each library counts. `--all` lists every form.

Times are processor time, the minimum over short repetitions. "First" is building, compiling and one
call. Ratios are CasADi's time over taper's, so more is better. CasADi is called through
Function.buffer(), which leaves out its Python conversions.
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import argparse
import json
import resource
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import casadi as ca
import numpy as np
import scipy.sparse as sp

import taper
from taper.func import grad, jacfwd, jacrev, sparse_hessian, sparse_jacobian, vmap

taper.set_default_dtype(taper.float64)
RNG = np.random.default_rng(0)

Model = Callable[..., Any]
# Builds a call, and gives it with a reader of its result.
Form = Callable[[], tuple[Any, Callable[[Any], Any]]]


# ---- The operations that the models use.


class Row(list[Any]):
    """A short vector held as separate scalars."""

    def __add__(self, other: Any) -> "Row":
        return Row(a + b for a, b in zip(self, other))

    def __sub__(self, other: Any) -> "Row":
        return Row(a - b for a, b in zip(self, other))

    def __mul__(self, scalar: Any) -> "Row":
        return Row(a * scalar for a in self)


class Ops:
    """Scalars of any library, with vectors as Rows."""

    def __init__(self, library: Any) -> None:
        self.sin, self.cos = library.sin, library.cos

    vector = split = staticmethod(Row)

    def constant(self, array: Any) -> Any:
        return Row(array.tolist())

    def dot(self, a: Any, b: Any) -> Any:
        return sum((x * y for x, y in zip(a[1:], b[1:])), a[0] * b[0])

    def times(self, matrix: Any, v: Any) -> Any:
        return Row(self.dot(v, row) for row in matrix)

    def cross(self, a: Any, b: Any) -> Row:
        return Row(a[i] * b[j] - a[j] * b[i] for i, j in ((1, 2), (2, 0), (0, 1)))

    def rotation(self, fixed: Any, angle: Any) -> Any:
        """fixed @ Rz(angle), and its transpose."""
        c, s = self.cos(angle), self.sin(angle)
        rows = [[c * x + s * y, c * y - s * x, z] for x, y, z in fixed.tolist()]
        return rows, list(zip(*rows))


class TensorOps:
    """The same, with vectors and matrices as tensors."""

    dot, times = staticmethod(taper.dot), staticmethod(taper.matmul)
    sin, cos = staticmethod(taper.sin), staticmethod(taper.cos)
    vector, constant = staticmethod(taper.stack), staticmethod(taper.tensor)
    split, cross = staticmethod(taper.unbind), staticmethod(taper.linalg.cross)

    def rotation(self, fixed: Any, angle: Any) -> Any:
        parts = (
            np.diag([1.0, 1, 0]),
            np.array([[0.0, -1, 0], [1, 0, 0], [0, 0, 0]]),
            np.diag([0.0, 0, 1]),
        )
        c, s, one = (taper.tensor(fixed @ part) for part in parts)
        matrix = c * angle.cos() + s * angle.sin() + one
        return matrix, matrix.T


SYMBOLS, SCALARS, ARRAYS = Ops(ca), Ops(taper), TensorOps()


def on_symbols(model: Model, *arguments: Any) -> Any:
    result = model(SYMBOLS, *(Row(ca.vertsplit(a)) for a in arguments))
    return ca.vertcat(*result) if isinstance(result, list) else result


def on_scalars(model: Model, *arguments: Any) -> Any:
    result = model(SCALARS, *(Row(a.unbind()) for a in arguments))
    return taper.stack(result) if isinstance(result, list) else result


def on_arrays(model: Model, *arguments: Any) -> Any:
    return model(ARRAYS, *arguments)


def spellings(model: Model) -> Any:
    return {"array": partial(on_arrays, model), "scalar": partial(on_scalars, model)}


# ---- The models.


def random_link() -> Any:
    frame, spread = np.linalg.qr(RNG.normal(size=(3, 3)))[0], RNG.normal(size=(3, 3))
    frame *= np.linalg.det(frame)
    offset, centre = 0.2 * RNG.normal(size=(2, 3))
    return frame, offset, centre, 0.01 * (spread @ spread.T + np.eye(3)), float(RNG.uniform(1, 4))


LINKS = [random_link() for _ in range(7)]


def rnea(m: Any, state: Any) -> Any:
    """The torques of a 7-joint arm from (q, q', q''), by recursive Newton-Euler."""
    state = m.split(state)
    z, zero = m.constant(np.array([0.0, 0, 1])), m.constant(np.zeros(3))
    spin, spin_rate, acceleration, links = zero, zero, z * 9.81, []
    for i, (frame, offset, centre, inertia, mass) in enumerate(LINKS):
        offset, centre, inertia = map(m.constant, (offset, centre, inertia))
        to_parent, to_child = m.rotation(frame, state[i])
        acceleration = (
            acceleration + m.cross(spin_rate, offset) + m.cross(spin, m.cross(spin, offset))
        )
        acceleration = m.times(to_child, acceleration)
        carried, joint = m.times(to_child, spin), z * state[7 + i]
        spin = carried + joint
        spin_rate = m.times(to_child, spin_rate) + m.cross(carried, joint) + z * state[14 + i]
        force = (
            acceleration + m.cross(spin_rate, centre) + m.cross(spin, m.cross(spin, centre))
        ) * mass
        moment = m.times(inertia, spin_rate) + m.cross(spin, m.times(inertia, spin))
        links.append((to_parent, offset, force, moment + m.cross(centre, force)))
    torques: list[Any] = []
    child_force = child_moment = zero
    for to_parent, offset, force, moment in reversed(links):
        force, moment = force + child_force, moment + child_moment
        torques.insert(0, moment[2])
        child_force = m.times(to_parent, force)
        child_moment = m.times(to_parent, moment) + m.cross(offset, child_force)
    return m.vector(torques)


def cartpole(m: Any, x: Any, u: Any) -> Any:
    _, angle, speed, rate = m.split(x)
    s, c = m.sin(angle), m.cos(angle)
    push = (u[0] + 0.3 * s * (0.5 * rate * rate + 9.81 * c)) / (1.0 + 0.3 * s * s)
    return m.vector([speed, rate, push, (push * c + 9.81 * s) * -2.0])


def quadrotor(m: Any, x: Any, u: Any) -> Any:
    _, _, _, vx, vy, vz, w, a, b, c, p, q, r = m.split(x)
    u0, u1, u2, u3 = m.split(u)
    thrust = u0 + u1 + u2 + u3 + 9.81
    linear = [
        2 * (a * c + w * b) * thrust,
        2 * (b * c - w * a) * thrust,
        (1 - 2 * (a * a + b * b)) * thrust - 9.81,
    ]
    turning = [
        -(a * p + b * q + c * r),
        w * p + b * r - c * q,
        w * q + c * p - a * r,
        w * r + a * q - b * p,
    ]
    angular = [8 * (u1 - u3) - 0.8 * q * r, 8 * (u2 - u0) + 0.8 * p * r, u0 - u1 + u2 - u3]
    return m.vector([vx, vy, vz, *linear, *(0.5 * t for t in turning), *angular])


def forced_decay(m: Any, x: Any, p: Any) -> Any:
    return m.vector([p[0] * m.sin(x[0]) - p[1] * x[0] + p[2]])


def rk4(field: Model, h: float, m: Any, x: Any, u: Any) -> Any:
    k1 = field(m, x, u)
    k2 = field(m, x + k1 * (h / 2), u)
    k3 = field(m, x + k2 * (h / 2), u)
    k4 = field(m, x + k3 * h, u)
    return x + (k1 + (k2 + k3) * 2.0 + k4) * (h / 6)


def euler(field: Model, h: float, m: Any, x: Any, u: Any) -> Any:
    return x + field(m, x, u) * h


def defect(m: Any, pair: Any, h: float = 0.005) -> Any:
    """Hermite-Simpson's residual between two knots (x, u) of the cart-pole."""
    pair = list(m.split(pair))
    x0, u0, x1, u1 = (m.vector(pair[a:b]) for a, b in ((0, 4), (4, 5), (5, 9), (9, 10)))
    f0, f1 = cartpole(m, x0, u0), cartpole(m, x1, u1)
    middle = cartpole(m, (x0 + x1) * 0.5 + (f0 - f1) * (h / 8), (u0 + u1) * 0.5)
    return x1 - x0 - (f0 + middle * 4.0 + f1) * (h / 6)


def lagrangian(m: Any, pair: Any, multipliers: Any) -> Any:
    return m.dot(multipliers, defect(m, pair)) + 0.005 * m.dot(pair, pair)


# ---- The forms.


def function(model: Model, *sizes: int) -> Any:
    arguments = [ca.SX.sym(f"a{i}", size) for i, size in enumerate(sizes)]
    return ca.Function("model", arguments, [on_symbols(model, *arguments)], {"cse": True})


def casadi_form(
    make: Callable[..., Any], arguments: Any, jit: bool, read: Any = None, batch: int | None = None
) -> Form:
    def build() -> Any:
        flags = {"compiler": "gcc", "flags": ["-O2", "-march=native"]}
        options: Any = {"jit": True, "compiler": "shell", "jit_options": flags} if jit else {}
        symbols, results = make()
        f = ca.Function("f", symbols, results, options)
        f = f.map(batch) if batch else f
        buffer, run = f.buffer()
        inputs, output = [a.ravel().copy() for a in arguments], np.zeros(f.nnz_out(0))
        for i, array in enumerate(inputs):
            buffer.set_arg(i, array.data)
        buffer.set_res(0, output.data)

        def result(_: Any, keep: Any = (buffer, inputs)) -> Any:
            pattern = f.sparsity_out(0)
            matrix = sp.csc_matrix((output, pattern.row(), pattern.colind()), pattern.shape)
            return read(matrix) if read else matrix.toarray()

        return run, result

    return build


def taper_form(f: Any, arguments: Any, read: Any = lambda x: x.numpy()) -> Form:
    def build() -> Any:
        return partial(taper.compile(f, fullgraph=True), *map(taper.tensor, arguments)), read

    return build


def rnea_forms(batch: int | None) -> dict[str, Form]:
    x = RNG.normal(size=(batch, 21) if batch else 21)

    def make() -> Any:
        s = ca.SX.sym("s", 21)
        return [s], [ca.cse(ca.jacobian(function(rnea, 21)(s), s))]

    def read(j: Any) -> Any:
        return j.toarray().reshape(7, -1, 21).transpose(1, 0, 2)

    forms = {
        "vm": casadi_form(make, [x], False, read, batch),
        "jit": casadi_form(make, [x], True, read, batch),
    }
    for name, f in spellings(rnea).items():
        for jacobian in jacfwd, jacrev:
            g = vmap(jacobian(f)) if batch else jacobian(f)
            forms[f"taper {name} {jacobian.__name__}"] = taper_form(g, [x])
    return forms


def rollout_forms(step: Any, start: Any, u: Any, steps: int) -> dict[str, Form]:
    """The gradient in u of the summed squares of the states. A 1-d u serves every step."""
    n, k = len(start), u.shape[-1]

    def scanned(f: Any, u: Any, x: Any) -> Any:
        def advance(state: Any, control: Any) -> Any:
            x = f(state[0], control)
            return (x, state[1] + x @ x), ()

        return taper.scan(advance, (x, x.new_zeros(())), u.expand(steps, k))[0][1]

    def make(symbols: Any) -> Any:
        x, v = symbols.sym("x", n), symbols.sym("u", u.size)
        states = function(step, n, k).mapaccum(steps)(x, ca.reshape(v, k, -1))
        return [v, x], [ca.gradient(ca.sumsqr(states), v)]

    forms = {
        "vm": casadi_form(partial(make, ca.SX), [u, start], False),
        "jit": casadi_form(partial(make, ca.MX), [u, start], True),
    }
    for name, f in spellings(step).items():
        forms[f"taper {name} scan"] = taper_form(grad(partial(scanned, f)), [u, start])
    return forms


def collocation_forms(order: int, knots: int = 1000) -> dict[str, Form]:
    """The whole Jacobian or Hessian. Each library must find the sparsity itself."""
    z, multipliers = RNG.normal(size=5 * knots), RNG.normal(size=(knots - 1, 4))
    arguments = [z, multipliers][:order]

    def make(symbols: Any) -> Any:
        v, weights = symbols.sym("z", z.size), symbols.sym("l", multipliers.size)
        grid = ca.reshape(v, 5, knots)
        pairs = ca.vertcat(grid[:, :-1], grid[:, 1:])
        if order == 1:
            return [v], [ca.jacobian(ca.vec(function(defect, 10).map(knots - 1)(pairs)), v)]
        terms = function(lagrangian, 10, 4).map(knots - 1)(pairs, ca.reshape(weights, 4, -1))
        return [v, weights], [ca.hessian(ca.sum2(terms), v)[0]]

    def read(j: Any) -> Any:
        parts = j.values(), j.col_indices(), j.crow_indices()
        return sp.csr_matrix(tuple(part.numpy() for part in parts), tuple(j.shape))

    forms = {
        "vm": casadi_form(partial(make, ca.SX), arguments, False, lambda j: j),
        "jit": casadi_form(partial(make, ca.MX), arguments, True, lambda j: j),
    }
    for name, f in spellings((defect, lagrangian)[order - 1]).items():

        def whole(z: Any, *rest: Any, f: Model = f) -> Any:
            return vmap(f)(z.unfold(0, 10, 5), *rest).flatten()

        derivative = (
            sparse_jacobian(whole)
            if order == 1
            else sparse_hessian(lambda *a, whole=whole: whole(*a).sum())
        )
        forms[f"taper {name}"] = taper_form(derivative, arguments, read)
    return forms


WORKLOADS = {
    "rnea_1": lambda: rnea_forms(None),
    "rnea_4096": lambda: rnea_forms(4096),
    "cartpole_100": lambda: rollout_forms(
        partial(rk4, cartpole, 0.02), np.array([0, 0.5, 0, 0]), RNG.normal(size=(100, 1)), 100
    ),
    "quadrotor_100": lambda: rollout_forms(
        partial(rk4, quadrotor, 0.02), np.eye(13)[6], 0.1 * RNG.normal(size=(100, 4)), 100
    ),
    "colloc_jacobian": lambda: collocation_forms(1),
    "colloc_hessian": lambda: collocation_forms(2),
    "ode_10000": lambda: rollout_forms(
        partial(euler, forced_decay, 0.001), np.array([0.5]), np.array([1.3, 0.7, 0.2]), 10000
    ),
}


# ---- Measuring.


def processor_time() -> float:
    """With that of finished children, such as gcc."""
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def fastest(run: Callable[[], object], seconds: float = 0.15) -> float:
    start = time.process_time()
    run()
    count = max(1, int(3e-4 / (time.process_time() - start)))
    times: list[float] = []
    while len(times) < 3 or time.process_time() - start < seconds:
        before = time.process_time()
        for _ in range(count):
            run()
        times.append((time.process_time() - before) / count)
    return min(times)


def measure(name: str, options: argparse.Namespace) -> dict[str, dict[str, float]]:
    rows, expected = {}, None
    for form, build in WORKLOADS[name]().items():
        start = processor_time()
        run, read = build()
        result = run()
        first = processor_time() - start
        result = read(result)
        result = result if sp.issparse(result) else result.ravel()
        expected = result.copy() if expected is None else expected
        error = float(abs(result - expected).max() / abs(expected).max())
        assert error < 1e-9, f"{name}, {form}: differs by {error}"
        rows[form] = row = {"call": fastest(run), "first": first, "error": error}
        if options.all:
            print(
                f"  {form:24}{row['call'] * 1e6:12.1f} us  first {first:7.3f} s  error {error:.0e}",
                flush=True,
            )
        if options.explain and form.startswith("taper"):
            run.func.explain()
    return rows


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--all", action="store_true")
    parser.add_argument("--explain", action="store_true")
    options = parser.parse_args()
    ratios: dict[str, list[float]] = {"over_c": [], "over_interpreter": [], "first_over_c": []}
    print(f"{'us a call (s to first)':22}{'taper':>18}{'CasADi':>18}{'CasADi with gcc':>18}")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)  # CasADi writes its C files here.
        for name in options.names:
            rows = measure(name, options)
            best = min((f for f in rows if f.startswith("taper")), key=lambda f: rows[f]["call"])
            ours, vm, jit = rows[best], rows["vm"], rows["jit"]
            cells = "".join(f"{r['call'] * 1e6:10.1f} ({r['first']:5.2f})" for r in (ours, vm, jit))
            print(f"{name:22}{cells}  {best}", flush=True)
            ratios["over_c"].append(jit["call"] / ours["call"])
            ratios["over_interpreter"].append(vm["call"] / ours["call"])
            ratios["first_over_c"].append(jit["first"] / ours["first"])

    def summary(r: list[float]) -> dict[str, float]:
        return {
            "geomean": round(statistics.geometric_mean(r), 3),
            "worst": round(min(r), 4),
        }

    print(json.dumps({name: summary(column) for name, column in ratios.items()}))


if __name__ == "__main__":
    main()
