"""Every check of `check_op` on every row of the tables beside this file.

TAPER_TEST_DEVICES names the devices, separated by commas. The default is the CPU.
"""

import importlib
import os
import pathlib

import pytest

import taper
from taper.testing import OpInfo, Random, Sample, check_op
from taper.testing._case import Case

TABLES = sorted(pathlib.Path(__file__).parent.glob("table_*.py"))
OPERATORS = [op for path in TABLES for op in importlib.import_module(path.stem).OPERATORS]

# What is bound like an operator, and only reports or changes a state.
NOT_OPERATORS = """
can_cast data_ptr dim element_size get_default_dtype get_num_threads is_anomaly_enabled is_complex
is_conj is_contiguous is_fake is_floating_point is_grad_enabled is_inference
is_inference_mode_enabled is_neg ndimension nelement numel promote_types requires_grad_ result_type
retain_grad set_default_dtype set_num_threads size storage_offset stride sym_max sym_min tolist
xpu
""".split()


@pytest.mark.parametrize("device", os.environ.get("TAPER_TEST_DEVICES", "cpu").split(","))
@pytest.mark.parametrize("op", OPERATORS, ids=lambda op: op.name)
def test_operator(op, device):
    check_op(op, device=device)


def test_every_operator_stays_on_the_device_of_its_inputs():
    # The lazy device refuses to mix with the CPU as xpu does, and has no kernels to compile.
    for op in OPERATORS:
        for sample in op.samples:
            case = Case(op, sample, op.dtypes[0], "lazy")
            results = case.with_gradients(case)(*case.inputs)
            devices = {x.device.type for x in results if isinstance(x, taper.Tensor)}
            assert devices <= {"lazy"} or op.name == "cpu", (op.name, sample)


def public_operators():
    bound = (type(taper.add), type(taper.Tensor.add))
    for space in (
        "",
        "Tensor.",
        "nn.functional.",
        "linalg.",
        "fft.",
        "special.",
        "signal.windows.",
    ):
        owner = taper
        for part in space.split(".")[:-1]:
            owner = getattr(owner, part)
        for name, value in vars(owner).items():
            if isinstance(value, bound) and not name.startswith("_"):
                yield space.removeprefix("Tensor.") + name


def test_every_public_operator_has_a_row():
    names = {name.removeprefix("Tensor.") for op in OPERATORS for name in (op.name, *op.aliases)}
    names.update(NOT_OPERATORS)
    missing = {name for name in public_operators() if not {name, name.removesuffix("_")} & names}
    assert not missing, " ".join(sorted(missing))


def test_the_table_reaches_every_primitive():
    # A mode sees what a call runs, and never the call itself. The others have their own tests.
    unseen = set(taper._C._internal._primitive_names().split())
    unseen -= {"call", "scan", "while_loop", "cond", "custom_op"}

    class Watcher(taper.DispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            unseen.discard(func.name)
            return func(*args)

    # Only a symbolic size becomes a value. The check `symbolic` runs such graphs.
    mean = taper.capture(taper.mean, taper.ones(3), dynamic_shapes=[0])
    unseen -= {node.op for node in mean.nodes}
    with Watcher():
        for op in OPERATORS:
            for sample in op.samples:
                case = Case(op, sample, op.dtypes[0], "cpu")
                case.with_gradients(case)(*case.inputs)
    assert not unseen


def double_with(**rules):
    members = {"forward": lambda x: 2 * x, "setup_context": lambda ctx, inputs, output: None}
    members = {**members, "backward": lambda ctx, grad: 2 * grad, **rules}
    return type(
        "Double", (taper.autograd.Function,), {k: staticmethod(f) for k, f in members.items()}
    )


@pytest.mark.parametrize(
    ("rules", "check"),
    [
        ({"forward": lambda x: 2.01 * x}, "value"),
        ({"forward": lambda x: 2 * x + x.stride(0) - 1}, "strided"),
        ({"backward": lambda ctx, grad: 3 * grad}, "gradient"),
        ({"jvp": lambda ctx, tangent: tangent}, "gradient"),
        ({"vmap": lambda info, in_dims, x: (2 * x[0], None)}, "vmap"),
        ({"forward": lambda x: 2 * taper.tensor(x.tolist(), dtype=x.dtype)}, "vmap"),
    ],
)
def test_a_faulty_operator_is_reported_with_a_way_to_repeat_it(rules, check, monkeypatch):
    samples = [Sample(Random(3, low=1))]
    check_op(OpInfo("double", samples, lambda x: 2 * x, op=double_with().apply))
    faulty = OpInfo("double", samples, lambda x: 2 * x, op=double_with(**rules).apply)
    selection = f"double,0,float64,cpu,{check}"
    with pytest.raises(AssertionError, match=rf"(?s)Random\(3, low=1\).*={selection} .*pytest"):
        check_op(faulty)
    monkeypatch.setenv("TAPER_CHECK_OP", selection)
    with pytest.raises(AssertionError, match=check):
        check_op(faulty)
    monkeypatch.setenv("TAPER_CHECK_OP", selection.replace(",0,", ",1,"))
    check_op(faulty)
