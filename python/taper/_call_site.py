"""Which module and which line of the program are running, for a profile."""

import os
import sys
from typing import Any

_PACKAGE = os.path.dirname(__file__) + os.sep

# By the id of an outermost module: that module, and the path of each one in it by its id.
paths: dict[int, tuple[Any, dict[int, str]]] = {}


def _path_of(callers: list[Any]) -> str:
    """The innermost comes first. One that is no part of the outermost goes by its class."""
    root = callers[-1]
    if id(root) not in paths:
        named = root.named_modules(prefix=type(root).__name__)
        paths[id(root)] = root, {id(module): path for path, module in named}
    known = paths[id(root)][1]
    unlisted: list[str] = []
    for module in callers:
        if id(module) in known:
            return ".".join([known[id(module)], *reversed(unlisted)])
        unlisted.append(type(module).__name__)
    return ""


def locate() -> tuple[str, str]:
    """The path of the innermost module that is being called, and the latest line outside taper."""
    layers = sys.modules.get("taper.nn.modules.module")
    calling = layers.Module.__call__.__code__ if layers else None
    frame: Any = sys._getframe(1)
    callers, source = [], ""
    while frame:
        code = frame.f_code
        if code is calling:
            callers.append(frame.f_locals["self"])
        elif not source and not code.co_filename.startswith(_PACKAGE):
            source = f"{code.co_filename}:{frame.f_lineno}"
        frame = frame.f_back
    module = _path_of(callers) if callers else ""
    return module.encode(errors="replace").decode(), source.encode(errors="replace").decode()
