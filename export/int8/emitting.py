"""Writes the INT8 graph. The CPU's form has uint8 activations throughout; TensorRT's is symmetric, and sparing."""

from collections.abc import Collection, Sequence

import numpy as np
import onnx_ir as ir

from slrdeploy.export.graph.edit import Editor
from slrdeploy.export.int8.equalising import Equalised
from slrdeploy.runtime.arrays import Array
from slrdeploy.training import onnx_nodes as nodes
from slrdeploy.training.onnx_nodes import name_of


def integer_graph(numbers: Equalised, in_float: Collection[str] = ()) -> ir.Model:
    """The convolutions in `in_float` are left as they are."""
    emitter = _Emitter(numbers, set(numbers.calibration.candidates) - set(in_float))
    for node in emitter.editor.nodes:
        if node.outputs[0].name in numbers.calibration.inside:
            emitter.rewrite(node)
    return emitter.editor.finish()


class _Emitter:
    """Each tensor can be had in three forms: as in the original, equalised, and equalised and then rounded."""

    def __init__(self, numbers: Equalised, integer: set[str]) -> None:
        self.editor = Editor(numbers.calibration.model)
        self._numbers, self._calibration, self._integer = numbers, numbers.calibration, integer
        self._for_cpu = numbers.target == "cpu"
        self._original = ir.convenience.create_value_mapping(self.editor.graph)
        self._equalised: dict[str, ir.Value] = {}
        self._quantized: dict[str, tuple[ir.Value, ir.Value, ir.Value]] = {}
        """The integers, their scale and their zero."""

    def rewrite(self, node: ir.Node) -> None:
        name, first = name_of(node.outputs[0]), name_of(nodes.source(node))
        if name in self._calibration.convs:
            self._rewrite_conv(node, name)
        else:
            self._rewrite_follower(node, name)
        is_stored = self._for_cpu and name in self._integer
        if is_stored and _repeats_cells(node):
            integers, scale, zero = self._quantized[first]
            sizes = self._calibration.sizes
            self._quantized[name] = self._enlarged(integers, sizes[first], sizes[name]), scale, zero
        self._equalised[name] = node.outputs[0]
        # The runtime fuses a layer only if its result is quantised at once, a ReLU aside.
        is_stored &= not nodes.is_only_rectified(node.outputs[0])

        def restored() -> ir.Value:  # It is dropped if nothing reads it.
            result = self._rounded(name) if is_stored else self._equalised[name]
            return self.editor.add("Mul", result, _per_channel(self._numbers.stretch[name]))

        self.editor.replace(node.outputs[0], restored)

    def _rewrite_conv(self, node: ir.Node, name: str) -> None:
        source, is_integer = name_of(nodes.source(node)), name in self._integer
        if is_integer:
            weight, bias = self._integer_weights(name, source)
        else:
            weight, bias = map(self.editor.constant, self._numbers.float_weights(name))
        node.resize_inputs(3)
        for position, value in enumerate([self._input(source, as_integers=is_integer), weight, bias]):
            node.replace_input_with(position, value)

    def _rewrite_follower(self, node: ir.Node, name: str) -> None:
        """A sum, a ReLU, a pool or a resize. On a CPU, it works on integers if any of its inputs are such."""
        variables = nodes.variables(node)
        if self._for_cpu and any(value.name in self._integer for value in variables):
            self._integer.add(name)
        takes_integers = name in self._integer and node.op_type != "Relu"
        for position, value in enumerate(node.inputs):
            if value is not None and value in variables:
                node.replace_input_with(position, self._input(name_of(value), as_integers=takes_integers))

    def _input(self, name: str, *, as_integers: bool) -> ir.Value:
        return self._rounded(name) if as_integers or name in self._quantized else self._stretched(name)

    def _stretched(self, name: str) -> ir.Value:
        if name not in self._equalised:
            value, stretch = self._original[name], self._numbers.stretch[name]
            is_plain = (stretch == 1).all()
            self._equalised[name] = value if is_plain else self.editor.add("Mul", value, _per_channel(1 / stretch))
        return self._equalised[name]

    def _rounded(self, name: str) -> ir.Value:
        if name not in self._quantized:
            scale, zero = map(self.editor.constant, self._numbers.levels(name))
            self._quantized[name] = self.editor.add("QuantizeLinear", self._stretched(name), scale, zero), scale, zero
        return self.editor.add("DequantizeLinear", *self._quantized[name])

    def _integer_weights(self, conv: str, source: str) -> tuple[ir.Value, ir.Value]:
        def restored(integers: Array, scales: Array) -> ir.Value:
            return self.editor.add("DequantizeLinear", integers, scales, np.zeros(len(scales), integers.dtype), axis=0)

        integers, scales, bias = self._numbers.integer_weights(conv)
        if not self._for_cpu:
            return restored(integers, scales), self.editor.constant(bias)
        bias_scales = scales * self._numbers.levels(source).scale
        return restored(integers, scales), restored(np.round(bias / bias_scales).astype(np.int32), bias_scales)

    def _enlarged(self, maps: ir.Value, before: Sequence[int], after: Sequence[int]) -> ir.Value:
        """A nearest-neighbour resize, as copies of whole cells and rows. The runtime's own goes byte by byte."""
        maps = self.editor.add("Transpose", maps, perm=[0, 2, 3, 1])
        for axis in (1, 0):
            maps = self.editor.add("Gather", maps, np.arange(after[axis]) * before[axis] // after[axis], axis=axis + 1)
        return self.editor.add("Transpose", maps, perm=[0, 3, 1, 2])


def _per_channel(factors: Array) -> Array:
    return factors.astype(np.float32)[:, None, None]


def _repeats_cells(node: ir.Node) -> bool:
    modes = nodes.attribute(node, "coordinate_transformation_mode", None), nodes.attribute(node, "nearest_mode", None)
    return node.op_type == "Resize" and modes == ("asymmetric", "floor")
