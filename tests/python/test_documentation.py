"""Runs the examples in the README and the manual.

A page's Python blocks run in order as one program. Each C++ block is a program of its own. A block
fenced as "python fragment" or "cpp fragment" is an excerpt, and is left out.
"""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def blocks(page, language):
    """The line on which each block starts, and its code."""
    text = page.read_text()
    for match in re.finditer(rf"^ *```{language}\n(.*?)^ *```$", text, re.M | re.S):
        yield text.count("\n", 0, match.start(1)) + 1, textwrap.dedent(match[1])


def python_programs():
    for page in PAGES:
        # Padding keeps the page's line numbers in tracebacks.
        program = ""
        for line, code in blocks(page, "python"):
            program += "\n" * (line - 1 - program.count("\n")) + code
        if program:
            yield pytest.param(program, id=page.name)


def cpp_programs():
    for page in PAGES:
        for line, code in blocks(page, "cpp"):
            yield pytest.param(f'#line {line} "{page.name}"\n{code}', id=f"{page.name}:{line}")


def run(command, folder):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("program", list(python_programs()))
def test_python_examples(program, tmp_path):
    if "import onnxruntime" in program and sys.version_info >= (3, 15):
        pytest.skip("ONNX Runtime has no wheel for this Python")
    if '.to("xla")' in program and not importlib.util.find_spec("jax"):
        pytest.skip("JAX has no wheel for this Python")
    (tmp_path / "page.py").write_text(program)
    run([sys.executable, "page.py"], tmp_path)


@pytest.mark.parametrize("program", list(cpp_programs()))
def test_cpp_example(program, tmp_path):
    library = min(ROOT.glob("build*/libtaper.so")).parent
    compiler = shutil.which(os.environ.get("CXX", "c++"))
    (tmp_path / "example.cpp").write_text(program)
    flags = ["-std=c++20", f"-I{ROOT}/include", f"-L{library}", f"-Wl,-rpath,{library}"]
    run([compiler, "example.cpp", *flags, "-ltaper", "-pthread", "-o", "example"], tmp_path)
    run([tmp_path / "example"], tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:)([\w./-]+\.\w+)(?:#[\w-]*)?\)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
