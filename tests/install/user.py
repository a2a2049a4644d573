"""What a first user does with an installed taper: a Jacobian and a training step."""

import sys
from pathlib import Path

import taper

package = Path(taper.__file__).parent
assert package.is_relative_to(sys.prefix), f"{package} is not the installed package"
assert (package / "_C" / "__init__.pyi").is_file(), "the type stubs are missing"

x = taper.ones(3)
assert taper.func.jacrev(lambda v: v * v)(x).tolist() == [[2, 0, 0], [0, 2, 0], [0, 0, 2]]

weights = taper.zeros(3, requires_grad=True)
optimiser = taper.optim.SGD([weights], lr=0.25)
((weights - x) ** 2).sum().backward()
optimiser.step()
assert weights.tolist() == [0.5] * 3
print("Python works")
