"""Modules as functions of their parameters."""

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .._C import Tensor, _functions
from .._substitutes import Group, by_thread

# A plain attribute is swapped in the module itself, so calls that give one take turns.
_swapping = threading.RLock()

# A parameter or buffer: the module's own dict, that dict as this thread sees it, and the key.
_Place = tuple[Group, Group, str]


def _merged(given: Any) -> dict[str, Any]:
    parts = [given] if isinstance(given, Mapping) else given
    if not isinstance(parts, Sequence) or not all(isinstance(part, Mapping) for part in parts):
        raise ValueError(f"functional_call: needs a dict or several, got {type(given).__name__}")
    merged = {name: tensor for part in parts for name, tensor in part.items()}
    if len(merged) < sum(map(len, parts)):
        repeated = [name for name in merged if sum(name in part for part in parts) > 1]
        raise ValueError(f"functional_call: {repeated} appeared in several of the dicts")
    for name, tensor in merged.items():
        if tensor is not None and not isinstance(tensor, Tensor):
            raise TypeError(f"functional_call: {name} needs a Tensor, got {type(tensor).__name__}")
    return merged


def _places(module: Any) -> dict[str, _Place]:
    return {
        f"{path}.{name}" if path else name: (vars(owner)[key], seen, name)
        for path, owner in module.named_modules(remove_duplicate=False)
        for key, seen in (("_parameters", owner._parameters), ("_buffers", owner._buffers))
        for name in seen
    }


def _add_tied(tensors: dict[str, Any], places: dict[str, _Place]) -> None:
    given: dict[int, str] = {}
    held = {path: seen[name] for path, (_, seen, name) in places.items() if seen[name] is not None}
    for path in [path for path in tensors if path in held]:
        first = given.setdefault(id(held[path]), path)
        if tensors[first] is not tensors[path]:
            raise ValueError(
                f"functional_call: got different tensors for the tied {first} and {path}. "
                "Give one, or pass tie_weights=False"
            )
    tensors.update((path, tensors[given[id(x)]]) for path, x in held.items() if id(x) in given)


def _call_with_members(call: Callable[[], Any], places: dict[str, _Place], tensors: Group) -> Any:
    """Calls with `tensors` in their places for this thread, and updates it with what is there."""
    thread = threading.get_ident()
    outer = by_thread.get(thread)
    # For each dict: what the thread saw, that as it was, and the copy that it will see.
    groups: dict[int, tuple[Group, Group, Group]] = {}
    for path, (own, seen, name) in places.items():
        if id(own) not in groups:
            groups[id(own)] = seen, dict(seen), dict(seen)
        groups[id(own)][2][name] = tensors[path]
    by_thread[thread] = {**(outer or {}), **{key: group[2] for key, group in groups.items()}}
    try:
        return call()
    finally:
        if outer is None:
            del by_thread[thread]
        else:
            by_thread[thread] = outer
        for path, (own, _, name) in places.items():
            tensors[path] = groups[id(own)][2].get(name)
        for own, _, name in places.values():
            _, first, copy = groups[id(own)]
            copy[name] = first[name]
        # What the call did to the other members lasts.
        for seen, first, copy in groups.values():
            for name, tensor in copy.items():
                if name not in first or tensor is not first[name]:
                    seen[name] = tensor
            for name in first:
                if name not in copy:
                    seen.pop(name, None)


def _call_with_attributes(call: Callable[[], Any], module: Any, paths: Any, tensors: Group) -> Any:
    """As `_call_with_members`, for tensors that are plain attributes."""
    originals = []
    for path in paths:
        owner, _, name = path.rpartition(".")
        attributes = vars(module.get_submodule(owner))
        if not isinstance(attributes.get(name), Tensor):
            raise AttributeError(f"functional_call: {type(module).__name__} has no tensor {path!r}")
        originals.append((path, attributes, name, attributes[name]))
    try:
        for path, attributes, name, _ in originals:
            attributes[name] = tensors[path]
        return call()
    finally:
        for path, attributes, name, _ in originals:
            tensors[path] = attributes.get(name)
        for _, attributes, name, original in originals:
            attributes[name] = original


def functional_call(
    module: Any,
    parameter_and_buffer_dicts: Any,
    args: Any = None,
    kwargs: dict[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    """Calls a module with the given tensors, by path, in place of its parameters and buffers."""
    if not hasattr(module, "named_modules"):
        raise TypeError(f"functional_call: needs a Module, got {type(module).__name__}")
    given = parameter_and_buffer_dicts
    tensors, places = _merged(given), _places(module)
    if tie_weights:
        _add_tied(tensors, places)
    if strict:
        paths = {path for path, (_, seen, name) in places.items() if seen[name] is not None}
        if paths != set(tensors):
            raise RuntimeError(
                f"functional_call: Missing key(s): {sorted(paths - set(tensors))}. "
                f"Unexpected key(s): {sorted(set(tensors) - paths)}"
            )
    positional = () if args is None else args if isinstance(args, tuple) else (args,)
    members = {path: places[path] for path in tensors if path in places}

    def call() -> Any:
        return _call_with_members(lambda: module(*positional, **(kwargs or {})), members, tensors)

    before = dict(tensors)
    try:
        if len(members) == len(tensors):
            return call()
        with _swapping:
            return _call_with_attributes(call, module, tensors.keys() - members.keys(), tensors)
    finally:
        # A buffer that the call replaced goes back to the caller.
        for path in given if isinstance(given, dict) else ():
            if tensors[path] is not before[path]:
                given[path] = tensors[path]


def stack_module_state(models: Sequence[Any]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The models' parameters and buffers, stacked for `vmap` over `functional_call`."""
    if len({(type(model), model.training) for model in models}) != 1:
        raise RuntimeError(
            "stack_module_state: needs at least one model, and all of one class and training mode"
        )

    def stacked(states: list[dict[str, Tensor]]) -> dict[str, Tensor]:
        result = {}
        for name, first in states[0].items():
            if any(state[name].requires_grad != first.requires_grad for state in states):
                raise RuntimeError(f"stack_module_state: {name} requires grad in only some models")
            whole = _functions.stack([state[name].detach() for state in states])
            result[name] = whole.requires_grad_(first.requires_grad)
        return result

    parameters = stacked([dict(model.named_parameters()) for model in models])
    return parameters, stacked([dict(model.named_buffers()) for model in models])


def replace_all_batch_norm_modules_(root: Any) -> Any:
    """Makes each BatchNorm use only its batch's statistics, so that it writes nothing."""
    for module in root.modules():
        if getattr(type(module), "_is_batch_norm", False):
            module.running_mean = module.running_var = module.num_batches_tracked = None
            module.track_running_stats = False
    return root
