"""fp16, written into the graph, since a strongly typed engine takes its precision from there."""

import functools

import numpy as np
import onnx_ir as ir

from slrdeploy.export.graph.edit import Editor
from slrdeploy.runtime.model.spec import Stage
from slrdeploy.training.onnx_nodes import array_of, keeps_channels, source, variables

LARGEST = float(np.finfo(np.float16).max)


def to_fp16(model: ir.Model, stage: Stage) -> ir.Model:
    """Only the layers with weights, and the sums, ReLUs and pools between them, change.

    Softmax, LayerNorm, attention scores, the LSTM, keypoint decoding, and all inputs and outputs stay fp32.
    """
    editor = Editor(model)
    # In a pose graph, the products with constants are the decoder's blur.
    weighted = ("Conv",) if stage.reads_pixels else ("Conv", "Gemm", "MatMul")
    computed_in_half: dict[ir.Value, ir.Value] = {}
    """By the cast back to fp32, which is dropped if nothing reads it."""

    @functools.cache
    def in_half(value: ir.Value) -> ir.Value:
        if value.is_initializer():
            return editor.constant(np.clip(array_of(value), -LARGEST, LARGEST).astype(np.float16))
        return computed_in_half.get(value) or editor.add("Cast", value, to=int(ir.DataType.FLOAT16))

    for node in editor.nodes:
        has_weights = node.op_type in weighted and source(node, 1).is_initializer()
        follows = (keeps_channels(node) or node.op_type == "Add") and computed_in_half.keys() >= set(variables(node))
        if not variables(node) or not (has_weights or follows):
            continue
        numbers = node.inputs[:1] if node.op_type == "Resize" else node.inputs  # Its others describe the new size.
        for position, value in enumerate(numbers):
            node.replace_input_with(position, value and in_half(value))
        output = node.outputs[0]
        cast_back = functools.partial(editor.add, "Cast", output, to=int(ir.DataType.FLOAT))
        computed_in_half[editor.replace(output, cast_back)] = output
    return editor.finish()
