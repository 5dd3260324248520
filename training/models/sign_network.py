"""The recommended models: a small network on the geometry of the tracked hands, for either task."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from slrdeploy.runtime.model.spec import KEYPOINTS, Spec, Stage
from slrdeploy.runtime.tracking.networks import STAGES
from slrdeploy.training.models.base import Architecture, Head, unpadded
from slrdeploy.training.models.hand_geometry import HandGeometry
from slrdeploy.training.models.templates import GeometryTemplates, Templates
from slrdeploy.training.models.tracker import TrackerSettings

STRIDE = 2
CLASSIFIER_WEIGHT, TEMPLATE_WEIGHT = 1 / 3, 7.0
NETWORK_WEIGHT, GEOMETRY_WEIGHT = 0.6, 7.0
"""Of those two together, and of the geometry's templates, in a head that has them."""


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
    geometry_templates: bool = False
    """Whether a clip is also matched against each sign's geometry, with no network between."""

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
        self.templates: Templates | None = None
        self.geometry_templates: GeometryTemplates | None = None
        if isinstance(settings, IsolatedSigns):
            steps = math.ceil(settings.frames / STRIDE)
            self.templates = Templates(steps, members * width, classes)
            if settings.geometry_templates:
                self.geometry_templates = GeometryTemplates(steps, 2 * self.geometry.width, classes)

    def batched(self, streams: Sequence[Tensor], lengths: Tensor | None) -> Tensor:
        features = self.geometry(streams[0])
        steps = self.steps(features, lengths)
        logits = self.scores(steps).mean(0)
        if self.templates is not None:
            logits = CLASSIFIER_WEIGHT * logits + TEMPLATE_WEIGHT * self.templates(_side_by_side(steps))[:, None]
        if self.geometry_templates is not None:
            logits = _shared_anew(logits, self.geometry_templates(_plain_steps(features))[:, None])
        return logits.log_softmax(2)

    @torch.no_grad()
    def set_templates(self, signs: Mapping[int, Tensor]) -> None:
        """From clips [clips, frames, 53, 7], by class. If other classes have templates, the whitening stays."""
        assert self.templates is not None
        of_geometry = self.geometry_templates
        if of_geometry is not None and not of_geometry.knows_others_than(signs):
            of_geometry.fit_whitening(_plain_steps(self.geometry(clips)) for clips in signs.values())
        for sign, clips in signs.items():
            features = self.geometry(clips)
            self.templates.remember(sign, _side_by_side(self.steps(features)))
            if of_geometry is not None:
                of_geometry.remember(sign, _plain_steps(features))

    def steps(self, features: Tensor, lengths: Tensor | None = None) -> Tensor:
        """The geometry's features -> [members, B, ceil(T / STRIDE), width]."""
        each = functional.gelu(self.second(functional.gelu(_normalised(self.first(features[None])))))
        both, valid = _either_hand(each), None
        if lengths is not None:
            valid = unpadded(lengths, both.shape[2])[..., None]
            both, valid = both * valid, valid[:, ::STRIDE]
        x: Tensor = self.hands(_in_steps(both))
        for block in self.blocks:
            x = block(x if valid is None else x * valid)
        return _normalised(x)

    def scores(self, steps: Tensor, dropout: float = 0) -> Tensor:
        """Each member's logits, [members, B, steps, classes]. An isolated head has one step."""
        if self.is_isolated:
            steps = torch.cat([steps.mean(2, keepdim=True), steps.amax(2, keepdim=True) / 2], 3)
        logits: Tensor = self.classifier(functional.dropout(steps, dropout) if dropout else steps)
        return logits.float()


def _shared_anew(logits: Tensor, likeness: Tensor) -> Tensor:
    """The geometry's likeness helps to choose among the signs, but not to tell whether there is one.

    How high it runs depends on the number of signs and of their clips, so no one level could stand for "no sign".
    """
    no_sign, signs = logits[..., :1], logits[..., 1:]
    shares = (NETWORK_WEIGHT * signs + GEOMETRY_WEIGHT * likeness[..., 1:]).log_softmax(2)
    return torch.cat([no_sign, signs.logsumexp(2, keepdim=True) + shares], 2)


def _either_hand(hands: Tensor) -> Tensor:
    """[..., 2, width] -> [..., 2 x width], the same if the hands are swapped."""
    left, right = hands.unbind(hands.ndim - 2)
    return torch.cat([left + right, (left - right).abs()], left.ndim - 1)


def _in_steps(frames: Tensor) -> Tensor:
    """[members, B, T, width] -> [members, B, ceil(T / STRIDE), width]"""
    return functional.avg_pool2d(functional.pad(frames, (0, 0, 0, STRIDE - 1)), (STRIDE, 1))


def _plain_steps(features: Tensor) -> Tensor:
    """The geometry's features -> [B, steps, 2 x width], through no layer."""
    return _in_steps(_either_hand(features)[None])[0]


def _side_by_side(members: Tensor) -> Tensor:
    """[members, B, steps, width] -> [B, steps, members x width]"""
    return members.permute(1, 2, 0, 3).flatten(2)


def _normalised(x: Tensor) -> Tensor:
    return functional.layer_norm(x, [int(x.shape[-1])])
