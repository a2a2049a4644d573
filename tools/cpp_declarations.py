"""The public declarations of the C++ headers, each with its `///` comment.

A name is public unless it is private, starts with an underscore, or is in a namespace `detail`. A
comment covers the next declaration and its overloads. One that ends in a colon covers all up to the
next blank line. A class's comment covers its constructors, its fields and what it overrides.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

HEADERS = Path(__file__).resolve().parent.parent / "include"
TOKEN = re.compile(
    r"""//[^\n]*|^\#(?:\\\n|[^\n])*|"(?:\\.|[^"\\])*"|'\\?.'|[{};]|[^{};"'/\#]+|.""", re.M
)
SCOPE = re.compile(r"(?<![<,] )(?<!<)(?<!enum )\b(namespace|class|struct) ([\w:]*)[^(]*$")
# The braces of a constraint would pass for a body.
CONSTRAINT = re.compile(r"requires requires\(.*?\) \{.*?\}|requires\(!requires \{.*?\}\)", re.S)
NOISE = re.compile(r"$|,|namespace|friend class|static_assert|TAPER_")
FORWARD = re.compile(r"(class|struct) \w+;")


class Declaration(NamedTuple):
    """One statement of a header, without its body."""

    scope: str
    """As in "taper::nn::Module"."""
    names: tuple[str, ...]
    """What it declares. An enumeration's values follow its own name."""
    text: str
    comment: str
    is_member: bool
    needs_comment: bool


class _Statement(NamedTuple):
    code: str
    comment: str
    after_gap: bool
    end: str
    """ "{" if it opens a scope, "}" if it closes one, and otherwise ";"."""


def _statements(header: str) -> Iterator[_Statement]:
    comment, code, depth, is_body = "", "", 0, False
    for token in TOKEN.findall(CONSTRAINT.sub("", header)):
        if token.startswith(("//", "#")):
            comment += token[3:] if token.startswith("///") and not depth else ""
            continue
        if not depth and token not in ("{", ";", "}"):
            code += token
            continue
        opens = not depth and token == "{" and SCOPE.search(code)
        if depth or (token == "{" and not opens):
            if not depth:
                # Other braces hold a default, an initialiser or enumerators, and are shown.
                is_body = "(" in code and code.count("(") == code.count(")")
                is_body = is_body and not code.rstrip().endswith("=")
            depth += (token == "{") - (token == "}")
            code += "" if is_body else token
            if depth or not is_body:
                continue
        after_gap = re.match(r"\s*\n\n", code) is not None
        yield _Statement(code, comment.strip(), after_gap, ";" if is_body else token)
        comment, code, is_body = "", "", False


def _without_brackets(text: str, pattern: str) -> str:
    while (shorter := re.sub(pattern, "", text)) != text:
        text = shorter
    return text


def _names(text: str) -> tuple[str, ...]:
    if found := re.search(r"\boperator(\(\)|[^(]+)\(", text):
        return ("operator" + found[1],)
    if found := re.match(r"enum class (\w+)[^{]*\{(.*)\}", text):
        return found[1], *(f"{found[1]}::{name}" for name in re.findall(r"\w+", found[2]))
    text = _without_brackets(text, r"<[^<>]*>|\{[^{}]*\}|\[\[\w+\]\]")
    if found := re.search(r"\b(?:using|class|struct) (\w+)", text):
        return (found[1],)
    if found := re.match(r"[^=]*?(~?\b(?!requires\b)\w+)\(", re.sub(r"requires\(.*?\) ", "", text)):
        return (found[1],)
    return tuple(re.findall(r"(\w+) ?(?:=[^,]*)?(?:,|$)", _without_brackets(text, r"\([^()]*\)")))


def declarations(header: str) -> Iterator[Declaration]:
    """Those of one header's text, in order."""
    # Each open scope's name, whether it is a class, and whether what follows in it is public.
    scopes: list[tuple[str, bool, bool]] = [("", False, True)]
    comment, previous = "", ""
    for statement in _statements(header):
        code = statement.code
        if label := re.match(r"\s*(public|protected|private):(?!:)", code):
            is_shown = scopes[-2][2] and label[1] != "private"
            scopes[-1], code = (*scopes[-1][:2], is_shown), code[label.end() :]
        owner, is_member, is_public = scopes[-1]
        text = re.sub(r"\) : .*", ")", " ".join(code.split())).removeprefix("{} ")
        names = () if NOISE.match(text) or FORWARD.fullmatch(text + statement.end) else _names(text)
        kind = re.sub(r"^operator.*", "operator", names[0]) if names else ""
        continues = not statement.after_gap and (comment.endswith(":") or kind == previous)
        is_special = kind.lstrip("~") == owner or names == ("operator=",)
        comment = statement.comment or (comment if continues and not is_special else "")
        previous = kind
        is_internal = kind.startswith("_") or (is_special and "detail::" in text)
        if names and is_public and not is_internal:
            is_field = "(" not in text and not text.startswith("using") and statement.end == ";"
            is_covered = is_special or is_field or re.search(r"override$|= (default|delete)$", text)
            scope = "::".join(name for name, _, _ in scopes[1:])
            needed = not (is_member and is_covered)
            yield Declaration(scope, names, text, comment, is_member, needed)
        if statement.end == "{":
            keyword, name = SCOPE.findall(text + " ")[0]
            is_shown = is_public and "detail" not in name
            scopes.append((name, keyword != "namespace", is_shown and keyword != "class"))
            comment = ""
        elif statement.end == "}":
            scopes.pop()


def headers() -> Iterator[tuple[Path, list[Declaration]]]:
    """Each header that declares anything public, with what it declares."""
    for path in sorted(HEADERS.rglob("*.h")):
        if found := list(declarations(path.read_text())):
            yield path, found
