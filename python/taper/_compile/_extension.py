"""The rules (see _rules.py) for taper's own extension module."""

from contextlib import nullcontext
from typing import Any

from .._C import SymInt, Tensor
from ._contents import PROXIES, Contents
from ._kinds import ATOMS, base_of, is_library
from ._numbers import NumberProxy, plain, use_tensors
from ._rules import Call
from ._steps import MISSING, NotUnderstood

# Every other public function is an operator. These tell apart tensors that a graph does not, or use
# a setting of the process.
_NOT_OPERATORS = {"output_nr", "retains_grad", "data_ptr", "is_fake"}
_NOT_OPERATORS |= {"set_default_dtype", "set_num_threads", "get_num_threads"}
# The tracer sees what these do to tensors, and to the thread's settings.
_TRACED = {"_vjp", "_linearize", "_backward"}
_TRACED |= {"_autograd_grad", "_checkpoint", "_CapturedGraph.run", "_DualLevel.close"}
_TRACED |= {"_is_plain_eager", "_total_norm", "_require_all", "_broadcast_shapes", "_as_subclass"}
_TRACED |= {"_ExportedProgram.run", "_custom_op", "_have_elements"}
_TRACED |= {"_clip_gradients", "_is_known_true", "_is_in_transform"}
_TRACED |= {"_is_autocast_enabled", "_autocast_dtype", "_set_autocast", "_swap_recording_floor"}
_TRACED |= {"_swap_inference", "_swap_default_device", "_swap_overrides_disabled", "_optim_check"}
# Each call asks these again.
_SETTINGS = {"get_num_threads", "is_initialized"}
_READ_ELEMENTS = {
    "_export": "it reads a tensor's elements through NumPy",
    "data_ptr": "it takes a pointer to a tensor's elements",
}
_COLLECTIVES = {"all_reduce", "broadcast", "broadcast_all", "barrier"}
_COLLECTIVES |= {"all_gather", "all_gather_into_tensor", "reduce_scatter", "reduce_scatter_tensor"}
_COLLECTIVES |= {"send", "recv", "in_group"}
_REASONS = {
    "_from_buffer": "it makes a tensor on an array's memory",
    "_hook_table": "it registers a hook on a tensor",
    **dict.fromkeys(("_to_string", "_sparse_text"), "it prints a tensor"),
    "_swap_anomaly": "it turns anomaly detection on",
    "_swap_function_mode": "it enters a TorchFunctionMode",
}
_QUIET = frozenset({Tensor, SymInt, *ATOMS})


def follow_operator(call: Call) -> None:
    """An operator, whose reads and writes of tensors the tracer sees."""
    kinds = {*map(type, call.args), *map(type, call.kwargs.values())}
    if NumberProxy in kinds:
        use_tensors(call.name, call.args, call.kwargs)
    if not kinds <= _QUIET:
        call.replace_each(lambda value: _operand(call.contents, value))


def _operand(contents: Contents, value: Any) -> Any:
    kind = type(value)
    if kind not in _QUIET and base_of(kind) is object and not hasattr(kind, "__torch_function__"):
        if any(hasattr(kind, name) for name in ("__getitem__", "__array__", "__array_interface__")):
            raise NotUnderstood(f"it gives an operator a {kind.__name__} as data")
    return contents.expose(value, (SymInt, Tensor))


def follow_function(call: Call) -> None:
    """Any function or method of the module, by its name."""
    name, args, contents = call.name, call.args, call.contents
    if name not in _NOT_OPERATORS and (name[0] != "_" or name[1] == "_"):
        follow_operator(call)
    elif name.startswith("_sparse_") and name not in _REASONS:
        follow_operator(call)
    elif name == "_optim_update":
        _follow_update(contents, group=args[1], states=args[2])
    elif name == "_overrides_functions":
        for value in (args[0], *(args[0] if contents.open(args[0]) in (tuple, list) else ())):
            contents.guards.type_of(value)
    elif name == "_apply_function" or (name == "_checkpoint" and type(args[2]) is not nullcontext):
        contents.tracer.keep_rules_out()
    elif name == "_version" and is_library(call.calls.code):
        if not contents.tracer.is_new(args[0]):
            plain(contents.result_of(call.function, args, "the version of a tensor"))
    elif name in ("_open_range", "_close_range", "_is_compiling"):
        pass  # A program has no ranges: its kernels are fused across them.
    elif name == "_leave_graph":
        raise NotUnderstood("it calls a function under compiler.disable", breaks_graph=True)
    elif name in _SETTINGS:
        plain(contents.result_of(call.function, (), name))
    elif name in _TRACED or (name in ("_make_dual", "_unpack_dual") and call.calls.has_dual_level):
        call.replace_each(lambda value: contents.expose(value, (SymInt, Tensor)))
    elif name in _READ_ELEMENTS:
        raise NotUnderstood(_READ_ELEMENTS[name], breaks_graph=True)
    else:
        raise NotUnderstood(_REASONS.get(name, f"it calls taper's {name}"))


def follow_binding(call: Call) -> None:
    """A function or a method that nanobind binds, for taper or for another library."""
    name, module = call.function.__qualname__, call.function.__module__
    if not name and id(call.function) not in call.contents.outside:
        name, module = "_vjp", "taper._C"  # The pullback that a transform has just returned.
    if module == "taper._C._distributed" and name in _COLLECTIVES:
        raise NotUnderstood(f"it calls {name}, which a graph cannot hold", breaks_graph=True)
    if not name or not module.startswith("taper._C") or name[0] != "_" and name not in _SETTINGS:
        raise NotUnderstood(f"it calls {name or 'a pullback from outside'}")
    call.name = name
    follow_function(call)


def _follow_update(contents: Contents, group: Any, states: Any) -> None:
    known = contents.outside.get(id(group))
    if known and not known.is_open and contents.item(known, "initial_lr") is not MISSING:
        # A scheduler will change these, so they had better be inputs from the first trace on.
        paths = [contents.path_of(known, "lr")]
        if "max_momentum" in group:
            betas = contents.path_of(known, "betas")
            paths += contents.path_of(known, "momentum"), betas, hash((betas, 0))
        for path in paths:
            contents.guards.expect_change(path)
    contents.open(group)
    for key, value in group.items():
        if key != "params":
            contents.expose(value, (*PROXIES, Tensor))
    contents.open(group["params"])
    known = contents.outside.get(id(states))
    for parameter in group["params"]:
        state = contents.item(known, parameter) if known else states.get(parameter, MISSING)
        if state is not MISSING:
            contents.rearrange(state)
        elif known:
            contents.set_item(known, parameter)
