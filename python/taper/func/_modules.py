"""Modules as functions of their parameters."""

import contextvars
from collections.abc import Mapping, Sequence
from typing import Any

from .._C import Tensor, _functions

_substituting = contextvars.ContextVar("substituting", default=False)


def is_substituting() -> bool:
    """Whether a `functional_call` is running, so that modules hold tensors that will leave them."""
    return _substituting.get()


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


def _places(module: Any) -> dict[str, tuple[dict[str, Any], str]]:
    """For each path, the dict that holds that parameter or buffer, and its key there."""
    return {
        f"{path}.{name}" if path else name: (group, name)
        for path, owner in module.named_modules(remove_duplicate=False)
        for group in (owner._parameters, owner._buffers)
        for name in group
    }


def _add_tied(tensors: dict[str, Any], places: dict[str, tuple[dict[str, Any], str]]) -> None:
    given: dict[int, str] = {}
    held = {path: group[name] for path, (group, name) in places.items() if group[name] is not None}
    for path in [path for path in tensors if path in held]:
        first = given.setdefault(id(held[path]), path)
        if tensors[first] is not tensors[path]:
            raise ValueError(
                f"functional_call: got different tensors for the tied {first} and {path}. "
                "Give one, or pass tie_weights=False"
            )
    tensors.update((path, tensors[given[id(x)]]) for path, x in held.items() if id(x) in given)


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
        paths = {path for path, (group, name) in places.items() if group[name] is not None}
        if paths != set(tensors):
            raise RuntimeError(
                f"functional_call: Missing key(s): {sorted(paths - set(tensors))}. "
                f"Unexpected key(s): {sorted(set(tensors) - paths)}"
            )
    for path in tensors.keys() - places.keys():
        owner, _, name = path.rpartition(".")
        places[path] = vars(module.get_submodule(owner)), name
        if not isinstance(places[path][0].get(name), Tensor):
            raise AttributeError(f"functional_call: {type(module).__name__} has no tensor {path!r}")
    originals = [(path, *places[path], places[path][0][places[path][1]]) for path in tensors]
    token = _substituting.set(True)
    try:
        for path, group, name, _ in originals:
            group[name] = tensors[path]
        args = () if args is None else args if isinstance(args, tuple) else (args,)
        return module(*args, **(kwargs or {}))
    finally:
        _substituting.reset(token)
        # A buffer that the call replaced goes back to the caller.
        for path, group, name, _ in originals if isinstance(given, dict) else ():
            if path in given and group.get(name) is not given[path]:
                given[path] = group.get(name)
        for _, group, name, original in originals:
            group[name] = original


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
    from ..nn.modules.batchnorm import _BatchNorm

    for module in root.modules():
        if isinstance(module, _BatchNorm):
            module.running_mean = module.running_var = module.num_batches_tracked = None
            module.track_running_stats = False
    return root
