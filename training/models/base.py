"""What every architecture has in common."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal

import torch
from pydantic import BeforeValidator, Field
from torch import Tensor, nn
from torch.nn.utils import rnn

from slrdeploy.runtime.model.spec import PIXELS, Record, Spec, Stage, View
from slrdeploy.training.models.onnx_pose import OnnxPoseSettings
from slrdeploy.training.models.pose import HrnetSettings
from slrdeploy.training.models.resnet import ResNetName
from slrdeploy.training.models.tracker import TrackerSettings

_BY_NETWORK = Field(discriminator="network")
_HRNET_BY_DEFAULT = BeforeValidator(
    lambda value: {"network": "hrnet_w48"} | value if isinstance(value, dict) else value
)
PoseSettings = Annotated[HrnetSettings | OnnxPoseSettings, _BY_NETWORK, _HRNET_BY_DEFAULT]
"""Of a pose stage."""
KeypointSettings = Annotated[HrnetSettings | OnnxPoseSettings | TrackerSettings, _BY_NETWORK, _HRNET_BY_DEFAULT]

FRAMES = Stage(name="frames", inputs=(PIXELS,), output="frame_features")


class Architecture(Record):
    """A model's settings, which can build its stages."""

    task: ClassVar[Literal["continuous", "isolated"]]

    @property
    def tracker(self) -> TrackerSettings | None:
        """MediaPipe's networks, if its keypoints come from them."""
        return None

    @abstractmethod
    def stages(self) -> tuple[Stage, ...]: ...

    @abstractmethod
    def modules(self, spec: Spec) -> dict[str, nn.Module]:
        """One module for each stage, by the stage's name."""

    def timing(self) -> dict[str, Any]:
        """The spec's fields that describe the head's steps."""
        return {}

    def spec(self, view: View, vocabulary: Sequence[str], **facts: Any) -> Spec:
        name = self.model_dump()["architecture"]
        fixed = {"architecture": name, "task": self.task, "stages": self.stages(), **self.timing()}
        return Spec(view=view, vocabulary=tuple(vocabulary), **fixed, **facts)


class CnnArchitecture(Architecture):
    backbone: ResNetName
    feature_width: int | None = Field(default=None, ge=1, le=8192)
    """Project the backbone's output to this width, as a distilled model does to fit its teacher's head."""


class Head(nn.Module):
    """Features [T, width] of each stream -> log-probabilities [steps, classes]."""

    classifier: nn.Module

    def forward(self, *streams: Tensor) -> Tensor:
        return self.batched([stream[None] for stream in streams], None)[0]

    def local_blocks(self) -> list[tuple[nn.Module, int]]:
        """The modules, with their widths, whose first output is [B, steps, width] and sees only nearby frames."""
        return []

    def batched(self, streams: Sequence[Tensor], lengths: Tensor | None) -> Tensor:
        """[B, T, width] -> [B, steps, classes]. What lies past a clip's length must not change its result."""
        raise NotImplementedError


def run_lstm(lstm: nn.Module, sequences: Tensor, lengths: Tensor | None) -> Tensor:
    """[B, T, width] -> [B, T, hidden x directions]; the backward pass starts at each clip's own end."""
    if lengths is None:
        outputs: Tensor = lstm(sequences)[0]
        return outputs
    packed = rnn.pack_padded_sequence(sequences, lengths.cpu(), batch_first=True, enforce_sorted=False)
    return rnn.pad_packed_sequence(lstm(packed)[0], batch_first=True, total_length=sequences.shape[1])[0]


def unpadded(lengths: Tensor, longest: int) -> Tensor:
    """[B, longest]: whether each place of a padded batch lies within its row's length."""
    return torch.arange(longest, device=lengths.device) < lengths[:, None]
