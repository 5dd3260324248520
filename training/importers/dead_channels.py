"""Leaves out of a converted network the channels that its training has switched off, which changes no output.

In the full hand network they are more than half of the last blocks, and an eighth of all the work.
"""

import math

import numpy as np
import onnx_ir as ir

from slrdeploy.runtime.arrays import Array
from slrdeploy.training.onnx_nodes import constant, source

NO_EFFECT = 1e-7
LANES = 16
"""The kernels work on so many channels at once."""


def remove_dead_channels(model: ir.Model) -> ir.Model:
    """From each block that widens its maps, filters every channel on its own, and narrows them again."""
    for node in model.graph:
        block = _chain_from(node, 5)
        if [each.op_type for each in block] == ["Conv", "Clip", "Conv", "Clip", "Conv"]:
            widen, _, each_alone, clip, narrow = block
            if _is_pointwise(widen) and _is_pointwise(narrow) and constant(each_alone, 1).shape[1] == 1:
                _thin(widen, each_alone, clip, narrow)
    return model


def _thin(widen: ir.Node, each_alone: ir.Node, clip: ir.Node, narrow: ir.Node) -> None:
    """A channel whose filter is zero gives a constant, which moves into the next bias."""
    mixing = constant(narrow, 1)[:, :, 0, 0]
    effect = np.abs(constant(each_alone, 1)).sum((1, 2, 3)) * np.abs(mixing).max(0)
    count = math.ceil((effect > NO_EFFECT).sum() / LANES) * LANES
    kept, dead = map(np.sort, np.split(np.argsort(-effect, kind="stable"), [count]))
    constants = constant(each_alone, 2)[dead].clip(constant(clip, 1), constant(clip, 2))
    _set(narrow, 2, constant(narrow, 2) + mixing[:, dead] @ constants)
    _set(narrow, 1, constant(narrow, 1)[:, kept])
    for conv in (widen, each_alone):
        for weight_or_bias in (1, 2):
            _set(conv, weight_or_bias, constant(conv, weight_or_bias)[kept])
    each_alone.attributes["group"] = ir.AttrInt64("group", len(kept))


def _chain_from(node: ir.Node, length: int) -> list[ir.Node]:
    """It ends early where an output has several readers."""
    chain = [node]
    while len(chain) < length and len(readers := chain[-1].outputs[0].consumers()) == 1:
        chain += readers
    return chain


def _is_pointwise(conv: ir.Node) -> bool:
    return constant(conv, 1).shape[2:] == (1, 1)


def _set(node: ir.Node, position: int, array: Array) -> None:
    value = source(node, position)
    value.const_value, value.shape = ir.tensor(np.ascontiguousarray(array), name=value.name), ir.Shape(array.shape)
