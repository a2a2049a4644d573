"""Running every check on every sample of an operator."""

import itertools
import os
import shlex
import sys
from collections.abc import Sequence

from .. import xpu
from ..random import get_rng_state, set_rng_state
from . import _checks
from ._case import Case
from ._op_info import OpInfo

CHECKS = tuple(_checks.CHECKS)
"""The names of the checks."""

_ONLY = "TAPER_CHECK_OP"


def _command(selection: str) -> str:
    test = os.environ.get("PYTEST_CURRENT_TEST")
    arguments = ["-m", "pytest", test.rpartition(" ")[0]] if test else sys.orig_argv[1:]
    return f"{_ONLY}={shlex.quote(selection)} {shlex.join([sys.executable, *arguments])}"


def _dtypes_on(device: str, dtypes: Sequence[str]) -> Sequence[str]:
    if not device.startswith("xpu") or xpu.get_device_properties(device).has_fp64:
        return dtypes
    narrower = {"float64": "float32", "complex128": "complex64"}
    return list(dict.fromkeys(narrower.get(dtype, dtype) for dtype in dtypes))


def check_op(
    op: OpInfo,
    *,
    device: str = "cpu",
    dtypes: Sequence[str] | None = None,
    checks: Sequence[str] = CHECKS,
) -> None:
    """Runs `checks` on each sample at each dtype, by default the operator's own.

    On a device without float64, its double-precision dtypes become single-precision ones.
    Raises AssertionError at the first failure, with the sample and a command that repeats it alone.
    """
    __tracebackhide__ = True
    if unknown := {*checks, *op.skips} - set(CHECKS):
        raise ValueError(f"check_op: needs checks among {CHECKS}, got {sorted(unknown)}")
    if not op.samples:
        raise ValueError(f"check_op: needs at least one sample of {op.name}, got none")
    only, state = os.environ.get(_ONLY), get_rng_state()
    dtypes = dtypes or _dtypes_on(str(device), op.dtypes)
    for (number, sample), dtype in itertools.product(enumerate(op.samples), dtypes):
        case, name = None, str(dtype).rpartition(".")[2]
        for check in checks:
            selection = f"{op.name},{number},{name},{device},{check}"
            if check in op.skips or (only and only != selection):
                continue
            try:
                case = case or Case(op, sample, name, str(device))
                _checks.CHECKS[check](case)
            except Exception as error:
                raise AssertionError(
                    f"{op.name} fails the check {check!r} for {name} on {device}, with {sample}\n"
                    f"{type(error).__name__}: {error}\nTo repeat it alone: {_command(selection)}"
                ) from error
            finally:
                set_rng_state(state)
