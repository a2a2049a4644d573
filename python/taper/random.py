"""Seeds and generators."""

import contextlib
from collections.abc import Iterator
from typing import Any

from ._C import Tensor, _functions, _GeneratorBase
from ._types import device as _device
from ._types import uint8

__all__ = [
    "Generator",
    "default_generator",
    "fork_rng",
    "get_rng_state",
    "initial_seed",
    "manual_seed",
    "seed",
    "set_rng_state",
]

_STATE_VERSION = 1


class Generator(_GeneratorBase):
    """A source of random draws. Its numbers are the same on every device."""

    def __init__(self, device: _device | str = "cpu") -> None:
        super().__init__()
        self.device = _device(device)

    def manual_seed(self, seed: int) -> "Generator":
        """Restarts the sequence from a seed."""
        if not -(2**63) <= int(seed) < 2**64:
            raise RuntimeError(f"manual_seed: needs a seed that fits 64 bits, got {seed}")
        self._manual_seed(int(seed) % 2**64)
        return self

    def get_state(self) -> Tensor:
        """The state as bytes: a format version, the seed and the number of draws, 8 each."""
        numbers = _STATE_VERSION, self.initial_seed(), self.get_offset()
        state = b"".join(number.to_bytes(8, "little") for number in numbers)
        return _functions.tensor(list(state), dtype=uint8, device="cpu")

    def set_state(self, new_state: Tensor) -> "Generator":
        """Restores what `get_state` gave."""
        state = (
            bytes(new_state.tolist()) if new_state.dtype is uint8 and new_state.ndim == 1 else b""
        )
        version, seed, offset = (int.from_bytes(state[i : i + 8], "little") for i in (0, 8, 16))
        if len(state) != 24 or version != _STATE_VERSION:
            raise RuntimeError("set_state: needs a state that taper's get_state() gave")
        self.manual_seed(seed).set_offset(offset)
        return self

    def clone_state(self) -> "Generator":
        """A new generator that will give the same numbers."""
        return Generator(self.device).set_state(self.get_state())

    def __reduce__(self) -> tuple[Any, ...]:
        return Generator, (self.device,), (self.initial_seed(), self.get_offset())

    def __setstate__(self, state: tuple[int, int]) -> None:
        self.manual_seed(state[0]).set_offset(state[1])


default_generator = Generator()
default_generator._share_default()

manual_seed = default_generator.manual_seed
seed = default_generator.seed
initial_seed = default_generator.initial_seed
get_rng_state = default_generator.get_state
set_rng_state = default_generator.set_state


@contextlib.contextmanager
def fork_rng(devices: Any = None, enabled: bool = True) -> Iterator[None]:
    """Restores the default generator at the end. It serves all devices, whichever are named."""
    state = get_rng_state()
    try:
        yield
    finally:
        if enabled:
            set_rng_state(state)
