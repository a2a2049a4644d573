"""A module's members: parameters, buffers and children, by name."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from ..._C import Tensor, _internal
from ..._sparse_tensor import is_sparse
from ..._substitutes import group_property
from ..parameter import Buffer, Parameter

# The class itself is built on this file.
Module = Any

_GROUPS = ("_parameters", "_buffers", "_modules")


class ModuleTree:
    """The part of Module that registers, finds and walks members."""

    _parameters: dict[str, Any] = group_property("_parameters")
    _buffers: dict[str, Any] = group_property("_buffers")
    _modules: dict[str, Any]
    _non_persistent_buffers_set: set[str]
    # An instance that is given one of these attributes must do more than `forward` when called.
    _intercepting_names: frozenset[str]

    def __init__(self) -> None:
        vars(self).update(_parameters={}, _buffers={}, _modules={})
        vars(self)["_non_persistent_buffers_set"] = set()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        lookup: tuple[Any, Any] = cls.__getattribute__, cls.__getattr__
        if lookup == (object.__getattribute__, ModuleTree.__getattr__):
            _internal._find_members_directly(cls)

    def __getattr__(self, name: str) -> Any:
        if "_modules" in vars(self) and name not in _GROUPS:
            for group in (self._parameters, self._buffers, self._modules):
                if name in group:
                    return group[name]
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def _group_of(self, name: str) -> dict[str, Any] | None:
        attributes = vars(self)
        groups = (getattr(self, key) for key in _GROUPS if key in attributes)
        return next((group for group in groups if name in group), None)

    def __setattr__(self, name: str, value: Any) -> None:
        attributes, group = vars(self), self._group_of(name)
        register: Callable[[str, Any], None]
        if isinstance(value, Parameter) or (group and group is self._parameters):
            register, home = self.register_parameter, "_parameters"
        elif isinstance(value, ModuleTree) or (group and group is self._modules):
            register, home = self._assign_module, "_modules"
        elif group:
            persistent = name not in self._non_persistent_buffers_set
            return self.register_buffer(name, value, getattr(value, "persistent", persistent))
        elif isinstance(value, Buffer):
            attributes.pop(name, None)
            buffer: Any = value
            return self.register_buffer(name, buffer, buffer.persistent)
        else:
            if name in self._intercepting_names:
                attributes["_is_intercepted"] = [True]
            return object.__setattr__(self, name, value)
        if isinstance(getattr(type(self), name, None), property) and home == "_parameters":
            return object.__setattr__(self, name, value)
        attributes.pop(name, None)
        if group and group is not getattr(self, home):
            delattr(self, name)
        register(name, value)

    def __delattr__(self, name: str) -> None:
        group = self._group_of(name)
        if group is None:
            return object.__delattr__(self, name)
        del group[name]
        self._non_persistent_buffers_set.discard(name)

    def __dir__(self) -> list[str]:
        members = (name for key in _GROUPS for name in vars(self).get(key, ()))
        return sorted(name for name in {*super().__dir__(), *members} if not name[0].isdigit())

    def _assign_module(self, name: str, module: Module | None) -> None:
        # A `__getattr__` that delegates may need this very child, so it is not asked.
        self._register_member("_modules", ModuleTree, name, module, may_hide=True)

    def _register_member(
        self, home: str, kind: type, name: str, value: Any, may_hide: bool = False
    ) -> None:
        owner, group = type(self).__name__, getattr(self, home) if home in vars(self) else None
        what = "Module" if kind is ModuleTree else kind.__name__
        if group is None:
            raise AttributeError(f"{owner}: cannot assign a {what} before Module.__init__() call")
        if not isinstance(name, str):
            raise TypeError(f"{owner}: needs a string as a member's name, got {name!r}")
        if not name or "." in name:
            raise KeyError(f"{owner}: a member's name cannot be empty or hold a dot, got {name!r}")
        if name not in group and not may_hide and hasattr(self, name):
            raise KeyError(f"{owner}: attribute {name!r} already exists")
        if value is not None and not isinstance(value, kind):
            raise TypeError(f"{owner}: {name!r} needs a {what} or None, got {type(value).__name__}")
        group[name] = value

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Adds a parameter, or with None a place for one."""
        if isinstance(param, Parameter) and not param.is_leaf:
            raise ValueError(f"{type(self).__name__}: the parameter {name!r} must be a leaf")
        self._register_member("_parameters", Parameter, name, param)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Adds a tensor that is state and is not trained. If persistent, `state_dict` has it."""
        self._register_member(
            "_buffers", type(tensor) if is_sparse(tensor) else Tensor, name, tensor
        )
        transient = self._non_persistent_buffers_set
        (transient.discard if persistent else transient.add)(name)

    def add_module(self, name: str, module: Module | None) -> None:
        """Adds a child."""
        self._register_member("_modules", ModuleTree, name, module)

    register_module = add_module

    def get_submodule(self, target: str) -> Module:
        """The module at a dotted path. The empty path is this one."""
        module: Any = self
        for name in target.split(".") if target else ():
            module = getattr(module, name)
            if not isinstance(module, ModuleTree):
                raise AttributeError(f"get_submodule: {name!r} in {target!r} is not a Module")
        return module  # type: ignore[no-any-return]

    def set_submodule(self, target: str, module: Module, strict: bool = False) -> None:
        """Puts a module at a dotted path. With `strict`, one must be there already."""
        if not target or not isinstance(module, ModuleTree):
            raise ValueError(
                f"set_submodule: needs a path and a Module, got {target!r}, {module!r}"
            )
        path, _, name = target.rpartition(".")
        parent = self.get_submodule(path)
        if strict or hasattr(parent, name):
            parent.get_submodule(name)
        setattr(parent, name, module)

    def get_parameter(self, target: str) -> Parameter:
        """The parameter at a dotted path."""
        path, _, name = target.rpartition(".")
        found = getattr(self.get_submodule(path), name)
        if not isinstance(found, Parameter):
            raise AttributeError(f"get_parameter: {target!r} is not a Parameter")
        return found

    def get_buffer(self, target: str) -> Tensor:
        """The buffer at a dotted path."""
        path, _, name = target.rpartition(".")
        buffers = self.get_submodule(path)._buffers
        if name not in buffers:
            raise AttributeError(f"get_buffer: {target!r} is not a buffer")
        return buffers[name]  # type: ignore[no-any-return]

    def named_modules(
        self, memo: set[Any] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """This module and all beneath it, parents first, with their paths."""
        memo = set() if memo is None else memo
        if self in memo:
            return
        if remove_duplicate:
            memo.add(self)
        yield prefix, self  # type: ignore[misc]
        for name, child in self._modules.items():
            if child is not None:
                path = f"{prefix}.{name}" if prefix else name
                yield from child.named_modules(memo, path, remove_duplicate)

    def modules(self, remove_duplicate: bool = True) -> Iterator[Module]:
        """This module and all beneath it, parents first."""
        named = self.named_modules() if remove_duplicate else self.named_modules(None, "", False)
        return (module for _, module in named)

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """The modules directly beneath this one, each once, with their names."""
        seen = set()
        for name, child in self._modules.items():
            if child is not None and id(child) not in seen:
                seen.add(id(child))
                yield name, child

    def children(self) -> Iterator[Module]:
        """The modules directly beneath this one, each once."""
        return (child for _, child in self.named_children())

    def _named_tensors(
        self, group: Callable[[Any], Any], prefix: str, recurse: bool, remove_duplicate: bool
    ) -> Iterator[tuple[str, Any]]:
        seen = set()
        modules = self.named_modules(prefix=prefix, remove_duplicate=remove_duplicate)
        for path, module in modules if recurse else [(prefix, self)]:
            for name, tensor in group(module).items():
                if tensor is not None and id(tensor) not in seen:
                    if remove_duplicate:
                        seen.add(id(tensor))
                    yield f"{path}.{name}" if path else name, tensor

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """The parameters with their paths. A tied one comes once, unless asked otherwise."""
        return self._named_tensors(lambda m: m._parameters, prefix, recurse, remove_duplicate)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """The parameters, each once."""
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """The buffers with their paths."""
        return self._named_tensors(lambda m: m._buffers, prefix, recurse, remove_duplicate)

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """The buffers, each once."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))
