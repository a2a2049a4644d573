import pytest

import taper


@pytest.fixture(autouse=True)
def seeded():
    """A test draws the same numbers on every run, whichever tests came before it."""
    taper.manual_seed(0)
