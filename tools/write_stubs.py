"""Writes the type stubs of the extension module `taper._C`.

Operators describe themselves in `__doc__`, one annotated signature a line. Methods that the package
attaches to Tensor have annotations, and nanobind describes the rest. The operators' lines of
documentation go in the stubs, and in a file for `help()`.
"""

import argparse
import builtins
import importlib
import importlib.machinery
import importlib.util
import inspect
import json
import keyword
import re
import sys
import typing
from collections.abc import Iterator
from pathlib import Path
from types import GetSetDescriptorType, ModuleType, SimpleNamespace
from typing import Any

from nanobind.stubgen import StubGen
from operator_summaries import summary

HEADER = """\
# Written by the build. Forms are tried in order, so they may overlap.
# mypy: disable-error-code="overload-overlap, overload-cannot-match, override, misc, no-untyped-def"
import builtins
import collections.abc
import typing
from collections.abc import Sequence
from typing import Any

import typing_extensions

import taper
import taper.utils.hooks
"""
# Operators such as `float` and `device` hide these names, so stubs spell them out.
QUALIFIED = {
    **{name: f"builtins.{name}" for name in ("bool", "int", "float", "complex", "str", "tuple")},
    **{name: f"taper.{name}" for name in ("Tensor", "Size", "dtype", "device", "Generator")},
    "Sequence": "collections.abc.Sequence",
    "None": "None",
}
# Parts of Tensor that are slots of its type, and cannot describe themselves.
ATTRIBUTES = {
    "shape": "Size",
    "dtype": "dtype",
    "device": "device",
    "ndim": "int",
    "is_leaf": "bool",
    "grad": "Tensor | None",
    "data": "Tensor",
    "requires_grad": "bool",
}
SLOTS = {
    "__new__": "(cls, *data: Any, **options: Any) -> Self",
    "__hash__": "(self) -> int",
    "__len__": "(self) -> int",
    "__getitem__": "(self, key: Any) -> Tensor",
    "__setitem__": "(self, key: Any, value: Any) -> None",
    **{
        f"__{side}{name}__": "(self, other: Tensor | complex) -> Tensor"
        for name in ("add", "sub", "mul", "truediv")
        for side in ("", "r")
    },
}
PARAMETER = re.compile(r"(?:[^,(\[]|\([^)]*\)|\[[^\]]*\])+")
LITERAL = re.compile(r"None|True|False|-?\d[\d.e-]*|'[^']*'|\"[^\"]*\"")


def qualified(annotation: str) -> str:
    if annotation == "Self":
        return "typing_extensions.Self"
    return re.sub(r"\w+", lambda name: QUALIFIED.get(name[0], "typing.Any"), annotation)


def stub_signature(signature: str, is_method: bool) -> str:
    """Turns "name(parameters) -> result", as the extension writes it, into a stub's."""
    listed, result = signature[signature.index("(") + 1 :].rsplit(") -> ", 1)
    parameters, needs_default = [], False
    for item in PARAMETER.findall(listed):
        declared, _, default = item.strip().partition(" = ")
        name, _, annotation = declared.partition(": ")
        needs_default = not name.startswith("*") and (needs_default or bool(default))
        text = name + "_" * keyword.iskeyword(name)
        text += f": {qualified(annotation)}" if annotation else ""
        if needs_default:
            text += f" = {default if LITERAL.fullmatch(default) else '...'}"
        parameters.append(text)
    if is_method:
        parameters[0] = "self"
    return f"({', '.join(parameters)}) -> {qualified(result)}"


def operator(name: str, function: Any, is_method: bool = False) -> Iterator[str]:
    lines = function.__doc__.partition("\n\n")[0].splitlines()
    forms = dict.fromkeys(stub_signature(line, is_method) for line in lines)
    line = summary(function.__qualname__)
    for form in forms:
        if len(forms) > 1:
            yield "@typing.overload"
        yield f"def {name}{form}: {repr(line) if line else '...'}"


def annotation_text(hint: Any) -> str:
    """A Python annotation, with every name spelt from its module. Private types become Any."""
    text = inspect.formatannotation(hint).replace("NoneType", "None")

    def spelt(match: re.Match[str]) -> str:
        name = match[0]
        if name.startswith(("taper.", "collections.abc.")) or name == "None":
            return name
        module = "builtins" if hasattr(builtins, name) else "typing"
        return f"{module}.{name}" if hasattr(sys.modules[module], name) else "typing.Any"

    return re.sub(r"'[^']*'|~?[A-Za-z_][\w.]*", lambda m: m[0] if "'" in m[0] else spelt(m), text)


def python_method(name: str, function: Any, takes_self: bool = True) -> Iterator[str]:
    signature = inspect.signature(function)
    try:
        hints = typing.get_type_hints(function)
    except NameError:  # A type that is imported only for checkers.
        hints = {}
    parameters: list[str] = []
    for index, parameter in enumerate(signature.parameters.values()):
        stars = {"VAR_POSITIONAL": "*", "VAR_KEYWORD": "**"}.get(parameter.kind.name, "")
        if parameter.kind is parameter.KEYWORD_ONLY and not any(p[0] == "*" for p in parameters):
            parameters.append("*")
        text = f"{stars}{parameter.name}: {annotation_text(hints.get(parameter.name, Any))}"
        default = "" if parameter.default is parameter.empty else " = ..."
        parameters.append("self" if takes_self and index == 0 and not stars else text + default)
    yield f"def {name}({', '.join(parameters)}) -> {annotation_text(hints.get('return', Any))}:"
    yield f"    {inspect.getdoc(function)!r}" if function.__doc__ else "    ..."


def is_operator(value: Any) -> bool:
    return type(value).__name__ in ("_Function", "_Method")


def tensor_member(name: str, value: Any) -> Iterator[str]:
    if is_operator(value):
        yield from operator(name, value, is_method=True)
    elif name in SLOTS:
        yield f"def {name}{stub_signature(SLOTS[name], is_method=False)}: ..."
    elif isinstance(value, staticmethod | classmethod):
        yield f"@{type(value).__name__}"
        yield from python_method(name, value.__func__, isinstance(value, classmethod))
    elif inspect.isfunction(value):
        yield from python_method(name, value)
    elif isinstance(value, property) and is_operator(value.fget):
        yield "@property"
        yield from operator(name, value.fget, is_method=True)
    elif name.startswith("__"):
        return
    elif isinstance(value, GetSetDescriptorType | property) or callable(value):
        yield f"{name}: {qualified(ATTRIBUTES.get(name, 'Any'))}"
    else:
        yield f"{name}: {annotation_text(type(value))}"


def module_stub(module: ModuleType) -> Iterator[str]:
    others = StubGen(module, include_private=True, quiet=True)
    for name, value in vars(module).items():
        if isinstance(value, ModuleType):
            yield f"from . import {name} as {name}"
        elif is_operator(value):
            yield from operator(name, value)
        elif name == "Tensor":
            yield "class Tensor:"
            for member in sorted(vars(value).items()):
                yield from (f"    {line}" for line in tensor_member(*member))
        elif not name.startswith("__"):
            others.put(value, name, module)
    # A nanobind function that returns an object promises nothing about it.
    text = re.sub(r"-> object\b", "-> Any", others.get())
    yield "\n" + re.sub(r" *__class__: .*\n", "", text)


def import_extension(path: Path) -> ModuleType:
    """Imports the package from this checkout, with its extension from `path`."""

    def find_spec(name: str, *_: Any) -> importlib.machinery.ModuleSpec | None:
        return importlib.util.spec_from_file_location(name, path) if name == "taper._C" else None

    sys.meta_path.insert(0, SimpleNamespace(find_spec=find_spec))
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "python"))
    return importlib.import_module("taper._C")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("extension", type=Path, help="the built extension module")
    parser.add_argument("output", type=Path, help="the folder for the stubs")
    options = parser.parse_args()

    extension = import_extension(options.extension)
    submodules = {name: m for name, m in vars(extension).items() if isinstance(m, ModuleType)}
    options.output.mkdir(parents=True, exist_ok=True)
    for name, stubbed in {**submodules, "__init__": extension}.items():
        body = "\n".join(module_stub(stubbed))
        mentioned = set(re.findall(r"\b(taper\.[\w.]+)\.\w+", body)) & set(sys.modules)
        imports = "".join(f"import {module}\n" for module in sorted(mentioned))
        imports += "" if stubbed is extension else "from . import Tensor\n"
        (options.output / f"{name}.pyi").write_text(f"{HEADER}{imports}\n{body}\n")
    bound = (
        value
        for owner in (extension.Tensor, *submodules.values())
        for value in vars(owner).values()
    )
    lines = {f.__qualname__: summary(f.__qualname__) for f in bound if is_operator(f)}
    (options.output / "summaries.json").write_text(
        json.dumps({k: v for k, v in lines.items() if v})
    )


if __name__ == "__main__":
    main()
