"""The ways of running a recorded case, each of which must give PyTorch's answer."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
from enlarging import cotangent, repeat_rows, summary
from invariants import comparable

import taper

Array = np.ndarray[Any, Any]
# As record.py writes them: one sample with its answers, and one tensor.
Case = dict[str, Any]
Recorded = dict[str, Any]

TOLERANCE = {"float32": 2e-4, "complex64": 2e-4, "float16": 5e-2, "bfloat16": 5e-2}
# The result's size or Python value depends on the data, so vmap and meta have no answer.
DATA_DEPENDENT = re.compile(
    r"(nonzero|argwhere|masked_select|unique|unique_consecutive|bincount|item|equal|allclose"
    r"|repeat_interleave|tensor_split|linalg.lstsq|nn.functional.one_hot)$"
)


class Skip(Exception):
    """The case has nothing to say about this mode."""


def is_tensor(x: Any) -> bool:
    return isinstance(x, dict) and "tensor" in x


def reads_values(name: str, case: Case) -> bool:
    return bool(DATA_DEPENDENT.match(name)) or (name == "narrow" and is_tensor(case["call"][0][2]))


def array(x: Recorded) -> Array:
    dtype = "float32" if x["tensor"] == "bfloat16" else x["tensor"]
    return np.frombuffer(x["data"], dtype).reshape(x["shape"]).copy()


def tensor(x: Recorded) -> taper.Tensor:
    return taper.from_numpy(array(x)).to(getattr(taper, x["tensor"]))


def to_numpy(t: taper.Tensor) -> Array:
    return (t.float() if t.dtype == taper.bfloat16 else t).numpy(force=True)


def flatten(x: Any) -> list[Any]:
    return [leaf for v in x for leaf in flatten(v)] if isinstance(x, (list, tuple)) else [x]


def bind(
    name: str, case: Case, make: Callable[[Recorded], Any], free: Any = ()
) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """The case as a function of the leaves at `free`, and the values of those leaves."""
    count, given = 0, {}

    def build(x: Any, values: Any) -> Any:
        nonlocal count
        if isinstance(x, (list, tuple)):
            return type(x)(build(v, values) for v in x)
        if isinstance(x, dict) and "mapping" in x:
            return {k: build(v, values) for k, v in x["mapping"].items()}
        index, count = count, count + 1
        if is_tensor(x):
            if index not in given:
                given[index] = make(x)
            # Some operators update an argument, so each call gets its own.
            value = values.get(index, given[index])
            return value.clone() if name.endswith(("_", "_norm", "embedding", "_bag")) else value
        return getattr(taper, x["attribute"]) if isinstance(x, dict) else x

    def function(*values: Any) -> Any:
        nonlocal count
        count = 0
        args, kwargs = build(case["call"], dict(zip(free, values)))
        target: Any = taper
        for part in name.split("."):
            target = getattr(target, part, None)
        if not callable(target) or name.startswith("__"):
            if "." in name:
                raise AttributeError(f"taper.{name} is missing")
            target, args = getattr(args[0], name), args[1:]
        out = target(*args, **kwargs) if callable(target) else target
        return tuple(flatten(comparable(taper, name, out)))

    build(case["call"], {})
    free = list(given) if free is None else free
    return function, tuple(given[i] for i in free)


def expect_close(got: Any, want: Any, dtype: str | None) -> None:
    tolerance = TOLERANCE.get(dtype or "", 1e-6 if want.dtype.kind in "fc" else 0)
    assert got.shape == want.shape, f"shape {got.shape}, expected {want.shape}"
    if tolerance:
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)
    else:
        np.testing.assert_array_equal(got, want)


def expect_meta(got: taper.Tensor, want: Recorded) -> None:
    assert tuple(got.shape) == want["shape"], f"shape {got.shape}, expected {want['shape']}"
    assert got.dtype == getattr(taper, want["tensor"]), f"{got.dtype}, expected {want['tensor']}"


def expect(outputs: Any, wanted: Any, case: Case) -> None:
    for got, want in zip(outputs, wanted, strict=True):
        if is_tensor(want):
            expect_meta(got, want)
            coarsest = max(want["tensor"], case["dtype"], key=lambda d: TOLERANCE.get(d, 0))
            exact = array(want).dtype.kind not in "fc"
            expect_close(to_numpy(got), array(want), None if exact else coarsest)
        else:
            assert got == want, f"{got}, expected {want}"


def differentiable(name: str, case: Case, key: str = "vjp") -> tuple[Any, Any, Any, Any]:
    if key not in case:
        raise Skip
    function, primals = bind(name, case, tensor, case["wrt"])
    u, v = tuple(map(tensor, case["u"])), tuple(map(tensor, case["v"]))

    def live_outputs(*values: Any) -> Any:
        outputs = function(*values)
        return tuple(outputs[i] for i in case["live"])

    return live_outputs, primals, u, v


def value(name: str, case: Case) -> None:
    expect(bind(name, case, tensor)[0](), case["out"], case)


def strided(name: str, case: Case) -> None:
    if name in ("view", "view_as", "view_as_complex"):
        raise Skip
    gappy = lambda x: taper.stack([taper.zeros_like(tensor(x)), tensor(x)], -1)[..., 1]  # noqa: E731
    expect(bind(name, case, gappy)[0](), case["out"], case)


def backward(name: str, case: Case) -> None:
    function, primals, u, _ = differentiable(name, case)
    primals = [p.requires_grad_() for p in primals]
    grads = taper.autograd.grad(function(*primals), primals, u, materialize_grads=True)
    expect(grads, case["vjp"], case)


def vjp(name: str, case: Case) -> None:
    function, primals, u, _ = differentiable(name, case)
    expect(taper.func.vjp(function, *primals)[1](u), case["vjp"], case)


def jvp(name: str, case: Case) -> None:
    """Forward mode is right when <u, J v> equals the recorded <u J, v>."""
    function, primals, _, v = differentiable(name, case)
    tangents = taper.func.jvp(function, primals, v)[1]
    for tangent, i in zip(tangents, case["live"], strict=True):
        expect_meta(tangent, case["out"][i])
    got = sum(np.vdot(array(a), to_numpy(b)).real for a, b in zip(case["u"], tangents))
    want = sum(np.vdot(array(a), array(b)).real for a, b in zip(case["vjp"], case["v"]))
    expect_close(np.float64(got), np.float64(want), None)


def vmap(name: str, case: Case) -> None:
    if not case.get("batches") or reads_values(name, case):
        raise Skip
    if name.endswith(("batch_norm", "instance_norm", "embedding", "embedding_bag")):
        # These update shared state, which is well defined only when all of it is mapped.
        batches = [max(case["batches"], key=lambda batch: len(batch[0]))]
    else:
        batches = case["batches"]
    for dim, (mapped, others, second) in zip((0, -1, 0), batches):
        function, first = bind(name, case, tensor, mapped)
        rows = [taper.stack([a, tensor(b)], dim) for a, b in zip(first, others)]
        outputs = taper.func.vmap(function, in_dims=dim)(*rows)
        expect([o[0] for o in outputs], case["out"], case)
        expect([o[1] for o in outputs], second, case)


def vmapjvpvjp(name: str, case: Case) -> None:
    function, primals, u, v = differentiable(name, case, "hvp")

    def hvp(*direction: Any) -> Any:
        return taper.func.jvp(lambda *x: taper.func.vjp(function, *x)[1](u), primals, direction)[1]

    outputs = taper.func.vmap(hvp)(*[taper.stack([t, -2 * t]) for t in v])
    expect([o[0] for o in outputs], case["hvp"], case)
    expect([o[1] / -2 for o in outputs], case["hvp"], case)


def meta(name: str, case: Case) -> None:
    leaves = flatten(case["call"][0])
    if name == "to" or reads_values(name, case) or not any(map(is_tensor, leaves)):
        raise Skip
    if name == "__getitem__" and any(is_tensor(x) and x["tensor"] == "bool" for x in leaves):
        raise Skip
    outputs = bind(name, case, lambda x: tensor(x).to("meta"))[0]()
    for got, want in zip(outputs, case["out"], strict=True):
        if is_tensor(want):
            expect_meta(got, want)


def compiled(name: str, case: Case) -> None:
    function, inputs = bind(name, case, tensor, None)
    whole = not reads_values(name, case)
    fast = taper.compile(function, fullgraph=whole)
    for _ in range(3):
        expect(fast(*inputs), case["out"], case)
    assert not whole or fast._body_count() < 2, "the Python body kept running"


def large(name: str, case: Case) -> None:
    if "large" not in case:
        raise Skip
    wanted = case["large"]["mapping"]
    wrt = case["wrt"] if "vjp" in wanted else []
    free = sorted({*wanted["which"], *wrt})
    function, small = bind(name, case, tensor, free)
    inputs = {
        i: repeat_rows(taper, x, wanted["rows"]) if i in wanted["which"] else x
        for i, x in zip(free, small)
    }

    def expect_summaries(tensors: Any, summaries: Any) -> None:
        for got, want in zip(tensors, summaries, strict=True):
            expect(summary(taper, got), want, case)

    expect_summaries(function(*inputs.values()), wanted["out"])
    if wrt:
        primals = [inputs[i].requires_grad_() for i in wrt]
        outputs = function(*inputs.values())
        live = [outputs[i] for i in case["live"]]
        given = [cotangent(taper, x) for x in live]
        expect_summaries(
            taper.autograd.grad(live, primals, given, materialize_grads=True), wanted["vjp"]
        )


def complex_value_and_vjp(name: str, case: Case) -> None:
    value(name, case)
    if "vjp" in case:
        vjp(name, case)


MODES = {
    "value": (value, {"float64", "float32", "int64", "bool"}),
    "strided": (strided, {"float64", "float32"}),
    "backward": (backward, {"float64"}),
    "vjp": (vjp, {"float64"}),
    "jvp": (jvp, {"float64"}),
    "vmap": (vmap, {"float64"}),
    "vmapjvpvjp": (vmapjvpvjp, {"float64"}),
    "meta": (meta, {"float64"}),
    "compile": (compiled, {"float64", "float32"}),
    "large": (large, {"float64", "float32"}),
    "complex": (complex_value_and_vjp, {"complex128"}),
    "bfloat16": (value, {"bfloat16"}),
}
