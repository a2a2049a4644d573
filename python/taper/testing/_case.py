"""One sample of an operator, as a function of the tensors that its Randoms stand for."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy

import taper

from .. import _tree
from .._C import Tensor
from ._comparison import assert_close
from ._op_info import OpInfo, Random, Sample

Tensors = tuple[Tensor, ...]

_TOLERANCES = {"float64": 1e-7, "float32": 2e-4, "float16": 2e-2, "bfloat16": 1e-1}


def find_operator(name: str) -> Callable[..., Any]:
    """The function of that name in `taper`, or else the method or property of Tensor."""
    found: Any = taper
    for part in name.split("."):
        found = getattr(found, part, None)
    if not callable(found) or isinstance(found, type) or name.startswith("__"):
        found = getattr(Tensor, name.removeprefix("Tensor."))
    return found if callable(found) else found.__get__


def is_inexact(value: Any) -> bool:
    return isinstance(value, Tensor) and (value.is_floating_point() or value.is_complex())


def leaves_of(tree: Any) -> tuple[Any, ...]:
    return tuple(_tree.flatten(tree)[0])


def _numbers(spec: Random, dtype: Any, seed: Sequence[int]) -> Tensor:
    generator = numpy.random.default_rng(seed)
    numbers: Any = generator.uniform(spec.low, spec.high, spec.shape)
    if dtype.is_complex:
        numbers = numbers + 1j * generator.uniform(spec.low, spec.high, spec.shape)
    elif dtype is taper.bool:
        numbers = numbers >= (spec.low + spec.high) / 2
    elif not dtype.is_floating_point:
        numbers = numpy.floor(numbers if dtype.is_signed else abs(numbers))
    return taper.tensor(numpy.asarray(numbers)).to(dtype)


def vectors_like(tensors: Sequence[Tensor], seed: int) -> Tensors:
    """Seeded tangents or cotangents."""
    return tuple(
        _numbers(Random(*map(int, x.shape)), x.dtype, (seed, i, 1)).to(x.device)
        for i, x in enumerate(tensors)
    )


class Case:
    """A sample at one dtype on one device. Calling it gives the leaves of the operator's result."""

    def __init__(self, info: OpInfo, sample: Sample, dtype: str, device: str) -> None:
        self.info, self.sample, self.device = info, sample, device
        self.dtype = getattr(taper, dtype)
        self.op = info.op or find_operator(info.name)
        self._leaves, self._structure = _tree.flatten((sample.args, sample.kwargs))
        self.randoms = [leaf for leaf in self._leaves if isinstance(leaf, Random)]
        self.inputs = self.draw(0)
        self.writes = False
        trial = self.draw(0)
        versions = [x._version for x in trial]
        self.outputs = self.seeded(self)(*trial)
        self.writes = versions != [x._version for x in trial]
        self.variables = [
            i for i, x in enumerate(self.inputs) if self.randoms[i].differentiable and is_inexact(x)
        ]
        recorded = self(
            *(x.detach().requires_grad_(i in self.variables) for i, x in enumerate(trial))
        )
        self.live = [i for i, y in enumerate(recorded) if is_inexact(y) and y.requires_grad]
        if not self.live:
            # Then the checks insist that the derivative really is zero.
            self.live = [i for i, y in enumerate(recorded) if is_inexact(y) and self.variables]

    def draw(self, seed: int, randoms: Sequence[Random] | None = None) -> Tensors:
        """A tensor for each Random."""
        dtypes = [spec.dtype or self.dtype for spec in self.randoms]
        dtypes = [getattr(taper, kind) if isinstance(kind, str) else kind for kind in dtypes]
        return tuple(
            _numbers(spec, dtype, (seed, i)).to(self.device)
            for i, (spec, dtype) in enumerate(zip(randoms or self.randoms, dtypes))
        )

    def arguments(self, inputs: Sequence[Tensor]) -> Any:
        """The operator's positional and keyword arguments."""
        remaining = iter(inputs)

        def argument(leaf: Any) -> Any:
            if not isinstance(leaf, Random):
                is_elsewhere = isinstance(leaf, Tensor) and leaf.ndim and leaf.device.type == "cpu"
                return leaf.to(self.device) if is_elsewhere else leaf
            tensor = next(remaining).clone() if self.writes else next(remaining)
            return leaf.prepare(tensor) if leaf.prepare else tensor

        return _tree.unflatten(map(argument, self._leaves), self._structure)

    def __call__(self, *inputs: Tensor) -> tuple[Any, ...]:
        args, kwargs = self.arguments(inputs)
        if self.device == "cpu" or any(isinstance(x, (Random, Tensor)) for x in self._leaves):
            return leaves_of(self.op(*args, **kwargs))
        with taper.device(self.device):  # A factory has no input to take its device from.
            return leaves_of(self.op(*args, **kwargs))

    def seeded(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """`function`, drawing the same random numbers on each call."""

        def with_seed(*args: Any) -> Any:
            taper.manual_seed(0)
            return function(*args)

        return with_seed if self.info.random else function

    def primals(self, inputs: Sequence[Tensor]) -> Tensors:
        return tuple(inputs[i] for i in self.variables)

    def smooth_part(self, inputs: Sequence[Tensor]) -> Callable[..., Tensors]:
        """The differentiable outputs as a function of the differentiable inputs."""

        def function(*primals: Tensor) -> Tensors:
            given = dict(zip(self.variables, primals))
            outputs = self(*(given.get(i, x) for i, x in enumerate(inputs)))
            return tuple(outputs[i] for i in self.live)

        return function

    def with_gradients(self, function: Callable[..., Any]) -> Callable[..., tuple[Any, ...]]:
        """`function`, which stands for this case, followed by a backward pass."""

        def both(*inputs: Tensor) -> tuple[Any, ...]:
            leaves = [x.detach().requires_grad_(i in self.variables) for i, x in enumerate(inputs)]
            outputs = function(*leaves)
            roots = [outputs[i] for i in self.live if outputs[i].requires_grad]
            values = tuple(y.detach() if isinstance(y, Tensor) else y for y in outputs)
            if not roots:
                return values
            # Gradients that vary by element, and that need no size or data from outside.
            weights = [(y.detach().abs().clamp(max=9).nan_to_num() + 1).to(y.dtype) for y in roots]
            grads = taper.autograd.grad(
                roots, self.primals(leaves), weights, materialize_grads=True
            )
            return (*values, *grads)

        return both

    def expect(self, actual: Sequence[Any], expected: Sequence[Any], **options: Any) -> None:
        """Compares results, as closely as the coarsest dtype among them and the case's allows."""
        assert len(actual) == len(expected), f"got {len(actual)} results, not {len(expected)}"
        for i, (got, want) in enumerate(zip(actual, expected)):
            dtypes = [self.dtype, *(x.dtype for x in (got, want) if isinstance(x, Tensor))]
            tolerance = max(1e-7, *(_TOLERANCES.get(kind.to_real()._name, 0) for kind in dtypes))
            if isinstance(got, Tensor) and not is_inexact(got):
                tolerance = 0
            if not isinstance(got, (Tensor, float, complex)):
                assert got == want, f"result {i} is {got!r}, and should be {want!r}"
                continue
            message = f"result {i}: {{}}".format
            assert_close(
                got, want, rtol=tolerance, atol=tolerance, equal_nan=True, msg=message, **options
            )
