"""What stands for an object whose class a file names."""

from collections import OrderedDict
from collections.abc import Iterator, Mapping
from typing import Any

_MODULE_PARTS = ("_parameters", "_buffers", "_modules")


def set_attributes(target: object, attributes: Mapping[Any, Any]) -> dict[Any, Any]:
    """Stores attributes from a file without running any setter. Returns those that it may not."""
    refused = {}
    for name, value in attributes.items():
        # NumPy would follow an address in an __array_interface__.
        if isinstance(name, str) and not name.startswith("__array"):
            vars(target)[name] = value
        else:
            refused[name] = value
    return refused


class Record:
    """The data of an object that was saved, without its class. Nothing is imported or called.

    It has the object's attributes and items. `pickled_class` is the name of its class, or of the
    function that would make it, and `pickled_args` are the arguments for that: None if it is the
    class or function itself. `pickled_state` has any state that is not attributes.
    """

    __module__ = "taper.serialization"
    __slots__ = ("__dict__", "_pickled_items", "pickled_args", "pickled_class", "pickled_state")

    def __init__(self, pickled_class: str, pickled_args: tuple[Any, ...] | None = None) -> None:
        self.pickled_class, self.pickled_args = pickled_class, pickled_args
        self.pickled_state: Any = None
        self._pickled_items: Any = None

    def _hold(self, items: dict[Any, Any] | list[Any]) -> None:
        self._pickled_items = items
        if isinstance(items, dict):
            self.__class__ = _MappingRecord

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str) and self._pickled_items is None:
            return vars(self).get("_modules", vars(self))[key]
        return _contents(self)[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(_contents(self))

    def __len__(self) -> int:
        return len(_contents(self))

    def __bool__(self) -> bool:
        return self._pickled_items is None or bool(self._pickled_items)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name in Record.__slots__:
            raise AttributeError(name)
        for items in (*map(vars(self).get, _MODULE_PARTS), self._pickled_items):
            if isinstance(items, dict) and name in items:
                return items[name]
        if name == "state_dict" and "_parameters" in vars(self):
            return lambda: OrderedDict(_weights(self, ""))
        raise AttributeError(
            f"{name!r} is not among the saved attributes of {self.pickled_class}. load gives a "
            "Record of such an object's data, without its class"
        )

    def __repr__(self) -> str:
        names = [name for name in vars(self) if not name.startswith("_")]
        return f"<Record of {self.pickled_class}{' with ' if names else ''}{', '.join(names)}>"


class _MappingRecord(Record, Mapping[Any, Any]):
    __slots__ = ()


# These are not methods, which a saved attribute of the same name would hide.


def _contents(record: Record) -> Any:
    """The items of a container, the layers of a module, or the fields of a named tuple."""
    if record._pickled_items is not None:
        return record._pickled_items
    if isinstance(layers := vars(record).get("_modules"), dict):
        return list(layers.values())
    return record.pickled_args or ()


def _weights(module: Record, prefix: str) -> Iterator[tuple[str, Any]]:
    parameters, buffers, layers = (vars(module).get(part, {}) for part in _MODULE_PARTS)
    unsaved = vars(module).get("_non_persistent_buffers_set", ())
    for name, tensor in (*parameters.items(), *buffers.items()):
        if tensor is not None and name not in unsaved:
            yield prefix + name, tensor if isinstance(tensor, Record) else tensor.detach()
    for name, layer in layers.items():
        if layer is not None:
            yield from _weights(layer, f"{prefix}{name}.")
