"""Functions, modules and exported programs as ONNX models. It needs the `onnx` package."""

import importlib.util
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .. import nn
from .._C import Tensor
from ..export import _program, _trees

__all__ = ["ONNXProgram", "export"]


class ONNXProgram:
    """An ONNX model."""

    def __init__(self, model: Any, has_weights: bool, are_inputs: bool) -> None:
        self._model, self._options = model, (has_weights, are_inputs)

    @property
    def model_proto(self) -> Any:
        """A new `onnx.ModelProto`."""
        return self._model.proto(*self._options)

    def save(self, destination: _program.File, *, external_data: bool | None = None) -> None:
        """Writes it atomically. By default the weights get a file of their own only past 2 GiB."""
        self._model.save(destination, external_data, *self._options)


def _shapes_from_axes(axes: Mapping[str, Any], names: Sequence[str], arguments: list[Any]) -> Any:
    """`dynamic_axes`, which names flat inputs, in the form of `dynamic_shapes`."""
    rest = iter(names)

    def spec(form: _trees.Form) -> Any:
        if form[0] != "tensor":
            return [spec(child) for child in form[4]] if form[0] == "node" else None
        name = next(rest, None)
        own = axes.get(name, {}) if name else {}
        return dict(own) if isinstance(own, Mapping) else {d: f"{name}_dim{d}" for d in own}

    return spec(_trees.form_of(arguments))


def export(
    model: Callable[..., Any] | _program.ExportedProgram,
    args: Any = (),
    f: _program.File | None = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    verbose: bool | None = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    opset_version: int | None = None,
    dynamic_shapes: Any = None,
    dynamic_axes: Mapping[str, Any] | None = None,
    external_data: bool | None = None,
    export_params: bool = True,
    keep_initializers_as_inputs: bool = False,
    do_constant_folding: bool = True,
    dynamo: bool = True,
) -> ONNXProgram:
    """Traces a function or a module on the examples, and writes it to `f` if that is given.

    Sizes are dynamic by `dynamic_shapes`, as in `export.export`, or by `dynamic_axes`, which has
    dimensions by the inputs' names. The last two arguments choose among PyTorch's ways to the same
    model. There is one way here, and runtimes fold constants as they load.
    """
    if importlib.util.find_spec("onnx") is None:
        raise ModuleNotFoundError(
            "onnx.export: needs the onnx package: pip install onnx", name="onnx"
        )
    from ._model import Model

    args = (args,) if isinstance(args, Tensor) else args
    if isinstance(model, _program.ExportedProgram):
        if kwargs or dynamic_shapes or dynamic_axes:
            raise ValueError("onnx.export: an exported program has its arguments and sizes already")
        program = model
    else:
        if dynamic_axes and dynamic_shapes:
            raise ValueError("onnx.export: takes dynamic_shapes or dynamic_axes, and got both")
        if dynamic_axes:
            # The outputs' sizes follow from the inputs'.
            if unknown := set(dynamic_axes) - {*(input_names or ()), *(output_names or ())}:
                raise ValueError(
                    f"onnx.export: dynamic_axes has {sorted(unknown)}, which the given names lack"
                )
            dynamic_shapes = _shapes_from_axes(
                dynamic_axes, input_names or (), [*args, *(kwargs or {}).values()]
            )
        program = _in_eval_mode(
            model, lambda: _program.trace(model, args, kwargs, dynamic_shapes, keeps_rules=False)
        )
    if verbose:
        print(program)
    made = Model(program, input_names, output_names, opset_version or 18)
    result = ONNXProgram(made, export_params, keep_initializers_as_inputs)
    if f is not None:
        result.save(f, external_data=external_data)
    return result


def _in_eval_mode(
    model: Any, trace: Callable[[], _program.ExportedProgram]
) -> _program.ExportedProgram:
    modes = (
        [(each, each.training) for each in model.modules()] if isinstance(model, nn.Module) else []
    )
    try:
        if modes:
            model.eval()
        return trace()
    finally:
        for each, was_training in modes:
            each.training = was_training
