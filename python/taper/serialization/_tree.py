"""An object as named tensors and a tree of JSON, and back. docs/files.md lists the nodes.

Objects that can change (tensors, arrays, lists, dicts, sets and records) are numbered from 0 in the
order in which a walk first enters them. A later mention of one is {"same": number}.
"""

import base64
import collections
import math
import re
import sys
from collections.abc import Callable, Iterable
from typing import Any

import taper

from .._C import Tensor, _internal
from .._storage import _state
from .._types import DTYPES
from . import _objects
from ._record import Record, set_attributes
from ._sharing import identity, shared_groups
from ._source import Place
from ._unpickler import integers

MAX_DEPTH = 100

DTYPES_BY_NAME = {dtype._name: dtype for dtype in DTYPES}
# Subclasses come before their bases.
_MAPPINGS: dict[str, Any] = {
    "OrderedDict": collections.OrderedDict,
    "Counter": collections.Counter,
    "dict": dict,
}
_FROZEN: dict[str, Any] = {"Size": taper.Size, "tuple": tuple, "frozenset": frozenset}
_PLAIN_NUMPY_DTYPE = re.compile(r"[<>|](?:[biufcSU]\d{1,9}|[mM]8(?:\[\w{1,12}\])?)", re.ASCII)

_Path = tuple[object, ...]


def is_plain_numpy_dtype(code: str) -> bool:
    """Whether the elements of a dtype such as "<f4" are numbers, text or times."""
    return _PLAIN_NUMPY_DTYPE.fullmatch(code) is not None


def _numpy_dtype(code: str) -> Any:
    import numpy

    if not is_plain_numpy_dtype(code):
        raise ValueError(f"an array must hold numbers, text or times, got the dtype {code!r}")
    return numpy.dtype(code)


def _dtype_named(name: str) -> Any:
    if name in DTYPES_BY_NAME:
        return DTYPES_BY_NAME[name]
    from .._storage_dtypes import _by_name

    return _by_name(name)


_LEAVES: dict[str, Callable[[Any], Any]] = {
    "float": float,
    "bytes": base64.b64decode,
    "bytearray": lambda text: bytearray(base64.b64decode(text)),
    "dtype": _dtype_named,
    "device": taper.device,
    "numpy_dtype": _numpy_dtype,
}


def sparse_from_file(layout: str, parts: Any, shape: Any, is_coalesced: bool) -> Any:
    """A sparse tensor whose indices are checked."""
    if not all(isinstance(part, Tensor) for part in parts):
        raise ValueError("a sparse tensor is not made of tensors")
    for part in parts[:-1]:
        # A view that repeats its elements could make a small file take any time to check.
        span = 1 + sum(
            (n - 1) * abs(step) for n, step in zip(part.shape, part.stride(), strict=True)
        )
        if part.numel() > max(span * 1024, 1 << 20):
            raise ValueError("a sparse tensor's indices are far more than the file stores")
    if layout == "sparse_coo":
        indices, values = parts
        return taper.sparse_coo_tensor(indices, values, integers(shape), is_coalesced=is_coalesced)
    starts, places, values = parts
    make = {"sparse_csr": taper.sparse_csr_tensor, "sparse_csc": taper.sparse_csc_tensor}[layout]
    return make(starts, places, values, integers(shape))  # type: ignore[operator]


def take_apart(obj: object) -> tuple[dict[str, Tensor], Any]:
    """The tensors and the tree for an object."""
    encoder = _Encoder()
    tree = encoder.encode(obj, ())
    return encoder.finish(), tree


def _refuse(path: _Path, what: str, remedy: str) -> TypeError:
    where = "".join(f"[{key!r}]" for key in path)
    return TypeError(f"save: obj{where} is {what}. {remedy}")


class _Encoder:
    def __init__(self) -> None:
        self._tensors: dict[str, Tensor] = {}
        self._names: dict[object, str] = {}
        # For each name, the nodes that mention it.
        self._nodes: dict[str, list[dict[str, Any]]] = collections.defaultdict(list)
        self._array_bytes: dict[str, Tensor] = {}
        # An id is an address, so what has one must stay alive.
        self._seen: dict[int, tuple[int, object]] = {}
        self._kept: list[Record] = []

    def finish(self) -> dict[str, Tensor]:
        """The tensors to store. The nodes of those that become views are changed to say so."""
        for group in list(shared_groups(self._tensors)):
            name = group.name
            if name is None:
                name = self._new_name((group.views[0].name + "#memory",))
                self._tensors[name] = group.base
            for view in group.views:
                del self._tensors[view.name]
                for node in self._nodes[view.name]:
                    node.update(name=name, view=group.layout_of(view))
                    self._nodes[name].append(node)
        for name, tensor in self._tensors.items():
            if tensor.dtype is taper.complex128:
                self._tensors[name] = taper.view_as_real(tensor)
                for node in self._nodes[name]:
                    node["complex"] = True
        return self._tensors | self._array_bytes

    def encode(self, item: Any, path: _Path) -> Any:
        if item is None or type(item) in (bool, int, str):
            return item
        if len(path) > MAX_DEPTH:
            raise ValueError(f"save: the object is nested over {MAX_DEPTH} deep")
        if id(item) in self._seen:
            return {"same": self._seen[id(item)][0]}
        if isinstance(item, Tensor):
            return {"tensor": self._tensor(self._enter(item), path)}
        if isinstance(item, taper.sparse.SparseTensor):
            return {"sparse": self._sparse(item, path)}
        if isinstance(item, Record):
            return {"record": self._record(self._enter(item), path)}
        if isinstance(item, dict):
            return self._mapping(self._enter(item), path)
        if isinstance(item, (list, set, tuple, frozenset)):
            return self._collection(item, path)
        numpy = sys.modules.get("numpy")
        if numpy and isinstance(item, (numpy.ndarray, numpy.generic)):
            return self._numpy(item, path)
        if numpy and isinstance(item, numpy.dtype) and is_plain_numpy_dtype(item.str):
            return {"numpy_dtype": item.str}
        if (record := _objects.as_record(item)) is not None:
            self._enter(item)
            self._kept.append(record)
            return {"record": self._record(record, path)}
        return _encode_leaf(item, path)

    def _enter(self, item: Any) -> Any:
        self._seen[id(item)] = len(self._seen), item
        return item

    def _items(self, items: Iterable[Any], path: _Path) -> list[Any]:
        return [self.encode(item, (*path, index)) for index, item in enumerate(items)]

    def _pairs(self, pairs: Iterable[tuple[Any, Any]], path: _Path) -> list[Any]:
        return [[self.encode(k, (*path, "key")), self.encode(v, (*path, k))] for k, v in pairs]

    def _attributes(self, attributes: dict[str, Any], path: _Path) -> dict[str, Any]:
        return {"attributes": self._pairs(attributes.items(), path)} if attributes else {}

    def _collection(self, item: Any, path: _Path) -> Any:
        if attributes := getattr(item, "__dict__", None):
            what = f"a {type(item).__name__} with the attributes {list(attributes)}"
            raise _refuse(path, what, "A checkpoint would lose those, so put them in a dict")
        for tag, kind in _FROZEN.items():
            if isinstance(item, kind):
                return {tag: self._items(item, path)}
        items = self._items(self._enter(item), path)
        return items if isinstance(item, list) else {"set": items}

    def _mapping(self, item: dict[Any, Any], path: _Path) -> Any:
        # Some subclasses show each item as an attribute too.
        attributes = {
            name: value
            for name, value in getattr(item, "__dict__", {}).items()
            if name not in item or item[name] is not value
        }
        tag = next(tag for tag, kind in _MAPPINGS.items() if isinstance(item, kind))
        tag = "OrderedDict" if attributes and tag == "dict" else tag
        return {tag: self._pairs(item.items(), path), **self._attributes(attributes, path)}

    def _sparse(self, item: Any, path: _Path) -> dict[str, Any]:
        parts = self._items([part for part in item._parts[2:] if part is not None], path)
        node = {"layout": str(item.layout), "shape": item.shape, "parts": parts}
        return node | {"coalesced": item.is_coalesced()}

    def _record(self, item: Record, path: _Path) -> dict[str, Any]:
        parts = item.pickled_args, item.pickled_state, item._pickled_items
        node = {"class": item.pickled_class, "parts": self._items(parts, path)}
        return node | self._attributes(vars(item), path)

    def _numpy(self, item: Any, path: _Path) -> Any:
        import numpy

        masked = sys.modules.get("numpy.ma")
        if masked and isinstance(item, masked.MaskedArray) and item is not masked.masked:
            parts = item.data, item.mask, item.fill_value, item.hardmask
            return {"masked_array": self._items(parts, path)}
        if getattr(item, "__dict__", None) and not isinstance(item, (numpy.memmap, numpy.matrix)):
            what = f"a {type(item).__name__}, which holds more than its elements"
            raise _refuse(path, what, "Use numpy.asarray() to save only those")
        if item.dtype == object:
            items = self._items(numpy.asarray(self._enter(item)).flat, path)
            return {"object_array": {"shape": item.shape, "items": items}}
        if isinstance(item, (str, bytes)):
            return _encode_leaf(item, path)
        if not is_plain_numpy_dtype(item.dtype.str):
            what = f"an array of {item.dtype}, and a checkpoint holds numbers, text and times"
            raise _refuse(path, what, "Save each field by itself")
        # Bytes keep the dtypes that a tensor lacks, such as that of NumPy's random state.
        little, name = item.dtype.newbyteorder("<"), self._new_name(path)
        elements = numpy.ascontiguousarray(item, little).reshape(-1)
        self._array_bytes[name] = taper.from_numpy(elements.view("uint8"))
        node = {"dtype": little.str, "shape": item.shape, "name": name}
        if isinstance(item, numpy.generic):
            return {"numpy_scalar": node}
        self._enter(item)
        return {"ndarray": node}

    def _new_name(self, path: _Path) -> str:
        name = ".".join(map(str, path)).encode(errors="replace").decode() or "tensor"
        while name in self._nodes or name == "__metadata__":
            name += f"#{len(self._nodes)}"
        self._nodes[name] = []
        return name

    def _tensor(self, tensor: Tensor, path: _Path) -> dict[str, Any]:
        if taper.nn.parameter.is_lazy(tensor):
            raise _refuse(path, "a tensor of a lazy layer with no shape yet", "Call the model once")
        plain = _internal._as_subclass(tensor, Tensor, True)
        if (key := identity(plain)) not in self._names:
            self._names[key] = self._new_name(path)
            self._tensors[self._names[key]] = plain
        details = {
            "device": not plain.is_cpu and str(plain.device),
            "parameter": isinstance(tensor, taper.nn.Parameter),
            "requires_grad": tensor.requires_grad,
            "bits_of": tensor.dtype is not plain.dtype and tensor.dtype._name,
        }
        node: dict[str, Any] = {"name": self._names[key]} | {k: v for k, v in details.items() if v}
        self._nodes[node["name"]].append(node)
        attributes, slots = _state(tensor)
        node |= self._attributes({**attributes, **slots}, path)
        return node


def _encode_leaf(item: object, path: _Path) -> Any:
    if isinstance(item, float) and not math.isfinite(item):
        return {"float": str(float(item))}
    if isinstance(item, (int, float, str)):
        return item
    if isinstance(item, complex):
        return {"complex": [_encode_leaf(part, path) for part in (item.real, item.imag)]}
    if isinstance(item, (bytes, bytearray)):
        tag = "bytes" if isinstance(item, bytes) else "bytearray"
        return {tag: base64.b64encode(item).decode()}
    if isinstance(item, taper.dtype):
        return {"dtype": item._name}
    if isinstance(item, taper.device):
        return {"device": str(item)}
    what = (
        f"a {type(item).__name__}, and a checkpoint holds only tensors, arrays, numbers, strings, "
        "and containers, modules and plain objects of them"
    )
    remedy = "Save its state_dict()" if hasattr(item, "state_dict") else "Convert it to those"
    raise _refuse(path, what, remedy)


class Decoder:
    """Makes the object again. A tree that is not sound raises any of Python's usual exceptions."""

    def __init__(self, tensors: dict[str, Tensor], place: Place, version: int) -> None:
        self._stored, self._place, self._version = tensors, place, version
        self._placed: dict[str, Tensor] = {}
        self._parameters: dict[object, Tensor] = {}
        self._seen: list[Any] = []

    def decode(self, node: Any, depth: int = 0) -> Any:
        """The object for a node."""
        if depth > MAX_DEPTH + 1:
            raise ValueError(f"it is nested over {MAX_DEPTH} deep")
        if isinstance(node, list):
            items = self._enter([])
            items.extend(self._items(node, depth))
            return items
        if not isinstance(node, dict):
            return node
        (tag,) = node.keys() - {"attributes"}
        content = node[tag]
        if tag in _MAPPINGS:
            mapping = self._enter(_MAPPINGS[tag]())
            for key, value in self._pairs(content, depth):
                mapping[key] = value
            return self._with_attributes(mapping, node, depth)
        if tag in _FROZEN:
            return _FROZEN[tag](self._items(content, depth))
        if tag in _LEAVES:
            return _LEAVES[tag](content)
        return self._DECODERS[tag](self, content, depth)

    def _enter(self, item: Any) -> Any:
        self._seen.append(item)
        return item

    def _items(self, nodes: Any, depth: int) -> list[Any]:
        return [self.decode(node, depth + 1) for node in nodes]

    def _pairs(self, nodes: Any, depth: int) -> list[list[Any]]:
        return [self._items(pair, depth) for pair in nodes]

    def _with_attributes(self, target: Any, node: dict[str, Any], depth: int) -> Any:
        set_attributes(target, dict(self._pairs(node.get("attributes", ()), depth)))
        return target

    def _set(self, nodes: Any, depth: int) -> Any:
        items = self._enter(set())
        items.update(self._items(nodes, depth))
        return items

    def _record(self, node: dict[str, Any], depth: int) -> Any:
        record = self._enter(Record(str(node["class"])))
        record.pickled_args, record.pickled_state, items = self._items(node["parts"], depth)
        record._hold(items)
        return self._with_attributes(record, node, depth)

    def _tensor(self, node: dict[str, Any], depth: int) -> Any:
        tensor, requires_grad = self._elements(node).detach(), bool(node.get("requires_grad"))
        if "bits_of" in node:
            tensor = tensor.view(_dtype_named(node["bits_of"]))
        elif not node.get("parameter"):
            tensor.requires_grad_(requires_grad)
        elif self._version == 1:
            # It did not note which parameters were one object, so those on one tensor are.
            parameter = taper.nn.Parameter(tensor, requires_grad)
            tensor = self._parameters.setdefault((node["name"], requires_grad), parameter)
        else:
            tensor = taper.nn.Parameter(tensor, requires_grad)
        return self._with_attributes(self._enter(tensor), node, depth)

    def _sparse(self, node: dict[str, Any], depth: int) -> Any:
        parts = self._items(node["parts"], depth)
        return sparse_from_file(node["layout"], parts, node["shape"], node["coalesced"] is True)

    def _elements(self, node: dict[str, Any]) -> Tensor:
        name, device = node["name"], node.get("device", "cpu")
        stored = self._stored[name]
        stored = taper.view_as_complex(stored) if node.get("complex") else stored
        view = node.get("view")
        if view is not None:
            dtype, layout = DTYPES_BY_NAME[view["dtype"]], (view["shape"], view["strides"])
            if dtype is not stored.dtype or min(view["strides"], default=0) < 0:
                # as_strided cannot make this one, and so it shares memory only on the CPU.
                on_cpu = _internal._on_storage(stored, dtype, *layout, view["offset"])
                return self._place(on_cpu, device)
        if name not in self._placed:
            self._placed[name] = self._place(stored, device)
        base = self._placed[name]
        if view is None:
            return base
        return base.as_strided(*layout, base.storage_offset() + view["offset"])

    def _array(self, node: dict[str, Any]) -> Any:
        data = self._stored[node["name"]].numpy()
        return data.view(_numpy_dtype(node["dtype"])).reshape(node["shape"])

    def _object_array(self, node: dict[str, Any], depth: int) -> Any:
        import numpy

        array = self._enter(numpy.empty(len(node["items"]), object).reshape(node["shape"]))
        flat = array.reshape(-1)
        for index, item in enumerate(self._items(node["items"], depth)):
            flat[index] = item
        return array

    def _masked_array(self, nodes: Any, depth: int) -> Any:
        import numpy

        data, mask, fill_value, is_hard = self._items(nodes, depth)
        if not all(isinstance(part, (numpy.ndarray, numpy.generic)) for part in (data, mask)):
            raise ValueError("a masked array is not made of arrays")
        if mask.shape not in ((), data.shape) or isinstance(
            fill_value, (Tensor, list, tuple, dict)
        ):
            raise ValueError("a masked array's mask or fill value does not fit it")
        return numpy.ma.array(data, mask=mask, fill_value=fill_value, hard_mask=is_hard is True)

    _DECODERS: dict[str, Callable[["Decoder", Any, int], Any]] = {
        "same": lambda self, number, depth: self._seen[number],
        "set": _set,
        "record": _record,
        "tensor": _tensor,
        "sparse": _sparse,
        "complex": lambda self, parts, depth: complex(*self._items(parts, depth)),
        "ndarray": lambda self, node, depth: self._enter(self._array(node)),
        "numpy_scalar": lambda self, node, depth: self._array(node)[()],
        "object_array": _object_array,
        "masked_array": _masked_array,
    }
