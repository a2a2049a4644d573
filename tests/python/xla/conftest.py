import pytest


@pytest.fixture(autouse=True)
def needs_jax():
    pytest.importorskip("jax", reason="JAX has no wheel for this Python")
