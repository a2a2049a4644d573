"""Which function `__torch_function__` is given, TorchFunctionMode, and `taper.compiler`."""

import threading

import pytest

import taper
from taper import Tensor, compiler
from taper.overrides import TorchFunctionMode


class Telling(Tensor):
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        return func, isinstance(args[0], cls)


class Log(TorchFunctionMode):
    def __init__(self):
        self.names = []

    def __torch_function__(self, func, types, args=(), kwargs=None):
        self.names.append(func.__name__)
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize(
    ("expression", "method"),
    [("2 + x", "add"), ("2 * x", "mul"), ("2 - x", "__rsub__"), ("2 / x", "__rtruediv__")]
    + [("x @ x", "matmul"), ("x % 2", "remainder"), ("2 > x", "lt"), ("-x", "neg")]
    + [("x.__iadd__(1)", "add_"), ("x == 1", "__eq__"), ("x ** 2", "__pow__")],
)
def test_an_operator_arrives_as_the_method_that_pytorch_passes(expression, method):
    x = taper.ones(2).as_subclass(Telling)
    assert eval(expression, {"x": x}) == (getattr(Tensor, method), True)


def test_a_transpose_keeps_the_subclass():
    kind = type("Kept", (Tensor,), {})
    assert type(taper.ones(2, 3).as_subclass(kind).mT) is kind


def test_the_other_operand_gets_its_turn_if_no_override_takes_a_call():
    class Operator:
        __torch_function__ = classmethod(lambda *args: NotImplemented)
        __rmatmul__ = __radd__ = lambda self, other: "reflected"

    assert taper.ones(1) @ Operator() == taper.ones(1) + Operator() == "reflected"


def test_modes_nest_come_before_subclasses_and_keep_to_their_thread():
    kind = type("Kept", (Tensor,), {})
    x = taper.ones(2).as_subclass(kind)
    with Log() as outer, Log() as inner:
        y = (1 - x)[0] + taper.zeros(())
        worker = threading.Thread(target=taper.ones, args=(1,))
        worker.start(), worker.join()
    assert inner.names == outer.names == ["__rsub__", "__getitem__", "zeros", "add"]
    assert type(y) is kind and y == 0 and len(inner.names) == 4


def test_a_mode_sees_into_a_compiled_function_and_survives_an_error():
    function, x = taper.compile(lambda x: x.sin()), taper.ones(1)
    function(x)
    with Log() as log:
        with pytest.raises(RuntimeError):
            x.view(3)
        function(x)
    assert log.names == ["view", "sin"]


def test_a_function_can_tell_that_it_is_traced():
    function = taper.compile(lambda x: x + compiler.is_compiling(), fullgraph=True)
    assert [function(taper.zeros(1)) for _ in range(2)] == [1, 1] and not compiler.is_compiling()
    with compiler.set_stance("force_eager"):
        assert function(taper.zeros(1)) == 0
    assert function(taper.zeros(1)) == 1 and function.trace_count() == 1
    compiler.reset()
    assert function(taper.zeros(1)) == 1 and function.trace_count() == 2
    traced = taper.jit.trace(
        lambda x: {"y": x + taper.jit.is_tracing()}, taper.ones(1), strict=False
    )
    assert traced(taper.zeros(1))["y"] == 1 and not taper.jit.is_tracing()


def test_a_disabled_function_is_never_traced():
    inner = compiler.disable(lambda x: x + compiler.is_compiling())
    function = taper.compile(lambda x: inner(x) * 2)
    assert [function(taper.ones(1)) for _ in range(3)] == [2] * 3
    with pytest.raises(RuntimeError, match="compiler.disable"):
        taper.compile(lambda x: inner(x), fullgraph=True)(taper.ones(1))


def test_functionalize_gives_a_graph_without_writes():
    def function(x):
        y = x.clone()
        y[0] += 1
        return y

    pure = taper.func.functionalize(function)
    assert pure(taper.zeros(2)).tolist() == [1, 0]
    assert "write" not in str(taper.capture(pure, taper.zeros(2)))
