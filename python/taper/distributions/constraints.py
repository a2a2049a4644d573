"""Sets of values: what a parameter may be, and where a distribution lives."""

from collections.abc import Callable, Sequence
from typing import Any

import taper
from taper import Tensor

from .utils import _diagonal

__all__ = [
    "Constraint",
    "boolean",
    "cat",
    "corr_cholesky",
    "dependent",
    "dependent_property",
    "greater_than",
    "greater_than_eq",
    "half_open_interval",
    "independent",
    "integer_interval",
    "interval",
    "is_dependent",
    "less_than",
    "lower_cholesky",
    "lower_triangular",
    "multinomial",
    "nonnegative",
    "nonnegative_integer",
    "one_hot",
    "positive",
    "positive_definite",
    "positive_integer",
    "positive_semidefinite",
    "real",
    "real_vector",
    "simplex",
    "square",
    "stack",
    "symmetric",
    "unit_interval",
]

_TOLERANCE = 1e-6


class Constraint:
    """A set, each member of which takes up the last `event_dim` dimensions."""

    is_discrete = False
    event_dim = 0

    def check(self, value: Tensor) -> Tensor:
        """Which events are in the set."""
        raise NotImplementedError(f"{self}: has no check")

    def __repr__(self) -> str:
        fields = (f"{k}={v}" for k, v in vars(self).items() if not hasattr(Constraint, k))
        return f"{type(self).__name__.lstrip('_')}({', '.join(fields)})"


class _Dependent(Constraint):
    """A set that depends on other parameters, and so cannot be checked alone."""

    def __init__(self, *, is_discrete: bool = False, event_dim: int = 0) -> None:
        self.is_discrete, self.event_dim = is_discrete, event_dim

    def __call__(self, **traits: Any) -> "_Dependent":
        return _Dependent(**traits)

    def check(self, value: Tensor) -> Tensor:
        raise ValueError("check: a dependent constraint cannot be checked")


class dependent_property(property, _Dependent):
    """A property that, seen on the class, is a dependent constraint."""

    def __init__(self, fn: Callable[[Any], Any] | None = None, **traits: Any) -> None:
        property.__init__(self, fn)
        _Dependent.__init__(self, **traits)

    def __call__(self, fn: Callable[[Any], Any]) -> Any:  # type: ignore[override]
        return dependent_property(fn, is_discrete=self.is_discrete, event_dim=self.event_dim)


def is_dependent(constraint: object) -> bool:
    """Whether a constraint depends on other parameters."""
    return isinstance(constraint, _Dependent)


class independent(Constraint):
    """A constraint that holds over whole blocks of further dimensions."""

    def __init__(self, base_constraint: Constraint, reinterpreted_batch_ndims: int) -> None:
        self.base_constraint = base_constraint
        self.reinterpreted_batch_ndims = reinterpreted_batch_ndims
        self.is_discrete = base_constraint.is_discrete
        self.event_dim = base_constraint.event_dim + reinterpreted_batch_ndims

    def check(self, value: Tensor) -> Tensor:
        if value.ndim < self.event_dim:
            raise ValueError(f"check: needs {self.event_dim} dimensions, got {value.shape}")
        return self.base_constraint.check(value).all(
            tuple(range(-self.reinterpreted_batch_ndims, 0))
        )


class greater_than(Constraint):
    """(lower_bound, inf]."""

    def __init__(self, lower_bound: Any) -> None:
        self.lower_bound = lower_bound

    def check(self, value: Tensor) -> Tensor:
        return value > self.lower_bound


class greater_than_eq(greater_than):
    """[lower_bound, inf]."""

    def check(self, value: Tensor) -> Tensor:
        return value >= self.lower_bound


class less_than(Constraint):
    """[-inf, upper_bound)."""

    def __init__(self, upper_bound: Any) -> None:
        self.upper_bound = upper_bound

    def check(self, value: Tensor) -> Tensor:
        return value < self.upper_bound


class interval(Constraint):
    """[lower_bound, upper_bound]."""

    def __init__(self, lower_bound: Any, upper_bound: Any) -> None:
        self.lower_bound, self.upper_bound = lower_bound, upper_bound

    def check(self, value: Tensor) -> Tensor:
        return (value >= self.lower_bound) & (value <= self.upper_bound)


class half_open_interval(interval):
    """[lower_bound, upper_bound)."""

    def check(self, value: Tensor) -> Tensor:
        return (value >= self.lower_bound) & (value < self.upper_bound)


class integer_interval(interval):
    """The integers in [lower_bound, upper_bound]."""

    is_discrete = True

    def check(self, value: Tensor) -> Tensor:
        return super().check(value) & (value % 1 == 0)


class multinomial(Constraint):
    """Vectors of counts that add up to at most `upper_bound`."""

    is_discrete, event_dim = True, 1

    def __init__(self, upper_bound: int) -> None:
        self.upper_bound = upper_bound

    def check(self, value: Tensor) -> Tensor:
        return (value >= 0).all(-1) & (value.sum(-1) <= self.upper_bound)


class stack(Constraint):
    """One constraint for each position along a dimension."""

    def __init__(self, cseq: Sequence[Constraint], dim: int = 0) -> None:
        self.cseq, self.dim = list(cseq), dim
        self.is_discrete = any(part.is_discrete for part in self.cseq)
        self.event_dim = max(part.event_dim for part in self.cseq)

    def check(self, value: Tensor) -> Tensor:
        parts = zip(self.cseq, value.unbind(self.dim), strict=True)
        return taper.stack([constraint.check(part) for constraint, part in parts], self.dim)


class cat(stack):
    """One constraint for each run of positions along a dimension."""

    def __init__(
        self, cseq: Sequence[Constraint], dim: int = 0, lengths: Sequence[int] | None = None
    ) -> None:
        super().__init__(cseq, dim)
        self.lengths = list(lengths or [1] * len(self.cseq))

    def check(self, value: Tensor) -> Tensor:
        parts = zip(self.cseq, value.split(self.lengths, self.dim), strict=True)
        return taper.cat([constraint.check(part) for constraint, part in parts], self.dim)


class _Named(Constraint):
    """A set without parameters. It pickles and copies as its name in this module."""

    _name: str

    def __repr__(self) -> str:
        return self._name if "_name" in vars(type(self)) else super().__repr__()

    def __reduce_ex__(self, protocol: Any) -> Any:
        is_ours = globals()[self._name] is self
        return self._name if is_ours else super().__reduce_ex__(protocol)


def _named(
    name: str, test: Callable[[Tensor], Tensor], event_dim: int = 0, discrete: bool = False
) -> Constraint:
    """Each has a class of its own, such as `_CorrCholesky`, which libraries derive from."""
    title = "_" + name.title().replace("_", "")
    members = {"_name": name, "event_dim": event_dim, "is_discrete": discrete}
    members |= {"check": lambda self, value: test(value), "__module__": __name__}
    kind = globals()[title] = type(title, (_Named,), members)
    return kind()  # type: ignore[no-any-return]


def _is_one(total: Tensor, terms: int) -> Tensor:
    """Whether a sum is 1, up to the rounding of its terms."""
    eps = taper.finfo(total.dtype).eps if total.is_floating_point() else 0
    return (total - 1).abs() < max(_TOLERANCE, 4 * eps * terms**0.5)


def _square(value: Tensor) -> Tensor:
    is_square = value.shape[-2] == value.shape[-1]
    return taper.full(value.shape[:-2], is_square, device=value.device)


def _symmetric(value: Tensor) -> Tensor:
    if value.shape[-2] != value.shape[-1]:
        return _square(value)
    return taper.isclose(value, value.mT, atol=_TOLERANCE).all((-2, -1))


def _definite(value: Tensor, strictly: bool) -> Tensor:
    if value.shape[-2] != value.shape[-1]:
        return _square(value)
    if strictly:
        return _symmetric(value) & (taper.linalg.cholesky_ex(value.detach())[1] == 0)
    return _symmetric(value) & (taper.linalg.eigvalsh(value.detach()) >= 0).all(-1)


def _lower_triangular(value: Tensor) -> Tensor:
    return (value.tril() == value).all((-2, -1))


def _lower_cholesky(value: Tensor) -> Tensor:
    return _lower_triangular(value) & (_diagonal(value) > 0).all(-1)


def _corr_cholesky(value: Tensor) -> Tensor:
    return _lower_cholesky(value) & _is_one(value.square().sum(-1), value.shape[-1]).all(-1)


dependent = _Dependent()
real = _named("real", lambda x: ~x.isnan())
real_vector = independent(real, 1)
positive = greater_than(0.0)
nonnegative = greater_than_eq(0.0)
unit_interval = interval(0.0, 1.0)
boolean = _named("boolean", lambda x: (x == 0) | (x == 1), discrete=True)
nonnegative_integer = integer_interval(0, taper.inf)
positive_integer = integer_interval(1, taper.inf)
one_hot = _named("one_hot", lambda x: boolean.check(x).all(-1) & (x.sum(-1) == 1), 1, True)
simplex = _named("simplex", lambda x: (x >= 0).all(-1) & _is_one(x.sum(-1), x.shape[-1]), 1)
square = _named("square", _square, 2)
symmetric = _named("symmetric", _symmetric, 2)
positive_definite = _named("positive_definite", lambda x: _definite(x, True), 2)
positive_semidefinite = _named("positive_semidefinite", lambda x: _definite(x, False), 2)
lower_triangular = _named("lower_triangular", _lower_triangular, 2)
lower_cholesky = _named("lower_cholesky", _lower_cholesky, 2)
corr_cholesky = _named("corr_cholesky", _corr_cholesky, 2)
