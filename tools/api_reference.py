"""Writes the API reference: C++ from the public headers, and Python from the built package."""

import argparse
import importlib
import inspect
import pkgutil
import re
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import taper

HEADERS = Path(__file__).resolve().parent.parent / "include"
TOKEN = re.compile(
    r"""//[^\n]*|^\#(?:\\\n|[^\n])*|"(?:\\.|[^"\\])*"|'\\?.'|[{};]|[^{};"'/\#]+|.""", re.M
)
OPENS_SCOPE = re.compile(r"\b(?:namespace|class|struct)\b[^(]*$")
DECLARED_NAME = re.compile(r"(\w+)\(")


def declarations(header: str) -> Iterator[tuple[str, str]]:
    """Each public declaration, without its body, and the `///` comment before it."""
    scopes: list[str] = []
    visible = [True]
    comment, code, skipped, is_body = "", "", 0, False
    for token in TOKEN.findall(header):
        if token.startswith(("//", "#")):
            if token.startswith("///") and not skipped:
                comment += token[3:]
            continue
        if not skipped and token not in "{;}":
            code += token
            if label := re.match(r"\s*(public|protected|private):(?!:)", code):
                visible[-1], code = visible[-2] and label[1] != "private", code[label.end() :]
            continue
        opens_scope = (
            token == "{" and not skipped and OPENS_SCOPE.search(code) and "enum" not in code
        )
        if skipped or (token == "{" and not opens_scope):
            if not skipped:
                # Other braces hold a default, an initialiser or enumerators, and are shown.
                is_body = "(" in code and code.count("(") == code.count(")")
                is_body = is_body and not code.rstrip().endswith("=")
            skipped += (token == "{") - (token == "}")
            code += "" if is_body else token
            if skipped or not is_body:
                continue
        text = re.sub(r"\) : .*", ")", " ".join(code.split()))
        is_forward = token == ";" and re.fullmatch(r"(template <.*> )?(class|struct) \w+", text)
        is_noise = is_forward or text.startswith(
            (",", "namespace", "friend class", "static_assert")
        )
        if text and visible[-1] and not is_noise:
            yield "".join(f"{name}::" for name in scopes[1:]) + "\n" + text, comment.strip()
        if opens_scope:
            kind, name = re.findall(r"\b(namespace|class|struct) ([\w:]*)", text + " ")[-1]
            scopes.append(name)
            visible.append(visible[-1] and "detail" not in name and kind != "class")
        elif token == "}" and not is_body:
            del scopes[-1], visible[-1]
        comment, code, is_body = "", "", False


def cpp_page() -> Iterator[str]:
    yield "# C++ reference\n\n`make docs` writes this page. `<taper/taper.h>` includes it all."
    for path in sorted(HEADERS.rglob("*.h")):
        header = path.read_text()
        entries = list(declarations(header))
        if not entries:
            continue
        yield f"\n## {path.relative_to(HEADERS)}\n"
        yield re.sub(r"^// ?", "", header[: header.index("#pragma")], flags=re.M)
        for declaration, comment in entries:
            scope, text = declaration.split("\n")
            yield f"{'  ' * scope.count('::')}- `{text}`" + (f": {comment}" if comment else "")


def cpp_comments() -> dict[str, str]:
    """The comment of each C++ operator, which serves for its Python binding too."""
    comments: dict[str, str] = {}
    for path in [*sorted(HEADERS.glob("taper/ops/**/*.h")), HEADERS / "taper/tensor/tensor.h"]:
        for declaration, comment in declarations(path.read_text()):
            if comment and (name := DECLARED_NAME.search(declaration)):
                comments.setdefault(name[1], comment)
    return comments


def public_modules() -> Iterator[ModuleType]:
    yield taper
    for found in pkgutil.walk_packages(taper.__path__, "taper."):
        if "._" not in found.name:
            yield importlib.import_module(found.name)


def entry(name: str, value: Any, comments: dict[str, str]) -> str:
    """One line: the name with its parameters, and the first paragraph of its documentation."""
    if type(value).__name__ in ("_Function", "_Method"):
        forms = [re.sub(r"(, )?(\*, )?out: Any = None", "", f) for f in value.__doc__.splitlines()]
        summary = comments.get(name, "")
        if name.endswith("_") and name[:-1] in comments and not summary:
            summary = f"As `{name[:-1]}`, in place."
    elif callable(value):
        try:
            forms = [name + re.sub(r"(: |-> )'([^']*)'", r"\1\2", str(inspect.signature(value)))]
        except ValueError:
            forms = [name]
        forms = [re.sub(r"<[^<>]* at 0x\w+>", "...", forms[0])]
        summary = " ".join((inspect.getdoc(value) or "").split("\n\n")[0].split())
    else:
        forms, summary = [name], comments.get(name, "")
    return "- " + ", ".join(f"`{form}`" for form in forms) + (f": {summary}" if summary else "")


def is_ours(value: Any) -> bool:
    origin = value.__module__ if inspect.isroutine(value) or inspect.isclass(value) else None
    return (origin or type(value).__module__).startswith("taper")


def python_page() -> Iterator[str]:
    yield "# Python reference\n\n`make docs` writes this page."
    yield "Every operator that returns tensors also takes `out=`."
    comments, seen = cpp_comments(), set()
    for module in public_modules():
        names = getattr(module, "__all__", [*vars(module), *getattr(module, "_LAZY_NAMES", ())])
        lines = []
        for name in sorted({name for name in names if not name.startswith("_")}):
            value = getattr(module, name)
            if (name, id(value)) in seen or not is_ours(value):
                continue
            seen.add((name, id(value)))
            lines.append(entry(name, value, comments))
            for member, held in sorted(vars(value).items()) if inspect.isclass(value) else []:
                # Most of Tensor's methods are functions of taper, and are listed as those.
                is_repeat = value is taper.Tensor and member in vars(taper)
                if not member.startswith("_") and not is_repeat:
                    held = getattr(held, "__func__", held)
                    lines.append(
                        "  " + entry(member, held, comments if value is taper.Tensor else {})
                    )
        if lines:
            yield from (f"\n## {module.__name__}\n", *lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="the folder for the pages")
    output = parser.parse_args().output
    output.mkdir(parents=True, exist_ok=True)
    for name, lines in {"cpp.md": cpp_page(), "python.md": python_page()}.items():
        (output / name).write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
