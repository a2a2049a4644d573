"""The base class of optimisers: parameter groups, state, hooks and checkpoints."""

import functools
import warnings
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from .._C import Tensor
from ..autograd.grad_mode import no_grad
from ..utils.hooks import RemovableHandle

__all__ = [
    "Optimizer",
    "register_optimizer_step_post_hook",
    "register_optimizer_step_pre_hook",
    "required",
]

ParamsT = Iterable[Tensor] | Iterable[dict[str, Any]] | Iterable[tuple[str, Tensor]]
StateDict = dict[str, Any]
Hook = Callable[..., Any]


class _Required:
    """As a default, makes each parameter group give the option itself."""

    def __repr__(self) -> str:
        return "<required parameter>"

    def __reduce__(self) -> str:
        return "required"


required: Any = _Required()

_EVENTS = ("before_step", "after_step", "before_save", "after_save", "before_load", "after_load")
# These scalars keep their precision and place, whatever the parameter's are.
_COUNTERS = ("step", "mu_product", "eta", "mu")
_before_every_step: dict[int, Hook] = OrderedDict()
_after_every_step: dict[int, Hook] = OrderedDict()


def _register(hooks: dict[int, Hook], hook: Hook, prepend: bool = False) -> RemovableHandle:
    handle = RemovableHandle(hooks)
    later = {key: hooks.pop(key) for key in list(hooks)} if prepend else {}
    hooks.update({handle.id: hook, **later})
    return handle


def register_optimizer_step_pre_hook(hook: Hook) -> RemovableHandle:
    """As `Optimizer.register_step_pre_hook`, for all optimisers."""
    return _register(_before_every_step, hook)


def register_optimizer_step_post_hook(hook: Hook) -> RemovableHandle:
    """As `Optimizer.register_step_post_hook`, for all optimisers."""
    return _register(_after_every_step, hook)


def _with_hooks(step: Callable[..., Any]) -> Callable[..., Any]:
    # In cells, where compile sees them change.
    before_all, after_all = _before_every_step, _after_every_step

    @functools.wraps(step)
    def hooked(self: "Optimizer", *args: Any, **kwargs: Any) -> Any:
        # A subclass's step has run the hooks. One that wraps another optimiser, and skips
        # `Optimizer.__init__`, leaves them to that until it is given hooks of its own.
        hooks = vars(self).get("_optimizer_hooks")
        if type(self).step is not hooked or hooks is None:
            return step(self, *args, **kwargs)
        args = (self, *args)
        for hook in (*before_all.values(), *hooks["before_step"].values()):
            if (changed := hook(self, args, kwargs)) is not None:
                if not isinstance(changed, tuple) or len(changed) != 2:
                    raise RuntimeError(
                        f"step: a hook must return None or (args, kwargs), got {changed!r}"
                    )
                args, kwargs = changed
        result = step(*args, **kwargs)
        for hook in (*hooks["after_step"].values(), *after_all.values()):
            hook(self, args, kwargs)
        return result

    return hooked


def _copied(value: Any, like: Tensor | None = None) -> Any:
    """A deep copy of some state. Its tensors take the device and precision of `like`."""
    if isinstance(value, Tensor):
        value = value.detach()
        if like is not None:
            converts = like.is_floating_point() and value.is_floating_point()
            value = value.to(like.device, like.dtype if converts else value.dtype)
        return value.clone()
    if isinstance(value, dict):
        return {k: _copied(v, None if k in _COUNTERS else like) for k, v in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_copied(item, like) for item in value)
    return value


class Optimizer:
    """Holds groups of parameters with their options, and each parameter's state.

    `params` gives tensors, (name, tensor) pairs, or dicts with "params" and any options that differ
    from `defaults`. A subclass defines `step`.
    """

    def __init__(self, params: ParamsT, defaults: dict[str, Any]) -> None:
        name = type(self).__name__
        if isinstance(params, Tensor):
            raise TypeError(f"{name}: needs an iterable of tensors or dicts, got one Tensor")
        self.defaults = defaults
        self.state: defaultdict[Tensor, Any] = defaultdict(dict)
        self.param_groups: list[dict[str, Any]] = []
        self._optimizer_hooks = _no_hooks()
        groups: list[Any] = [] if isinstance(params, (set, frozenset)) else list(params)
        if not groups and not isinstance(params, (set, frozenset)):
            raise ValueError(f"{name}: got an empty parameter list")
        if not groups or not isinstance(groups[0], dict):
            groups = [{"params": groups or params}]
        for group in groups:
            self.add_param_group(group)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "step" in vars(cls):
            cls.step = _with_hooks(cls.step)  # type: ignore[method-assign]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_optimizer_hooks"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        vars(self).setdefault("_optimizer_hooks", _no_hooks())

    def __repr__(self) -> str:
        text = ""
        for index, group in enumerate(self.param_groups):
            text += f"\nParameter Group {index}\n"
            text += "".join(
                f"    {key}: {group[key]}\n" for key in sorted(group) if key != "params"
            )
        return f"{type(self).__name__} ({text})"

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates the parameters. `closure` computes the loss and its gradients afresh."""
        raise NotImplementedError(f"{type(self).__name__} does not define step")

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Removes the gradients, or fills them with zeros."""
        for group in self.param_groups:
            for parameter in group["params"]:
                if set_to_none:
                    parameter.grad = None
                elif (gradient := parameter.grad) is not None:
                    if gradient.requires_grad:
                        gradient = parameter.grad = gradient.detach()
                    with no_grad():
                        gradient.zero_()

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Adds parameters, with the defaults for the options that the dict lacks."""
        name = type(self).__name__
        if not isinstance(param_group, dict):
            raise TypeError(
                f"{name}: a parameter group must be a dict, got {type(param_group).__name__}"
            )
        given = param_group["params"]
        if isinstance(given, (set, frozenset)):
            raise TypeError(f"{name}: parameters need a fixed order, which a set lacks. Use a list")
        given = [given] if isinstance(given, Tensor) else list(given)
        names = [item[0] for item in given if isinstance(item, tuple)]
        parameters = [item[1] if isinstance(item, tuple) else item for item in given]
        was_named = "param_names" in self.param_groups[0] if self.param_groups else bool(names)
        if len(names) != len(parameters) * was_named:
            raise ValueError(f"{name}: either all parameters have names, or none has")
        group = {**param_group, "params": parameters, **({"param_names": names} if names else {})}
        for key, default in self.defaults.items():
            if group.setdefault(key, default) is required:
                raise ValueError(f"{name}: a parameter group lacks the required option {key!r}")
        self._check_parameters(parameters, group.get("differentiable", False))
        self._check_group(group)
        param_group.update(group)
        self.param_groups.append(param_group)

    def _check_group(self, group: dict[str, Any]) -> None:
        """Raises if a new group's options are out of range."""

    def _check_parameters(self, parameters: list[Any], differentiable: bool) -> None:
        name = type(self).__name__
        for parameter in parameters:
            if not isinstance(parameter, Tensor):
                raise TypeError(
                    f"{name}: can only optimize Tensors, got {type(parameter).__name__}"
                )
            if not (differentiable or parameter.is_leaf or parameter.retains_grad):
                raise ValueError(
                    f"{name}: can't optimize a non-leaf Tensor. Use detach().requires_grad_()"
                )
        added = set(map(id, parameters))
        if len(added) < len(parameters):
            warnings.warn(
                f"{name}: a group has duplicate parameters, which each step updates twice",
                stacklevel=4,
            )
        if any(id(parameter) in added for parameter in _parameters_of(self)):
            raise ValueError(f"{name}: some parameters appear in more than one parameter group")

    def state_dict(self) -> StateDict:
        """The options and the live state, with numbers in place of the parameters."""
        for hook in list(_hooks_of(self, "before_save").values()):
            hook(self)
        numbers: dict[int, int] = {}
        for number, parameter in enumerate(_parameters_of(self)):
            numbers.setdefault(id(parameter), number)
        saved = {
            "state": {
                numbers[id(key)] if isinstance(key, Tensor) else key: value
                for key, value in self.state.items()
            },
            "param_groups": [
                {**_options_of(group), "params": [numbers[id(p)] for p in group["params"]]}
                for group in self.param_groups
            ],
        }
        return self._through_hooks("after_save", saved)

    def load_state_dict(self, state_dict: StateDict) -> None:
        """Copies in what `state_dict` gave, with the parameters' precision and device."""
        saved = self._through_hooks("before_load", dict(state_dict))
        sizes, saved_sizes = (
            [len(group["params"]) for group in groups]
            for groups in (self.param_groups, saved["param_groups"])
        )
        if sizes != saved_sizes:
            raise ValueError(
                f"load_state_dict: the saved parameter groups have the sizes {saved_sizes}, "
                f"and the optimiser's have {sizes}"
            )
        numbers = (number for group in saved["param_groups"] for number in group["params"])
        parameters = dict(zip(numbers, _parameters_of(self), strict=True))
        state: defaultdict[Tensor, Any] = defaultdict(dict)
        for key, value in saved["state"].items():
            state[parameters.get(key, key)] = _copied(value, parameters.get(key))
        groups = [
            {**self.defaults, **_kept_of(group), **_copied(_options_of(options))}
            for group, options in zip(self.param_groups, saved["param_groups"], strict=True)
        ]
        self.__setstate__({"state": state, "param_groups": groups})
        for hook in list(_hooks_of(self, "after_load").values()):
            hook(self)

    def _through_hooks(self, event: str, saved: StateDict) -> StateDict:
        for hook in list(_hooks_of(self, event).values()):
            changed = hook(self, saved)
            saved = saved if changed is None else changed
        return saved

    def register_step_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Calls `hook(optimizer, args, kwargs)` before each step. It may return new arguments."""
        return _register(_hooks_of(self, "before_step"), hook)

    def register_step_post_hook(self, hook: Hook) -> RemovableHandle:
        """Calls `hook(optimizer, args, kwargs)` after each step."""
        return _register(_hooks_of(self, "after_step"), hook)

    def register_state_dict_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Calls `hook(optimizer)` before `state_dict`."""
        return _register(_hooks_of(self, "before_save"), hook, prepend)

    def register_state_dict_post_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Calls `hook(optimizer, state_dict)` on the result, which it may change or replace."""
        return _register(_hooks_of(self, "after_save"), hook, prepend)

    def register_load_state_dict_pre_hook(
        self, hook: Hook, prepend: bool = False
    ) -> RemovableHandle:
        """Calls `hook(optimizer, state_dict)` on what is to be loaded, which it may replace."""
        return _register(_hooks_of(self, "before_load"), hook, prepend)

    def register_load_state_dict_post_hook(
        self, hook: Hook, prepend: bool = False
    ) -> RemovableHandle:
        """Calls `hook(optimizer)` after `load_state_dict`."""
        return _register(_hooks_of(self, "after_load"), hook, prepend)


def _parameters_of(optimizer: Optimizer) -> list[Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def _no_hooks() -> dict[str, dict[int, Hook]]:
    return {event: OrderedDict() for event in _EVENTS}


def _hooks_of(optimizer: Optimizer, event: str) -> dict[int, Hook]:
    if not hasattr(optimizer, "_optimizer_hooks"):
        optimizer._optimizer_hooks = _no_hooks()
    return optimizer._optimizer_hooks[event]


def _options_of(group: dict[str, Any]) -> dict[str, Any]:
    # A schedule changes a list of betas in place.
    return {k: tuple(v) if k == "betas" else v for k, v in group.items() if k != "params"}


def _kept_of(group: dict[str, Any]) -> dict[str, Any]:
    return {key: group[key] for key in ("params", "param_names") if key in group}
