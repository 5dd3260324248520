"""Changing a copy of a graph."""

from collections.abc import Callable, Sequence
from typing import Any

import onnx_ir as ir
from onnx_ir.passes import common

from slrdeploy.runtime.arrays import Array
from slrdeploy.training.onnx_nodes import name_of


class Editor:
    """Nodes may be added in any order, and those that no output needs may be left behind."""

    def __init__(self, model: ir.Model) -> None:
        self.model = model.clone()  # The weights are shared, not copied.
        self.graph = self.model.graph
        self.nodes = list(self.graph)
        """Those of the original."""
        self._added = 0

    def constant(self, array: Array) -> ir.Value:
        value = ir.val(self._new_name("constant"), const_value=ir.tensor(array))
        self.graph.register_initializer(value)
        return value

    def add(self, op_type: str, *inputs: ir.Value | Array, **attributes: Any) -> ir.Value:
        """A new node's output. Arrays among its inputs become constants."""
        values = [each if isinstance(each, ir.Value) else self.constant(each) for each in inputs]
        name = self._new_name(op_type)
        node = ir.node(op_type, values, attributes, outputs=[ir.val(name)], name=name, graph=self.graph)
        return node.outputs[0]

    def replace(self, value: ir.Value, make: Callable[[], ir.Value]) -> ir.Value:
        """What `make` returns takes over the name and the readers of `value`. It may read `value` itself."""
        name, readers = name_of(value), list(value.uses())
        replacement = make()
        replacement.type, replacement.shape, value.type, value.shape = value.type, value.shape, None, None
        value.name, replacement.name = self._new_name("replaced"), name
        for node, position in readers:
            node.replace_input_with(position, replacement)
        if value.is_graph_output():
            self.graph.outputs[self.graph.outputs.index(value)] = replacement
        return replacement

    def finish(self) -> ir.Model:
        self.graph.sort()
        common.RemoveUnusedNodesPass()(self.model)
        return self.model

    def _new_name(self, kind: str) -> str:
        """It holds the original's size, so that it differs from the names of an earlier pass."""
        self._added += 1
        return f"{kind}_{len(self.nodes)}_{self._added}"


def with_outputs(model: ir.Model, names: Sequence[str]) -> ir.Model:
    """The graph that computes those float tensors, inner ones too."""
    editor = Editor(model)
    values = ir.convenience.create_value_mapping(editor.graph)
    editor.graph.outputs.clear()
    for name in names:
        values[name].dtype = ir.DataType.FLOAT
        editor.graph.outputs.append(values[name])
    return editor.finish()


def serialized(model: ir.Model) -> bytes:
    data: bytes = ir.to_proto(model).SerializeToString()
    return data
