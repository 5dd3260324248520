"""INT8 that keeps the hands: channels brought to a common range, and error-compensated weights.

The frames of a clip differ only in small regions, often carried by channels whose range is a fraction of the
widest one's. With one scale for each tensor those channels get a few levels, so each is first stretched to fill
the range, and the next convolution's weights shrunk to match.
"""

import functools
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import torch

from slrdeploy.export.int8.calibration import Calibration, in_blocks
from slrdeploy.export.int8.rounding import round_compensated
from slrdeploy.runtime import hardware
from slrdeploy.runtime.arrays import Array
from slrdeploy.runtime.model.bundle import Target
from slrdeploy.training import onnx_nodes as nodes
from slrdeploy.training.onnx_nodes import name_of

# Without VNNI, x86 adds two products of uint8 and int8 in 16 bits and saturates, unless weights stay within 64.
# Such a processor runs wider weights on slower kernels.
WEIGHT_LIMITS = {"cpu": 127 if hardware.has_vnni() else 64, "gpu": 127}
FEW_POSITIONS = 14 * 14
"""In maps this small, calibration sees too few of a channel's peaks: it is stretched only half way, in ratio."""
NARROWEST = 0.5
"""A channel that stayed under this share of the median range may just not have fired yet."""


class Levels(NamedTuple):
    scale: Array
    zero: Array


class Weights(NamedTuple):
    integers: Array
    scales: Array
    bias: Array


class Equalised:
    """All the numbers of a graph's INT8 form, whichever of its layers end up as integers."""

    def __init__(self, calibration: Calibration, target: Target) -> None:
        self.calibration, self.target = calibration, target
        self.stretch = _channel_scales(calibration)
        """What each tensor's channels are divided by."""
        self.integer_weights = functools.cache(self._round)

    def levels(self, name: str) -> Levels:
        calibration = self.calibration
        maker = calibration.values[name].producer()
        if maker and maker.op_type == "DequantizeLinear":  # It holds whole steps already.
            return Levels(nodes.constant(maker, 1), nodes.constant(maker, 2))
        if maker and maker.op_type in ("MaxPool", "Resize") and name in calibration.inside:
            return self.levels(name_of(nodes.source(maker)))  # It passes integers through only if both sides agree.
        low = float((calibration.low[name] / self.stretch[name]).min())
        high = max(float((calibration.high[name] / self.stretch[name]).max()), 1e-8)
        if self.target == "gpu":
            return Levels(np.array(max(high, -low) / 127, np.float32), np.array(0, np.int8))
        scale = (high - low) / 255
        return Levels(np.array(scale, np.float32), np.array(round(-low / scale), np.uint8))

    def float_weights(self, conv: str) -> tuple[Array, Array]:
        """The weight and the bias, from equalised inputs to equalised outputs."""
        node, outputs = self.calibration.convs[conv], self.stretch[conv]
        weight = nodes.weight(node) * self.stretch[name_of(nodes.source(node))][:, None, None]
        return (weight / outputs[:, None, None, None]).astype(np.float32), (nodes.bias(node) / outputs).astype(
            np.float32
        )

    def _round(self, conv: str) -> Weights:
        source, moments = name_of(nodes.source(self.calibration.convs[conv])), self.calibration.patches[conv]
        weight, bias = self.float_weights(conv)
        filters, limit = weight.reshape(len(weight), -1), WEIGHT_LIMITS[self.target]
        smallest = np.abs(bias) / self.levels(source).scale / 2**30 + 1e-12  # so that the bias fits 32 bits
        scales = np.maximum(np.abs(filters).max(axis=1) / limit, smallest).astype(np.float32)
        shrink = np.repeat(1 / self.stretch[source], weight[0, 0].size).astype(np.float32)
        factors = in_blocks(torch.from_numpy(shrink)[None])  # The moments were taken before equalisation.
        steps = in_blocks(torch.from_numpy(filters / scales[:, None]))
        integers = round_compensated(steps, moments.covariance * factors * factors.transpose(1, 2), limit)
        # What rounding does to the mean output is a constant, which the bias can undo.
        bias = bias + ((steps - integers) * moments.mean[:, None] * factors).sum((0, 2)).numpy() * scales
        flat = integers.transpose(0, 1).flatten(1)[:, : filters.shape[1]]
        return Weights(flat.numpy().astype(np.int8).reshape(weight.shape), scales, bias)


def _channel_scales(calibration: Calibration) -> dict[str, Array]:
    stretch: dict[str, Array] = {}
    for group in _joined_tensors(calibration):
        stored = [name for name in group if not nodes.is_only_rectified(calibration.values[name])]
        ranges = [np.maximum(calibration.high[name], -calibration.low[name]) for name in stored]
        scales = np.ones_like(calibration.high[group[0]])
        if any(name in calibration.inside for name in group) and len({len(each) for each in ranges}) == 1:
            shares = np.max(ranges, axis=0) / (np.max(ranges) or 1)
            scales = np.maximum(shares, max(NARROWEST * np.median(shares), 1e-3))
            scales = np.sqrt(scales) if np.prod(calibration.sizes[group[0]]) <= FEW_POSITIONS else scales
        stretch |= dict.fromkeys(group, scales)
    return stretch


def _joined_tensors(calibration: Calibration) -> list[list[str]]:
    """Tensors that are joined by sums, ReLUs and pools, and so must share their channels' scales."""
    leaders = {name: name for name in calibration.members}

    def leader(name: str) -> str:
        while leaders[name] != name:
            name = leaders[name]
        return name

    for output, node in calibration.inside.items():
        if output not in calibration.convs:
            for value in nodes.variables(node):
                leaders[leader(name_of(value))] = leader(output)
    groups = defaultdict(list)
    for name in calibration.members:
        groups[leader(name)].append(name)
    return list(groups.values())
