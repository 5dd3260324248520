"""A template of each isolated sign, and a clip's likeness to it.

A classifier pools over time. Templates keep the order of a sign's steps, which a few clips are too few to learn.
"""

from collections.abc import Collection, Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional

NO_SIGN_LIKENESS = 0.85
"""Stands for the class "no sign", which has no template. The less a clip is like any sign, the more that class gets."""
LEAST_VARIANCE = 0.01
"""Is added in every direction, since a few clips do not show all the ways in which a sign can vary."""
SHIFT_COST = 0.8
"""What a match loses if its two steps lie a whole sign apart."""


class Templates(nn.Module):
    """Of the network's own steps, each compared with the step at the same place."""

    def __init__(self, steps: int, width: int, classes: int) -> None:
        super().__init__()
        self._steps = steps
        self.means = nn.Buffer(torch.zeros(classes, steps * width))
        self.floor = nn.Buffer(NO_SIGN_LIKENESS * (torch.arange(classes) == 0), persistent=False)

    def forward(self, steps: Tensor) -> Tensor:
        """[B, steps, width] -> [B, classes]: the cosines of the steps with a sign's own, averaged."""
        return functional.linear(_directions(steps, self._steps).flatten(1) / self._steps, self.means, self.floor)

    def remember(self, sign: int, steps: Tensor) -> None:
        self.means[sign] = functional.normalize(_directions(steps, self._steps).mean(0), dim=1).flatten()


class GeometryTemplates(nn.Module):
    """Of the hands' geometry itself, so that their mistakes are not the network's.

    The geometry is whitened: a direction counts for less, the more that clips of one sign differ in it.
    """

    def __init__(self, steps: int, width: int, classes: int) -> None:
        super().__init__()
        self._steps = steps
        self.centre, self.whitening = nn.Buffer(torch.zeros(width)), nn.Buffer(torch.eye(width))
        self.means = nn.Buffer(torch.zeros(classes, steps, width))
        places = torch.arange(steps) / steps
        self.shift_costs = nn.Buffer(SHIFT_COST * (places[:, None, None] - places).abs(), persistent=False)

    def forward(self, steps: Tensor) -> Tensor:
        """[B, steps, width] -> [B, classes]. People differ in timing, so each step of either finds its best match."""
        cosines = functional.linear(self._whitened(steps), self.means.flatten(0, 1))
        matches = cosines.reshape(-1, self._steps, len(self.means), self._steps) - self.shift_costs
        return (matches.amax(3).mean(1) + matches.amax(1).mean(2)) / 2

    def remember(self, sign: int, steps: Tensor) -> None:
        self.means[sign] = functional.normalize(self._whitened(steps).mean(0), dim=1)

    def knows_others_than(self, signs: Collection[int]) -> bool:
        return not set(self.means.flatten(1).any(1).nonzero().flatten().tolist()) <= set(signs)

    def fit_whitening(self, signs: Iterable[Tensor]) -> None:
        """From each sign's clips, [clips, steps, width]. Every template must be made anew afterwards."""
        total, scatter, count = torch.zeros_like(self.centre).double(), torch.zeros_like(self.whitening).double(), 0
        for clips in signs:
            deviations = (clips - clips.mean(0)).flatten(0, 1)
            total += clips.sum((0, 1))
            scatter += deviations.T @ deviations
            count += len(deviations)
        variances, axes = torch.linalg.eigh(scatter / count)
        self.centre.copy_(total / count)
        self.whitening.copy_(axes / (variances + LEAST_VARIANCE).sqrt())

    def _whitened(self, steps: Tensor) -> Tensor:
        return _directions((steps - self.centre) @ self.whitening, self._steps)


def _directions(steps: Tensor, count: int) -> Tensor:
    """[B, count, width], each of length 1. The count is fixed here, since a head must run on any number of frames."""
    return functional.normalize(functional.pad(steps, (0, 0, 0, count))[:, :count], dim=2, eps=1e-3)
