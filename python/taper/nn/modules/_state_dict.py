"""A module's state as a flat dict of tensors."""

from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ..._C import Tensor
from ..._sparse_tensor import is_sparse
from ...autograd.grad_mode import no_grad
from ...utils.hooks import RemovableHandle
from ..parameter import Parameter, is_lazy
from ._hooks import Hook, HookTable, add_hook, hooks_of
from ._members import ModuleTree

_EXTRA_STATE = "_extra_state"


class IncompatibleKeys(NamedTuple):
    """What `load_state_dict` did not find, and what it had no place for."""

    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not self.missing_keys and not self.unexpected_keys:
            return "<All keys matched successfully>"
        return f"IncompatibleKeys(missing_keys={self[0]}, unexpected_keys={self[1]})"


class ModuleState(ModuleTree):
    """The part of Module that saves and loads."""

    # Saved in a state dict's `_metadata`, so that `_load_from_state_dict` can tell older forms.
    _version = 1
    _state_dict_pre_hooks, _state_dict_hooks = HookTable(), HookTable()
    _load_state_dict_pre_hooks, _load_state_dict_post_hooks = HookTable(), HookTable()
    _load_state_dict_pre_hooks_with_module = HookTable()

    def _register_state_dict_hook(self, hook: Hook) -> RemovableHandle:
        return add_hook(self._state_dict_hooks, hook)

    def _register_load_state_dict_pre_hook(
        self, hook: Hook, with_module: bool = False
    ) -> RemovableHandle:
        flags = [self._load_state_dict_pre_hooks_with_module] if with_module else []
        return add_hook(self._load_state_dict_pre_hooks, hook, flags=flags)

    def register_state_dict_pre_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Calls `hook(module, prefix, keep_vars)` before `state_dict` reads this module."""
        return add_hook(self._state_dict_pre_hooks, hook)

    def register_state_dict_post_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Calls `hook(module, state_dict, prefix, local_metadata)`, which may change the dict."""
        return self._register_state_dict_hook(hook)

    def register_load_state_dict_pre_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Calls `hook(module, ...)` with the arguments of `_load_from_state_dict`, before it."""
        return self._register_load_state_dict_pre_hook(hook, with_module=True)

    def register_load_state_dict_post_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Calls `hook(module, incompatible_keys)`, which may change the two lists."""
        return add_hook(self._load_state_dict_post_hooks, hook)

    def get_extra_state(self) -> Any:
        """Override it, with `set_extra_state`, to save more than tensors."""
        raise RuntimeError(f"{type(self).__name__}: does not define get_extra_state()")

    def set_extra_state(self, state: Any) -> None:
        """Takes what `get_extra_state` gave."""
        raise RuntimeError(f"{type(self).__name__}: does not define set_extra_state()")

    def _own_state(self) -> dict[str, Tensor]:
        tensors = (*self._parameters.items(), *self._buffers.items())
        transient = self._non_persistent_buffers_set
        return {name: x for name, x in tensors if x is not None and name not in transient}

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        for name, tensor in self._own_state().items():
            destination[prefix + name] = tensor if keep_vars or is_lazy(tensor) else tensor.detach()
        if type(self).get_extra_state is not ModuleState.get_extra_state:
            destination[prefix + _EXTRA_STATE] = self.get_extra_state()

    def state_dict(
        self, destination: Any = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Any]:
        """The parameters and persistent buffers by path. They share the module's memory."""
        if destination is None:
            destination = OrderedDict()
            destination._metadata = OrderedDict()
        metadata = {"version": self._version}
        if hasattr(destination, "_metadata"):
            destination._metadata[prefix[:-1]] = metadata
        for _, hook in hooks_of(self, "_state_dict_pre_hooks"):
            hook(self, prefix, keep_vars)
        self._save_to_state_dict(destination, prefix, keep_vars)
        for name, child in self._modules.items():
            if child is not None:
                path = f"{prefix}{name}."
                child.state_dict(destination=destination, prefix=path, keep_vars=keep_vars)
        for _, hook in hooks_of(self, "_state_dict_hooks"):
            changed = hook(self, destination, prefix, metadata)
            destination = destination if changed is None else changed
        return destination  # type: ignore[no-any-return]

    def _load_tensor(self, key: str, target: Tensor, source: Any, assign: bool) -> str | None:
        """Returns what is wrong with the source, if anything."""
        name = key.rpartition(".")[2]
        if not isinstance(source, kind := type(target) if is_sparse(target) else Tensor):
            return f"{key} needs a {kind.__name__}, got {type(source).__name__}"
        if is_lazy(source):
            return None if is_lazy(target) else f"the given {key} has no shape yet"
        if target.ndim == 0 and source.shape == (1,):
            source = source[0]
        if source.shape != target.shape:
            return (
                f"size mismatch for {key}: got {list(source.shape)}, and needs {list(target.shape)}"
            )
        if not assign and (source.is_meta != target.is_meta):
            return f"{key} is a meta tensor on one side, and cannot be copied. Pass assign=True"
        if not assign:
            with no_grad():
                target.copy_(source)
        elif name not in self._parameters:
            setattr(self, name, source)
        else:
            source = source if isinstance(source, Parameter) else Parameter(source, False)
            setattr(self, name, source.requires_grad_(target.requires_grad))
        return None

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Loads this module's own tensors. A subclass may override it to accept older forms."""
        reports = missing_keys, unexpected_keys, error_msgs
        for number, hook in hooks_of(self, "_load_state_dict_pre_hooks"):
            owner = [self] if number in self._load_state_dict_pre_hooks_with_module else []
            hook(*owner, state_dict, prefix, local_metadata, strict, *reports)
        own: dict[str, Any] = self._own_state()
        if type(self).set_extra_state is not ModuleState.set_extra_state:
            own[_EXTRA_STATE] = None
        assign = local_metadata.get("assign_to_params_buffers", False)
        for name, target in own.items():
            key = prefix + name
            if key not in state_dict:
                missing_keys += [key] if strict else []
            elif target is None:
                self.set_extra_state(state_dict[key])
            elif fault := self._load_tensor(key, target, state_dict[key], assign):
                error_msgs.append(fault)
        for key in state_dict if strict else ():
            name, dot, _ = key[len(prefix) :].partition(".")
            if key.startswith(prefix) and not (
                self._modules.get(name) is not None if dot else name in own
            ):
                unexpected_keys.append(key)

    def _load_tree(
        self, state: dict[str, Any], prefix: str, metadata_at: Any, keys: Any, errors: list[str]
    ) -> None:
        metadata = metadata_at(prefix[:-1])
        self._load_from_state_dict(state, prefix, metadata, True, keys[0], keys[1], errors)
        parts: dict[str, dict[str, Any]] = {}
        for key, value in state.items():
            name, dot, _ = key[len(prefix) :].partition(".")
            parts.setdefault(name + dot, {})[key] = value
        for name, child in self._modules.items():
            if child is not None:
                child._load_tree(
                    parts.get(name + ".", {}), f"{prefix}{name}.", metadata_at, keys, errors
                )
        for _, hook in hooks_of(self, "_load_state_dict_post_hooks"):
            hook(self, keys)

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        """Copies the tensors in, or with `assign` adopts them. If `strict`, the keys must match."""
        if not isinstance(state_dict, Mapping) or not all(isinstance(k, str) for k in state_dict):
            kind = type(state_dict).__name__
            raise TypeError(f"load_state_dict: needs a dict with string keys, got a {kind}")
        keys = IncompatibleKeys([], [])
        errors: list[str] = []
        saved = getattr(state_dict, "_metadata", None) or {}

        def metadata_at(path: str) -> dict[str, Any]:
            return {**saved.get(path, {}), "assign_to_params_buffers": assign}

        self._load_tree(dict(state_dict), "", metadata_at, keys, errors)
        for kind, found in zip(("Unexpected", "Missing"), keys[::-1]) if strict else ():
            if found:
                errors.insert(
                    0, f"{kind} key(s) in state_dict: " + ", ".join(f'"{k}"' for k in found)
                )
        if errors:
            title = f"load_state_dict: the state does not fit {type(self).__name__}"
            raise RuntimeError("\n  ".join([title, *errors]))
        return keys
