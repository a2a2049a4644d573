"""Which variables and attributes a function's bytecode reads, and how."""

import dis
import functools
import os
from collections.abc import Hashable
from types import CodeType

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_VARIABLES = {"LOAD_GLOBAL": "globals", "LOAD_NAME": "globals", "LOAD_DEREF": "cells"}
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR")
_SINKS = ("append", "appendleft", "extend", "add")
_BY_NAME = ("getattr", "hasattr", "vars", "__dict__", "attrgetter", "asdict")
_SHUFFLES = ("COPY", "SWAP", "DUP_TOP", "DUP_TOP_TWO", "ROT_TWO", "ROT_THREE", "EXTENDED_ARG")

# A use is the key of a subscript, or one of these. The function only adds to a LOG, as in
# `calls += 1` or `seen.append(x)`, so what is in it does not change the program.
WHOLE, LOG = object(), object()
Uses = dict[str, set[Hashable]]


class Reads:
    """The uses of each name in some code, nested functions included."""

    def __init__(self) -> None:
        self.globals: Uses = {}
        self.cells: Uses = {}
        self.attributes: Uses = {}
        self.computes_names = False


def is_library(code: CodeType) -> bool:
    """Whether it is part of taper."""
    return code.co_filename.startswith(_PACKAGE)


@functools.lru_cache(maxsize=1024)
def reads_of(code: CodeType) -> Reads:
    """What the code reads. taper's own is not taken apart: all of its names count."""
    reads = Reads()
    pending = [code]
    for part in pending:
        pending += [constant for constant in part.co_consts if isinstance(constant, CodeType)]
        if is_library(code):
            reads.attributes.update((name, {WHOLE}) for name in part.co_names)
            reads.cells.update((name, {WHOLE}) for name in part.co_freevars)
        else:
            _add_reads(part, reads)
    return reads


def _add_reads(code: CodeType, reads: Reads) -> None:
    steps = [step for step in dis.get_instructions(code) if step.opname not in _SHUFFLES]
    for i, step in enumerate(steps):
        # Tools that rewrite code, as pytest does, give their own variables impossible names.
        if (step.opname in _VARIABLES or step.opname in _ATTRIBUTES) and step.argval.isidentifier():
            uses = getattr(reads, _VARIABLES.get(step.opname, "attributes"))
            uses.setdefault(step.argval, set()).add(_use(step.argval, steps[i + 1 : i + 6]))
            reads.computes_names |= step.argval in _BY_NAME


def _use(name: str, following: list[dis.Instruction]) -> Hashable:
    kinds = [_kind(step) for step in following]
    if kinds[:1] == ["attribute"] and following[0].argval in _SINKS:
        return LOG
    if kinds[:3] == ["constant", "+=", "store"] and following[2].argval == name:
        return LOG
    if kinds == ["constant", "[]", "constant", "+=", "[]="] or kinds[:2] == ["constant", "[]="]:
        return LOG
    if kinds[:2] == ["constant", "[]"] and isinstance(following[0].argval, (str, int)):
        return following[0].argval
    return WHOLE


def _kind(step: dis.Instruction) -> str:
    name = step.opname
    if name in ("LOAD_CONST", "LOAD_SMALL_INT"):
        return "constant"
    if name in _ATTRIBUTES:
        return "attribute"
    if name in ("STORE_DEREF", "STORE_GLOBAL", "STORE_ATTR"):
        return "store"
    if name == "BINARY_OP":
        return step.argrepr
    return {"INPLACE_ADD": "+=", "BINARY_SUBSCR": "[]", "STORE_SUBSCR": "[]="}.get(name, name)
