import os

import pytest

import taper

os.environ.setdefault("TAPER_IR", "verify")


@pytest.fixture(autouse=True)
def seeded():
    """A test draws the same numbers on every run, whichever tests came before it."""
    taper.manual_seed(0)
