import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture
def run_python():
    """Runs a program in a new process, with more variables in its environment."""

    def run(program, **variables):
        command = [sys.executable, "-c", program]
        done = subprocess.run(
            command, env=os.environ | variables, capture_output=True, text=True, timeout=240
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


@pytest.fixture
def mock_library(tmp_path):
    """Builds a library from a source in this folder, and returns the environment that finds it."""

    def build(source, name, **macros):
        command = [
            "c++",
            "-shared",
            "-fPIC",
            Path(__file__).with_name(source),
            f"-Wl,-soname,{name}",
        ]
        command += [f"-D{macro}={value}" for macro, value in macros.items()]
        subprocess.run([*command, "-o", tmp_path / name], check=True)
        return {"LD_LIBRARY_PATH": str(tmp_path)}

    return build
