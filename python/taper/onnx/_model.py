"""The model around the graph: its interface, its weights and its file."""

import json
import os
from collections.abc import Sequence
from typing import Any

import onnx
from onnx import helper

from .. import _types
from .._C import Tensor
from ..export._program import ExportedProgram, File, write_file
from ._cases import convert_cases, dynamic_axes
from ._convert import Converter
from ._graph import CODES, Graph, held_as, value_info
from ._rules import OPERATIONS

_OLDEST_OPSET = 14
# Protocol Buffers' limit is 2 GiB.
_MAX_INLINE_BYTES = 2**31 - 2**26


def _named(given: Sequence[str] | None, own: Sequence[str], role: str) -> list[str]:
    names = list(given or ())
    if isinstance(given, str) or len(names) > len(own):
        raise ValueError(f"onnx.export: needs a list of at most {len(own)} {role}, got {given!r}")
    return names + list(own[len(names) :])


class Model:
    """A model whose initializers get their elements when it is written."""

    def __init__(
        self,
        program: ExportedProgram,
        input_names: Sequence[str] | None,
        output_names: Sequence[str] | None,
        opset: int,
    ) -> None:
        if not _OLDEST_OPSET <= opset <= onnx.defs.onnx_opset_version():
            newest = onnx.defs.onnx_opset_version()
            raise ValueError(
                f"onnx.export: needs an opset_version from {_OLDEST_OPSET} to {newest}, got {opset}"
            )
        text, self._all = program._flat.decomposed("ONNX", OPERATIONS)
        self._document = json.loads(text)
        cases = self._document["cases"]
        first, types = cases[0], cases[0]["graph"]["inputs"]
        own = [*self._document["arguments"], "random_key"][: len(types)]
        inputs = _named(input_names, own, "input_names")
        updated = [inputs[write["input"]] + "_updated" for write in first["writes"]]
        count = len(first["graph"]["outputs"]) - len(updated)
        own = ["output"] if count == 1 else [f"output_{j}" for j in range(count)]
        outputs = _named(output_names, own + updated, "output_names")
        self._taken = {*inputs, *outputs}
        if len(self._taken) < len(inputs + outputs) or not all(
            isinstance(x, str) and x[:1] not in ("", "/") for x in self._taken
        ):
            raise ValueError(
                f"onnx.export: needs distinct names without a leading /, got {inputs + outputs}"
            )
        if not outputs:
            raise ValueError("onnx.export: the function gives no tensor")

        g, self._weights = Graph(opset), Graph(opset)
        self._weights._numbers = g._numbers
        self.tensors: dict[str, Tensor] = {}
        self._made: dict[int, str] = {}
        held = [
            x if held_as(kind[0]) == kind[0] else g.cast(x, held_as(kind[0]))
            for x, kind in zip(inputs, types)
        ]
        results, is_one_graph = convert_cases(g, Converter(self._tensor), cases, held)
        names, dynamic = {d["symbol"]: d["name"] for d in first["dimensions"]}, dynamic_axes(cases)

        def sizes(shape: Sequence[Any]) -> list[Any]:
            return [
                n if isinstance(n, int) else names.get(n) if isinstance(n, str) else None
                for n in shape
            ]

        declared = [sizes(kind[1]) for kind in types]
        for i, axis in dynamic:
            if not isinstance(declared[i][axis], str):
                declared[i][axis] = f"{inputs[i]}_dim{axis}"
        given = [value_info(x, kind[0], shape) for x, kind, shape in zip(inputs, types, declared)]
        made = []
        for name, y in zip(outputs, results):
            g.nodes.append(
                helper.make_node("Cast", [y.name], [name], to=CODES[y.dtype])
                if held_as(y.dtype) != y.dtype
                else helper.make_node("Identity", [y.name], [name])
            )
            made.append(
                value_info(name, y.dtype, sizes(y.shape) if is_one_graph else [None] * len(y.shape))
            )
        graph = helper.make_graph(
            self._weights.nodes + g.nodes, self._document["name"], given, made
        )
        opsets = [helper.make_opsetid("", opset)]
        self._proto = helper.make_model(graph, opset_imports=opsets, producer_name="taper")
        self._proto.ir_version = helper.find_min_ir_version_for(opsets)

    def _tensor(self, index: int) -> str:
        if index not in self._made:
            state, tensor = self._document["state"], self._all[index]
            name = state[index]["name"] if index < len(state) else ""
            if name[:1] in ("", "/") or name in self._taken:
                name = self._weights.fresh()
            self._taken.add(name)
            self.tensors[name], dtype = tensor, tensor.dtype._name
            self._made[index] = (
                name if held_as(dtype) == dtype else self._weights.cast(name, held_as(dtype))
            )
        return self._made[index]

    def proto(self, has_weights: bool = True, are_inputs: bool = False, location: str = "") -> Any:
        """The model. With a `location`, its initializers refer to that file."""
        model = onnx.ModelProto()
        model.CopyFrom(self._proto)
        offset, state = 0, {each["name"] for each in self._document["state"]}
        for name, tensor in self.tensors.items():
            shape = list(tensor.shape)
            if name in state and (are_inputs or not has_weights):
                model.graph.input.append(value_info(name, tensor.dtype._name, shape))
            if name in state and not has_weights:
                continue
            stored = model.graph.initializer.add(
                name=name, dims=shape, data_type=CODES[tensor.dtype._name]
            )
            if not location:
                stored.raw_data = _bytes_of(tensor)
                continue
            stored.data_location = onnx.TensorProto.EXTERNAL
            for key, value in {
                "location": location,
                "offset": offset,
                "length": tensor.nbytes,
            }.items():
                stored.external_data.add(key=key, value=str(value))
            offset += tensor.nbytes
        return model

    def save(
        self, file: File, external_data: bool | None, has_weights: bool, are_inputs: bool
    ) -> None:
        """Writes the model and, if it is too large or that is asked for, its weights beside it."""
        if external_data is None:
            external_data = (
                has_weights and sum(x.nbytes for x in self.tensors.values()) > _MAX_INLINE_BYTES
            )
        if external_data and not isinstance(file, (str, os.PathLike)):
            raise ValueError("onnx.export: needs a path to write the weights as external data")
        path = os.fspath(file) + ".data" if external_data else ""  # type: ignore[arg-type]
        model = self.proto(has_weights, are_inputs, os.path.basename(path))

        def write_weights(sink: Any) -> None:
            for stored in model.graph.initializer:
                sink(_bytes_of(self.tensors[stored.name]))

        if external_data:
            write_file(path, write_weights)
        write_file(file, lambda sink: sink(model.SerializeToString()))


def _bytes_of(tensor: Tensor) -> bytes:
    plain = tensor.view(_types.int16) if tensor.dtype is _types.bfloat16 else tensor
    return bytes(plain.detach().cpu().numpy().tobytes())
