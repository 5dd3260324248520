"""What INT8 needs to know about a graph's convolutions: the ranges and correlations of their inputs."""

import math
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
import torch
from torch import Tensor
from torch.nn import functional

from slrdeploy.export.graph.edit import serialized, with_outputs
from slrdeploy.runtime.arrays import Array, Pixels
from slrdeploy.runtime.engines.onnx import cpu_session
from slrdeploy.training import onnx_nodes as nodes
from slrdeploy.training.onnx_nodes import name_of

BLOCK = 1152
"""Correlations are kept within blocks of this many weights of a filter, which bounds memory and time."""
PATCHES = 48
"""Sampled from each frame, for each convolution."""
FRAMES_AT_ONCE = 4


@dataclass
class Patches:
    """Moments of the input patches that a convolution multiplies by its filters."""

    products: Tensor
    """[blocks, size, size]"""
    total: Tensor
    count: int = 0

    @property
    def mean(self) -> Tensor:
        return self.total / self.count

    @property
    def covariance(self) -> Tensor:
        return self.products / self.count - self.mean[:, :, None] * self.mean[:, None, :]


class Calibration:
    """Tensors are known by their names, and convolutions by those of their outputs."""

    def __init__(self, model: ir.Model, frames: Pixels) -> None:
        self.model, self.values = model, ir.convenience.create_value_mapping(model.graph)
        self.convs = {name_of(node.outputs[0]): node for node in model.graph if _is_worth_it(node)}
        self.inside = dict(self.convs)
        """Those convolutions, and the sums, ReLUs and pools that follow them."""
        sources = [nodes.source(node) for node in self.convs.values()]
        for node in model.graph:
            if nodes.keeps_channels(node) and any(value.name in self.inside for value in nodes.variables(node)):
                self.inside[name_of(node.outputs[0])] = node
                sources += nodes.variables(node)
        self.members = list(dict.fromkeys([*map(name_of, sources), *sorted(self.inside)]))
        """Their outputs, and all that those are computed from."""
        self.low: dict[str, Array] = {}
        self.high: dict[str, Array] = {}
        self.sizes: dict[str, tuple[int, ...]] = {}
        """Each map's height and width."""
        self.patches: dict[str, Patches] = {}
        if self.convs:
            self._observe(frames)
            self._drop_unseen_lows()

    @property
    def candidates(self) -> list[str]:
        """The convolutions that may be integer. One with only a picture's three channels would be slower so."""
        return [name for name, node in self.convs.items() if nodes.weight(node).shape[1] >= 8]

    def multiplications(self, conv: str) -> int:
        return nodes.weight(self.convs[conv]).size * math.prod(self.sizes[conv])

    def _observe(self, frames: Pixels) -> None:
        session, picture = (
            cpu_session(serialized(with_outputs(self.model, self.members))),
            self.model.graph.inputs[0].name,
        )
        generator = torch.Generator().manual_seed(0)
        for start in range(0, len(frames), FRAMES_AT_ONCE):
            outputs = session.run(self.members, {picture: frames[start : start + FRAMES_AT_ONCE]})
            values = {name: torch.from_numpy(output) for name, output in zip(self.members, outputs, strict=True)}
            for name, value in values.items():
                planes = value.reshape(*value.shape[:2], -1)
                self.low[name] = np.minimum(self.low.get(name, 0), planes.amin(2).amin(0).numpy())
                self.high[name] = np.maximum(self.high.get(name, 0), planes.amax(2).amax(0).numpy())
                self.sizes[name] = tuple(value.shape[2:])
            for name, node in self.convs.items():
                self._add_patches(name, _sample_patches(node, values[name_of(nodes.source(node))], generator))

    def _drop_unseen_lows(self) -> None:
        """Before a sum and a ReLU, a term below minus the other's highest value gives zero however low it is."""
        for node in self.inside.values():
            if node.op_type == "Add" and nodes.is_only_rectified(node.outputs[0]):
                names = [name_of(value) for value in nodes.variables(node)]
                for term, other in (names, names[::-1]):
                    if len(self.values[term].uses()) == 1 and self.low[term].shape == self.high[other].shape:
                        self.low[term] = np.maximum(self.low[term], -self.high[other])

    def _add_patches(self, conv: str, patches: Tensor) -> None:
        blocks = in_blocks(patches)
        if conv not in self.patches:
            count, _, size = blocks.shape
            self.patches[conv] = Patches(torch.zeros(count, size, size), torch.zeros(count, size))
        moments = self.patches[conv]
        moments.products.baddbmm_(blocks.transpose(1, 2), blocks)
        moments.total += blocks.sum(1)
        moments.count += len(patches)


def _is_worth_it(node: ir.Node) -> bool:
    """A dense 2-D convolution, unless it is tiny or makes the heatmaps, whose peaks rounding would move."""
    if not nodes.is_plain_conv(node):
        return False
    readers = {reader.op_type for reader in node.outputs[0].consumers()}
    is_last = not readers or bool(readers & {"Reshape", "Flatten", "Gather", "MatMul"})
    return len(nodes.weight(node)) >= 8 and not is_last


def _sample_patches(conv: ir.Node, maps: Tensor, generator: torch.Generator) -> Tensor:
    """[patches, channels x height x width], in the order of a filter's weights."""
    height, width = nodes.weight(conv).shape[2:]
    top, left, bottom, right = nodes.attribute(conv, "pads", [0] * 4)
    down, across = nodes.attribute(conv, "strides", [1, 1])
    windows = functional.pad(maps, (left, right, top, bottom)).unfold(2, height, down).unfold(3, width, across)
    count, _, rows, columns = windows.shape[:4]
    chosen = torch.randperm(count * rows * columns, generator=generator)[: count * PATCHES]
    return windows[chosen // (rows * columns), :, chosen // columns % rows, chosen % columns].flatten(1)


def in_blocks(rows: Tensor) -> Tensor:
    """[rows, width] -> [blocks, rows, size], the last block filled up with zeros."""
    count = math.ceil(rows.shape[1] / BLOCK)
    size = math.ceil(rows.shape[1] / count)
    return functional.pad(rows, (0, count * size - rows.shape[1])).reshape(len(rows), count, size).transpose(0, 1)
