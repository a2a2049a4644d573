"""Runs a program in which `import torch` gives taper."""

import os
import runpy
import sys
from types import ModuleType

from taper import as_torch

_USAGE = "usage: python -m taper (script.py | -m module | -c code) [arguments]"


def main(arguments: list[str]) -> None:
    """Sets `sys.argv`, `sys.path` and `__main__` as Python itself would."""
    first = arguments[0] if arguments else ""
    if first in ("-h", "--help"):
        return print(f"{_USAGE}\n\n{__doc__}")
    if len(arguments) < (2 if first in ("-m", "-c") else 1) or (
        first[:1] == "-" and first not in ("-m", "-c")
    ):
        print(_USAGE, file=sys.stderr)
        sys.exit(2)
    if first not in ("-m", "-c") and not os.path.exists(first):
        print(f"python -m taper: there is no file {first!r}", file=sys.stderr)
        sys.exit(2)
    as_torch.install()
    if first == "-m":
        sys.argv = arguments[1:]
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    elif first == "-c":
        sys.argv = [first, *arguments[2:]]
        program = sys.modules["__main__"] = ModuleType("__main__")
        exec(arguments[1], vars(program))
    else:
        sys.argv = arguments
        if not getattr(sys.flags, "safe_path", sys.flags.isolated):
            sys.path[0] = os.path.dirname(os.path.realpath(first))
        runpy.run_path(first, run_name="__main__")


if __name__ == "__main__":
    main(sys.argv[1:])
