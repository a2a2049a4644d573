"""Recurrent layers, and their single steps."""

import math
from typing import Any

import taper

from ..._C import Tensor
from ..._tree import tree_map
from .. import init
from ..utils.rnn import PackedSequence, _numbers
from .module import _Layer
from .utils import _PassedOnSignature

__all__ = ["GRU", "LSTM", "RNN", "GRUCell", "LSTMCell", "RNNBase", "RNNCell", "RNNCellBase"]

# For each mode: its number of gates, and its functions for a sequence and for a step.
_MODES: dict[str, tuple[int, Any, Any]] = {
    "RNN_TANH": (1, taper.rnn_tanh, taper.rnn_tanh_cell),
    "RNN_RELU": (1, taper.rnn_relu, taper.rnn_relu_cell),
    "GRU": (3, taper.gru, taper.gru_cell),
    "LSTM": (4, taper.lstm, taper.lstm_cell),
}


def _elman_mode(nonlinearity: str) -> str:
    if nonlinearity not in ("tanh", "relu"):
        raise ValueError(f"RNN: needs the nonlinearity 'tanh' or 'relu', got {nonlinearity!r}")
    return f"RNN_{nonlinearity.upper()}"


class _Recurrent(_Layer):
    def __init__(self, mode: str, input_size: int, hidden_size: int, bias: bool) -> None:
        if mode not in _MODES:
            raise ValueError(
                f"{type(self).__name__}: got the mode {mode!r}, and needs one of {[*_MODES]}"
            )
        super().__init__(mode=mode, input_size=input_size, hidden_size=hidden_size, bias=bias)

    def _shapes(self, inputs: int, outputs: int) -> dict[str, Any]:
        rows = _MODES[self.mode][0] * self.hidden_size
        return {
            "weight_ih": (rows, inputs),
            "weight_hh": (rows, outputs),
            "bias_ih": rows,
            "bias_hh": rows,
        }

    def reset_parameters(self) -> None:
        """Draws every parameter uniformly within 1 / sqrt(hidden_size)."""
        bound = 1 / math.sqrt(max(self.hidden_size, 1))
        for parameter in self.parameters():
            init.uniform_(parameter, -bound, bound)

    def _given_state(self, hx: Any, rank: int) -> list[Tensor]:
        states = list(hx) if isinstance(hx, (tuple, list)) else [hx]
        count = 2 if self.mode == "LSTM" else 1
        if len(states) != count or not all(
            isinstance(x, Tensor) and x.ndim == rank for x in states
        ):
            found = [list(x.shape) if isinstance(x, Tensor) else type(x).__name__ for x in states]
            raise RuntimeError(
                f"{type(self).__name__}: needs {count} {rank}-d state tensors, got {found}"
            )
        return states

    def _zero_state(self, like: Tensor, shape: tuple[int, ...], width: int) -> list[Tensor]:
        sizes = (width, self.hidden_size) if self.mode == "LSTM" else (width,)
        return [like.new_zeros(*shape, size) for size in sizes]

    def _is_single(self, input: Tensor, rank: int) -> bool:
        """Whether the input lacks the batch dimension."""
        if input.ndim not in (rank - 1, rank):
            name = type(self).__name__
            raise ValueError(f"{name}: expected {rank - 1}D or {rank}D input, got {input.ndim}D")
        return input.ndim < rank


class RNNBase(_Recurrent):
    """Layers of recurrent steps over [L, N, C], [N, L, C], [L, C] or a PackedSequence."""

    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(mode, input_size, hidden_size, bool(bias))
        self.num_layers, self.batch_first, self.dropout = (
            num_layers,
            bool(batch_first),
            float(dropout),
        )
        self.bidirectional, self.proj_size = bool(bidirectional), proj_size
        limit = hidden_size if mode == "LSTM" else 1
        if min(hidden_size, num_layers) < 1 or not 0 <= dropout <= 1 or not 0 <= proj_size < limit:
            raise ValueError(
                f"{type(self).__name__}: needs hidden_size > 0, num_layers > 0, "
                f"dropout in [0, 1] and proj_size in [0, {limit}), "
                f"got {hidden_size}, {num_layers}, {dropout} and {proj_size}"
            )
        suffixes, width = ("", "_reverse")[: 1 + self.bidirectional], proj_size or hidden_size
        self._flat_weights_names = []
        for layer in range(num_layers):
            shapes = self._shapes(width * len(suffixes) if layer else input_size, width)
            shapes |= {"weight_hr": (proj_size, hidden_size)} if proj_size else {}
            for suffix in suffixes:
                for kind, shape in shapes.items():
                    if bias or kind.startswith("weight"):
                        self._flat_weights_names.append(f"{kind}_l{layer}{suffix}")
                        self._add_parameter(self._flat_weights_names[-1], shape, device, dtype)
        self.reset_parameters()

    @property
    def _flat_weights(self) -> list[Tensor]:
        return [getattr(self, name) for name in self._flat_weights_names]

    @property
    def all_weights(self) -> list[list[Tensor]]:
        """The parameters of each layer and direction."""
        flat = self._flat_weights
        count = len(flat) // (self.num_layers * (1 + self.bidirectional))
        return [flat[i : i + count] for i in range(0, len(flat), count)]

    def flatten_parameters(self) -> None:
        """Does nothing: no kernel here needs the parameters in one buffer."""

    def _run(self, inputs: tuple[Any, ...], states: Any, batch: int, *layout: bool) -> Any:
        if states is None:
            shape = self.num_layers * (1 + self.bidirectional), batch
            states = self._zero_state(inputs[0], shape, self.proj_size or self.hidden_size)
        settings = self.bias, self.num_layers, self.dropout, self.training, self.bidirectional
        return _MODES[self.mode][1](*inputs, states, self._flat_weights, *settings, *layout)

    def _run_packed(self, input: PackedSequence, hx: Any) -> tuple[Any, list[Tensor]]:
        def reordered(states: list[Tensor], order: Tensor | None) -> list[Tensor]:
            if order is not None and any(x.shape[1] != len(order) for x in states):
                name, found = type(self).__name__, [list(x.shape) for x in states]
                raise RuntimeError(f"{name}: needs states for {len(order)} sequences, got {found}")
            return states if order is None else [x.index_select(1, order) for x in states]

        given = None if hx is None else reordered(self._given_state(hx, 3), input.sorted_indices)
        batch_sizes = _numbers(input.batch_sizes)
        data, *states = self._run((input.data, batch_sizes), given, batch_sizes[0])
        return input._replace(data=data), reordered(states, input.unsorted_indices)

    def forward(self, input: Any, hx: Any = None) -> tuple[Any, Any]:
        axis = 0 if self.batch_first else 1
        if isinstance(input, PackedSequence):
            output, states = self._run_packed(input, hx)
        elif self._is_single(input, 3):
            given = None if hx is None else [x.unsqueeze(1) for x in self._given_state(hx, 2)]
            output, *states = (
                x.squeeze(1) for x in self._run((input.unsqueeze(1),), given, 1, False)
            )
        else:
            given = None if hx is None else self._given_state(hx, 3)
            output, *states = self._run((input,), given, input.shape[axis], self.batch_first)
        return output, tuple(states) if self.mode == "LSTM" else states[0]

    def extra_repr(self) -> str:
        return f"{self.input_size}, {self.hidden_size}" + self._changed_settings(
            proj_size=0, num_layers=1, bias=True, batch_first=False, dropout=0, bidirectional=False
        )


class RNN(RNNBase):
    """Elman's network: h = tanh or relu of an affine function of x and the previous h."""

    __signature__ = _PassedOnSignature()

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            _elman_mode(nonlinearity), input_size, hidden_size, num_layers, *args, **kwargs
        )
        self.nonlinearity = nonlinearity


class GRU(RNNBase):
    """Gated recurrent units. The arguments are RNNBase's, after its mode."""

    __signature__ = _PassedOnSignature()

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("GRU", *args, **kwargs)


class LSTM(RNNBase):
    """Long short-term memory, with the state (h, c). It takes RNNBase's arguments but `mode`."""

    __signature__ = _PassedOnSignature()

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("LSTM", *args, **kwargs)


class RNNCellBase(_Recurrent):
    """One recurrent step on [N, C] or [C], which returns the new state."""

    mode: str

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(self.mode, input_size, hidden_size, bias)
        for name, shape in self._shapes(input_size, hidden_size).items():
            self._add_parameter(name, shape, device, dtype, bias or name.startswith("weight"))
        self.reset_parameters()

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        is_single = self._is_single(input, 2)
        if hx is None:
            states = self._zero_state(input, input.shape[:-1], self.hidden_size)
        else:
            states = self._given_state(hx, input.ndim)
        if is_single:
            input, states = input.unsqueeze(0), [x.unsqueeze(0) for x in states]
        weights = self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh
        result = _MODES[self.mode][2](input, states, *weights)
        return tree_map(lambda x: x.squeeze(0), result) if is_single else result

    def extra_repr(self) -> str:
        return f"{self.input_size}, {self.hidden_size}" + self._changed_settings(bias=True)


class RNNCell(RNNCellBase):
    """One step of an RNN."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        self.mode, self.nonlinearity = _elman_mode(nonlinearity), nonlinearity
        super().__init__(input_size, hidden_size, bias, device, dtype)

    def extra_repr(self) -> str:
        return super().extra_repr() + self._changed_settings(nonlinearity="tanh")


class GRUCell(RNNCellBase):
    """One step of a GRU."""

    mode = "GRU"


class LSTMCell(RNNCellBase):
    """One step of an LSTM."""

    mode = "LSTM"
