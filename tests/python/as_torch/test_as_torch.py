"""The switch changes its whole process, so each test starts one."""

import subprocess
import sys
from pathlib import Path

import pytest


def python(*arguments, folder=None):
    command = [sys.executable, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=200, cwd=folder)


def test_a_program_and_its_workers_get_taper():
    done = python("-m", "taper", Path(__file__).with_name("program.py"), "one")
    assert (done.returncode, done.stdout) == (0, "finished\n"), done.stderr


@pytest.mark.parametrize("way", [("-m", "tool"), ("tool.py",), ("-c", "import tool")])
def test_arguments_and_the_exit_status_pass_through(tmp_path, way):
    (tmp_path / "tool.py").write_text("import sys, torch\nsys.exit(int(sys.argv[2]))")
    assert python("-m", "taper", *way, "--flag", "7", folder=tmp_path).returncode == 7


def test_it_is_off_by_default_and_refuses_to_join_pytorch(tmp_path):
    (tmp_path / "torch.py").write_text("")
    code = """if True:
        import sys, taper, taper.nn
        assert not {"torch", "taper.as_torch", "taper.profiler"} & sys.modules.keys()
        import torch
        taper.as_torch.install()"""
    assert "PyTorch is already imported" in python("-c", code, folder=tmp_path).stderr


def test_a_missing_script_is_named():
    done = python("-m", "taper", "missing.py")
    assert done.returncode == 2 and "missing.py" in done.stderr
