"""The rules (see _rules.py) for NumPy. Its code is not watched, so only these calls are allowed."""

import os
import sys
import types
from typing import Any

from ._contents import PROXIES
from ._kinds import ATOMS, base_of, is_array
from ._numbers import is_numeric
from ._rules import Call, computes, reads
from ._steps import NotUnderstood

# None of these writes, unless it is given `out`, which is never before the third argument.
_METHODS = """__getitem__ __contains__ astype copy flatten item max mean min prod ravel reshape sum
    tolist transpose""".split()
_FUNCTIONS = """arange array asarray concatenate cumsum diag dtype eye full isscalar linspace
    logspace max mean min ndim ones outer prod shape stack sum tril triu zeros""".split()


def is_numpy_code(code: types.CodeType) -> bool:
    """Whether it is part of NumPy."""
    name = code.co_filename
    return "numpy" in name and any(
        name.startswith(folder + os.sep)
        for folder in getattr(sys.modules.get("numpy"), "__path__", ())
    )


def _may_write(call: Call) -> bool:
    return "out" in call.kwargs or any(is_array(type(value)) for value in call.args[2:])


def follow_function(call: Call) -> Any:
    """A function, a ufunc, or the class of a number."""
    function, name, numpy = call.function, call.name, sys.modules["numpy"]
    is_ufunc = type(function) is numpy.ufunc and len(call.args) == function.nin
    is_number = type(function) is type and issubclass(function, numpy.number)
    is_listed = is_ufunc or is_number or name in _FUNCTIONS
    if not is_listed or getattr(numpy, name, None) is not function or _may_write(call):
        raise NotUnderstood(f"it calls NumPy's {name}")
    if is_ufunc and not call.kwargs and all(map(is_numeric, call.args)):
        return computes(call)
    for kind in map(type, call.args):
        if kind not in ATOMS and kind not in PROXIES and base_of(kind) is object:
            raise NotUnderstood(f"it gives NumPy's {name} a {kind.__name__}")
    return reads(call)


def follow_method(call: Call) -> Any:
    """A method of an array or of a number."""
    array, name, contents = call.args[0], call.name, call.contents
    if not is_array(type(array)) and not hasattr(array, "itemsize"):
        raise NotUnderstood(f"it calls NumPy's {type(array).__name__}.{name}")
    if name == "__getitem__" and id(array) in contents.outside and array.dtype.kind in "biufc":
        key = call.args[1] = contents.expose(call.args[1])
        indices = key if type(key) is tuple else (key,)
        if len(indices) == array.ndim and all(type(index) is int for index in indices):
            return contents.array_item(array, key)
    if name in ("__setitem__", "fill"):
        contents.require_private(array)
    elif name not in _METHODS or _may_write(call):
        raise NotUnderstood(f"it calls the array method {name}")
    return reads(call)
