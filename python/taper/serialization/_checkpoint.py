"""A checkpoint is a safetensors file, whose metadata has the nesting around the tensors as JSON."""

import base64
import collections
import json
import math
import sys
from collections.abc import Callable
from typing import Any

import taper

from .._C import Tensor
from .._types import DTYPES
from ..safetensors import _identity

VERSION = 1
MAX_DEPTH = 100
VERSION_KEY, TREE_KEY = "taper.version", "taper.tree"

Place = Callable[[Tensor, str], Tensor]

DTYPES_BY_NAME = {dtype._name: dtype for dtype in DTYPES}
# Subclasses come before their bases.
_MAPPINGS = {"OrderedDict": collections.OrderedDict, "Counter": collections.Counter, "dict": dict}
_COLLECTIONS = {"Size": taper.Size, "tuple": tuple, "set": set, "frozenset": frozenset}


def take_apart(obj: object) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The tensors and the metadata of the file for an object."""
    encoder = _Encoder()
    tree = json.dumps(encoder.encode(obj, ()), separators=(",", ":"), allow_nan=False)
    return encoder.tensors, {VERSION_KEY: str(VERSION), TREE_KEY: tree}


def put_together(
    tensors: dict[str, Tensor], metadata: dict[str, str], name: str, place: Place
) -> Any:
    """The object that a file stands for. A plain safetensors file stands for a dict."""
    version = metadata.get(VERSION_KEY)
    if version is None and TREE_KEY not in metadata:
        return {key: place(tensor, "cpu") for key, tensor in tensors.items()}
    if version != str(VERSION):
        raise RuntimeError(
            f"load: {name} has format version {version}, and this taper reads {VERSION}"
        )
    try:
        return _Decoder(tensors, place).decode(json.loads(metadata[TREE_KEY]), 0)
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        ArithmeticError,
        RecursionError,
    ) as error:
        raise RuntimeError(
            f"load: {name} has a damaged description of its contents: {error!r}"
        ) from error


class _Encoder:
    def __init__(self) -> None:
        self.tensors: dict[str, Tensor] = {}
        self._names: dict[object, str] = {}
        # An identity is an address, so what has one must stay alive.
        self._seen: list[Tensor] = []

    def encode(self, item: Any, path: tuple[object, ...]) -> Any:
        if len(path) > MAX_DEPTH:
            raise ValueError(f"save: a container holds itself, or is nested over {MAX_DEPTH} deep")
        if isinstance(item, Tensor):
            return {"tensor": self._tensor(item, path)}
        numpy = sys.modules.get("numpy")
        if (
            numpy
            and isinstance(item, (numpy.ndarray, numpy.generic))
            and item.dtype.kind in "biufc"
        ):
            kind = "ndarray" if isinstance(item, numpy.ndarray) else "numpy_scalar"
            # Bytes keep the dtypes that a tensor lacks, such as that of NumPy's random state.
            little = item.dtype.newbyteorder("<")
            data = taper.tensor(numpy.frombuffer(numpy.asarray(item, little).tobytes(), "uint8"))
            return {kind: {"dtype": little.str, "shape": item.shape, **self._tensor(data, path)}}
        if isinstance(item, list):
            return self._items(item, path)
        for tag, mapping in _MAPPINGS.items():
            if isinstance(item, mapping):
                return {tag: [self._pair(key, value, path) for key, value in item.items()]}
        for tag, collection in _COLLECTIONS.items():
            if isinstance(item, collection):
                return {tag: self._items(item, path)}
        return _encode_leaf(item, path)

    def _items(self, items: Any, path: tuple[object, ...]) -> list[Any]:
        return [self.encode(item, (*path, index)) for index, item in enumerate(items)]

    def _pair(self, key: object, value: object, path: tuple[object, ...]) -> list[Any]:
        return [self.encode(key, (*path, "key")), self.encode(value, (*path, key))]

    def _tensor(self, tensor: Tensor, path: tuple[object, ...]) -> dict[str, Any]:
        is_pairs = tensor.dtype is taper.complex128
        identity = _identity(tensor)
        if identity not in self._names:
            name = ".".join(map(str, path)).encode(errors="replace").decode() or "tensor"
            while name in self.tensors or name == "__metadata__":
                name += f"#{len(self.tensors)}"
            self._names[identity] = name
            self._seen.append(tensor)
            self.tensors[name] = taper.view_as_real(tensor.detach()) if is_pairs else tensor
        details = {
            "complex": is_pairs,
            "device": not tensor.is_cpu and str(tensor.device),
            "parameter": isinstance(tensor, taper.nn.Parameter),
            "requires_grad": tensor.requires_grad,
        }
        return {"name": self._names[identity]} | {k: v for k, v in details.items() if v}


def _encode_leaf(item: object, path: tuple[object, ...]) -> Any:
    if isinstance(item, float) and not math.isfinite(item):
        return {"float": str(float(item))}
    if item is None or isinstance(item, (bool, int, float, str)):
        return item
    if isinstance(item, complex):
        return {"complex": [_encode_leaf(part, path) for part in (item.real, item.imag)]}
    if isinstance(item, (bytes, bytearray)):
        return {"bytes": base64.b64encode(item).decode()}
    if isinstance(item, taper.dtype):
        return {"dtype": item._name}
    if isinstance(item, taper.device):
        return {"device": str(item)}
    where = "".join(f"[{key!r}]" for key in path)
    remedy = "Save its state_dict()" if hasattr(item, "state_dict") else "Convert it to those"
    raise TypeError(
        f"save: obj{where} is a {type(item).__name__}, and a checkpoint holds only tensors, "
        f"arrays, numbers, strings and containers of them. {remedy}"
    )


class _Decoder:
    def __init__(self, tensors: dict[str, Tensor], place: Place) -> None:
        self._stored, self._place = tensors, place
        self._placed: dict[str, Tensor] = {}

    def decode(self, node: Any, depth: int) -> Any:
        if depth > MAX_DEPTH + 1:
            raise ValueError(f"it is nested over {MAX_DEPTH} deep")
        if isinstance(node, list):
            return [self.decode(item, depth + 1) for item in node]
        if not isinstance(node, dict):
            return node
        ((tag, content),) = node.items()
        if tag in _MAPPINGS:
            pairs = (self.decode(pair, depth) for pair in content)
            return _MAPPINGS[tag](dict(pairs))
        if tag in _COLLECTIONS:
            return _COLLECTIONS[tag](self.decode(content, depth))
        if tag == "tensor":
            return self._tensor(content)
        if tag in ("ndarray", "numpy_scalar"):
            array = self._array(content)
            return array if tag == "ndarray" else array[()]
        if tag == "complex":
            return complex(*self.decode(content, depth))
        return _LEAVES[tag](content)

    def _tensor(self, details: dict[str, Any]) -> Tensor:
        name = details["name"]
        if name not in self._placed:
            stored = self._stored[name]
            tensor = taper.view_as_complex(stored) if details.get("complex") else stored
            self._placed[name] = self._place(tensor, details.get("device", "cpu"))
        tensor, requires_grad = self._placed[name].detach(), bool(details.get("requires_grad"))
        if details.get("parameter"):
            return taper.nn.Parameter(tensor, requires_grad)
        return tensor.requires_grad_(requires_grad)

    def _array(self, details: dict[str, Any]) -> Any:
        data = self._stored[details["name"]].numpy()
        return data.view(numpy_dtype(details["dtype"])).reshape(details["shape"])


_LEAVES: dict[str, Callable[[Any], Any]] = {
    "float": float,
    "bytes": base64.b64decode,
    "dtype": DTYPES_BY_NAME.__getitem__,
    "device": taper.device,
}


def numpy_dtype(code: str) -> Any:
    """The dtype with a code such as "<f4". Any but a plain number's raises ValueError."""
    import numpy

    if not (len(code) <= 4 and code[0] in "<>|" and code[1] in "biufc" and code[2:].isdecimal()):
        raise ValueError(f"a NumPy array must hold numbers, got the dtype {code[:20]!r}")
    return numpy.dtype(code)
