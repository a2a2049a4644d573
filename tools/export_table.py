"""Takes every row of the operator table, with its gradient, through a file, C and ONNX Runtime.

It writes the page that lists the rows which a target refuses. A wrong result is an error.
"""

import argparse
import importlib
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
sys.path[:0] = [str(ROOT / "tests/python" / folder) for folder in ("operators", "export")]
OPERATORS = importlib.import_module("test_operators").OPERATORS
helpers = importlib.import_module("export_helpers")


def refusal(check: Callable[..., None], *arguments: Any) -> str:
    """Why the target refuses the row, or nothing if the row runs right."""
    try:
        check(*arguments)
    except NotImplementedError as error:
        reason = re.sub(r".*cannot be expressed in \w+: (it has )?", "", str(error))
        return re.sub(
            r"no (?:special\(function=|sample\(sampler=)?(\w+)[(,)].*", r"no `\1`", reason
        )
    except RuntimeError as error:
        if "reads a tensor's elements" not in str(error):
            raise
        return "it gives a Python value"
    return ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("page", type=Path)
    page = parser.parse_args().page
    real, rows = 0, {}
    for info in OPERATORS:
        dtype = helpers.real_dtype_of(info)
        real += dtype is not None
        targets = (helpers.check_c, helpers.check_onnx)
        reasons = [refusal(helpers.check_file, info)]
        reasons += [refusal(check, info, dtype) if dtype else "" for check in targets]
        if any(reasons):
            rows[info.name] = reasons
    file, c, onnx = (sum(map(bool, column)) for column in zip(*rows.values()))
    lines = [
        "# Operators that export",
        "",
        "`make export-table` writes this page. It exports every sample of every row of the",
        "operator table together with its gradient, and compares the results with eager's.",
        "",
        "| Target | Rows that run right |",
        "| --- | --- |",
        f"| A file | {len(OPERATORS) - file} of {len(OPERATORS)} |",
        *(
            f"| {name} | {real - n} of the {real} that are real-valued ({1 - n / real:.1%}) |"
            for name, n in [("C", c), ("ONNX Runtime", onnx)]
        ),
        "",
        "The others raise when they are exported, in at least one of their samples:",
        "",
        "| Operator | A file | C | ONNX |",
        "| --- | --- | --- | --- |",
        *(f"| `{name}` | {' | '.join(reasons)} |" for name, reasons in sorted(rows.items())),
    ]
    page.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
