"""Writes the program fuzzer's first inputs: the JSON of a program for each row of the operator
table, with the types of its tensors, and one whole file."""

import importlib
import io
import json
import shutil
import struct
import sys
from pathlib import Path

from taper import export, ones
from taper.testing._case import Case

TESTS = Path(__file__).resolve().parents[1] / "python"
sys.path[:0] = [str(TESTS / "operators"), str(TESTS / "export")]


def seed_of(function, inputs, shapes=None):
    file = io.BytesIO()
    export.save(export.export(function, inputs, dynamic_shapes=shapes), file)
    file.seek(24)

    def number():
        return struct.unpack("<Q", file.read(8))[0]

    description = json.loads(file.read(number()))
    for _ in range(2 * number()):
        file.read(number())
    tensors = [
        (file.read(number()).decode(), [number() for _ in range(number())]) for _ in range(number())
    ]
    return json.dumps({**description, "tensors": tensors}, separators=(",", ":"))


folder = Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)
shutil.copy(TESTS / "export/samples/version1.taper", folder)
for i, info in enumerate(importlib.import_module("test_operators").OPERATORS):
    case = Case(info, info.samples[0], info.dtypes[0], "cpu")
    shapes = [{0: export.Dim.AUTO} if x.ndim and i % 2 else None for x in case.inputs]
    if info.name not in ("item", "equal", "allclose"):
        (folder / info.name).write_text(seed_of(case, case.inputs, shapes))
controlled = importlib.import_module("test_programs").controlled
(folder / "controlled").write_text(seed_of(controlled, (ones(3, 2),)))
