"""Some rows of the operator table, with their gradients. `make export-table` runs them all."""

import importlib
import re
from pathlib import Path

import pytest
from export_helpers import check_c, check_file, check_onnx, real_dtype_of

ROOT = Path(__file__).parents[3]
with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(ROOT / "tests/python/operators")
    TABLES = sorted((ROOT / "tests/python/operators").glob("table_*.py"))
    OPERATORS = [op for path in TABLES for op in importlib.import_module(path.stem).OPERATORS]

REFUSED = re.findall(r"^\| `(\S+)` \|", (ROOT / "docs/export-operators.md").read_text(), re.M)
# Between them, these reach the decompositions that test_targets.py does not.
CHOSEN = """linalg.lu_solve linalg.slogdet geqrf randn randint cumprod logcumsumexp gcd polygamma
special.legendre_polynomial_p nn.functional.pdist nn.functional.max_pool2d diagonal""".split()
ROWS = [op for i, op in enumerate(OPERATORS) if op.name in CHOSEN or i % 40 == 0]


@pytest.mark.parametrize(
    "op", [op for op in ROWS if op.name not in REFUSED], ids=lambda op: op.name
)
def test_a_row_runs_right_everywhere(op):
    check_file(op)
    if dtype := real_dtype_of(op):
        check_c(op, dtype)
        check_onnx(op, dtype)
