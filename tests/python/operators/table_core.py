"""Arithmetic, elementary functions, views, joining, reductions, factories and indexing."""

import math
import operator

import numpy as np

import taper
from taper.testing import OpInfo, Random, Sample

REAL = ("float64", "float32", "bfloat16")
INEXACT = (*REAL, "complex128")
ORDERED = (*REAL, "int64")
NUMBERS = (*INEXACT, "int64")
ONE = [Sample(Random(2, 3)), Sample(Random()), Sample(Random(0, 2))]
TWO = [Sample(Random(2, 3), Random(3)), Sample(Random(), Random(2)), Sample(Random(3), 2)]
DIVISIONS = [Sample(Random(2, 3, low=-9, high=9), Random(3, low=1, high=4)), Sample(Random(3), -2)]
SHIFTS = [Sample(Random(2, 3, low=-99, high=99), Random(3, low=0, high=5))]
CUBE, MATRIX = Random(2, 3, 4), Random(3, 4)
MASK = Random(3, 4, dtype=taper.bool)
ROWS = Random(2, 2, low=-3, high=3, dtype=taper.int64)
REDUCTIONS = [Sample(CUBE), Sample(CUBE, 1), Sample(CUBE, (0, -1), True), Sample(Random(), 0)]
OF_MEMORY = "it reinterprets memory"


def elementary(name, reference=None, low=-2, high=2, aliases=(), dtypes=INEXACT):
    samples = [Sample(Random(*shape, low=low, high=high)) for shape in ((2, 3), ())]
    return OpInfo(name, samples, reference or getattr(np, name), aliases=aliases, dtypes=dtypes)


def reduced(reduce):
    return lambda x, dim=None, keepdim=False: reduce(x, dim if x.ndim else None, keepdims=keepdim)


def divide(a, b, rounding_mode=None):
    return {None: np.positive, "trunc": np.trunc, "floor": np.floor}[rounding_mode](a / b)


def windows(x, dim, size, step):
    every = np.lib.stride_tricks.sliding_window_view(x, size, dim)
    return every.take(range(0, every.shape[dim], step), dim)


def split(x, sizes, dim=0):
    cuts = range(sizes, x.shape[dim], sizes) if isinstance(sizes, int) else np.cumsum(sizes)[:-1]
    return tuple(np.split(x, cuts, dim))


def assigned(x, key, value):
    y = x * 1
    y[key] = value
    return y


def written(method):
    return lambda x, *args: getattr(x.clone(), method)(*args)


def cast(name, dtype):
    samples = [Sample(Random(2, 3, low=0, high=9))]
    return OpInfo(f"Tensor.{name}", samples, lambda x: x.astype(dtype), dtypes=["float64"])


def unchanged(x, *args, **kwargs):
    return x


OPERATORS = [
    OpInfo(
        "add",
        [*TWO, Sample(MATRIX, MATRIX, alpha=2)],
        lambda a, b, alpha=1: a + alpha * b,
        dtypes=NUMBERS,
    ),
    OpInfo(
        "sub",
        [*TWO, Sample(MATRIX, MATRIX, alpha=2)],
        lambda a, b, alpha=1: a - alpha * b,
        dtypes=NUMBERS,
        aliases=["subtract"],
    ),
    OpInfo("rsub", TWO, lambda a, b: b - a),
    OpInfo("mul", TWO, np.multiply, dtypes=NUMBERS, aliases=["multiply"]),
    OpInfo(
        "div",
        [Sample(*DIVISIONS[0].args, rounding_mode=mode) for mode in (None, "trunc", "floor")],
        divide,
        dtypes=("float64", "float32", "int64"),
        aliases=["divide"],
    ),
    OpInfo("true_divide", DIVISIONS, np.divide, dtypes=NUMBERS),
    OpInfo("floor_divide", DIVISIONS, np.floor_divide, dtypes=ORDERED),
    OpInfo("fmod", DIVISIONS, np.fmod, dtypes=ORDERED),
    OpInfo("remainder", DIVISIONS, np.remainder, dtypes=ORDERED),
    OpInfo(
        "pow",
        [
            Sample(Random(2, 3, low=1), Random(3, low=0)),
            Sample(MATRIX, 3),
            Sample(2, Random(3, low=0)),
        ],
        np.power,
        dtypes=NUMBERS,
    ),
    OpInfo("neg", ONE, np.negative, dtypes=NUMBERS, aliases=["negative"]),
    OpInfo("abs", ONE, np.abs, dtypes=NUMBERS, aliases=["absolute"]),
    OpInfo("square", ONE, np.square, dtypes=NUMBERS),
    OpInfo("maximum", TWO[:2], np.maximum, dtypes=ORDERED),
    OpInfo("minimum", TWO[:2], np.minimum, dtypes=ORDERED),
    OpInfo(
        "where",
        [Sample(MASK, Random(4), MATRIX), Sample(MASK, 1, Random())],
        np.where,
        dtypes=NUMBERS,
    ),
    OpInfo("eq", TWO, np.equal, dtypes=NUMBERS),
    *(
        OpInfo(name, TWO, getattr(np, alias), dtypes=ORDERED, aliases=[alias])
        for name, alias in dict(
            ne="not_equal", lt="less", le="less_equal", gt="greater", ge="greater_equal"
        ).items()
    ),
    *(
        OpInfo(name, TWO[:2], getattr(np, name), dtypes=("int64", "uint8", "bool"))
        for name in ("bitwise_and", "bitwise_or", "bitwise_xor")
    ),
    OpInfo("bitwise_not", ONE, np.invert, dtypes=("int64", "bool")),
    OpInfo("bitwise_left_shift", SHIFTS, np.left_shift, dtypes=("int64", "int16")),
    OpInfo("bitwise_right_shift", SHIFTS, np.right_shift, dtypes=("int64", "int16")),
    OpInfo(
        "matmul",
        [
            Sample(Random(*a), Random(*b))
            for a, b in [
                ((3,), (3,)),
                ((2, 3), (3,)),
                ((3,), (2, 3, 2)),
                ((2, 1, 2, 3), (3, 3, 2)),
                ((2, 0), (0, 3)),
            ]
        ],
        np.matmul,
        dtypes=NUMBERS,
        aliases=["linalg.matmul"],
    ),
    *(elementary(name) for name in ("exp", "sin", "cos", "sinh", "cosh")),
    elementary("sqrt", low=0.2),
    elementary("log", low=0.2),
    elementary("tan", low=-1, high=1),
    elementary("tanh", low=-1, high=1, aliases=["nn.functional.tanh"]),
    elementary("expm1", aliases=["special.expm1"]),
    elementary("log1p", low=-0.5, aliases=["special.log1p"]),
    *(
        elementary(f"a{name}", getattr(np, f"arc{name}"), *span, aliases=[f"arc{name}"])
        for names, span in [("sin cos tanh tan sinh", (-0.8, 0.8)), ("cosh", (1.2, 3))]
        for name in names.split()
    ),
    elementary(
        "sigmoid",
        lambda x: 1 / (1 + np.exp(-x)),
        aliases=["special.expit", "nn.functional.sigmoid"],
    ),
    elementary("erf", np.vectorize(math.erf), aliases=["special.erf"], dtypes=REAL),
    elementary("erfc", np.vectorize(math.erfc), aliases=["special.erfc"], dtypes=REAL),
    OpInfo("sum", [*REDUCTIONS, Sample(Random(0, 2), 0)], reduced(np.sum), dtypes=NUMBERS),
    OpInfo("mean", REDUCTIONS, reduced(np.mean), dtypes=INEXACT),
    OpInfo("amax", REDUCTIONS, reduced(np.max), dtypes=ORDERED),
    OpInfo("amin", REDUCTIONS, reduced(np.min), dtypes=ORDERED),
    OpInfo("argmax", REDUCTIONS[:2], reduced(np.argmax), dtypes=ORDERED),
    OpInfo("argmin", REDUCTIONS[:2], reduced(np.argmin), dtypes=ORDERED),
    OpInfo("all", REDUCTIONS, reduced(np.all), dtypes=("bool", "int64")),
    OpInfo("any", REDUCTIONS, reduced(np.any), dtypes=("bool", "int64")),
    OpInfo(
        "reshape",
        [
            Sample(CUBE, (4, -1)),
            Sample(Random(), (1, 1)),
            Sample(Random(3, 2, prepare=taper.t), (-1,)),
        ],
        np.reshape,
    ),
    OpInfo("view", [Sample(CUBE, (-1, 4))], np.reshape),
    OpInfo(
        "view",
        [Sample(MATRIX, taper.int32)],
        lambda x, _: x.astype("f4").view("i4"),
        dtypes=["float32"],
        skips={"precision": OF_MEMORY},
    ),
    OpInfo(
        "reshape_as",
        [Sample(MATRIX, Random(2, 6))],
        lambda x, y: x.reshape(y.shape),
        aliases=["view_as"],
    ),
    OpInfo("broadcast_to", [Sample(Random(3, 1), (2, 3, 4))], np.broadcast_to, aliases=["expand"]),
    OpInfo("expand_as", [Sample(Random(4), MATRIX)], lambda x, y: np.broadcast_to(x, y.shape)),
    OpInfo("permute", [Sample(CUBE, (2, 0, 1))], np.transpose),
    OpInfo("transpose", [Sample(CUBE, 0, -1)], np.swapaxes, aliases=["swapdims", "swapaxes"]),
    OpInfo("t", [Sample(MATRIX), Sample(Random(2))], np.transpose, aliases=["T"]),
    OpInfo("mT", [Sample(CUBE)], lambda x: x.swapaxes(-1, -2)),
    OpInfo(
        "movedim",
        [Sample(CUBE, 0, 2), Sample(CUBE, (0, 1), (2, 0))],
        np.moveaxis,
        aliases=["moveaxis"],
    ),
    OpInfo("squeeze", [Sample(Random(2, 1, 3, 1)), Sample(Random(2, 1, 1), -1)], np.squeeze),
    OpInfo("unsqueeze", [Sample(MATRIX, 1), Sample(Random(), -1)], np.expand_dims),
    OpInfo("flatten", [Sample(CUBE, 1)], lambda x, _: x.reshape(len(x), -1)),
    OpInfo("unflatten", [Sample(MATRIX, 1, (2, -1))], lambda x, *_: x.reshape(3, 2, 2)),
    OpInfo("select", [Sample(CUBE, 1, -1), Sample(CUBE, 0, 1)], lambda x, dim, i: x.take(i, dim)),
    OpInfo(
        "narrow",
        [Sample(CUBE, 2, 1, 2), Sample(CUBE, 0, 2, 0)],
        lambda x, dim, start, length: x.take(range(start, start + length), dim),
    ),
    OpInfo("diagonal", [Sample(MATRIX), Sample(CUBE, -1, 2, 1)], np.diagonal),
    OpInfo(
        "linalg.diagonal", [Sample(CUBE, offset=1)], lambda x, offset: x.diagonal(offset, -2, -1)
    ),
    OpInfo("unfold", [Sample(Random(2, 5), 1, 3, 1), Sample(Random(5, 2), 0, 2, 3)], windows),
    OpInfo(
        "view_as_real",
        [Sample(MATRIX)],
        lambda z: np.stack([z.real, z.imag], -1),
        dtypes=["complex128", "complex64"],
    ),
    OpInfo(
        "view_as_complex",
        [Sample(Random(3, 2, prepare=lambda x: x.clone(memory_format=taper.contiguous_format)))],
        lambda x: x[:, 0] + 1j * x[:, 1],
    ),
    OpInfo("real", ONE, np.real, dtypes=INEXACT),
    OpInfo("imag", ONE, np.imag, dtypes=["complex128", "complex64"]),
    OpInfo(
        "cat",
        [Sample([MATRIX, Random(2, 4), Random(0, 4)]), Sample([MATRIX, MATRIX], -1)],
        np.concatenate,
        aliases=["concat", "concatenate"],
    ),
    OpInfo("stack", [Sample([MATRIX, MATRIX], 1), Sample([Random(), Random()])], np.stack),
    OpInfo(
        "unbind",
        [Sample(MATRIX, 1), Sample(MATRIX, 0)],
        lambda x, dim: tuple(np.moveaxis(x, dim, 0)),
    ),
    OpInfo("split", [Sample(MATRIX, 2), Sample(MATRIX, [1, 0, 3], 1)], split),
    OpInfo("split_with_sizes", [Sample(MATRIX, [1, 3], 1)], split),
    OpInfo("chunk", [Sample(MATRIX, 2)], split),
    OpInfo(
        "__getitem__",
        [
            Sample(CUBE, key)
            for key in [
                1,
                (..., None, slice(None, None, 2)),
                (slice(None, None, -1), -1),
                (slice(None), ROWS),
                (1, ROWS, ROWS),
                (taper.tensor([0, 1]), ..., 2),
            ]
        ],
        operator.getitem,
    ),
    OpInfo(
        "__getitem__",
        [Sample(MATRIX, MASK), Sample(CUBE, (1, MASK))],
        operator.getitem,
        data_dependent=True,
    ),
    OpInfo(
        "__setitem__",
        [
            Sample(CUBE, 1, Random(4)),
            Sample(CUBE, (..., slice(1, None, 2)), 3.0),
            Sample(MATRIX, MASK, Random()),
            Sample(MATRIX, (slice(None), taper.tensor([3, 0])), Random(3, 2)),
        ],
        assigned,
        op=assigned,
    ),
    OpInfo("copy_", [Sample(MATRIX, Random(4))], lambda x, y: y + 0 * x, op=written("copy_")),
    OpInfo(
        "fill_", [Sample(MATRIX, Random()), Sample(MATRIX, 2)], np.full_like, op=written("fill_")
    ),
    OpInfo("zero_", ONE, np.zeros_like, op=written("zero_")),
    OpInfo("clone", ONE, unchanged),
    OpInfo("contiguous", [Sample(Random(3, 2, prepare=taper.t))], unchanged),
    OpInfo("detach", [Sample(Random(2, differentiable=False))], unchanged),
    OpInfo("to", [Sample(MATRIX, taper.complex128), Sample(MATRIX, copy=True)], unchanged),
    OpInfo("type_as", [Sample(MATRIX, Random(dtype=taper.float64))], unchanged),
    OpInfo(
        "to",
        [Sample(MATRIX)],
        unchanged,
        op=lambda x: x.to("lazy").to(x.device),
        skips=dict.fromkeys(("symbolic", "compiled"), "a graph has one device"),
    ),
    OpInfo("cpu", ONE, unchanged),
    *(
        cast(*pair.split(":"))
        for pair in (
            "bool:? byte:u1 char:i1 short:i2 int:i4 long:i8 half:f2 bfloat16:f4 float:f4 "
            "double:f8 cfloat:c8 cdouble:c16"
        ).split()
    ),
    OpInfo("item", [Sample(Random(1))], lambda x: x.item(), data_dependent=True),
    OpInfo("zeros", [Sample((2, 3)), Sample(())], np.zeros),
    OpInfo("ones", [Sample((2, 3)), Sample(0)], np.ones),
    OpInfo("full", [Sample((2, 3), 1.5), Sample((2,), 7)], np.full),
    OpInfo("empty", [Sample((2, 3))], np.zeros, op=lambda shape: taper.empty(shape).zero_()),
    OpInfo("arange", [Sample(4), Sample(1, 2, 0.25), Sample(5, -1, -2)], np.arange),
    OpInfo("eye", [Sample(3), Sample(2, 3)], np.eye),
    OpInfo("tensor", [Sample([[1.0, 2.0]]), Sample(True)], np.array),
    OpInfo("zeros_like", ONE, np.zeros_like),
    OpInfo("ones_like", ONE, np.ones_like),
    OpInfo("full_like", [Sample(MATRIX, 1.5)], np.full_like),
    OpInfo("empty_like", ONE, np.zeros_like, op=lambda x: taper.empty_like(x).zero_()),
    OpInfo("new_zeros", [Sample(MATRIX, (2,))], lambda _, shape: np.zeros(shape)),
    OpInfo("new_ones", [Sample(MATRIX, (2,))], lambda _, shape: np.ones(shape)),
    OpInfo("new_full", [Sample(MATRIX, (2,), 3)], lambda _, *args: np.full(*args)),
    OpInfo(
        "new_empty",
        [Sample(MATRIX, (2,))],
        lambda _, shape: np.zeros(shape),
        op=lambda x, shape: x.new_empty(shape).zero_(),
    ),
]
