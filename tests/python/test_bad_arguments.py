"""Every bound operator, called with bad arguments, gives a result or an exception.

A call starts from one that works (a sample of the operator tables, or one found from the signature)
and gets one or two arguments replaced. Each operator runs in a child process with little memory
and time, so a crash, a hang or a runaway allocation is reported with the call that caused it.

TAPER_FUZZ="seed,calls,pattern" explores further, as in "7,500,pool" for the names with "pool".
"""

import ast
import importlib.util
import math
import mmap
import os
import pathlib
import random
import re
import resource
import signal
import warnings

import numpy as np
import pytest

import taper
from taper.testing import Random

SEED, CALLS, PATTERN = os.environ.get("TAPER_FUZZ", "0,16,").split(",", 2)
SPACES = ["", "Tensor", "nn.functional", "linalg", "fft", "special", "signal.windows"]
SETTINGS = {"set_default_dtype", "set_num_threads"}
SPARE_BYTES, CPU_SECONDS = 1 << 29, 2

HUGE = [2**32 + 1, 2**40, 2**61, 2**62, 2**63 - 1]
INTS = [0, 0, 1, -1, -1, 2, -2, 3, 5, -7, 65, *HUGE, -(2**40), -(2**62), -(2**63), 2**63]
FLOATS = [0.0, -1.0, 0.5, 2.0, 1e-300, 1e18, 1e300, -1e300, math.nan, math.inf, -math.inf]
SHAPES = [(), (0,), (1,), (3,), (2, 0), (0, 3), (3, 3), (2, 3, 3), (2, 3, 4, 4), (1, 2, 3, 3, 3)]
DTYPES = "bool uint8 int8 int32 int64 float16 bfloat16 float32 float64 complex64".split()
WORDS = {
    "mode": "constant reflect replicate circular nearest nearest-exact linear bilinear bicubic "
    "trilinear area sum mean max r complete",
    "padding": "same valid",
    "padding_mode": "zeros border reflection",
    "reduce": "sum prod mean amax amin add multiply",
    "reduction": "none sum batchmean",
    "rounding_mode": "floor trunc",
    "interpolation": "lower higher nearest midpoint",
    "memory_format": "channels_last channels_last_3d preserve_format",
    "equation": "ij,jk ii->i ...i->... i->ii",
    "ord": "fro nuc",
    "norm": "ortho forward",
    "indexing": "ij xy",
}


class Array:
    """Describes a tensor. Its repr makes the tensor."""

    def __init__(self, shape, dtype="float32", low=0, high=2, odd=None, layout="dense"):
        self.shape, self.dtype, self.low, self.high = tuple(shape), dtype, low, high
        self.odd, self.layout = odd, layout

    def __repr__(self):
        return f"array{tuple(vars(self).values())}"


def array(shape, dtype, low, high, odd, layout):
    """Numbers in [low, high), the last of which is `odd` if that is given."""
    count, dtype = math.prod(shape), getattr(taper, dtype)
    x = taper.tensor(low + (high - low) * (np.arange(count) ** 2 * 0.618 % 1)).to(dtype)
    if odd is not None and count:
        x[-1] = taper.tensor(odd, dtype=taper.int64 if type(odd) is int else taper.float64)
    x = x.view(shape)
    if layout == "expanded" and shape:
        x = x[..., :1].expand(shape)
    elif layout == "transposed" and shape:
        x = x.transpose(0, -1).contiguous().transpose(0, -1)
    return x.requires_grad_(layout == "leaf" and dtype.is_floating_point)


def described(value):
    """A sample's argument, as something whose repr makes it."""
    if isinstance(value, Random):
        dtype = str(value.dtype or taper.float32).rpartition(".")[2]
        return Array(value.shape, dtype, value.low, value.high)
    if isinstance(value, (list, tuple)):
        return [described(item) for item in value]
    return value


class Arguments(random.Random):
    def plausible(self, name, kind, shape):
        kind = self.choice(re.sub(r" \| None", "", kind).split(" | "))
        if kind == "Tensor":
            index = re.search("ind|target|offsets|pivots|repeats|sorter", name)
            dtype = "bool" if name in ("mask", "condition") else "int64" if index else "float32"
            return Array(self.choice([shape, shape, shape[-1:], shape[:-1]]), dtype, 1, 3)
        if kind.startswith("Sequence"):
            return [self.plausible(name, kind[9:-1], shape) for _ in range(self.randint(1, 3))]
        if name == "out":
            return Array(shape)
        if kind == "Any":
            return self.plausible(name, "Tensor | int | Sequence[int] | Sequence[Tensor]", shape)
        choices = {
            "int": [0, 1, 1, 2, 3],
            "bool": [False, True],
            "str": WORDS.get(name, "cpu").split(),
            "dtype": [getattr(taper, dtype) for dtype in DTYPES],
            "float": [0.5, 1.0, 2.0],
            "complex": [0.5, 1, 2],
        }
        return self.choice(choices.get(kind, [None]))

    def spoiled_array(self, old):
        new, shape = Array(**vars(old)), list(old.shape)
        axis = self.randrange(len(shape) or 1)
        change = self.randrange(9)
        if change == 0:
            shape = self.choice(SHAPES)
        elif change in (1, 2):
            shape[axis : axis + 1] = self.choice([[], [0], [0], [1], [5], [1, 2]])
        elif change == 3:
            shape = [0] * len(shape) if self.random() < 0.5 else [1] * self.choice([9, 64])
        elif change == 4 and len(shape) > 1:
            shape[axis - 1], shape[axis] = 0, 2**40
        elif change == 5:
            new.dtype = self.choice(DTYPES)
        elif change == 6:
            new.layout = self.choice(["expanded", "transposed"])
        else:
            new.odd = self.choice(INTS[:-1] if "int" in old.dtype else FLOATS)
        new.shape = tuple(shape) if math.prod(shape) < 5000 else old.shape
        return new

    def spoiled(self, name, kind, old):
        if self.random() < 0.04:
            return self.choice([None, "", [], 1j])
        if old is None or self.random() < 0.15:
            old = self.plausible(name, kind, self.choice(SHAPES))
        if isinstance(old, Array):
            return self.spoiled_array(old)
        if isinstance(old, list):
            if not old or self.random() < 0.3:
                return self.choice([[], old[1:], old + old[:1], (old * 65)[:130]])
            at = self.randrange(len(old))
            item = self.spoiled(name, "Tensor" if isinstance(old[at], Array) else "int", old[at])
            return self.choice([[item] * len(old), [*old[:at], item, *old[at + 1 :]]])
        if type(old) is int and "int" in kind:
            return self.choice(INTS)
        if type(old) in (int, float):
            return self.choice(FLOATS + INTS[-9:])
        return self.plausible(name, kind, ())


class Overload:
    """One line of an operator's docstring."""

    def __init__(self, line):
        spec = ast.parse(f"def f{line[line.index('(') :]}: pass").body[0].args
        positional = [*spec.args, *filter(None, [spec.vararg])]
        self.kinds = {a.arg: ast.unparse(a.annotation) for a in positional + spec.kwonlyargs}
        self.positional = [a.arg for a in positional]
        self.required = [a.arg for a in spec.args[: len(spec.args) - len(spec.defaults)]]
        self.required += self.positional[len(spec.args) :]
        self.required += [a.arg for a, d in zip(spec.kwonlyargs, spec.kw_defaults) if d is None]

    def bound(self, sample):
        given = {**dict(zip(self.positional, sample.args)), **sample.kwargs}
        fits = set(self.required) <= set(given) <= set(self.kinds)
        return {name: described(value) for name, value in given.items()} if fits else None

    def source(self, given):
        names = self.positional
        count = next((i for i, name in enumerate(names) if name not in given), len(names))
        keywords = {name: value for name, value in given.items() if name not in names[:count]}
        return f"*{[given[name] for name in names[:count]]}, **{keywords}"


# Subscripts and the methods written in Python get signatures like the operators' own.
def indexed(input, index, spread=False, value=None):
    """(input: Tensor, index: Any, spread: bool = False, value: Tensor | complex = None)"""
    key = (..., *index) if spread else index
    return input[key] if value is None else input.__setitem__(key, value)


def sliced(input, start, stop, step, value=None):
    """(input: Tensor, start: int, stop: int, step: int, value: Tensor | complex = None)"""
    return indexed(input, slice(start, stop, step), value=value)


def fill_diagonal(input, value, wrap=False):
    """(input: Tensor, value: complex, wrap: bool = False)"""
    return input.fill_diagonal_(value, wrap)


def operators(space):
    if space == "Tensor":
        others = (indexed, sliced, fill_diagonal)
        yield from ((f.__name__, f) for f in others if re.search(PATTERN, f.__name__))
    owner = taper
    for part in filter(None, space.split(".")):
        owner = getattr(owner, part)
    for name, value in list(vars(owner).items()):
        if isinstance(value, (type(taper.add), type(taper.Tensor.add))) and name not in SETTINGS:
            twin = space and getattr(taper, name, None).__doc__ == value.__doc__
            if not twin and not re.match("_[a-z]", name) and re.search(PATTERN, name):
                yield f"{space}.{name}".lstrip("."), value


@pytest.fixture(scope="module")
def samples():
    found = {}
    for path in sorted(pathlib.Path(__file__).parent.glob("operators/table_*.py")):
        spec = importlib.util.spec_from_file_location(path.stem, path)
        spec.loader.exec_module(table := importlib.util.module_from_spec(spec))
        for op in table.OPERATORS:
            for name in (op.name, *op.aliases):
                found.setdefault(name.rpartition(".")[2], []).extend(op.samples)
    return found


class Trial:
    """The calls of one operator, in a child process. `note` tells the parent which is running."""

    def __init__(self, name, function, note):
        self.name, self.function, self.note = name, function, note
        forms = function.__doc__.partition("\n\n")[0]
        self.overloads = [Overload(line) for line in forms.splitlines()]
        self.draw = Arguments(f"{SEED} {name}")
        self.peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

    def works(self, overload, given, mode="eager"):
        source = overload.source(given)
        self.note.seek(0)
        self.note.write(f"{mode} {self.name}({source[:8000]})\n".encode())
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        signal.alarm(60)
        names = {"array": array, "nan": math.nan, "inf": math.inf, "taper": taper, "torch": taper}
        names["f"] = self.function
        if mode != "eager":
            names["f"] = taper.compile(
                lambda *a, **k: self.function(*a, **k), dynamic=mode == "sym"
            )
        try:
            result = eval(f"f({source})", names)
            for x in result if isinstance(result, tuple) else [result]:
                if taper.is_tensor(x) and x.requires_grad and x.numel() < 1000:
                    x.backward(taper.ones_like(x), retain_graph=True)
            return True
        except SystemError:
            raise
        except Exception:
            return False
        finally:
            growth = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - self.peak
            assert growth * 1024 < SPARE_BYTES // 4, "it filled the memory"
            assert taper._C._internal._is_plain_eager(), "it left a mode active"

    def good_calls(self, samples):
        calls = [(o, o.bound(sample)) for o in self.overloads for sample in samples]
        calls = [call for call in calls if call[1] is not None and self.works(*call)]
        for overload in self.overloads:
            for _ in range(0 if any(o is overload for o, _ in calls) else 30):
                shape = self.draw.choice(SHAPES[3:4] + SHAPES[6:])
                kinds = overload.kinds
                given = {n: self.draw.plausible(n, kinds[n], shape) for n in overload.required}
                if works := self.works(overload, given):
                    break
            else:
                works = not calls
            calls += [(overload, given)] if works else []
        return calls

    def run(self, samples):
        calls, draw = self.good_calls(samples), self.draw
        for _ in range(int(CALLS)):
            overload, given = draw.choice(calls)
            given = dict(given)
            names = [*overload.kinds, *overload.positional, *given]
            for name in draw.sample(names, min(len(names), draw.choice([1, 1, 2, 3]))):
                given[name] = draw.spoiled(name, overload.kinds[name], given.get(name))
            if draw.random() < 0.3:
                for name, value in given.items():
                    if isinstance(value, Array):
                        given[name] = Array(**{**vars(value), "layout": "leaf"})
            works = self.works(overload, given)
            if draw.random() < (0.25 if works else 0.1):
                self.works(overload, given, draw.choice(["compiled", "sym"]))
            if works and draw.random() < 0.2:
                calls.append((overload, given))


def fault_of(name, function, samples):
    note = mmap.mmap(-1, 1 << 14)
    if (child := os.fork()) == 0:
        try:
            pages = int(pathlib.Path("/proc/self/statm").read_text().split()[0])
            limit = pages * mmap.PAGESIZE + SPARE_BYTES
            resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            warnings.simplefilter("ignore")
            taper.set_num_threads(1)
            Trial(name, function, note).run(samples)
            os._exit(0)
        except BaseException as error:
            note.seek(max(note.tell() - 1, 0))
            note.write(f" {error!r}\n".encode())
        finally:
            os._exit(1)
    status = os.waitpid(child, 0)[1]
    cause = signal.strsignal(os.WTERMSIG(status)) if os.WIFSIGNALED(status) else "Failed"
    return f"{cause}: {note.readline().decode()}" if status else ""


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("space", SPACES, ids=lambda space: space or "taper")
def test_bad_arguments_give_a_result_or_an_exception(space, samples):
    # What is loaded at first use is then loaded once, rather than by each child.
    taper.compile(lambda x: x + 1)(taper.linalg.inv(taper.eye(40)))
    faults = ""
    for name, function in operators(space):
        short = name.rpartition(".")[2]
        fault = fault_of(name, function, samples.get(short) or samples.get(short[:-1], []))
        print(fault, end="", flush=True)
        faults += fault
    assert not faults
