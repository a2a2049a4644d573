"""Modes: context managers that see every primitive, backward's included."""

from typing import Any

from . import _C
from ._C import Tensor, _internal


class Primitive:
    """A primitive with its attributes. Calling it runs it under the modes outside."""

    def __init__(self, call: Any) -> None:
        self._call = call
        self.name: str = call.name
        self.__name__ = self.name

    @property
    def attributes(self) -> str:
        """Its attributes as a printed graph shows them, as in "axes=[0]"."""
        return str(self._call.attributes)

    def __call__(self, *inputs: Tensor) -> Any:
        """A tensor, a tuple of several, or None."""
        outputs = self._call.run(inputs)
        return outputs[0] if len(outputs) == 1 else outputs or None

    def __repr__(self) -> str:
        return self.name


class DispatchMode(_C._DispatchMode):
    """Subclass it and override `__torch_dispatch__` to log, change or replace primitives."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        # Here, so that a subclass need not call `super().__init__()`.
        mode = super().__new__(cls)
        _C._DispatchMode.__init__(mode)
        return mode

    def __init__(self) -> None:
        pass

    def __torch_dispatch__(
        self,
        func: Primitive,
        types: tuple[type, ...],
        args: tuple[Tensor, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        """Gives the outputs of `func(*args)`, or others of the same shapes, dtypes and devices."""
        return func(*args)

    def _dispatch(self, call: Any, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        result = self.__torch_dispatch__(Primitive(call), (), inputs, {})
        outputs = result if isinstance(result, (tuple, list)) else (result,) * (result is not None)
        if not all(isinstance(output, Tensor) for output in outputs):
            raise TypeError(f"{call.name}: a dispatch mode must return tensors, got {result!r}")
        return tuple(outputs)


class FakeTensorMode(_C._FakeTensorMode):
    """Makes tensors without memory, and counts the FLOPs and bytes that real ones would take."""

    def __init__(self) -> None:
        super().__init__()
        self._converted: dict[int, tuple[Tensor, Tensor]] = {}

    def from_tensor(self, tensor: Tensor) -> Tensor:
        """A fake leaf like this tensor, of the same class. Shared memory stays shared."""
        if not isinstance(tensor, Tensor):
            raise TypeError(f"from_tensor: needs a Tensor, got {type(tensor).__name__}")
        if id(tensor) not in self._converted:
            fake = _internal._as_subclass(self._from_tensor(tensor), type(tensor), True)
            self._converted[id(tensor)] = tensor, fake.requires_grad_(tensor.requires_grad)
        return self._converted[id(tensor)][1]


class CrossRefFakeMode(_C._CrossRefFakeMode):
    """Runs each primitive both for real and fake, and raises if their layouts differ."""
