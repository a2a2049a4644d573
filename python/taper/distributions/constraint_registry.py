"""Maps from unconstrained numbers onto the set that a constraint describes."""

import functools
from collections.abc import Callable
from typing import Any

from . import constraints, transforms
from .transforms import AffineTransform, ComposeTransform, ExpTransform, Transform

__all__ = ["ConstraintRegistry", "biject_to", "transform_to"]


class ConstraintRegistry:
    """Call it with a constraint to get a transform onto it."""

    def __init__(self) -> None:
        self._factories: dict[Any, Callable[[Any], Transform]] = {}

    def register(self, constraint: Any, factory: Callable[[Any], Transform] | None = None) -> Any:
        """Says how to make the transform for a constraint or its class. It can be a decorator."""
        if factory is None:
            return functools.partial(self.register, constraint)
        self._factories[constraint if isinstance(constraint, type) else type(constraint)] = factory
        return factory

    def __call__(self, constraint: constraints.Constraint) -> Transform:
        for key in type(constraint).__mro__:
            if key in self._factories and not constraint.is_discrete:
                return self._factories[key](constraint)
        raise NotImplementedError(f"ConstraintRegistry: no transform leads onto {constraint}")


def _placed(first: Transform, loc: Any, scale: Any) -> Transform:
    is_identity = (
        isinstance(loc, (int, float)) and isinstance(scale, (int, float)) and (loc, scale) == (0, 1)
    )
    return first if is_identity else ComposeTransform([first, AffineTransform(loc, scale)])


def _standard_registry() -> ConstraintRegistry:
    onto = ConstraintRegistry()
    onto.register(constraints.real, lambda _: transforms.identity_transform)
    onto.register(constraints.greater_than, lambda c: _placed(ExpTransform(), c.lower_bound, 1))
    onto.register(constraints.less_than, lambda c: _placed(ExpTransform(), c.upper_bound, -1))
    onto.register(
        constraints.interval,
        lambda c: _placed(
            transforms.SigmoidTransform(), c.lower_bound, c.upper_bound - c.lower_bound
        ),
    )
    onto.register(
        constraints.independent,
        lambda c: transforms.IndependentTransform(
            onto(c.base_constraint), c.reinterpreted_batch_ndims
        ),
    )
    onto.register(
        constraints.stack, lambda c: transforms.StackTransform([*map(onto, c.cseq)], c.dim)
    )
    onto.register(
        constraints.cat, lambda c: transforms.CatTransform([*map(onto, c.cseq)], c.dim, c.lengths)
    )
    onto.register(constraints.corr_cholesky, lambda _: transforms.CorrCholeskyTransform())
    return onto


biject_to = _standard_registry()
"""Gives bijections, which have a log_abs_det_jacobian."""
biject_to.register(constraints.simplex, lambda _: transforms.StickBreakingTransform())

transform_to = _standard_registry()
"""Gives maps that suit optimisation, and need not be bijections."""
transform_to.register(constraints.simplex, lambda _: transforms.SoftmaxTransform())
transform_to.register(constraints.lower_cholesky, lambda _: transforms.LowerCholeskyTransform())
for _definite in (constraints.positive_definite, constraints.positive_semidefinite):
    transform_to.register(_definite, lambda _: transforms.PositiveDefiniteTransform())
