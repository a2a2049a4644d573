"""Exported programs, and the modules that run them."""

import inspect
import io
import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import IO, Any

from .. import _C, nn
from .._C import Tensor, _internal
from .._capture import _positional_names
from . import _trees
from ._dims import dynamic_rows

File = str | os.PathLike[str] | IO[bytes]

# Where a file keeps the forms of the arguments and the results, and the user's extra files.
_FORMS, _EXTRA = "taper.python", "extra/"
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


def _users_line() -> str:
    frame: Any = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    name = os.path.basename(frame.f_code.co_filename).encode(errors="replace").decode()
    return f"{name}:{frame.f_lineno}"


class ExportedProgram:
    """A function as graphs, with a copy of the tensors that it captured."""

    def __init__(self, flat: Any, arguments: _trees.Form, result: _trees.Form | None) -> None:
        # A program from C++ has no form for its result.
        self._flat, self._arguments, self._result = flat, arguments, result

    def module(self) -> nn.Module:
        """A module that runs the program, and whose parameters and buffers are its tensors."""
        return ProgramModule(self)

    @property
    def state_dict(self) -> dict[str, Tensor]:
        """The tensors that it holds, by name."""
        return {name: tensor for name, tensor, _ in self._flat.state()}

    def named_parameters(self) -> Iterator[tuple[str, Tensor]]:
        """Those of its tensors that required grad."""
        return ((name, tensor) for name, tensor, is_trained in self._flat.state() if is_trained)

    def named_buffers(self) -> Iterator[tuple[str, Tensor]]:
        """The others."""
        return ((name, tensor) for name, tensor, is_trained in self._flat.state() if not is_trained)

    def _call(self, args: Sequence[Any], kwargs: Mapping[str, Any], state: list[Tensor]) -> Any:
        names = self._arguments[2]
        if len(args) > len(names) or set(names[len(args) :]) != set(kwargs):
            raise TypeError(f"{self._flat.name()}: needs the arguments {list(names)}")
        values = [*args, *[kwargs[name] for name in names[len(args) :]]]
        tensors = [
            tensor
            for form, value, name in zip(self._arguments[4], values, names)
            for _, tensor in _trees.named_tensors(form, value, name)
        ]
        results = self._flat.run(tensors, state)
        if self._result is None:
            return results[0] if len(results) == 1 else tuple(results)
        return _trees.build(self._result, iter(results))

    def _write(self, sink: Callable[[bytes], Any], extra: Mapping[str, Any]) -> None:
        forms = {"arguments": self._arguments, "result": self._result}
        stored = {name: _trees.to_json(form) for name, form in forms.items() if form}
        metadata = {_FORMS: json.dumps(stored).encode()}
        for name, data in extra.items():
            if not isinstance(name, str) or not isinstance(data, (str, bytes)):
                raise TypeError(f"export.save: needs text or bytes in the extra file {name!r}")
            metadata[_EXTRA + name] = data.encode() if isinstance(data, str) else data
        self._flat.write(sink, metadata)

    def __reduce__(self) -> tuple[Any, ...]:
        file = io.BytesIO()
        save(self, file)
        return load, (io.BytesIO(file.getvalue()),)

    def __repr__(self) -> str:
        return str(self._flat).rstrip()


class ProgramModule(nn.Module):
    """Runs an exported program. `train()` and `eval()` do not change what that does."""

    def __init__(self, program: ExportedProgram) -> None:
        super().__init__()
        self._program = program
        self._paths = [tuple(name.split(".")) for name in program.state_dict]
        for path, (_, tensor, is_trained) in zip(self._paths, program._flat.state()):
            owner: nn.Module = self
            for name in path[:-1]:
                if name not in owner._modules:
                    owner.add_module(name, nn.Module())
                owner = getattr(owner, name)
            if is_trained:
                owner.register_parameter(path[-1], nn.Parameter(tensor))
            else:
                owner.register_buffer(path[-1], tensor.detach())

    def _state(self) -> list[Tensor]:
        state = []
        for path in self._paths:
            found: Any = self
            for name in path:
                found = getattr(found, name)
            state.append(found)
        return state

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self._program._call(args, kwargs, self._state())


def trace(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None,
    dynamic_shapes: Any,
    keeps_rules: bool = True,
) -> ExportedProgram:
    """`export`, with the choice to leave out the rules of custom derivatives."""
    if not callable(function):
        raise TypeError(f"export: needs a function or a module, got {type(function).__name__}")
    if not isinstance(args, (tuple, list)):
        raise TypeError(f"export: needs a tuple of example arguments, got {type(args).__name__}")
    kwargs = dict(kwargs or {})
    arguments = dict(zip(_positional_names(function, len(args)), args))
    if repeated := set(arguments) & set(kwargs):
        raise TypeError(f"export: got two values for {sorted(repeated)}")
    arguments.update(kwargs)
    form, result = _trees.form_of(arguments), None
    named = _trees.named_tensors(form, arguments, "")

    def flat(tensors: Sequence[Tensor]) -> list[Tensor]:
        nonlocal result
        given = list(_trees.build(form, iter(tensors)).values())
        returned = function(*given[: len(args)], **dict(zip(kwargs, given[len(args) :])))
        result = result or _checked_result(_trees.form_of(returned))
        return [tensor for _, tensor in _trees.named_tensors(result, returned, "the result")]

    owner = function if isinstance(function, nn.Module) else getattr(function, "__self__", None)
    is_module = isinstance(owner, nn.Module)
    state = [*owner.named_parameters(), *owner.named_buffers()] if is_module else []  # type: ignore[union-attr]
    name = getattr(function, "__name__", type(function).__name__)
    program = _C._export_program(
        flat,
        [tensor for _, tensor in named],
        dynamic_rows(dynamic_shapes, form, arguments),
        name if name.isidentifier() else "program",
        [place.removeprefix("_") for place, _ in named],
        state,
        keeps_rules,
        _users_line,
    )
    return ExportedProgram(program, form, result)


def _checked_result(form: _trees.Form) -> _trees.Form:
    # An object that is no tree could hide a traced tensor.
    if form[0] == "constant" and not inspect.isclass(form[1]):
        try:
            _trees.to_json(form)
        except TypeError:
            kind = type(form[1]).__name__
            raise TypeError(
                f"export: needs a tree of tensors as the result, got a {kind}"
            ) from None
    for child in form[4] if form[0] == "node" else ():
        _checked_result(child)
    return form


def export(
    mod: Callable[..., Any],
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    strict: bool = False,
) -> ExportedProgram:
    """Traces a function or a module on fake tensors like the examples.

    `dynamic_shapes` has an entry for each argument, by position or by name, in the argument's own
    structure. That of a tensor is None, or gives a `Dim` for some dimensions. With `strict`, the
    function is traced twice, and must give the same program.
    """
    program = trace(mod, args, kwargs, dynamic_shapes)
    if strict and repr(trace(mod, args, kwargs, dynamic_shapes)) != repr(program):
        raise RuntimeError("export: the function gave another graph when traced again")
    return program


def write_file(file: File, fill: Callable[[Callable[[bytes], Any]], None]) -> None:
    """Lets `fill` write to an open file, or to a new one that then replaces what is at a path."""

    def into(descriptor: int) -> None:
        with open(descriptor, "wb", closefd=False) as opened:
            fill(opened.write)

    if isinstance(file, (str, bytes, os.PathLike)):
        _internal._replace_file(file, into)
    else:
        fill(file.write)


def save(ep: ExportedProgram, f: File, *, extra_files: Mapping[str, Any] | None = None) -> None:
    """Writes a program to a path, atomically, or to an open file. `extra_files` go with it."""
    if not isinstance(ep, ExportedProgram):
        raise TypeError(f"export.save: needs what export() gave, got {type(ep).__name__}")
    write_file(f, lambda sink: ep._write(sink, extra_files or {}))


def read_file(file: File) -> tuple[ExportedProgram, dict[str, bytes]]:
    """A program and its extra files."""
    if isinstance(file, (str, bytes, os.PathLike)):
        os.stat(file)  # For an OSError of the right class.
        flat = _C._load_program(os.fsencode(file))
    else:
        flat = _C._parse_program(file.read())
    metadata = {key.decode(errors="replace"): data for key, data in flat.metadata().items()}
    extra = {k.removeprefix(_EXTRA): v for k, v in metadata.items() if k.startswith(_EXTRA)}
    names = flat.arguments()
    try:
        stored = json.loads(metadata.get(_FORMS, b"{}"))
        plain = {"kind": "dict", "keys": names, "items": ["tensor"] * len(names)}
        arguments = _trees.from_json(stored.get("arguments", plain))
        result = _trees.from_json(stored["result"]) if "result" in stored else None
        counts = [_trees.tensor_count(form) for form in (arguments, result) if form]
        if arguments[1] is not dict or counts != [len(names), flat.result_count()][: len(counts)]:
            raise ValueError("they do not fit the graph")
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise RuntimeError(
            f"export.load: the forms of the arguments are damaged: {error}"
        ) from None
    return ExportedProgram(flat, arguments, result), extra


def load(f: File, *, extra_files: dict[str, Any] | None = None) -> ExportedProgram:
    """Reads and checks a program. It runs no code. `extra_files` gets the text of those it has."""
    program, extra = read_file(f)
    if extra_files is not None:
        extra_files.update({k: data.decode(errors="surrogateescape") for k, data in extra.items()})
    return program


def to_c(
    program: ExportedProgram,
    name: str | None = None,
    *,
    sizes: Mapping[str, int] | None = None,
    max_iterations: int = 0,
    max_unrolled: int = 512,
) -> str:
    """One C99 file that defines `int name(inputs..., outputs...)`, and needs only libm.

    `sizes` fixes each dynamic dimension. `max_iterations` is the room for the gradient of a
    `while_loop`. Work whose loops have at most `max_unrolled` points becomes straight-line code.
    """
    if not isinstance(program, ExportedProgram):
        raise TypeError(f"export.to_c: needs what export() gave, got {type(program).__name__}")
    if name == "":
        raise ValueError("export.to_c: needs a name that is not empty")
    return str(program._flat.to_c(name or "", dict(sizes or {}), max_iterations, max_unrolled))


def to_stablehlo(
    program: ExportedProgram, *, sizes: Mapping[str, int] | None = None, max_iterations: int = 0
) -> str:
    """The text of a StableHLO module whose `main` computes the program.

    `sizes` fixes each dynamic dimension. `max_iterations` is the room for the gradient of a
    `while_loop`.
    """
    if not isinstance(program, ExportedProgram):
        kind = type(program).__name__
        raise TypeError(f"export.to_stablehlo: needs what export() gave, got {kind}")
    return str(program._flat.to_stablehlo(dict(sizes or {}), max_iterations))
