"""Writes the API reference: C++ from the public headers, and Python from the built package.

It also adds new names to the list of those that are promised, and never takes one away.
"""

import argparse
import enum
import importlib
import inspect
import pkgutil
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from cpp_declarations import HEADERS, headers
from operator_summaries import summary as bound_summary

import taper

PROMISED = Path(__file__).resolve().parent.parent / "tests/public_names.txt"
PREFACE = "# Every public name. `make docs` adds new ones, and a test fails if one goes.\n"


class Entry(NamedTuple):
    """One public name of the Python package."""

    path: str
    """As in "taper.nn.Module.train"."""
    value: Any
    summary: str
    needs_summary: bool
    is_member: bool


def public_modules() -> list[ModuleType]:
    """Parents first, so that a name comes at its shortest path before any other."""
    for found in pkgutil.walk_packages(taper.__path__, "taper."):
        if "._" not in found.name:
            importlib.import_module(found.name)
    names = [name for name in sys.modules if name.split(".")[0] == "taper" and "._" not in name]
    return [sys.modules[name] for name in sorted(names)]


def public_names(module: ModuleType) -> list[str]:
    """Its `__all__`, or without one whatever has no underscore and is not a submodule."""
    names = [name for name in getattr(module, "__all__", dir(module)) if name[0] != "_"]
    is_own = f"{module.__name__}.{{}}".format
    return sorted({n for n in names if getattr(module, n) is not sys.modules.get(is_own(n), "")})


def is_ours(kind: Any) -> bool:
    return str(getattr(kind, "__module__", "")).split(".")[0] == "taper"


def is_operator(value: Any) -> bool:
    return type(value).__name__ in ("_Function", "_Method")


def docstring(value: Any) -> str:
    """The first paragraph, unless the extension or `collections` made it up."""
    value = getattr(value, "__func__", value)
    function = getattr(value, "fget", value)
    is_bound = is_operator(function) or type(function).__name__.startswith(
        ("nb_func", "nb_method", "nb_bound")
    )
    text = "" if is_bound else inspect.cleandoc(value.__doc__ or "").partition("\n\n")[0]
    return "" if re.fullmatch(r"\w+\(\w+(, \w+)+\)", text) else " ".join(text.split())


def members(kind: type, path: str, public: set[type]) -> Iterator[Entry]:
    """Those that a class does not just inherit from a public one. An override inherits its line."""
    bases = [base for base in kind.__mro__ if is_ours(base)]
    listed_elsewhere = {each for base in bases[1:] if base in public for each in base.__mro__}
    names = {name for base in bases if base not in listed_elsewhere for name in vars(base)}
    for name in sorted(name for name in names if name[0] != "_"):
        versions = [vars(base)[name] for base in bases if name in vars(base)]
        value = versions[0]
        is_field = inspect.ismemberdescriptor(value) or name in getattr(kind, "_fields", ())
        is_data = is_field or isinstance(value, enum.Enum) or not hasattr(value, "__get__")
        described = [each for each in versions if hasattr(each, "__get__") and not is_data]
        lines = [*map(docstring, described), bound_summary(f"{kind.__name__}.{name}")]
        is_data = is_data or not all(hasattr(each, "__get__") for each in versions)
        yield Entry(f"{path}.{name}", value, next(filter(None, lines), ""), not is_data, True)


def python_entries() -> Iterator[tuple[ModuleType, Entry]]:
    """Each name of each module, and after a class's first name its members."""
    modules = public_modules()
    values = (getattr(module, name) for module in modules for name in public_names(module))
    public = set(filter(inspect.isclass, values))
    seen: set[type] = set()
    for module in modules:
        for name in public_names(module):
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            if is_operator(value):
                line = bound_summary(value.__qualname__)
            elif callable(value) and not isinstance(value, ModuleType):
                bound = getattr(value, "__self__", None)
                line = docstring(value) or bound_summary(
                    f"{type(bound).__name__}.{name}" if bound else name
                )
            else:
                line = docstring(type(value)) if is_ours(type(value)) else ""
            yield module, Entry(path, value, line, callable(value), False)
            if inspect.isclass(value) and value not in seen:
                seen.add(value)
                yield from ((module, member) for member in members(value, path, public))


def forms(name: str, value: Any) -> list[str]:
    """The name with its parameters, for each way to call it."""
    value = getattr(value, "__func__", value)
    if is_operator(value):
        lines = value.__doc__.partition("\n\n")[0].splitlines()
        return [re.sub(r"(, )?(\*, )?out: Any = None", "", line) for line in lines]
    try:
        text = re.sub(r"(: |-> )'([^']*)'", r"\1\2", str(inspect.signature(value)))
    except (TypeError, ValueError):
        return [name]
    return [name + re.sub(r"<[^<>]*>", "...", re.sub(r"\b(\w+\.)+(?=[A-Z])", "", text))]


def python_page() -> Iterator[str]:
    yield "# Python reference\n\n`make docs` writes this page."
    yield "Every operator that returns tensors also takes `out=`."
    seen: set[tuple[str, int]] = set()
    heading = None
    for module, entry in python_entries():
        name = entry.path.rpartition(".")[2]
        if not entry.is_member and (name, id(entry.value)) in seen:
            continue
        seen.add((name, id(entry.value)))
        if module is not heading:
            heading = module
            yield f"\n## {module.__name__}\n\n{docstring(module)}\n"
        shown = ", ".join(f"`{form}`" for form in forms(name, entry.value))
        yield "  " * entry.is_member + f"- {shown}" + f": {entry.summary}" * bool(entry.summary)


def cpp_page() -> Iterator[str]:
    yield "# C++ reference\n\n`make docs` writes this page. `<taper/taper.h>` includes it all."
    for path, found in headers():
        yield f"\n## {path.relative_to(HEADERS)}\n"
        yield re.sub(r"^// ?", "", path.read_text().partition("#pragma")[0], flags=re.M)
        namespace = "taper"
        for each in found:
            if not each.is_member and each.scope != namespace:
                namespace = each.scope
                yield f"\nIn `{namespace}`:\n"
            comment = f": {each.comment.rstrip(':')}" * bool(each.comment)
            yield "  " * each.is_member + f"- `{each.text}`{comment}"


def cpp_names() -> set[str]:
    """Each public C++ name with its scope."""
    every = (each for _, found in headers() for each in found)
    return {f"{each.scope}::{name}" for each in every for name in each.names if name[0] != "~"}


def promised_names() -> set[str]:
    """What has been released."""
    return set(PROMISED.read_text().splitlines()[1:])


def present_names() -> set[str]:
    return cpp_names() | {entry.path for _, entry in python_entries()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="the folder for the pages")
    output = parser.parse_args().output
    output.mkdir(parents=True, exist_ok=True)
    for name, lines in {"cpp.md": cpp_page(), "python.md": python_page()}.items():
        (output / name).write_text("\n".join(lines) + "\n")
    PROMISED.write_text(PREFACE + "\n".join(sorted(promised_names() | present_names())) + "\n")


if __name__ == "__main__":
    main()
