"""A network's first convolution, recast so that a CPU's integer kernels can run it on the pixels as they are.

Those kernels want many input channels, and a picture has three. A convolution of stride 2 is also one of stride 1
over squares of 2x2 pixels, which have twelve. With the normalisation folded into its weights, its input is the
picture's own bytes, and so loses nothing to rounding.
"""

import math

import numpy as np
import onnx_ir as ir

from slrdeploy.export.graph.edit import Editor, serialized, with_outputs
from slrdeploy.runtime.arrays import Array
from slrdeploy.runtime.engines.onnx import cpu_session
from slrdeploy.training import onnx_nodes as nodes


def first_conv_on_bytes(model: ir.Model, side: int) -> ir.Model:
    """The same function of frames of `side` pixels, but for the padding's colour, which is rounded to a byte."""
    editor = Editor(model)
    first = next((node for node in editor.nodes if node.op_type == "Conv"), None)
    if first is None or not _is_strided_square(first, side):
        return model
    normalisation = _normalisation(model, nodes.name_of(nodes.source(first)), side)
    if normalisation is None:
        return model
    editor.replace(first.outputs[0], lambda: _conv_on_squares(editor, first, side, *normalisation))
    return editor.finish()


def _is_strided_square(conv: ir.Node, side: int) -> bool:
    if not nodes.is_plain_conv(conv):
        return False
    _, channels, height, width = nodes.weight(conv).shape
    strides, pads = nodes.attribute(conv, "strides", [1, 1]), nodes.attribute(conv, "pads", [0] * 4)
    is_even = height == width == 2 * pads[0] + 1 and len(set(pads)) == len(set(strides)) == 1
    return bool(is_even and channels == 3 and strides[0] in (2, 4) and height > strides[0] and side % strides[0] == 0)


def _normalisation(model: ir.Model, name: str, side: int) -> tuple[Array, Array] | None:
    """Each channel's scale and shift, if the tensor is no more than that of the picture, and its zero is a colour.

    They are measured, because a model may spell its normalisation with any operators.
    """
    frames = np.random.default_rng(0).integers(0, 256, (3, side, side, 3), np.uint8)
    frames[0], frames[1] = 0, 255
    (values,) = cpu_session(serialized(with_outputs(model, [name]))).run(None, {model.graph.inputs[0].name: frames})
    if values.shape != (3, 3, side, side):
        return None
    black, white = values[:2, :, 0, 0]
    scale = (white - black) / 255
    is_affine = np.abs(values.transpose(0, 2, 3, 1) - (frames * scale + black)).max() < 1e-3 * scale.min()
    return (scale, black) if is_affine and (black <= 0).all() and (white >= 0).all() else None


def _conv_on_squares(editor: Editor, conv: ir.Node, side: int, scale: Array, shift: Array) -> ir.Value:
    weight, step, before = (
        nodes.weight(conv),
        nodes.attribute(conv, "strides", [])[0],
        nodes.attribute(conv, "pads", [0])[0],
    )
    taps = math.ceil(weight.shape[2] / step)
    squares = side // step + taps - 1
    after, spare = squares * step - side - before, taps * step - weight.shape[2]

    def reshaped(value: ir.Value, *shape: int) -> ir.Value:
        return editor.add("Reshape", value, np.array([-1, *shape]))

    border = np.tile(np.round(-shift / scale).astype(np.uint8), (squares * step, squares * step, 1))
    border[before : before + side, before : before + side] = 0
    rows = reshaped(editor.graph.inputs[0], side, side * 3)  # [count, rows, bytes]
    rows = editor.add("Pad", rows, np.array([0, before, 3 * before, 0, after, 3 * after]))
    rows = editor.add("Add", rows, border.reshape(len(border), -1))
    grid = editor.add("Transpose", reshaped(rows, squares, step, squares, step * 3), perm=[0, 1, 3, 2, 4])
    planes = editor.add("Transpose", reshaped(grid, squares, squares, step * step * 3), perm=[0, 3, 1, 2])
    whole_numbers = editor.add("DequantizeLinear", planes, np.array(1, np.float32), np.array(0, np.uint8))

    filters = np.pad(weight * scale[:, None, None], ((0, 0), (0, 0), (0, spare), (0, spare)))
    filters = filters.reshape(-1, 3, taps, step, taps, step).transpose(0, 3, 5, 1, 2, 4)
    bias = nodes.bias(conv) + weight.sum((2, 3)) @ shift
    return editor.add("Conv", whole_numbers, filters.reshape(len(weight), -1, taps, taps), bias)
