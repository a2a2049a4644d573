"""Ways to run an exported program: from its file, as C, and under ONNX Runtime."""

import ctypes
import io
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

import taper
from taper import export
from taper.testing._case import Case, leaves_of

C_FLAGS = "-std=c99 -pedantic-errors -Wall -Werror=implicit-function-declaration -shared -fPIC"


def tensors_of(tree):
    return [leaf for leaf in leaves_of(tree) if isinstance(leaf, taper.Tensor)]


def reloaded(program):
    file = io.BytesIO()
    export.save(program, file)
    return export.load(io.BytesIO(file.getvalue()))


def build_c(source, flags="-O0"):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "f.c").write_text(source)
        command = ["cc", *C_FLAGS.split(), *flags.split(), "f.c", "-lm", "-o", "f.so"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[:2000]
        return ctypes.CDLL(f"{folder}/f.so")


def call_c(library, name, inputs, like):
    """The outputs, which have the types of `like`. Raises the message of a result but 0."""
    inputs = [x.detach().contiguous() for x in inputs]
    outputs = [taper.full(y.shape, 1, dtype=y.dtype) for y in like]
    pointers = [ctypes.c_void_p(x.data_ptr()) for x in (*inputs, *outputs)]
    if code := getattr(library, name)(*pointers):
        explain = getattr(library, f"{name}_error")
        explain.restype = ctypes.c_char_p
        raise RuntimeError(explain(code).decode())
    return outputs


def run_as_c(function, *inputs, **options):
    source = export.to_c(export.export(function, inputs), "f", **options)
    like = tensors_of(function(*[x.clone() for x in inputs]))
    return call_c(build_c(source), "f", inputs, like)


def onnx_runtime():
    if sys.version_info >= (3, 15):
        pytest.skip("ONNX Runtime has no wheel for this Python")
    import onnxruntime

    return onnxruntime


def session_of(model):
    """A function of tensors that runs an ONNXProgram."""
    import onnx

    onnxruntime = onnx_runtime()

    proto, options = model.model_proto, onnxruntime.SessionOptions()
    onnx.checker.check_model(proto, full_check=True)
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)

    def run(*inputs):
        feed = {own.name: x.detach().numpy() for own, x in zip(session.get_inputs(), inputs)}
        return [taper.tensor(np.asarray(y)) for y in session.run(None, feed)]

    return run


def run_as_onnx(function, *inputs, **options):
    return session_of(taper.onnx.export(function, inputs, **options))(*inputs)


# A row of the operator table, with its gradient.


def cases_of(info, dtype):
    return [Case(info, sample, dtype, "cpu") for sample in info.samples]


def real_dtype_of(info):
    """The dtype in which to take a row to C and ONNX, or None if it has complex tensors."""
    real = [dtype for dtype in info.dtypes if "complex" not in dtype]
    dtype = "float32" if "float32" in real else real[0] if real else None
    for case in cases_of(info, dtype) if dtype else ():
        if any(x.is_complex() for x in tensors_of((case.inputs, case.outputs))):
            return None
    return dtype


def check_file(info):
    for case in cases_of(info, info.dtypes[0]):
        both = case.with_gradients(case)
        whole = reloaded(export.export(both, case.inputs)).module()
        leaves = [x.detach().requires_grad_(i in case.variables) for i, x in enumerate(case.inputs)]
        alone = reloaded(export.export(case, leaves)).module()
        for inputs in (case.inputs, case.draw(1)):
            want = case.seeded(both)(*inputs)
            case.expect(case.seeded(whole)(*inputs), want)
            case.expect(case.seeded(case.with_gradients(alone))(*inputs), want)


def _flat_case(case):
    """Its program, its inputs with the key that manual_seed(0) gives, and what it should give."""

    def both(*inputs):
        # NumPy has no bfloat16.
        results = tensors_of(case.with_gradients(case)(*inputs))
        return [y.float() if y.dtype is taper.bfloat16 else y for y in results] or [taper.ones(1)]

    program = export._program.trace(both, case.inputs, None, None, keeps_rules=False)
    key = [taper.zeros(2, dtype=taper.int64)] if "key" in repr(program).partition("\n")[0] else []
    return program, [*case.inputs, *key], case.seeded(both)(*case.inputs)


def check_c(info, dtype):
    calls, source = [], ""
    for case in cases_of(info, dtype):
        program, inputs, want = _flat_case(case)
        for limit in (0, 512):
            calls.append((case, f"f{len(calls)}", inputs, want))
            source += export.to_c(program, calls[-1][1], max_unrolled=limit)
    library = build_c(source)
    for case, name, inputs, want in calls:
        case.expect(call_c(library, name, inputs, want), want)


def check_onnx(info, dtype):
    for case in cases_of(info, dtype):
        program, inputs, want = _flat_case(case)
        case.expect(session_of(taper.onnx.export(program))(*inputs), want)
