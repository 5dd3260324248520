"""CBAM-BiLSTM, for isolated signs, and the autoencoder that pretrains its encoder."""

import itertools
import math
from collections.abc import Sequence
from typing import ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from slrdeploy.runtime.model.spec import Spec, Stage, View
from slrdeploy.training.models.base import FRAMES, CnnArchitecture, Head, run_lstm
from slrdeploy.training.models.resnet import FrameEncoder, ResNetName

CODE_WIDTH = 500


class CbamBiLstm(CnnArchitecture):
    task: ClassVar = "isolated"
    architecture: Literal["cbam-bilstm"] = "cbam-bilstm"
    backbone: ResNetName = "resnet18"
    hidden: int = Field(default=256, ge=8, le=4096)

    def stages(self) -> tuple[Stage, ...]:
        return FRAMES, Stage(name="head", inputs=(FRAMES.output,), output="log_probs")

    def modules(self, spec: Spec) -> dict[str, nn.Module]:
        frames = CbamEncoder(self.backbone, spec.view, self.feature_width)
        return {"frames": frames, "head": BiLstmClassifier(frames.width, self.hidden, spec.classes)}


class Cbam(nn.Module):
    """[N, C, H, W] -> the same: channel attention, then spatial attention.

    Each gate is twice a sigmoid that starts at zero, so the block begins as the identity and leaves
    pretrained weights undisturbed.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.squeeze = nn.Linear(channels, max(channels // 16, 4), bias=False)
        self.excite = nn.Linear(max(channels // 16, 4), channels, bias=False)
        self.spatial = nn.Conv2d(2, 1, 7, padding=3, bias=False)
        nn.init.zeros_(self.excite.weight)
        nn.init.zeros_(self.spatial.weight)

    def forward(self, x: Tensor) -> Tensor:
        largest = functional.max_pool2d(x, (int(x.shape[2]), int(x.shape[3]))).flatten(1)
        hidden = self.squeeze(x.mean((2, 3))).relu() + self.squeeze(largest).relu()
        x = x * (2 * torch.sigmoid(self.excite(hidden)))[:, :, None, None]
        summary = torch.cat([x.mean(1, keepdim=True), x.amax(1, keepdim=True)], 1)
        return x * (2 * torch.sigmoid(self.spatial(summary)))


class CbamEncoder(FrameEncoder):
    """Pixels [N, crop, crop, 3] -> features [N, 512], with CBAM after the stem and after the last stage."""

    def __init__(self, name: ResNetName, view: View, width: int | None) -> None:
        super().__init__(name, view, width)
        self.front, self.back = Cbam(self.resnet.conv1.out_channels), Cbam(self.resnet.num_features)

    def trunk(self, pixels: Tensor) -> Tensor:
        net = self.resnet
        stem = net.maxpool(net.act1(net.bn1(net.conv1(self.normalize(pixels)))))
        maps: Tensor = net.layer4(net.layer3(net.layer2(net.layer1(self.front(stem)))))
        return maps

    def finish(self, pooled: Tensor) -> Tensor:
        return super().finish(self.back(pooled).mean((2, 3)))

    def trunk_modules(self) -> list[nn.Module]:
        return [self.resnet, self.front]


class BiLstmClassifier(Head):
    """Features [T, width] -> [1, classes]: BatchNorm, the BiLSTM, its mean over time, and a softmax."""

    def __init__(self, width: int, hidden: int, classes: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm1d(width)
        self.lstm = nn.LSTM(width, hidden, batch_first=True, bidirectional=True)
        self.classifier = nn.Linear(2 * hidden, classes)

    def batched(self, streams: Sequence[Tensor], lengths: Tensor | None) -> Tensor:
        """Every clip has the same number of frames, so there is no padding."""
        hidden = run_lstm(self.lstm, self.norm(streams[0].transpose(1, 2)).transpose(1, 2), None)
        return functional.log_softmax(self.classifier(hidden.mean(1, keepdim=True)).float(), 2)


class ResidualAutoencoder(nn.Module):
    """Pixels -> the encoder's ResNet -> a code of 500 -> transposed convolutions. Returns the squared error."""

    def __init__(self, encoder: FrameEncoder, crop: int) -> None:
        super().__init__()
        self.normalize, self.resnet = encoder.normalize, encoder.resnet
        side, widths = math.ceil(crop / 32), (128, 128, 64, 32, 16)
        self.code = nn.Linear(self.resnet.num_features, CODE_WIDTH)
        layers = [nn.Linear(CODE_WIDTH, widths[0] * side * side), nn.Unflatten(1, (widths[0], side, side))]
        for inputs, outputs in itertools.pairwise((*widths, 3)):
            layers += [nn.BatchNorm2d(inputs), nn.ReLU(), nn.ConvTranspose2d(inputs, outputs, 3, 2, 1, 1)]
        self.decoder = nn.Sequential(*layers)

    def forward(self, pixels: Tensor) -> Tensor:
        images = self.normalize(pixels)
        rebuilt = self.decoder(self.code(self.resnet(images)))
        return functional.mse_loss(rebuilt[..., : images.shape[2], : images.shape[3]].float(), images)
