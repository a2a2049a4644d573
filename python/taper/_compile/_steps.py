"""Writes the straight-line programs that module/compile/steps.cpp runs on each call.

A step loads one object, may check it, and may keep it in a register. An operand is a register's
number, or a 1-tuple with a constant.
"""

import itertools
from collections.abc import Iterator
from typing import Any

Operand = int | tuple[Any]

# The same names, in the same order, as in steps.h.
MOVE, DICT_ITEM, SEQUENCE_ITEM, CELL, TYPE_ATTRIBUTE, INSTANCE_DICT = range(6)
CALL, TUPLE, TENSOR_RESULT, SIZE_RESULT = range(6, 10)
NONE, IS, SAME, HAS_TYPE, IS_BARE_TENSOR = range(5)
HAS_LENGTH, HAS_KEYS, HAS_CODE, HAS_PROTOCOLS, HAS_BYTES = range(5, 10)

ARGUMENTS, KEYWORDS = 0, 1
# What a load of nothing gives.
MISSING: Any = object()
MAX_STEPS = 200_000


class NotUnderstood(BaseException):
    """Ends a trace before the body does something that can be neither guarded nor replayed."""

    def __init__(self, reason: str, breaks_graph: bool = False) -> None:
        super().__init__(reason)
        self.reason, self.breaks_graph = reason, breaks_graph


class Steps:
    """A program under construction. One that follows another shares its `registers`."""

    def __init__(self, registers: Iterator[int] | None = None) -> None:
        self.list: list[tuple[Any, ...]] = []
        self.registers = registers or itertools.count(KEYWORDS + 1)

    def check(
        self,
        operation: int,
        operands: tuple[Operand, ...],
        check: int,
        expected: Operand,
        label: str,
    ) -> None:
        """Adds a step whose object is not needed again."""
        self.list.append((operation, check, -1, operands, expected, label))
        if len(self.list) > MAX_STEPS:
            raise NotUnderstood(f"it reads more than {MAX_STEPS} Python objects, such as {label}")

    def keep(
        self,
        operation: int,
        operands: tuple[Operand, ...],
        check: int = NONE,
        expected: Operand = (None,),
        label: str = "",
    ) -> int:
        """Adds a step, and returns the register that its object goes to."""
        register = next(self.registers)
        self.list.append((operation, check, register, operands, expected, label))
        return register

    def call(self, function: Any, *operands: Operand) -> int:
        """Adds a call, and returns the register of its result."""
        return self.keep(CALL, ((function,), *operands))
