"""STAMF, the spatio-temporal attentive multi-feature network, for continuous signing."""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn
from torch.nn import functional

from slrdeploy.runtime.model.skeleton import STAMF_27, STAMF_AMONG_MEDIAPIPE
from slrdeploy.runtime.model.spec import CONFIDENT, KEYPOINTS, PIXELS, Spec, Stage
from slrdeploy.runtime.tracking.networks import STAGES
from slrdeploy.training.models.base import FRAMES, CnnArchitecture, Head, KeypointSettings, run_lstm, unpadded
from slrdeploy.training.models.pose import HrnetSettings
from slrdeploy.training.models.resnet import FrameEncoder, ResNetName, make_resnet
from slrdeploy.training.models.tracker import TrackerSettings


class Stamf(CnnArchitecture):
    task: ClassVar = "continuous"
    architecture: Literal["stamf"] = "stamf"
    streams: tuple[Literal["rgb", "pose"], ...] = Field(default=("rgb", "pose"), min_length=1)
    backbone: ResNetName = "resnet50"
    pose: KeypointSettings = HrnetSettings()
    keypoint_backbone: ResNetName = "resnet50"
    width: int = Field(default=512, ge=8, le=4096)
    attention: tuple[Literal["spatial", "early", "late"], ...] = ("late",)
    heads: int = Field(default=8, ge=1)
    pooling: bool = True
    hidden: int = Field(default=512, ge=8, le=4096)
    layers: int = Field(default=2, ge=1, le=8)
    bidirectional: bool = True

    @model_validator(mode="after")
    def _heads_divide(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width ({self.width}) is not a multiple of heads ({self.heads})")
        return self

    @property
    def tracker(self) -> TrackerSettings | None:
        return self.pose if isinstance(self.pose, TrackerSettings) and "pose" in self.streams else None

    def stages(self) -> tuple[Stage, ...]:
        stages = [FRAMES] if "rgb" in self.streams else []
        if "pose" in self.streams:
            stages += [] if self.tracker else [Stage(name="pose", inputs=(PIXELS,), output=KEYPOINTS)]
            stages.append(Stage(name="keypoints", inputs=(KEYPOINTS,), output="keypoint_features"))
        features = tuple(stage.output for stage in stages if stage.output != KEYPOINTS)
        return (*(STAGES if self.tracker else ()), *stages, Stage(name="head", inputs=features, output="log_probs"))

    def timing(self) -> dict[str, Any]:
        return {"stride": 4 if self.pooling else 1}

    def modules(self, spec: Spec) -> dict[str, nn.Module]:
        modules: dict[str, nn.Module] = {}
        widths = []
        if "rgb" in self.streams:
            modules["frames"] = frames = FrameEncoder(self.backbone, spec.view, self.feature_width)
            widths.append(frames.width)
        if "pose" in self.streams:
            pose = self.pose
            modules |= pose.modules() if isinstance(pose, TrackerSettings) else {"pose": pose.build(spec.view)}
            modules["keypoints"] = keypoints = KeypointEncoder(self.keypoint_backbone, spec.view.crop)
            widths.append(keypoints.resnet.num_features)
        return modules | {"head": SequenceLearning(self, widths, spec.classes)}


class KeypointEncoder(nn.Module):
    """Keypoints [N, 27, 3] -> features [N, width], by a ResNet over each frame's one-channel 27x3 map.

    After the stem every map is one column wide, so the side columns of a 3x3 kernel would only ever meet
    padding. They are left out, and the frames are laid side by side: the same result, in a third of the work.
    """

    def __init__(self, name: ResNetName, crop: int) -> None:
        super().__init__()
        self.narrowest_shoulders = crop / 10
        self.roots = nn.Buffer(torch.tensor(STAMF_27.roots), persistent=False)
        self.is_finger = nn.Buffer((self.roots != torch.arange(len(STAMF_27.roots))).float()[:, None], persistent=False)
        self.among_tracked = nn.Buffer(torch.tensor(STAMF_AMONG_MEDIAPIPE), persistent=False)
        self.resnet = make_resnet(name, channels=1)
        for conv in self.resnet.modules():
            if isinstance(conv, nn.Conv2d) and conv is not self.resnet.conv1:
                middle = conv.kernel_size[1] // 2
                conv.weight = nn.Parameter(conv.weight.detach()[..., middle : middle + 1].clone())
                conv.kernel_size, conv.stride = (conv.kernel_size[0], 1), (conv.stride[0], 1)
                conv.padding = (middle, 0)

    def forward(self, keypoints: Tensor) -> Tensor:
        net = self.resnet
        columns = net.maxpool(net.act1(net.bn1(net.conv1(self.relative(keypoints)[:, None]))))  # [N, C, 7, 1]
        maps: Tensor = net.layer4(
            net.layer3(net.layer2(net.layer1(columns.transpose(0, 3).contiguous(memory_format=torch.channels_last))))
        )  # [1, C, 1, N]
        return maps.mean((0, 2)).transpose(0, 1)

    def relative(self, keypoints: Tensor) -> Tensor:
        """In shoulder widths from between the shoulders. A point that was not found fades to zero.

        Fingers are measured from their own hand, and magnified: beside the arm's sweep, a hand shape would
        otherwise be too small a difference to learn.
        """
        if keypoints.shape[1] != len(STAMF_27.names):  # The tracker gives more points than the paper uses.
            keypoints = keypoints.index_select(1, self.among_tracked)
        xy, confidence = keypoints[..., :2], keypoints[..., -1:].clamp(0, 1)
        left, right = (xy[:, at : at + 1] for at in STAMF_27.pair("shoulder"))
        span = ((left - right) * (left - right)).sum(2, keepdim=True).sqrt().clamp(min=self.narrowest_shoulders)
        placed, presence = (xy - (left + right) / 2) / span, (2 * confidence / CONFIDENT - 1).clamp(0, 1)
        placed = (placed - self.is_finger * placed.index_select(1, self.roots)) * (1 + 4 * self.is_finger)
        presence = torch.minimum(presence, presence.index_select(1, self.roots))
        return torch.cat([placed.clamp(-3, 3) * presence, confidence], 2)


class SelfAttention(nn.Module):
    """[B, T, width] -> the same: multi-head attention, a residual connection and LayerNorm."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.head_width = heads, width // heads
        self.qkv, self.out = nn.Linear(width, 3 * heads * self.head_width), nn.Linear(heads * self.head_width, width)
        self.norm = nn.LayerNorm(width)

    def forward(self, x: Tensor, valid: Tensor | None) -> Tensor:
        query, key, value = self.qkv(x).unflatten(2, (3 * self.heads, self.head_width)).transpose(1, 2).chunk(3, 1)
        scores = (query * self.head_width**-0.5) @ key.transpose(2, 3)
        if valid is not None:
            scores = scores.masked_fill(~valid[:, None, None], torch.finfo(scores.dtype).min)
        attended: Tensor = self.norm(x + self.out((scores.softmax(3) @ value).transpose(1, 2).flatten(2)))
        return attended


class TemporalPooling(nn.Module):
    """[B, T, in] -> [B, ceil(T / 2), out]: convolution, BatchNorm, ReLU and max-pooling."""

    def __init__(self, inputs: int, outputs: int, pool: bool) -> None:
        super().__init__()
        self.conv, self.norm, self.pool = nn.Conv1d(inputs, outputs, 5, padding=2), nn.BatchNorm1d(outputs), pool

    def forward(self, x: Tensor, valid: Tensor | None) -> tuple[Tensor, Tensor | None]:
        if valid is None:
            x = self.norm(self.conv(x.transpose(1, 2))).relu()
        else:  # Padding is zero going in, as at a lone clip's end, and takes no part in the statistics.
            x = self.conv((x * valid[..., None]).transpose(1, 2)).transpose(1, 2)
            x = torch.zeros_like(x).index_put((valid,), self.norm(x[valid]).relu().to(x.dtype)).transpose(1, 2)
        if self.pool:  # A zero cannot beat a ReLU's output, so this rounds up. The 1-D pool does not export.
            x = functional.max_pool2d(functional.pad(x, (0, 1))[:, :, None], (1, 2))[:, :, 0]
            valid = None if valid is None else valid[:, ::2]
        return x.transpose(1, 2), valid


class TemporalModule(nn.Module):
    """One stream, [B, T, in] -> [B, ceil(T / 4), width]: two pooling blocks, with attention where it is set."""

    def __init__(self, settings: Stamf, inputs: int) -> None:
        super().__init__()
        widths = {"spatial": inputs, "early": settings.width, "late": settings.width}
        self.attention = nn.ModuleDict({at: SelfAttention(widths[at], settings.heads) for at in settings.attention})
        self.blocks = nn.ModuleDict(
            {
                "early": TemporalPooling(inputs, settings.width, settings.pooling),
                "late": TemporalPooling(settings.width, settings.width, settings.pooling),
            }
        )

    def forward(self, x: Tensor, valid: Tensor | None) -> tuple[Tensor, Tensor | None]:
        for position in ("spatial", "early", "late"):
            if position in self.blocks:
                x, valid = self.blocks[position](x, valid)
            if position in self.attention:
                x = self.attention[position](x, valid)
        return x, valid


class SequenceLearning(Head):
    """The streams' temporal modules, concatenated, then the BiLSTM and the CTC classifier."""

    def __init__(self, settings: Stamf, widths: Sequence[int], classes: int) -> None:
        super().__init__()
        self.streams = nn.ModuleList(TemporalModule(settings, width) for width in widths)
        self.lstm = nn.LSTM(
            settings.width * len(widths),
            settings.hidden,
            settings.layers,
            batch_first=True,
            bidirectional=settings.bidirectional,
        )
        self.classifier = nn.Linear(settings.hidden * (1 + settings.bidirectional), classes)

    def local_blocks(self) -> list[tuple[nn.Module, int]]:
        width = self.lstm.input_size // len(self.streams)
        return [(stream.get_submodule("blocks.late"), width) for stream in self.streams]

    def batched(self, streams: Sequence[Tensor], lengths: Tensor | None) -> Tensor:
        valid = None if lengths is None else unpadded(lengths, streams[0].shape[1])
        outputs, masks = zip(*(module(x, valid) for module, x in zip(self.streams, streams, strict=True)), strict=True)
        hidden = run_lstm(self.lstm, torch.cat(outputs, 2), None if lengths is None else masks[0].sum(1))
        return functional.log_softmax(self.classifier(hidden).float(), 2)
