"""What the trace knows about each type of object. Any other type that C defines is opaque."""

import contextvars
import functools
import os
import re
import sys
import threading
import types
import typing
import weakref
from collections import OrderedDict, defaultdict, deque
from typing import Any

from .. import _C
from .._C import Tensor, _native_base
from .._types import device, dtype, layout, memory_format

PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
OPERATORS = (type(_C._functions.add), type(Tensor.add))
BOUND_IN_C = type(_C._grad)
C_DESCRIPTORS = (
    types.MethodDescriptorType,
    types.WrapperDescriptorType,
    types.ClassMethodDescriptorType,
)
C_FUNCTIONS = (types.BuiltinFunctionType, types.MethodWrapperType, *C_DESCRIPTORS)
MEMBERS = (types.MemberDescriptorType, types.GetSetDescriptorType)

# Immutable, and without parts that could change.
ATOMS = frozenset(
    {
        *(
            type(None),
            type(...),
            type(NotImplemented),
            bool,
            int,
            float,
            complex,
            str,
            bytes,
            range,
        ),
        *(dtype, device, layout, memory_format, types.CodeType, re.Pattern, *OPERATORS, *MEMBERS),
    }
)
DICTS = frozenset({dict, OrderedDict, defaultdict})
COLLECTIONS = frozenset({*DICTS, list, set, deque})
_EMPTY: dict[Any, Any] = {}
_ORDERED: OrderedDict[Any, Any] = OrderedDict()
DICT_VIEWS = frozenset(
    {types.MappingProxyType}
    | {type(view()) for d in (_EMPTY, _ORDERED) for view in (d.keys, d.values, d.items)}
)
# Objects whose parts never change.
PARTS: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__func__", "__self__"),
    types.BuiltinFunctionType: ("__self__",),
    types.MethodWrapperType: ("__self__",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset", "fdel"),
    functools.partial: ("func", "args", "keywords"),
    slice: ("start", "stop", "step"),
    types.UnionType: ("__args__",),
}
# Native classes whose attributes are in a `__dict__`, a slot or a descriptor, and nowhere else.
PLAIN = frozenset(
    {
        *(
            object,
            typing.Generic,
            types.SimpleNamespace,
            tuple,
            frozenset,
            int,
            float,
            complex,
            str,
        ),
        *(type, types.ModuleType, types.FunctionType, types.CellType, types.GenericAlias),
        *(threading.local, weakref.ref, contextvars.ContextVar, *C_DESCRIPTORS, BOUND_IN_C),
        *(Tensor, _C._CompiledFunction, _C._GeneratorBase, _C._CapturedGraph, _C._ExportedProgram),
        *(*COLLECTIONS, *DICT_VIEWS, *PARTS),
    }
)
_IMMUTABLE_TYPE = 1 << 8


def is_fixed(kind: type) -> bool:
    """Whether a class's attributes cannot change."""
    return bool(kind.__flags__ & _IMMUTABLE_TYPE)


def base_of(kind: type) -> type:
    """The nearest class that C defines. Those of NumPy's that Python defines count too."""
    if kind in PLAIN or is_numpys(kind):
        return kind
    base: type = _native_base(kind)
    return tuple if issubclass(base, tuple) else base


def is_numpys(definition: Any) -> bool:
    """Whether NumPy defines a class or a function."""
    return str(definition.__module__).partition(".")[0] == "numpy"


def is_array(kind: type) -> bool:
    """Whether it is NumPy's array itself."""
    return kind is getattr(sys.modules.get("numpy"), "ndarray", None)


def is_numpy_value(value: Any) -> bool:
    """Whether it is a NumPy number or dtype."""
    numpy = sys.modules.get("numpy")
    kind = type(value)
    return numpy is not None and issubclass(kind, (numpy.number, numpy.bool_, numpy.dtype))


def is_number(kind: type) -> bool:
    """Whether a proxy can stand for an object of this type."""
    return kind is float or kind is int or (kind.__name__ == "float64" and is_fixed(kind))


def is_ours(module: str) -> bool:
    """Whether a module of this name is part of taper."""
    return module.partition(".")[0] == "taper"


def is_library(code: types.CodeType) -> bool:
    """Whether it is part of taper."""
    return code.co_filename.startswith(PACKAGE)
