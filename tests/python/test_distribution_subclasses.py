"""A subclass's `expand` can leave its parent's parameters to the parent."""

import pytest

import taper
from taper.distributions import Normal, Uniform, constraints


@pytest.mark.parametrize("parent", [Normal, Uniform])
def test_a_subclass_with_other_parameters_expands_its_parents_too(parent):
    class Spread(parent):
        arg_constraints = {"spread": constraints.positive}  # noqa: RUF012

        def __init__(self, spread):
            self.spread, self.twice = spread, spread * 2
            super().__init__(0.0, spread)

        def expand(self, shape, _instance=None):
            new = self._get_checked_instance(Spread, _instance)
            new.twice = self.twice.expand(shape)
            return super().expand(shape, new)

    wide = Spread(taper.tensor(1.0)).expand((4,))
    assert wide.log_prob(taper.tensor(0.5)).shape == wide.spread.shape == wide.twice.shape == (4,)
