"""What the package assumes of Python itself."""

import taper


def test_a_shape_hashes_as_its_tuple():
    for shape in [(), (2,), (2, 3)]:
        x = taper.ones(shape)
        assert hash(x.shape) == hash(x.size()) == hash(shape)
        assert {shape: 1}[x.shape] == 1


def test_a_package_that_is_spread_over_two_folders(run_python):
    # An editable install puts the built files first in the package's path.
    run_python("""
import taper
taper.__path__.insert(0, "built")
assert taper.nn.Linear and taper.optim.lr_scheduler and taper.utils.data
assert not hasattr(taper, "missing") and not hasattr(taper, "nn.Linear")
""")
