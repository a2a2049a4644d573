"""Wrote version1.taper, which has every operation, and version1.pt, which has what it gives.

Those files stand for what users have stored. Do not write them again: add a sample beside them.
"""

from pathlib import Path

import taper
import taper.nn.functional as F
from taper import export, func, linalg

UNARY = """neg abs sign floor round trunc sqrt exp expm1 log log1p sin cos tan asin acos atan sinh
cosh tanh asinh atanh sigmoid erf erfc lgamma""".split()
BINARY = "sub div fmod pow atan2 hypot maximum minimum copysign nextafter eq ne lt le".split()
BITS = "and or xor left_shift right_shift".split()
weight = taper.linspace(-1, 1, 9, dtype=taper.float64).reshape(3, 3).requires_grad_()


def controlled(x):
    def step(s, row):
        return taper.cond(row[0] > 0.5, lambda: s.sin() + row, lambda: s * row), s

    last = taper.scan(step, x[0], x)[0]
    return taper.while_loop(lambda s: s.abs().sum() > 0.1, lambda s: (s / 2,), (last,))[0].sum()


def everything(x):
    smooth = (x @ weight).log_softmax(1).sum() + controlled(x) + F.gelu(x).mean()
    x = x.detach()
    a, whole = x.T @ x + taper.eye(3), (x * 7).long()
    with taper.no_grad():
        elementwise = [getattr(taper, name)(x) for name in UNARY]
    return [
        smooth,
        *elementwise,
        *[getattr(taper, name)(x, x.flip(1)) for name in BINARY],
        *[getattr(taper, f"bitwise_{name}")(whole, whole.flip(1)) for name in BITS],
        *[(x + 1).acosh(), F.logsigmoid(x), ~whole, taper.fft.rfft(x).conj(), x.view(taper.int64)],
        *[taper.poisson(x), taper.rand(2), taper.cat([x, x])],
        *[taper.empty(0), x[x > 0.5], x.sort().indices],
        *[x.cumsum(0), x.cumprod(0), x.cummax(0).indices, x.prod(1), x.amin(1), x.amax(1)],
        *[x.argmax(1), x.argmin(1), taper.searchsorted(a[0].sort().values, x)],
        *[x.scatter_add(1, whole % 3, x), x.scatter_reduce(1, whole % 3, x, "amax")],
        *[func.grad(lambda y: y.cumprod(1).sum())(x), F.conv1d(x[:, None], x[:1, None, :2])],
        *[linalg.lu(a)[0], linalg.solve(a, a[0]), linalg.cholesky(a), a.det(), a.slogdet()[1]],
        *[linalg.ldl_solve(*linalg.ldl_factor(a), a.sin()), linalg.qr(a)[1], taper.geqrf(a)[1]],
        *[linalg.eigvalsh(a), linalg.svdvals(a), linalg.eigvals(a).real.sort().values],
        *[linalg.solve_triangular(a, a, upper=True), a.matrix_exp(), func.grad(controlled)(x)],
        func.grad(taper.det)(F.pad(a, (0, 1, 0, 1), value=1.0)),
    ]


if __name__ == "__main__":
    x = taper.rand(4, 3, dtype=taper.float64) * 0.8 + 0.1
    shapes = [{0: export.Dim("n", min=2)}]
    export.save(
        export.export(everything, (x,), dynamic_shapes=shapes),
        Path(__file__).with_name("version1.taper"),
    )
    x = taper.cat([x, x[:2] / 2]).requires_grad_()
    taper.manual_seed(0)
    results = everything(x)
    gradient = taper.autograd.grad(results[0].sum(), x)[0]
    stored = {"x": x.detach(), "results": [y.detach() for y in results], "gradient": gradient}
    taper.save(stored, Path(__file__).with_name("version1.pt"))
