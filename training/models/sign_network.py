"""The recommended models: a small network on the geometry of the tracked hands, for either task."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from slrdeploy.runtime.model.spec import KEYPOINTS, Spec, Stage
from slrdeploy.runtime.tracking.networks import STAGES
from slrdeploy.training.models.base import Architecture, Head
from slrdeploy.training.models.hand_geometry import HandGeometry
from slrdeploy.training.models.tracker import TrackerSettings

STRIDE = 2
CLASSIFIER_WEIGHT, TEMPLATE_WEIGHT = 1 / 3, 7.0
NO_SIGN_LIKENESS = 0.85
"""Stands for the class "no sign", which has no template. The less a clip is like any sign, the more that class gets."""


class SignNetwork(Architecture):
    pose: TrackerSettings = TrackerSettings()
    members: int = Field(default=3, ge=1, le=16)
    """Networks that learn side by side from different first weights, and whose answers are averaged."""
    width: int = Field(default=128, ge=8, le=2048)
    blocks: int = Field(default=2, ge=1, le=12)
    kernel: Literal[3, 5, 7] = 3

    @property
    def tracker(self) -> TrackerSettings:
        return self.pose

    def stages(self) -> tuple[Stage, ...]:
        return *STAGES, Stage(name="head", inputs=(KEYPOINTS,), output="log_probs")

    def modules(self, spec: Spec) -> dict[str, nn.Module]:
        return self.pose.modules() | {"head": SignHead(self, spec.classes)}


class IsolatedSigns(SignNetwork):
    task: ClassVar = "isolated"
    architecture: Literal["isolated"] = "isolated"
    frames: int = Field(default=16, ge=2, le=512)

    def timing(self) -> dict[str, Any]:
        return {"sign_frames": self.frames}


class ContinuousSigns(SignNetwork):
    task: ClassVar = "continuous"
    architecture: Literal["continuous"] = "continuous"

    def timing(self) -> dict[str, Any]:
        return {"stride": STRIDE}


class MemberLinear(nn.Module):
    """A linear layer for each member: [members, ..., inputs] -> [members, ..., outputs].

    Outputs come first in the weights, so that a classifier's rows are its classes.
    """

    def __init__(self, members: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(outputs, members, inputs).uniform_(-1, 1) / inputs**0.5)
        self.bias = nn.Parameter(torch.zeros(outputs, members))

    def forward(self, x: Tensor) -> Tensor:
        products = x.flatten(1, -2) @ self.weight.permute(1, 2, 0) + self.bias.T[:, None].to(x.dtype)
        return products.reshape(-1, *x.shape[1:-1], len(self.bias))


class TemporalBlock(nn.Module):
    """[members, B, T, width] -> the same: a depthwise convolution along time, an MLP, and a residual connection."""

    def __init__(self, members: int, width: int, kernel: int) -> None:
        super().__init__()
        self.taps = nn.Parameter(torch.empty(kernel, members, 1, 1, width).uniform_(-1, 1) / kernel**0.5)
        self.widen, self.narrow = MemberLinear(members, width, 2 * width), MemberLinear(members, 2 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        reach = len(self.taps) // 2
        padded, steps = functional.pad(x, (0, 0, reach, reach)), x.shape[2]
        first, *others = (tap.to(x.dtype) * padded[:, :, at : at + steps] for at, tap in enumerate(self.taps))
        changed: Tensor = x + self.narrow(functional.gelu(self.widen(_normalised(sum(others, first)))))
        return changed


class Templates(nn.Module):
    """Each sign's mean steps in the training clips, and a clip's likeness to them.

    The classifier pools over time. These keep the order of the steps, which a few clips are too few to learn.
    """

    def __init__(self, settings: IsolatedSigns, classes: int) -> None:
        super().__init__()
        self._steps = math.ceil(settings.frames / STRIDE)
        self.means = nn.Buffer(torch.zeros(classes, self._steps * settings.members * settings.width))
        self.floor = nn.Buffer(NO_SIGN_LIKENESS * (torch.arange(classes) == 0), persistent=False)

    def forward(self, steps: Tensor) -> Tensor:
        """[members, B, steps, width] -> [B, classes]: the cosines of the steps with a sign's own, averaged."""
        return functional.linear(self.directions(steps).flatten(1) / self._steps, self.means, self.floor)

    def directions(self, steps: Tensor) -> Tensor:
        """[B, steps, members x width], each of length 1."""
        fixed_count = functional.pad(steps, (0, 0, 0, self._steps))[:, :, : self._steps]
        return functional.normalize(fixed_count.permute(1, 2, 0, 3).flatten(2), dim=2, eps=1e-3)

    def remember(self, sign: int, steps: Tensor) -> None:
        self.means[sign] = functional.normalize(self.directions(steps).mean(0), dim=1).flatten()


class SignHead(Head):
    """The tracker's keypoints [B, T, 53, 7] -> log-probabilities [B, steps, classes].

    Both hands go through the same layers, and then meet as their sum and the size of their difference. So it makes
    no difference which hand leads.
    """

    def __init__(self, settings: SignNetwork, classes: int) -> None:
        super().__init__()
        members, width = settings.members, settings.width
        self.geometry, self.is_isolated = HandGeometry(), settings.task == "isolated"
        self.first, self.second = MemberLinear(members, self.geometry.width, width), MemberLinear(members, width, width)
        self.hands = MemberLinear(members, 2 * width, width)
        self.blocks = nn.ModuleList(TemporalBlock(members, width, settings.kernel) for _ in range(settings.blocks))
        self.classifier = MemberLinear(members, 2 * width if self.is_isolated else width, classes)
        self.templates = Templates(settings, classes) if isinstance(settings, IsolatedSigns) else None

    def batched(self, streams: Sequence[Tensor], lengths: Tensor | None) -> Tensor:
        steps = self.steps(self.geometry(streams[0]), lengths)
        logits = self.scores(steps).mean(0)
        if self.templates is not None:
            logits = CLASSIFIER_WEIGHT * logits + TEMPLATE_WEIGHT * self.templates(steps)[:, None]
        return logits.log_softmax(2)

    def steps(self, features: Tensor, lengths: Tensor | None = None) -> Tensor:
        """The geometry's features -> [members, B, ceil(T / STRIDE), width]."""
        each = functional.gelu(self.second(functional.gelu(_normalised(self.first(features[None])))))
        left, right = each.unbind(3)
        both = torch.cat([left + right, (left - right).abs()], 3)
        valid = None
        if lengths is not None:
            valid = (torch.arange(both.shape[2], device=lengths.device) < lengths[:, None])[..., None]
            both, valid = both * valid, valid[:, ::STRIDE]
        x: Tensor = self.hands(functional.avg_pool2d(functional.pad(both, (0, 0, 0, STRIDE - 1)), (STRIDE, 1)))
        for block in self.blocks:
            x = block(x if valid is None else x * valid)
        return _normalised(x)

    def scores(self, steps: Tensor, dropout: float = 0) -> Tensor:
        """Each member's logits, [members, B, steps, classes]. An isolated head has one step."""
        if self.is_isolated:
            steps = torch.cat([steps.mean(2, keepdim=True), steps.amax(2, keepdim=True) / 2], 3)
        logits: Tensor = self.classifier(functional.dropout(steps, dropout) if dropout else steps)
        return logits.float()


def _normalised(x: Tensor) -> Tensor:
    return functional.layer_norm(x, [int(x.shape[-1])])
