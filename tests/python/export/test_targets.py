"""Plain C and ONNX: what both must do, and then what is particular to each."""

import ctypes
import importlib
import math
import re
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
from export_helpers import (
    build_c,
    call_c,
    onnx_runtime,
    run_as_c,
    run_as_onnx,
    session_of,
    tensors_of,
)
from test_programs import controlled

import taper
import taper.nn.functional as F
from taper import export, func, linalg, nn, special
from taper.export import Dim
from taper.testing import assert_close

ROOT = Path(__file__).parents[3]
BOTH = pytest.mark.parametrize("run", [run_as_c, run_as_onnx], ids=["c", "onnx"])
INF, NAN = math.inf, math.nan


def expect(run, f, *inputs, rtol=None, atol=None, **options):
    got, want = run(f, *inputs, **options), tensors_of(f(*inputs))
    assert_close(got, want, rtol=rtol, atol=atol, equal_nan=True)


def each_of(names, space=taper):
    functions = {name: getattr(space, name) for name in names.split()}
    return lambda *inputs: [f(*inputs) for f in functions.values()]


@BOTH
@pytest.mark.parametrize(("dtype", "rtol"), [(taper.float32, 2e-6), (taper.float64, 2e-14)])
def test_elementary_functions_keep_their_digits_and_their_special_values(run, dtype, rtol):
    sizes = [0, 1e-30, 1e-9, 1e-3, 0.3, 0.999, 1, 1.5, 5, 9, 30, 1e10, 1e30, INF]
    x = taper.tensor([*sizes, *[-size for size in sizes], NAN], dtype=dtype)
    unary = each_of(
        "sign trunc expm1 log1p atan asin acos sinh cosh asinh acosh atanh sigmoid erf erfc log2"
    )
    expect(run, unary, x, rtol=rtol, atol=0)
    expect(run, each_of("atan2 hypot copysign maximum"), x[:, None], x, rtol=rtol, atol=0)


@BOTH
def test_special_functions_over_their_range(run):
    x = taper.tensor([0, 1e-9, 0.01, 0.4, 1, 2.5, 7.9, 8.1, 30, 51, 600, NAN], dtype=taper.float64)
    both_signs = each_of("gammaln digamma erfcx i0e i1e i1 bessel_j0 bessel_j1", special)
    expect(run, both_signs, taper.cat([x, -x - 0.3]), rtol=1e-10, atol=1e-14)
    positive = each_of("bessel_y0 bessel_y1 scaled_modified_bessel_k0 modified_bessel_k1", special)
    expect(run, positive, x, rtol=1e-10, atol=1e-14)
    expect(run, each_of("gammainc gammaincc zeta", special), x[1:, None], x, rtol=1e-10, atol=1e-14)
    p = taper.tensor([0, 1e-300, 1e-12, 0.2, 0.5, 0.5 + 1e-12, 0.9, 1 - 1e-15, 1, 2], dtype=x.dtype)
    expect(run, each_of("ndtri erfinv", special), p, rtol=1e-13, atol=0)


@BOTH
@pytest.mark.parametrize("dtype", [taper.uint8, taper.int8, taper.int32, taper.int64])
def test_integers_wrap_and_round_as_in_eager(run, dtype):
    info = taper.iinfo(dtype)
    x = taper.tensor([info.min, info.max, -1, 1, 2, 7, -9, 70]).to(dtype)
    f = each_of(
        "add mul sub floor_divide remainder fmod bitwise_left_shift bitwise_right_shift maximum"
    )
    y = x[x != 0]
    expect(
        run,
        lambda a, b: [*f(a, b), a.abs(), a**3, a.sum(), a[1:].prod(), a.amax(), b.argsort()],
        x[:, None],
        y,
    )


@BOTH
@pytest.mark.parametrize("dtype", [taper.float32, taper.float64])
def test_nan_is_ordered_as_in_eager(run, dtype):
    def f(x):
        ordered = x.sort().values
        reduced = [x.amax(), x.argmin(), x[2:].amin(), x.cummax(0), taper.searchsorted(ordered, x)]
        scattered = x[:2].scatter_reduce(0, taper.arange(6) % 2, x.flip(0), "amax")
        return x.argsort(stable=True), x.argsort(descending=True, stable=True), reduced, scattered

    expect(run, f, taper.tensor([INF, NAN, 1, -INF, 1, INF], dtype=dtype))


@BOTH
def test_half_precision_rounds_after_each_operation(run):
    x = taper.cat([taper.randn(200), taper.tensor([1e-7, 6e-5, 65519, 65521, -0.0, NAN])])
    expect(
        run,
        lambda y: [(y.half() * 3 + 1).float(), (y.bfloat16() / 3).float(), y.half()],
        x,
        rtol=0,
        atol=0,
    )


@BOTH
def test_factorisations_of_hard_matrices(run):
    def f(a):
        (u, s, vh), (w, v) = linalg.svd(a), linalg.eigh(a @ a.mT)
        square = a @ a.mT
        return (
            s,
            u[..., :5] * s[:, None] @ vh,
            u.mT @ u,
            w,
            v * w[:, None] @ v.mT,
            linalg.qr(a[0]),
            func.grad(taper.det)(square[1, :4, :4] * 1),
            (-square).matrix_exp(),
        )

    a = taper.randn(3, 7, 5, dtype=taper.float64)
    a[1, :, 1:], a[2] = a[1, :, :1] * taper.arange(4), 0
    expect(run, f, a, rtol=1e-9, atol=1e-9)


@BOTH
def test_loops_branches_and_their_gradients(run):
    room = {"max_iterations": 30} if run is run_as_c else {}
    for x in taper.randn(2, 6, 3):
        expect(run, func.grad_and_value(controlled), x, rtol=1e-4, atol=1e-5, **room)
    expect(
        run, func.vmap(func.grad(controlled)), taper.randn(2, 4, 3), rtol=1e-4, atol=1e-5, **room
    )
    with taper.no_grad():
        expect(run, nn.LSTM(3, 4, bidirectional=True), x)


@BOTH
@pytest.mark.parametrize(
    ("f", "bad"),
    [
        (lambda x: taper.arange(3.0)[x], [3]),
        (lambda x: taper.arange(3.0).gather(0, x), [-1]),
        (lambda x: taper.eye(3)[:, x], [-4]),
        (lambda x: taper.eye(3)[x, x - 1], [3]),
        (lambda x: 7 // x, [0]),
        (lambda x: linalg.cholesky(x[None].float()), [-1]),
    ],
)
def test_a_check_on_the_data_fails_there_too(run, f, bad):
    program, good = export.export(f, (taper.tensor([1]),)), taper.tensor([2])
    if run is run_as_c:
        library = build_c(export.to_c(program, "f"))
        call = lambda x: call_c(library, "f", [x], [f(good)])  # noqa: E731
    else:
        call = session_of(taper.onnx.export(program))
    assert_close(call(good), [f(good)])
    with pytest.raises(Exception, match="bounds|range|zero|positive"):
        call(taper.tensor(bad))


@BOTH
def test_what_a_target_lacks_is_named_with_its_line(run):
    def f(x):
        return linalg.ldl_factor(x)

    line = f.__code__.co_firstlineno + 1
    with pytest.raises(
        NotImplementedError, match=rf"ldl_factor \(test_targets.py:{line}\): cannot"
    ):
        run(f, taper.eye(2))
    with pytest.raises(
        NotImplementedError, match=r"test_targets.py:\d+\): in its body, ldl_factor"
    ):
        run(lambda x: taper.scan(lambda s, _: (f(s)[0], ()), x, x)[0], taper.eye(2))


def test_c_is_clean_and_takes_a_workspace_from_its_caller():
    model, x = nn.Sequential(nn.Linear(40, 50), nn.Tanh(), nn.Linear(50, 3)), taper.randn(20, 40)
    program = export.export(model, (x[:2],), dynamic_shapes=[{0: Dim("batch")}])
    with pytest.raises(ValueError, match="needs one for the dynamic dimension 'batch'"):
        export.to_c(program)
    source = export.to_c(program, "net", sizes={"batch": 20})
    assert not re.search(r"alloc|static (?!const)", source)
    library = build_c(source, "-O2 -Wextra -Wconversion -Werror")
    workspace, y = taper.empty(library.net_workspace_bytes(), dtype=taper.uint8), taper.empty(20, 3)
    assert (
        library.net_with_workspace(*[ctypes.c_void_p(t.data_ptr()) for t in (x, y, workspace)]) == 0
    )
    assert_close(y, model(x))


def test_c_updates_a_written_argument_and_bounds_the_gradient_of_a_while_loop():
    x = taper.ones(3)
    assert run_as_c(lambda y: y.mul_(2).sum(), x)[0] == 6 and x.tolist() == [2, 2, 2]
    slope = func.grad(lambda y: taper.while_loop(lambda s: s > 1, lambda s: (s / 2,), (y,))[0])
    with pytest.raises(NotImplementedError, match="max_iterations"):
        run_as_c(slope, taper.tensor(8.0))
    assert run_as_c(slope, taper.tensor(8.0), max_iterations=3)[0] == 1 / 8
    with pytest.raises(RuntimeError, match="more steps than max_iterations"):
        run_as_c(slope, taper.tensor(9.0), max_iterations=3)


@pytest.mark.parametrize("in_loop", [False, True])
def test_c_drops_products_with_zero_only_where_that_changes_nothing(in_loop):
    def slopes(x):
        jacobian = func.jacfwd(lambda y: (y * y.roll(1)).sin() * y.roll(2))(x)
        return jacobian, 1 / jacobian[0, 3] if x.dtype is taper.float64 else x

    f = (
        (lambda x: taper.scan(lambda s, _: (s + 0 * slopes(s)[0][0], slopes(s)), x, x))
        if in_loop
        else slopes
    )
    for dtype in taper.float32, taper.float64:
        x = taper.randn(6, dtype=dtype)
        source = export.to_c(export.export(f, (x,)), "f")
        library = build_c(source)
        assert "isfinite" in source
        for first in 0.5, -0.5, INF, NAN:
            x[4] = first
            want = tensors_of(f(x))
            assert_close(
                call_c(library, "f", [x], want), want, equal_nan=True, rtol=1e-4, atol=1e-5
            )


def test_users_text_stays_text_in_c():
    hostile = '*/ "??/\n#error \\'
    function = eval(compile("lambda d: taper.linalg.cholesky(*d.values())", hostile, "eval"))
    program = export.export(function, ({hostile: taper.eye(2)},))
    with pytest.raises(RuntimeError, match=re.escape(hostile.rpartition("/")[2])):
        call_c(build_c(export.to_c(program, "f")), "f", [-taper.eye(2)], [taper.eye(2)])
    for name in "", "sinf", "int", "a b", "f();", "é":
        with pytest.raises(ValueError, match="name"):
            export.to_c(program, name)


@pytest.mark.parametrize("branches", [False, True])
def test_onnx_has_dynamic_sizes_and_branches_only_where_one_differs(branches):
    layers = (
        nn.Conv1d(2, 4, 3, stride=2, padding=1),
        nn.ReLU(),
        nn.AdaptiveAvgPool1d(1),
        nn.Flatten(),
    )
    model = nn.Sequential(*layers)

    def f(x):
        return model(x) * (2 if branches and x.shape[0] == 1 else 1)

    def with_positives(x):
        return f(x), x[x > 0]

    axes = {"x": {0: "batch", 2: "time"}, "y": [0]}
    made = taper.onnx.export(
        with_positives,
        taper.randn(3, 2, 9),
        input_names=["x"],
        output_names=["y"],
        dynamic_axes=axes,
    )
    graph, run = made.model_proto.graph, session_of(made)
    assert [d.dim_param for d in graph.input[0].type.tensor_type.shape.dim] == ["batch", "", "time"]
    for x in taper.randn(1, 2, 1), taper.randn(1, 2, 6), taper.randn(5, 2, 11):
        assert_close(run(x), with_positives(x))
    with pytest.raises(Exception, match="not exported for inputs of these sizes"):
        run(taper.randn(0, 2, 9))
    made = taper.onnx.export(f, (x,), dynamic_shapes=[{0: Dim("batch")}])
    assert any(node.op_type == "If" for node in made.model_proto.graph.node) == branches


def test_onnx_options(tmp_path):
    model, x = nn.Sequential(nn.Linear(3, 2), nn.Dropout()), taper.randn(4, 3)
    taper.onnx.export(model, x, tmp_path / "m.onnx", external_data=True, opset_version=14)
    assert model.training and (tmp_path / "m.onnx.data").stat().st_size == 8 * 4
    stored = onnx.load(tmp_path / "m.onnx")
    assert {each.name for each in stored.graph.initializer} == {"0.weight", "0.bias"}
    (y,) = (
        onnx_runtime().InferenceSession(tmp_path / "m.onnx").run(["output"], {"input": x.numpy()})
    )
    assert_close(taper.tensor(y), model.eval()(x))
    bare = taper.onnx.export(model, x, export_params=False).model_proto.graph
    assert (len(bare.initializer), len(bare.input)) == (0, 3)
    with pytest.raises(NotImplementedError, match=r"test_targets.py.*opset_version of 18"):
        taper.onnx.export(lambda k: k & 1, (taper.arange(2),), opset_version=17)
    for bad in {"opset_version": 9}, {"input_names": ["a", "b"]}, {"dynamic_axes": {"z": [0]}}:
        with pytest.raises(ValueError, match="onnx.export"):
            taper.onnx.export(model, x, **bad)


@pytest.mark.parametrize("dtype", [taper.float32, taper.float64])
def test_convolutions_and_their_gradients_in_onnx(dtype):
    def loss(x, w):
        y = F.conv2d(x, w, stride=(2, 3), padding=(3, 0), dilation=(1, 2), groups=2)
        return F.conv_transpose2d(y.tanh(), w, stride=2, output_padding=1, groups=2).sin().sum()

    x, w = taper.randn(2, 4, 7, 9, dtype=dtype), taper.randn(6, 2, 2, 3, dtype=dtype) / 3
    expect(run_as_onnx, func.grad(loss, (0, 1)), x, w, rtol=1e-3, atol=1e-4)


def test_a_narrow_resnet_goes_through_onnx(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    model = importlib.import_module("exported_models").resnet18(width=2)
    shapes = [{0: export.Dim("n")}]
    run = session_of(taper.onnx.export(model, (taper.randn(2, 3, 40, 40),), dynamic_shapes=shapes))
    for x in taper.randn(1, 3, 40, 40), taper.randn(3, 3, 40, 40):
        assert_close(run(x)[0], model(x))


def test_the_policy_example_swings_up_from_cpp_and_from_c(tmp_path):
    def output(*command):
        return subprocess.check_output(command, cwd=tmp_path, text=True)

    trained = output(sys.executable, ROOT / "examples/policy.py", "--quick", "--out", ".")
    output("cc", "-std=c99", ROOT / "examples/run_policy.c", "policy.c", "-lm")
    numbers = lambda text: [float(x) for x in re.findall(r"-?\d+\.\d+", text.partition("gains")[2])]  # noqa: E731
    for printed in output(ROOT / "build/examples/run_policy", "policy.taper"), output("./a.out"):
        assert numbers(printed)[:2] == pytest.approx(numbers(trained), abs=2e-3)
        assert numbers(printed)[2] > 0.95
