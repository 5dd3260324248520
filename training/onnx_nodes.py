"""Questions that the passes of import and export ask of a graph's nodes."""

from typing import Any

import numpy as np
import onnx_ir as ir

from slrdeploy.runtime.arrays import Array


def attribute(node: ir.Node, name: str, default: Any) -> Any:
    found = node.attributes.get(name)
    if found is None:
        return default
    return list(found.value) if isinstance(found.value, tuple) else found.value


def source(node: ir.Node, position: int = 0) -> ir.Value:
    """An input that the operator requires."""
    value = node.inputs[position]
    assert value is not None
    return value


def name_of(value: ir.Value) -> str:
    """Names outlive a copy of the graph, which values do not."""
    assert value.name is not None
    return value.name


def array_of(value: ir.Value) -> Array:
    assert value.const_value is not None
    return value.const_value.numpy()


def variables(node: ir.Node) -> list[ir.Value]:
    """The inputs that are not weights or other constants."""
    return [value for value in node.inputs if value is not None and not value.is_initializer()]


def constant(node: ir.Node, position: int) -> Array:
    return array_of(source(node, position))


def weight(conv: ir.Node) -> Array:
    return constant(conv, 1)


def bias(conv: ir.Node) -> Array:
    given = conv.inputs[2] if len(conv.inputs) > 2 else None
    return np.zeros(len(weight(conv)), np.float32) if given is None else array_of(given)


def is_plain_conv(node: ir.Node) -> bool:
    """A dense 2-D convolution with constant weights."""
    if node.op_type != "Conv" or variables(node) != [node.inputs[0]] or attribute(node, "group", 1) != 1:
        return False
    is_plain = attribute(node, "auto_pad", "NOTSET") == "NOTSET" and set(attribute(node, "dilations", [1])) == {1}
    return is_plain and weight(node).ndim == 4


def is_only_rectified(value: ir.Value) -> bool:
    return not value.is_graph_output() and [node.op_type for node in value.consumers()] == ["Relu"]


def keeps_channels(node: ir.Node) -> bool:
    """Whether scaling a channel of a node's inputs only scales that channel of its output."""
    if node.op_type == "Resize":
        return attribute(node, "mode", "nearest") == "nearest" and len(variables(node)) == 1
    return node.op_type in ("Relu", "MaxPool") or (node.op_type == "Add" and len(variables(node)) == 2)
