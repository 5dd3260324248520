"""The ResNets, and the per-frame stage built on them.

timm takes seconds to import and the recommended presets do not use it, so each function imports it for itself.
"""

from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor, nn

from slrdeploy.runtime.errors import UserError
from slrdeploy.runtime.model.spec import View

ResNetName = Literal["resnet-tiny", "resnet10", "resnet18", "resnet34", "resnet50"]

_WIDE = (64, 128, 256, 512)
_SHAPES: dict[str, tuple[tuple[int, ...], tuple[int, ...]]] = {
    "resnet-tiny": ((1, 1, 1, 1), (16, 32, 64, 96)),
    "resnet10": ((1, 1, 1, 1), _WIDE),
    "resnet18": ((2, 2, 2, 2), _WIDE),
    "resnet34": ((3, 4, 6, 3), _WIDE),
    "resnet50": ((3, 4, 6, 3), _WIDE),
}


def make_resnet(name: ResNetName, channels: int = 3) -> Any:
    """timm's ResNet without its classifier. (Its annotations describe few of its attributes.)"""
    from timm.models.resnet import BasicBlock, Bottleneck, ResNet

    block: Any = Bottleneck if name == "resnet50" else BasicBlock
    layers, widths = _SHAPES[name]
    network: Any = ResNet(block, layers, num_classes=0, in_chans=channels, channels=widths, zero_init_last=False)
    if name == "resnet-tiny":  # The usual stem would be most of this network's work.
        network.conv1, network.bn1 = nn.Conv2d(channels, 16, 7, 4, 3, bias=False), nn.BatchNorm2d(16)
        network.maxpool, network.layer1 = nn.Identity(), nn.Sequential(BasicBlock(16, 16))
    damp_residuals(network)
    return network


def damp_residuals(network: nn.Module) -> None:
    """Start each residual branch small, for stable training; not at zero, so that export checks exercise it."""
    from timm.models.resnet import BasicBlock, Bottleneck

    for block in network.modules():
        if isinstance(block, BasicBlock | Bottleneck):
            last = block.get_parameter("bn3.weight" if isinstance(block, Bottleneck) else "bn2.weight")
            nn.init.constant_(last, 0.2)


class Normalize(nn.Module):
    """[N, H, W, 3] in 0 to 255 -> [N, 3, H, W] standardised."""

    scale: Tensor
    shift: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("scale", 1 / 255 / torch.tensor(std), persistent=False)
        self.register_buffer("shift", -torch.tensor(mean) / torch.tensor(std), persistent=False)

    def forward(self, pixels: Tensor) -> Tensor:
        # The cast comes first, because TensorRT cannot transpose uint8. The constants are spread along a row,
        # since broadcasting them over a last axis of three is several times slower.
        height, width = map(int, pixels.shape[1:3])  # While a graph is being recorded, sizes are tensors.
        rows = pixels.float().reshape(-1, height, width * 3) * self.scale.repeat(width) + self.shift.repeat(width)
        return rows.reshape(-1, height, width, 3).permute(0, 3, 1, 2)


class FrameEncoder(nn.Module):
    """Pixels [N, crop, crop, 3] -> features [N, width].

    `trunk` is the part that `--freeze-backbone` computes once, and `finish` the part that still learns.
    """

    def __init__(self, name: ResNetName, view: View, width: int | None = None) -> None:
        super().__init__()
        self.name = name
        self.normalize = Normalize(view.mean, view.std)
        self.resnet = make_resnet(name)
        self.width: int = width or self.resnet.num_features
        self.project = nn.Linear(self.resnet.num_features, width) if width else nn.Identity()

    def forward(self, pixels: Tensor) -> Tensor:
        return self.finish(self.trunk(pixels))

    def trunk(self, pixels: Tensor) -> Tensor:
        maps: Tensor = self.resnet.forward_features(self.normalize(pixels))
        return maps.mean((2, 3))

    def finish(self, pooled: Tensor) -> Tensor:
        features: Tensor = self.project(pooled)
        return features

    def trunk_modules(self) -> list[nn.Module]:
        return [self.resnet]

    def load_imagenet(self) -> None:
        """Download the ImageNet weights from the model hub. ResNet10 takes the first blocks of ResNet18."""
        import timm

        if self.name == "resnet-tiny":
            raise UserError('resnet-tiny has no ImageNet weights: choose another backbone, or start = "random"')
        published = f"{'resnet18' if self.name == 'resnet10' else self.name}.a1_in1k"
        try:
            weights = timm.create_model(published, pretrained=True).state_dict()
        except Exception as error:  # The hub client raises its HTTP library's own types.
            raise UserError(f"could not download timm/{published} from huggingface.co: {error}") from error
        self.resnet.load_state_dict({key: weights[key] for key in self.resnet.state_dict()})
