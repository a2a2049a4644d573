"""Modules that hold other modules or parameters."""

from __future__ import annotations

import itertools
import operator
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

from ..._C import Tensor
from ..parameter import Parameter
from .module import Module

__all__ = ["ModuleDict", "ModuleList", "ParameterDict", "ParameterList", "Sequential"]

L = TypeVar("L", bound="_List")


class _Container(Module):
    """A module whose items are its children, unless a subclass says otherwise."""

    def _members(self) -> dict[str, Any]:
        return self._modules

    def _put(self, name: str, item: Any) -> None:
        self.add_module(name, item)

    def __len__(self) -> int:
        return len(self._members())


class _List(_Container):
    """Members named "0", "1", ..., as a list."""

    def _like(self, items: list[tuple[str, Any]]) -> Any:
        return type(self)([item for _, item in items])  # type: ignore[call-arg]

    def _renumber(self, items: list[Any]) -> None:
        self._members().clear()
        _List.extend(self, items)

    def _name_at(self, index: int) -> str:
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(
                f"{self._get_name()}: index {index} is out of range for {len(self)} items"
            )
        return list(self._members())[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._members().values())

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return self._like(list(self._members().items())[index])
        return self._members()[self._name_at(index)]

    def __setitem__(self, index: int, item: Any) -> None:
        self._put(self._name_at(index), item)

    def __delitem__(self, index: int | slice) -> None:
        self.pop(index)

    def append(self: L, item: Any) -> L:
        """Adds an item at the end."""
        free = (str(i) for i in itertools.count(len(self)) if str(i) not in self._members())
        self._put(next(free), item)
        return self

    def extend(self: L, items: Iterable[Any]) -> L:
        """Adds items at the end."""
        if isinstance(items, Tensor) or not isinstance(items, Iterable):
            raise TypeError(f"{self._get_name()}: needs an iterable, got {type(items).__name__}")
        for item in list(items):
            _List.append(self, item)
        return self

    def insert(self: L, index: int, item: Any) -> L:
        """Adds an item before a position. All are then numbered again."""
        items = list(_List.append(self, item))
        items.insert(index, items.pop())
        self._renumber(items)
        return self

    def pop(self, key: int | slice = -1) -> Any:
        """Removes and returns an item or a slice. The rest are then numbered again."""
        removed, items = self[key], list(self)
        del items[key]
        self._renumber(items)
        return removed

    def __iadd__(self: L, items: Iterable[Any]) -> L:
        return self.extend(items)

    def __add__(self: L, items: Iterable[Any]) -> L:
        return self._like([]).extend(self).extend(items)  # type: ignore[no-any-return]


class Sequential(_List):
    """Calls its modules in turn. Give them as arguments, or with names in an OrderedDict."""

    def __init__(self, *args: Any) -> None:
        super().__init__()
        named = len(args) == 1 and isinstance(args[0], Mapping)
        for name, module in args[0].items() if named else enumerate(args):
            self.add_module(str(name), module)

    def _like(self, items: list[tuple[str, Any]]) -> Any:
        return Sequential(OrderedDict(items))

    def __mul__(self, count: int) -> Sequential:
        if operator.index(count) < 1:
            raise ValueError(f"Sequential: needs to be repeated at least once, got {count}")
        return Sequential(*list(self) * count)

    __rmul__ = __mul__

    def forward(self, input: Any) -> Any:
        for module in self._modules.values():
            input = module(input)
        return input


class ModuleList(_List):
    """A list of modules."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        if modules is not None:
            _List.extend(self, modules)

    def _like(self, items: list[tuple[str, Any]]) -> Any:
        return ModuleList(item for _, item in items)

    def _child_lines(self) -> list[str]:
        lines, start = [], 0
        for text, run in itertools.groupby(map(repr, self)):
            count = len(list(run))
            place = f"({start}):" if count == 1 else f"({start}-{start + count - 1}): {count} x"
            lines.append(f"{place} {text}")
            start += count
        return lines


class _Parameters(_Container):
    """What the two containers of parameters share. A plain tensor becomes a Parameter."""

    def _members(self) -> dict[str, Any]:
        return self._parameters

    def _put(self, name: str, item: Any) -> None:
        is_plain = isinstance(item, Tensor) and not isinstance(item, Parameter)
        self.register_parameter(name, Parameter(item) if is_plain else item)

    def _child_lines(self) -> list[str]:
        return [
            f"({name}): Parameter containing: [{x.dtype} of size {'x'.join(map(str, x.shape))}]"
            for name, x in self._parameters.items()
            if x is not None
        ]


class ParameterList(_Parameters, _List):
    """A list of parameters."""

    def __init__(self, values: Iterable[Tensor] | None = None) -> None:
        super().__init__()
        if values is not None:
            _List.extend(self, values)

    def _like(self, items: list[tuple[str, Any]]) -> Any:
        # Under functional_call the items are plain tensors, which must keep their history.
        part = ParameterList()
        part._parameters.update((str(i), item) for i, (_, item) in enumerate(items))
        return part


class _Dict(_Container):
    """Members by name, as a dict."""

    def __getitem__(self, key: str) -> Any:
        return self._members()[key]

    def __setitem__(self, key: str, item: Any) -> None:
        self._put(key, item)

    def __delitem__(self, key: str) -> None:
        del self._members()[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._members())

    def __reversed__(self) -> Iterator[str]:
        return reversed(self._members())

    def __contains__(self, key: str) -> bool:
        return key in self._members()

    def keys(self) -> Iterable[str]:
        """The names."""
        return self._members().keys()

    def values(self) -> Iterable[Any]:
        """The items."""
        return self._members().values()

    def items(self) -> Iterable[tuple[str, Any]]:
        """The names and items."""
        return self._members().items()

    def get(self, key: str, default: Any = None) -> Any:
        """An item, or the default."""
        return self._members().get(key, default)

    def setdefault(self, key: str, default: Any = None) -> Any:
        """An item, which is first set to the default if it is missing."""
        if key not in self:
            self[key] = default
        return self[key]

    def pop(self, key: str) -> Any:
        """Removes and returns an item."""
        return self._members().pop(key)

    def popitem(self) -> tuple[str, Any]:
        """Removes and returns the last name and item."""
        return self._members().popitem()

    def clear(self) -> None:
        """Removes all items."""
        self._members().clear()

    def update(self, items: Any) -> None:
        """Adds the items of a mapping, or of an iterable of pairs."""
        for key, item in items.items() if hasattr(items, "items") else items:
            self[key] = item


class ModuleDict(_Dict):
    """A dict of modules."""

    def __init__(self, modules: Any = None) -> None:
        super().__init__()
        if modules is not None:
            self.update(modules)


class ParameterDict(_Parameters, _Dict):
    """A dict of parameters. The keys of a plain dict are added in sorted order."""

    def __init__(self, parameters: Any = None) -> None:
        super().__init__()
        if parameters is not None:
            self.update(parameters)

    def update(self, items: Any) -> None:
        """Adds the items of a mapping, or of an iterable of pairs."""
        is_unordered = isinstance(items, Mapping) and not isinstance(items, OrderedDict)
        super().update(sorted(items.items(), key=lambda pair: pair[0]) if is_unordered else items)

    def copy(self) -> ParameterDict:
        """Another dict of the same parameters."""
        return ParameterDict(self)

    def __ior__(self, other: Any) -> ParameterDict:
        self.update(other)
        return self

    def __or__(self, other: Any) -> ParameterDict:
        return self.copy().__ior__(other)
