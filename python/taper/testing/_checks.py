"""The checks that `check_op` runs. Each takes a Case, and returns at once if it does not apply."""

import contextlib
import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy

import taper

from .. import _tree, func
from .._C import Tensor
from ..autograd import gradcheck, gradgradcheck
from ._case import Case, Tensors, find_operator, is_inexact, leaves_of, vectors_like

_LOOSELY = {"check_dtype": False, "check_device": False}


def _is_double(case: Case) -> bool:
    return case.dtype.to_real() is taper.float64


def _widened(x: Any) -> Any:
    return x.to(taper.promote_types(x.dtype, taper.float64)) if is_inexact(x) else x


def value(case: Case) -> None:
    """The result equals the NumPy reference's, computed in double precision."""
    if case.info.reference is None:
        return
    # A copy, because a reference may write to its arguments.
    args, kwargs = _tree.tree_map(
        lambda x: _widened(x.cpu()).numpy(force=True).copy() if isinstance(x, Tensor) else x,
        case.arguments(case.inputs),
    )
    with numpy.errstate(all="ignore"):
        result = case.info.reference(*args, **kwargs)
    is_single = len(case.outputs) == 1 and isinstance(case.outputs[0], Tensor)
    wanted = [result] if is_single and not isinstance(result, tuple) else leaves_of(result)
    wanted = (
        leaves_of(result) if is_single and numpy.ndim(wanted[0]) > case.outputs[0].ndim else wanted
    )
    assert len(wanted) == len(case.outputs), f"got {len(case.outputs)} results, not {len(wanted)}"
    converted = [
        taper.tensor(numpy.asarray(want)) if isinstance(got, Tensor) else want
        for got, want in zip(case.outputs, wanted)
    ]
    case.expect(case.outputs, converted, **_LOOSELY)


def precision(case: Case) -> None:
    """The result and the gradients equal those in double precision on the CPU."""
    is_baseline = _is_double(case) and case.device == "cpu"
    if is_baseline or case.info.random or not any(map(is_inexact, case.inputs)):
        return
    exact = copy.copy(case)
    exact.device = "cpu"
    is_fixed = any(is_inexact(x) for x in leaves_of((case.sample.args, case.sample.kwargs)))
    wide = [
        x.cpu() if spec.dtype or is_fixed else _widened(x.cpu())
        for spec, x in zip(case.randoms, case.inputs)
    ]
    got, want = case.with_gradients(case)(*case.inputs), exact.with_gradients(exact)(*wide)
    case.expect(got, want, **_LOOSELY)


def strided(case: Case) -> None:
    """Gaps in the inputs' memory change nothing, and the inputs are left alone."""
    gappy = [taper.stack([taper.zeros_like(x), x], -1)[..., 1] for x in case.inputs]
    case.expect(case.seeded(case)(*gappy), case.outputs)
    case.expect(gappy, case.inputs)


def variants(case: Case) -> None:
    """Its aliases and its in-place form give the same result and gradients."""
    others = [find_operator(alias) for alias in case.info.aliases]
    if case.info.op or case.info.random:
        return
    in_place = getattr(Tensor, case.info.name + "_", None)
    first = (*case.arguments(case.inputs)[0], None)[0]
    kinds = [(x.shape, x.dtype) for x in (first, *case.outputs) if isinstance(x, Tensor)]
    if in_place and isinstance(first, Tensor) and kinds == [kinds[0]] * 2:
        others.append(lambda x, *args, **kwargs: in_place(x.clone(), *args, **kwargs))
    want = case.with_gradients(case)(*case.inputs) if others else ()
    for other in others:
        variant = copy.copy(case)
        variant.op = other
        # A variant may have fewer forms, or other names for its parameters.
        with contextlib.suppress(TypeError):
            case.expect(case.with_gradients(variant)(*case.inputs), want)


def _smooth_call(case: Case) -> tuple[Callable[..., Any], Tensors]:
    primals = tuple(x.clone().requires_grad_() for x in case.primals(case.inputs))
    return case.seeded(case.smooth_part(case.inputs)), primals


def _has_exact_derivative(case: Case) -> bool:
    tensors = (*case.primals(case.inputs), *(case.outputs[i] for i in case.live))
    return bool(case.live) and all(x.dtype.to_real() is taper.float64 for x in tensors)


def gradient(case: Case) -> None:
    """Reverse and forward mode equal finite differences."""
    if _has_exact_derivative(case):
        options = {"check_forward_ad": True, "check_batched_grad": True, "fast_mode": True}
        gradcheck(*_smooth_call(case), atol=1e-6, rtol=1e-5, **options)  # type: ignore[arg-type]


def second_order(case: Case) -> None:
    """So do both modes over reverse mode."""
    if _has_exact_derivative(case):
        gradgradcheck(*_smooth_call(case), rtol=1e-4, check_fwd_over_rev=True, fast_mode=True)


def taylor(case: Case) -> None:
    """`jet` and `laplacian` equal nested forward mode."""
    if not _has_exact_derivative(case) or {"gradient", "second_order", "vmap_jvp"} & {
        *case.info.skips
    }:
        return
    f, primals = case.seeded(case.smooth_part(case.inputs)), case.primals(case.inputs)
    series = [vectors_like(primals, seed) for seed in range(3)]

    def along(t: Tensor) -> Any:
        terms = zip(primals, *series)
        return f(*(x + t * (u + t / 2 * (v + t / 3 * w)) for x, u, v, w in terms))

    zero = primals[0].real.new_zeros(())
    _, found = func.jet(f, primals, tuple(zip(*series)))
    for order in range(3):
        along = _slope(along)
        case.expect([terms[order] for terms in found], along(zero))

    def on_plane(t: Tensor) -> Any:
        return f(*(x + t[0] * u + t[1].sin() * t[1] * v for x, u, v, _ in zip(primals, *series)))

    bends = [_slope(_slope(lambda t, e=e: on_plane(t * e)))(zero) for e in taper.eye(2).to(zero)]
    case.expect(func.laplacian(on_plane)(zero.expand(2)), [a + b for a, b in zip(*bends)])


def sparsity(case: Case) -> None:
    """The pattern has every entry of the Jacobian that is not zero, and the sparse one is that."""
    if not _has_exact_derivative(case) or {"gradient", "fake", "vmap_jvp"} & {*case.info.skips}:
        return

    def reals(tensors: Sequence[Tensor]) -> Tensors:
        return tuple(taper.view_as_real(x) if x.is_complex() else x for x in tensors)

    def f(*parts: Tensor) -> Tensor:
        pairs = zip(parts, case.primals(case.inputs))
        primals = [taper.view_as_complex(x) if like.is_complex() else x for x, like in pairs]
        outputs = reals(case.smooth_part(case.inputs)(*primals))
        flat = taper.cat([y.flatten() for y in outputs])
        # A result whose size depends on the input has no pattern.
        return flat.sin().sum(0, keepdim=True) if case.info.data_dependent else flat

    at = reals(case.primals(case.inputs))
    argnums = tuple(range(len(at)))
    blocks = case.seeded(func.jacfwd(f, argnums, randomness="same"))(*at)
    dense = taper.cat([x[..., None].flatten(1) for x in blocks], 1)
    try:
        pattern = func.sparsity(f, *map(taper.zeros_like, at), argnums=argnums).to_dense()
    except RuntimeError as error:
        if case.info.data_dependent and "cannot hold" in str(error):
            return  # It reads elements, and so has no graph.
        raise
    dense = dense.to(pattern.device)
    assert not (dense.nan_to_num() != 0)[~pattern].any(), "the pattern lacks an entry"
    found = case.seeded(func.sparse_jacobian(f, argnums))(*at)
    case.expect([found.to_dense()], [dense.where(pattern, 0)], check_device=False)


def _slope(f: Callable[..., Any]) -> Callable[..., Any]:
    return lambda t: func.jvp(f, (t,), (taper.ones_like(t),))[1]


def _expect_loop(
    case: Case, function: Callable[..., Any], rows: Sequence[Tensors], mapped: Any, dim: int
) -> None:
    """vmap over the arguments `mapped` of two rows equals a loop. The others come from row 0."""
    first = rows[0]
    second = tuple(rows[i in mapped][i] for i in range(len(first)))
    batches = [taper.stack([x, second[i]], dim) if i in mapped else x for i, x in enumerate(first)]

    def tensors_only(*args: Tensor) -> list[Tensor]:
        return [leaf for leaf in leaves_of(function(*args)) if isinstance(leaf, Tensor)]

    in_dims = tuple(dim if i in mapped else None for i in range(len(first)))
    randomness = "same" if case.info.random else "error"
    results = case.seeded(func.vmap(tensors_only, in_dims, randomness=randomness))(*batches)
    for k, row in enumerate((first, second)):
        case.expect([result[k] for result in results], case.seeded(tensors_only)(*row))


def vmap(case: Case) -> None:
    """vmap equals a loop: over all inputs, and over each alone along its last dimension."""
    if case.info.data_dependent or not case.inputs:
        return
    rows, every = (case.inputs, case.draw(1)), range(len(case.inputs))
    _expect_loop(case, case, rows, every, 0)
    for i in every if _is_double(case) else ():
        _expect_loop(case, case, rows, [i], -1)
    if case.info.random:
        each = func.vmap(case, randomness="different")(*map(taper.stack, zip(*rows)))
        assert [y.shape[1:] for y in each] == [y.shape for y in case.outputs]


def _composition(case: Case, derive: Callable[..., Any]) -> None:
    if not case.live or not _is_double(case):
        return
    outputs, primals = [case.outputs[i] for i in case.live], case.primals(case.inputs)
    n, m = len(case.inputs), len(case.inputs) + len(primals)

    def function(*args: Tensor) -> Any:
        return derive(case.smooth_part(args[:n]), case.primals(args), args[n:m], args[m:])

    rows = [
        (*case.draw(seed), *vectors_like(primals, seed), *vectors_like(outputs, seed + 2))
        for seed in (0, 1)
    ]
    if not case.info.data_dependent:
        _expect_loop(case, function, rows, range(len(rows[0])), 0)
    _expect_loop(case, function, rows, range(n, len(rows[0])), 0)


def vmap_jvp(case: Case) -> None:
    """vmap(jvp) equals a loop, over everything and over the tangents alone."""
    _composition(case, lambda f, x, tangents, _: func.jvp(f, x, tangents))


def vmap_vjp(case: Case) -> None:
    """So does vmap(vjp)."""
    _composition(case, lambda f, x, _, cotangents: func.vjp(f, *x)[1](cotangents))


def vmap_jvp_vjp(case: Case) -> None:
    """So does vmap(jvp(vjp))."""
    _composition(case, lambda f, x, v, u: func.jvp(lambda *y: func.vjp(f, *y)[1](u), x, v))


def _expect_fake_as_real(case: Case, function: Callable[..., Any]) -> None:
    def describe(results: Sequence[Any]) -> list[Any]:
        tensors = [y for y in results if isinstance(y, Tensor)]
        return [
            (y.dtype, y.shape, [step for step, size in zip(y.stride(), y.shape) if size > 1])
            for y in tensors
        ]

    run = case.seeded(case.with_gradients(function))
    real = run(*case.inputs)
    with taper.CrossRefFakeMode():
        watched = run(*case.inputs)
    assert describe(watched) == describe(real), f"got {describe(watched)}, not {describe(real)}"
    if not case.info.data_dependent:
        with taper.FakeTensorMode() as mode:
            made = describe(run(*map(mode.from_tensor, case.inputs)))
        assert made == describe(real), f"fake tensors give {made}, and real ones {describe(real)}"


def fake(case: Case) -> None:
    """Fake tensors and real ones agree, for each primitive and overall, forward and backward."""
    _expect_fake_as_real(case, case)


def autocast(case: Case) -> None:
    """So they do under autocast."""
    if case.dtype is taper.float32:
        casting = copy.copy(case)
        casting.op = taper.autocast(case.device, dtype=taper.bfloat16)(case.op)
        _expect_fake_as_real(case, casting)


def symbolic(case: Case) -> None:
    """A graph with a symbolic leading size is right, and at another size right or refused."""
    length = next((x.shape[0] for x in case.inputs if x.ndim and x.shape[0] > 1), None)
    if length is None or case.info.data_dependent or not _is_double(case):
        return
    eager = case.seeded(case.with_gradients(case))
    is_long = [x.shape[:1] == (length,) for x in case.inputs]
    dims = [{0: "n"} if flag else None for flag in is_long]
    graph = case.seeded(taper.capture(case.with_gradients(case), *case.inputs, dynamic_shapes=dims))
    case.expect(graph(*case.inputs), eager(*case.inputs))
    longer = list(map(copy.copy, case.randoms))
    for spec, flag in zip(longer, is_long):
        spec.shape = (length + 2, *spec.shape[1:]) if flag else spec.shape
    inputs = case.draw(1, longer)
    try:
        want = eager(*inputs)
    except (RuntimeError, ValueError, IndexError):
        return
    try:
        case.expect(graph(*inputs), want)
    except RuntimeError as error:
        if "break its guard" not in str(error):
            raise


def bounded(case: Case) -> None:
    """On xla, a leading size that depends on data changes nothing, although it is padded."""
    length = next((x.shape[0] for x in case.inputs if x.ndim and x.shape[0] > 1), None)
    if (
        length is None
        or not case.device.startswith("xla")
        or case.dtype._name != case.info.dtypes[0]
    ):
        return
    kept = (taper.arange(length + 2) < length).to(case.device).nonzero()[:, 0]

    def padded(x: Tensor) -> Tensor:
        junk = x.new_full((2, *x.shape[1:]), taper.nan if is_inexact(x) else 99)
        # The copy keeps the junk in its padding.
        return taper.cat([x, junk])[: kept.shape[0]].clone()

    run = case.seeded(case.with_gradients(case))
    got = run(*(padded(x) if x.shape[:1] == (length,) else x for x in case.inputs))
    case.expect(
        [y.cpu() if isinstance(y, Tensor) else y for y in got],
        run(*case.inputs),
        check_device=False,
    )


def compiled(case: Case) -> None:
    """Compiled as one graph, it equals eager on two sets of inputs, forward and backward."""
    fast = taper.compile(case.__call__, fullgraph=not case.info.data_dependent)
    case.expect(case.seeded(fast)(*case.inputs), case.outputs)
    for inputs in (case.inputs, case.draw(1)):
        got, want = (case.seeded(case.with_gradients(f))(*inputs) for f in (fast, case))
        case.expect(got, want)


CHECKS: dict[str, Callable[[Case], None]] = {
    check.__name__: check
    for check in (
        *(value, precision, strided, variants, gradient, second_order),
        *(vmap, vmap_jvp, vmap_vjp, vmap_jvp_vjp, fake, autocast, symbolic, compiled),
        *(taylor, sparsity, bounded),
    )
}
