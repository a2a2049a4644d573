"""Trading memory for time: intermediate tensors are computed again during backward."""

from collections.abc import Callable, Iterable
from contextlib import nullcontext
from typing import Any

from .. import _C

__all__ = ["CheckpointError", "checkpoint", "checkpoint_sequential"]


class CheckpointError(RuntimeError):
    """A tensor that a checkpointed function read was written to before backward."""


def _rematerialise(context: Any, work: Callable[[], None]) -> None:
    with context:
        try:
            work()
        except RuntimeError as error:
            if not str(error).startswith("checkpoint: "):
                raise
            raise CheckpointError(*error.args) from None


def checkpoint(
    function: Callable[..., Any],
    *args: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
    context_fn: Callable[[], tuple[Any, Any]] | None = None,
    determinism_check: str = "default",
    early_stop: bool = True,
    **kwargs: Any,
) -> Any:
    """`function(*args, **kwargs)`, without keeping its intermediate tensors for backward.

    The function is called once. Backward repeats the primitives that it needs, with the same draws,
    inside the second context that `context_fn` returns. `use_reentrant`, `preserve_rng_state`,
    `determinism_check` and `early_stop` allow shortcuts that would change nothing here.
    """
    first, again = context_fn() if context_fn else (nullcontext(), nullcontext())
    with first:
        return _C._checkpoint(lambda: function(*args, **kwargs), _rematerialise, again)


def checkpoint_sequential(
    functions: Iterable[Callable[[Any], Any]], segments: int, input: Any, **options: Any
) -> Any:
    """Applies functions in turn, with each of `segments` runs of them but the last checkpointed."""
    layers = list(functions)
    if not 0 < segments <= len(layers):
        raise ValueError(
            f"checkpoint_sequential: needs 1 to {len(layers)} segments, got {segments}"
        )

    def run(start: int, end: int, value: Any) -> Any:
        for layer in layers[start:end]:
            value = layer(value)
        return value

    length = len(layers) // segments
    last = length * (segments - 1)
    for start in range(0, last, length):
        input = checkpoint(run, start, start + length, input, **options)
    return run(last, len(layers), input)
