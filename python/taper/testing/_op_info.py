"""Descriptions of operators, which the generic tests run."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any


class Random:
    """Stands for a tensor of seeded numbers in [low, high), in the dtype under test.

    `dtype` fixes the dtype instead, as for masks and indices. `prepare` maps the tensor to the
    argument, say to a positive definite matrix, and is differentiated along with the operator.
    """

    def __init__(
        self,
        *shape: int,
        low: float = -2.0,
        high: float = 2.0,
        dtype: Any = None,
        differentiable: bool = True,
        prepare: Callable[[Any], Any] | None = None,
    ) -> None:
        self.shape, self.low, self.high, self.dtype = shape, low, high, dtype
        self.differentiable, self.prepare = differentiable, prepare

    def __repr__(self) -> str:
        defaults = vars(Random(*self.shape))
        options = [f"{k}={v!r}" for k, v in vars(self).items() if v != defaults[k]]
        return f"Random({', '.join([*map(str, self.shape), *options])})"


class Sample:
    """The arguments of one call. Any of them, or of their items, may be a Random."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.args, self.kwargs = args, kwargs

    def __repr__(self) -> str:
        keywords = [f"{name}={value!r}" for name, value in self.kwargs.items()]
        return f"Sample({', '.join([*map(repr, self.args), *keywords])})"


@dataclasses.dataclass
class OpInfo:
    """An operator and calls of it."""

    name: str
    """Its name in `taper`, such as "linalg.det", or that of a Tensor method."""
    samples: Sequence[Sample]
    reference: Callable[..., Any] | None = None
    """The same function of NumPy arrays."""
    op: Callable[..., Any] | None = None
    """What to call, if not the operator of that name."""
    dtypes: Sequence[str] = ("float64", "float32")
    aliases: Sequence[str] = ()
    """Other public names for it."""
    data_dependent: bool = False
    """Whether the result's size or Python value depends on the elements."""
    random: bool = False
    """Whether it draws random numbers."""
    skips: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """The checks that do not apply to it, each with the reason."""
