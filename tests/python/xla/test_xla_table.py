"""Rows of the operator table that reach each kind of rule. `make test-xla` runs all of it."""

import importlib
import pathlib

import pytest

from taper.testing import check_op

TABLES = pathlib.Path(__file__).parent.parent / "operators"
ROWS = """
matmul argmax cumsum sort scatter_reduce index_put unfold diagonal view_as_real fft.irfft copysign
nn.functional.conv_transpose2d nn.functional.max_pool2d linalg.solve_triangular bitwise_right_shift
""".split()


@pytest.fixture
def operators(monkeypatch):
    monkeypatch.syspath_prepend(TABLES)
    tables = [importlib.import_module(path.stem) for path in TABLES.glob("table_*.py")]
    return {op.name: op for table in tables for op in table.OPERATORS}


@pytest.mark.parametrize("name", ROWS)
def test_operator(name, operators):
    op = operators[name]
    check_op(op, device="xla", dtypes=op.dtypes[:1], checks=["value", "precision", "bounded"])


def test_every_check(operators):
    check_op(operators["imag"], device="xla", dtypes=["complex128"])
