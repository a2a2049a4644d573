import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).resolve().parents[3] / "examples"


@pytest.mark.parametrize(
    ("name", "measure", "low", "high", "picture"),
    [
        ("fashion_mnist", "test accuracy", 70, 100, "largest_gradients.png"),
        ("cnn", "test accuracy", 60, 100, "confusion.png"),
        ("private_training", "test accuracy", 45, 100, None),
        ("pinn", "largest error", 0, 0.05, "heat.png"),
        ("adaptive_ode", "largest error", 0, 0.05, "predators.png"),
        ("collocation", "largest defect", 0, 1e-6, "collocation.png"),
    ],
)
def test_a_quick_run_learns(name, measure, low, high, picture, tmp_path):
    command = [sys.executable, EXAMPLES / f"{name}.py", "--quick", "--out", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert low <= float(re.search(rf"{measure} ([\d.e-]+)", done.stdout)[1]) <= high
    assert not picture or (tmp_path / picture).read_bytes().startswith(b"\x89PNG")
