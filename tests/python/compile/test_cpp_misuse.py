"""A misuse of `compile` in C++ is reported by one static_assert, and by nothing else."""

import os
import subprocess
from pathlib import Path

INCLUDE = Path(__file__).resolve().parents[3] / "include"
MISUSES = {
    "compile(3);": "compile needs a function",
    "compile([](Tensor& x) { return x; });": "by value or const reference",
    "compile([](const Tensor& x) { return x; })(Tensor(), Tensor());": "with these arguments",
    "compile([](const auto& x) { return x; })();": "with these arguments",
    "compile([](const auto&) { return std::make_unique<int>(); })(Tensor());": "must be copyable",
}


def test_each_misuse_gives_one_error():
    program = "#include <taper/compiler/compile.h>\nusing namespace taper;\n"
    program += "".join(f"void f{i}() {{ {line} }}\n" for i, line in enumerate(MISUSES))
    command = [os.environ.get("CXX", "c++"), "-std=c++20", f"-I{INCLUDE}", "-fsyntax-only"]
    done = subprocess.run([*command, "-xc++", "-"], input=program, capture_output=True, text=True)
    errors = [line for line in done.stderr.splitlines() if "error:" in line]
    found = [next((m for m in MISUSES.values() if m in error), error) for error in errors]
    assert sorted(found) == sorted(MISUSES.values())
