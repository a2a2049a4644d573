"""Runs a job in each of PyTorch's libraries on taper, and compares it with PyTorch.

If TORCH_PYTHON has PyTorch, the job runs there too, and both times are shown. Otherwise the results
are compared with those in expected.json, which --record writes.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy

HERE = Path(__file__).resolve().parent
EXPECTED = HERE / "expected.json"
TOLERANCE = 1e-3
# torchvision is installed without its compiled part, and PyTorch imports it only if these exist.
ON_PYTORCH = """
import os, runpy, sys, torch
for name in ("nms", "qnms"):
    torch.library.define(f"torchvision::{name}", "(Tensor a, Tensor b, float c) -> Tensor")
sys.path[0] = os.path.dirname(sys.argv[1])
runpy.run_path(sys.argv[1])
"""


def run(command: list[str], job: Path, libraries: Path) -> Any:
    """What the job reports. Raises with the end of its output if it fails."""
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"PYTHONPATH": str(libraries.resolve())}
        done = subprocess.run(
            [*command, job], capture_output=True, text=True, cwd=folder, env=environment
        )
    if done.returncode:
        raise RuntimeError("\n".join(done.stderr.splitlines()[-12:]))
    return json.loads(done.stdout.splitlines()[-1])


def check(got: dict[str, Any], expected: dict[str, Any]) -> None:
    for name, numbers in expected.items():
        if not numpy.allclose(got[name], numbers, 0, TOLERANCE * numpy.abs(numbers).max() + 1e-9):
            raise RuntimeError(f"{name} is {got[name]}, and in PyTorch {numbers}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("libraries", type=Path, help="where requirements.txt is installed")
    parser.add_argument("--only", nargs="*", help="the names of some jobs")
    parser.add_argument("--record", action="store_true")
    options = parser.parse_args()
    peer = os.environ.get("TORCH_PYTHON", sys.executable)
    probe = [peer, "-c", "import torch"]
    has_peer = shutil.which(peer) and not subprocess.run(probe, capture_output=True).returncode
    if options.record and not has_peer:
        parser.error("--record needs a TORCH_PYTHON that has PyTorch")
    jobs = {path.stem.removeprefix("job_"): path for path in sorted(HERE.glob("jobs/job_*.py"))}
    if unknown := set(options.only or ()) - jobs.keys():
        parser.error(f"there is no job {min(unknown)}")
    expected, failures = json.loads(EXPECTED.read_text()), 0
    for name in options.only or jobs:
        try:
            theirs = (
                run([peer, "-c", ON_PYTORCH], jobs[name], options.libraries) if has_peer else None
            )
            expected[name] = theirs["results"] if theirs else expected[name]
            ours = run([sys.executable, "-m", "taper"], jobs[name], options.libraries)
            check(ours["results"], expected[name])
            beside = f"  PyTorch {theirs['seconds']:5.2f} s" if theirs else ""
            print(f"{name:14}agrees  taper {ours['seconds']:5.2f} s{beside}", flush=True)
        except RuntimeError as error:
            failures += 1
            print(f"{name:14}FAILS\n{error}", flush=True)
    if options.record:
        lines = (f"{json.dumps(name)}: {json.dumps(expected[name])}" for name in sorted(expected))
        EXPECTED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
