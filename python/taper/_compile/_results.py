"""Running a function for its trace, and making its results again."""

from collections.abc import Callable
from typing import Any

from .._C import Tensor
from ._code import is_library


def run_traced(function: Callable[..., Any], args: Any, kwargs: Any, floats: Any) -> Any:
    """The function's result, with plain floats for the stand-ins of a FloatInputs, if any."""
    try:
        result = function(*args, **kwargs)
        return floats.without_stand_ins(result) if floats else result
    except RuntimeError as error:
        if "fullgraph=True, and" in str(error):
            error.args = (f"{error}\n  at {_innermost_line(error)}",)
        raise
    finally:
        if floats:
            floats.is_open = False


def _innermost_line(error: BaseException) -> str:
    import linecache  # It is slow to import.

    place, trace = "an unknown line", error.__traceback__
    while trace:
        code, number = trace.tb_frame.f_code, trace.tb_lineno
        if not is_library(code):
            line = linecache.getline(code.co_filename, number).strip()
            place = f"{code.co_filename}:{number}, in {code.co_name} (line {number}): {line}"
        trace = trace.tb_next
    return place


def needs_attributes(tensor: Tensor) -> bool:
    """Whether a result would miss its attributes. A plain tensor's private ones are only caches."""
    return type(tensor) is not Tensor or not all(name.startswith("_") for name in vars(tensor))


def rebuild(kind: Any, items: Any) -> Any:
    """A named tuple, Size, OrderedDict or dataclass from its items."""
    if hasattr(kind, "__dataclass_fields__"):
        record = object.__new__(kind)
        vars(record).update(items)
        return record
    return tuple.__new__(kind, items) if issubclass(kind, tuple) else kind(items)
