"""A few rows of the operator table on xpu. docs/devices.md has the command for all of them."""

import importlib
import pathlib

import pytest

from taper.testing import check_op

TABLES = pathlib.Path(__file__).parent.parent / "operators"


@pytest.mark.parametrize(
    ("table", "name"), [("core", "matmul"), ("core", "sum"), ("linalg", "linalg.det")]
)
def test_operator(table, name, monkeypatch):
    monkeypatch.syspath_prepend(TABLES)
    (op,) = [op for op in importlib.import_module(f"table_{table}").OPERATORS if op.name == name]
    check_op(
        op, device="xpu", dtypes=["float32"], checks=["value", "precision", "fake", "autocast"]
    )
