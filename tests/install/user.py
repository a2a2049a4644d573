"""What a first user does with an installed taper: a Jacobian, a training step, an inverse."""

import sys
from pathlib import Path

import taper

package = Path(taper._C.__file__).parent
assert package.is_relative_to(sys.prefix), f"{package} is not the installed package"
assert (package / "_C" / "__init__.pyi").is_file(), "the type stubs are missing"

x = taper.ones(3)
assert taper.func.jacrev(lambda v: v * v)(x).tolist() == [[2, 0, 0], [0, 2, 0], [0, 0, 2]]

weights = taper.zeros(3, requires_grad=True)
optimiser = taper.optim.SGD([weights], lr=0.25)
((weights - x) ** 2).sum().backward()
optimiser.step()
assert weights.tolist() == [0.5] * 3
assert taper.nn.Linear(3, 2)(x).shape == (2,)
assert "\n\n" in taper.exp.__doc__, "the operators' summaries are missing"

# Large enough to need LAPACK.
a = taper.randn(40, 40, dtype=taper.float64) + 40 * taper.eye(40)
taper.testing.assert_close(taper.linalg.inv(a) @ a, taper.eye(40, dtype=taper.float64))
taper.testing.assert_close(taper.linalg.svdvals(a).flip(0) ** 2, taper.linalg.eigvalsh(a.T @ a))
print("Python works")
