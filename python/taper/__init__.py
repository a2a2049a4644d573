"""Tensors and automatic differentiation with PyTorch's names and JAX's composable transforms."""

import builtins as _builtins
import importlib as _importlib
import math as _math
import typing as _typing

from . import _C, _paths, _tensor, _types
from . import autograd as autograd
from . import func as func
from . import sparse as sparse
from ._C import SymInt as SymInt
from ._C import Tensor as Tensor
from ._C._functions import *  # noqa: F403
from ._C._functions import standard_gamma as _standard_gamma  # noqa: F401
from ._compile import CompiledFunction as CompiledFunction
from ._compile import compile as compile
from ._control import associative_scan as associative_scan
from ._control import cond as cond
from ._control import scan as scan
from ._control import switch as switch
from ._control import while_loop as while_loop
from ._default_device import get_default_device as get_default_device
from ._default_device import set_default_device as set_default_device
from ._dtype_names import *  # noqa: F403
from ._exchange import asarray as asarray
from ._exchange import from_dlpack as from_dlpack
from ._exchange import frombuffer as frombuffer
from ._numpy import as_tensor as as_tensor
from ._numpy import from_numpy as from_numpy
from ._sparse_tensor import sparse_coo as sparse_coo
from ._sparse_tensor import sparse_csc as sparse_csc
from ._sparse_tensor import sparse_csr as sparse_csr
from ._storage import UntypedStorage as UntypedStorage
from ._tensor import set_printoptions as set_printoptions
from ._types import OutOfMemoryError as OutOfMemoryError
from ._types import Size as Size
from ._types import device as device
from ._types import dtype as dtype
from ._types import layout as layout
from ._types import memory_format as memory_format
from .amp.autocast_mode import autocast as autocast
from .amp.autocast_mode import get_autocast_dtype as get_autocast_dtype
from .amp.autocast_mode import is_autocast_enabled as is_autocast_enabled
from .amp.autocast_mode import set_autocast_dtype as set_autocast_dtype
from .amp.autocast_mode import set_autocast_enabled as set_autocast_enabled
from .autograd.grad_mode import *  # noqa: F403
from .func import vmap as vmap
from .random import Generator as Generator
from .random import default_generator as default_generator
from .random import get_rng_state as get_rng_state
from .random import initial_seed as initial_seed
from .random import manual_seed as manual_seed
from .random import seed as seed
from .random import set_rng_state as set_rng_state
from .sparse import sparse_coo_tensor as sparse_coo_tensor
from .sparse import sparse_csc_tensor as sparse_csc_tensor
from .sparse import sparse_csr_tensor as sparse_csr_tensor

__version__ = "0.1.0"

e, pi, inf, nan, newaxis = _math.e, _math.pi, _math.inf, _math.nan, None

bool, uint8, int8 = _types.bool_, _types.uint8, _types.int8
short = int16 = _types.int16
int = int32 = _types.int32
long = int64 = _types.int64
half = float16 = _types.float16
bfloat16 = _types.bfloat16
float = float32 = _types.float32
double = float64 = _types.float64
cfloat = complex64 = _types.complex64
cdouble = complex128 = _types.complex128

strided = _tensor.strided
contiguous_format = memory_format("contiguous_format")
preserve_format = memory_format("preserve_format")
channels_last = memory_format("channels_last")
channels_last_3d = memory_format("channels_last_3d")

# Public names that are imported at first use, and the modules that hold them.
_LAZY_NAMES: dict[str, str] = {
    "GradScaler": ".amp",
    "to_dlpack": "._exchange",
    "get_num_interop_threads": "._settings",
    "set_num_interop_threads": "._settings",
    "set_flush_denormal": "._settings",
    "are_deterministic_algorithms_enabled": "._settings",
    "is_deterministic_algorithms_warn_only_enabled": "._settings",
    "get_float32_matmul_precision": "._settings",
    "set_float32_matmul_precision": "._settings",
    "use_deterministic_algorithms": "._settings",
    "CrossRefFakeMode": "._modes",
    "DispatchMode": "._modes",
    "FakeTensorMode": "._modes",
    "Dim": "._capture",
    "Graph": "._capture",
    "capture": "._capture",
    **dict.fromkeys(("uint16", "uint32", "uint64"), "._storage_dtypes"),
    **dict.fromkeys(("float8_e4m3fn", "float8_e4m3fnuz"), "._storage_dtypes"),
    **dict.fromkeys(("float8_e5m2", "float8_e5m2fnuz"), "._storage_dtypes"),
    "load": ".serialization",
    "save": ".serialization",
}


spmm = sparse.mm
is_nonzero, is_signed = Tensor.is_nonzero, Tensor.is_signed
is_same_size, get_device = Tensor.is_same_size, Tensor.get_device


def is_tensor(obj: object) -> _builtins.bool:
    """Whether an object is a tensor, dense or sparse."""
    return isinstance(obj, (Tensor, sparse.SparseTensor))


def broadcast_shapes(*shapes: _builtins.int | _typing.Sequence[_builtins.int]) -> Size:
    """The shape that all of these broadcast to."""
    return _typing.cast(Size, _C._internal._broadcast_shapes(shapes))


def __getattr__(name: str) -> _typing.Any:
    if name in _LAZY_NAMES:
        value = getattr(_importlib.import_module(_LAZY_NAMES[name], __package__), name)
    elif name.startswith("_foreach_") and hasattr(Tensor, name.removeprefix("_foreach_")):
        from ._foreach import for_each

        value = for_each(name.removeprefix("_foreach_"))
    else:
        return _paths.submodule_importer(__package__)(name)
    return globals().setdefault(name, value)


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY_NAMES})
