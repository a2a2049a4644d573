"""The form of a rule, which says what a function in C reads and writes, and the plainest rules.

A rule guards what the call will read, notes what it will write, and may replace its arguments. It
returns what the body is to see as the result, if that may be a proxy. A function without a rule is
impure, and ends the trace. The rules are in _builtins, _containers, _numpy and _extension.
"""

from collections.abc import Callable
from typing import Any

from ._contents import PROXIES, Contents
from ._numbers import NumberProxy, is_numeric


class Call:
    """One call that is about to happen. A method's first argument is its object.

    `calls` is the trace's `Calls`, for a rule that follows a further call.
    """

    def __init__(
        self, calls: Any, function: Any, name: str, args: list[Any], kwargs: dict[str, Any]
    ) -> None:
        self.calls, self.function, self.name = calls, function, name
        self.args, self.kwargs = args, kwargs
        self.contents: Contents = calls.contents

    def replace_each(self, replacement: Callable[[Any], Any]) -> None:
        """Applies a function to every argument."""
        self.args[:] = map(replacement, self.args)
        self.kwargs.update({key: replacement(value) for key, value in self.kwargs.items()})

    def after_first(self, rule: "Rule") -> Any:
        """Applies a rule to all arguments but the first."""
        rest = Call(self.calls, self.function, self.name, self.args[1:], self.kwargs)
        seen = rule(rest)
        self.args[1:] = rest.args
        return seen


Rule = Callable[[Call], Any]


def keeps(call: Call) -> None:
    """It only holds on to its arguments."""


def opens(call: Call) -> None:
    """It goes through its arguments, without looking into their items."""
    for value in (*call.args, *call.kwargs.values()):
        call.contents.open(value)


def compares(call: Call) -> None:
    """It reads its arguments to any depth, and uses numbers only through their operators."""
    call.replace_each(lambda value: call.contents.expose(value, PROXIES))


def reads(call: Call) -> None:
    """It reads its arguments to any depth."""
    call.replace_each(call.contents.expose)


def computes(call: Call) -> Any:
    """It is a function of numbers, which each call can repeat on those that change."""
    args = call.args
    if call.kwargs or NumberProxy not in map(type, args) or not all(map(is_numeric, args)):
        return (compares if call.function in (abs, pow, divmod) else reads)(call)
    numbers = next(x.numbers for x in args if type(x) is NumberProxy)
    try:
        seen = (numbers if numbers.is_open else call.contents.guards.numbers).apply(
            call.function, args
        )
    except Exception:
        seen = None  # The call itself will raise it.
    args[:] = [x.value if type(x) is NumberProxy else x for x in args]
    return seen
