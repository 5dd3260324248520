"""The pose stage: HRNet's heatmaps, decoded to 27 keypoints."""

from typing import Any, Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from slrdeploy.runtime.model.skeleton import WHOLEBODY_INDICES
from slrdeploy.runtime.model.spec import Record, View
from slrdeploy.training.models.resnet import Normalize, damp_residuals

HEATMAP_STRIDE = 4


class HrnetSettings(Record):
    network: Literal["hrnet-tiny", "hrnet_w18_small", "hrnet_w32", "hrnet_w48"] = "hrnet_w48"
    heatmaps: Literal[27, 133] = 133
    size: int | None = Field(default=None, ge=32, le=1024, multiple_of=32)
    """The side of the network's input. By default it is the crop's."""

    def input_size(self, crop: int) -> int:
        return self.size or max(round(crop / 32), 1) * 32

    def build(self, view: View) -> "HrnetPose":
        return HrnetPose(self, view.crop)


def make_hrnet(name: str) -> Any:
    """timm's network, cut down to the one that mmpose uses: only the finest branch comes out."""
    from timm.models.hrnet import HighResolutionNet, cfg_cls  # It takes seconds, and other models do without.

    config: dict[str, Any] = dict(cfg_cls["hrnet_w18_small" if name == "hrnet-tiny" else name])
    if name == "hrnet-tiny":
        config |= {"stem_width": 16, "stage1": config["stage1"] | {"num_channels": (8,)}}
        for branches in (2, 3, 4):
            shape = {"num_blocks": (1,) * branches, "num_channels": (24, 32, 48, 64)[:branches]}
            config[f"stage{branches}"] = config[f"stage{branches}"] | shape
    network = HighResolutionNet(config, head="")
    last = network.stage4[-1]
    last.fuse_layers = last.fuse_layers[:1]
    damp_residuals(network)
    return network


class PoseNetwork(nn.Module):
    """A pose stage that decodes its keypoints from score maps."""

    runs_on_host = False
    """Whether part of it stays on the CPU wherever the module is, so that a CUDA graph cannot hold it."""

    def forward(self, pixels: Tensor) -> Tensor:
        return self.with_maps(pixels)[0]

    def with_maps(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Export checks the maps too, since an untrained network has no stable peaks."""
        raise NotImplementedError


class HrnetPose(PoseNetwork):
    """Pixels [N, crop, crop, 3] -> keypoints [N, 27, (x, y, confidence)] in pixels of the crop."""

    def __init__(self, settings: HrnetSettings, crop: int) -> None:
        super().__init__()
        self.size = settings.input_size(crop)
        self.crop = crop
        self.normalize = Normalize(View().mean, View().std)  # ImageNet's, whatever the RGB stream uses
        self.backbone = make_hrnet(settings.network)
        self.final_layer = nn.Conv2d(self.backbone.stage4_cfg["num_channels"][0], settings.heatmaps, 1)
        nn.init.normal_(self.final_layer.weight, std=1e-3)
        nn.init.zeros_(self.final_layer.bias)  # type: ignore[arg-type]
        used = WHOLEBODY_INDICES if settings.heatmaps == 133 else range(27)
        self.used = nn.Buffer(torch.tensor(used), persistent=False)
        side = self.size // HEATMAP_STRIDE
        self.decode = DarkDecoder(side, side, crop / side)

    def with_maps(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        maps = self.heatmaps(pixels)
        return self.decode(maps), maps

    def heatmaps(self, pixels: Tensor) -> Tensor:
        """[N, 27, size / 4, size / 4]. The other 106 of a whole-body network are never computed."""
        images = self.normalize(pixels)
        if self.size != self.crop:
            images = functional.interpolate(images, (self.size, self.size), mode="bilinear")
        assert self.final_layer.bias is not None
        finest = self.backbone.forward_features(images)[0]
        return functional.conv2d(finest, self.final_layer.weight[self.used], self.final_layer.bias[self.used])


class DarkDecoder(nn.Module):
    """Heatmaps [N, K, H, W] -> [N, K, (x, y, peak)]: one Newton step on the log of the blurred map.

    Always in fp32: 16 bits cannot hold a coordinate to a fraction of a pixel.
    """

    def __init__(self, height: int, width: int, pixels_per_cell: float) -> None:
        super().__init__()
        self.height, self.width, self.pixels_per_cell = height, width, pixels_per_cell
        self.blur_rows = nn.Buffer(_blur_matrix(height), persistent=False)
        self.blur_columns = nn.Buffer(_blur_matrix(width), persistent=False)
        # (dx, dy) of the cells from which the first and second differences are taken
        cells = [(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1), (2, 0), (-2, 0), (0, 2), (0, -2)]
        cells += [(1, 1), (1, -1), (-1, 1), (-1, -1)]
        self.offsets = nn.Buffer(torch.tensor([dy * width + dx for dx, dy in cells]).float(), persistent=False)

    def forward(self, maps: Tensor) -> Tensor:
        with torch.autocast(maps.device.type, enabled=False):
            return self._decode(maps.float())

    def _decode(self, maps: Tensor) -> Tensor:
        flat = maps.flatten(2)
        peak, place = flat.amax(2, keepdim=True), flat.argmax(2, keepdim=True).float()
        y = torch.floor((place + 0.5) / self.width)
        x = place - y * self.width
        blurred = (self.blur_rows @ maps @ self.blur_columns).flatten(2)
        around = blurred.gather(2, (place + self.offsets).clamp(0, self.height * self.width - 1).long())
        logs = (around * peak / blurred.amax(2, keepdim=True).clamp(min=1e-20)).clamp(min=1e-10).log()
        centre, east, west, south, north, east2, west2, south2, north2, se, ne, sw, nw = logs.split(1, 2)
        dx, dy = (east - west) / 2, (south - north) / 2
        dxx, dyy = (east2 - 2 * centre + west2) / 4, (south2 - 2 * centre + north2) / 4
        dxy = (se - ne - sw + nw) / 4
        determinant = dxx * dyy - dxy * dxy
        inside = (x > 1) & (x < self.width - 2) & (y > 1) & (y < self.height - 2) & (determinant.abs() > 1e-20)
        inverse = inside.float() / torch.where(inside, determinant, 1.0)
        xy = torch.cat([x - (dyy * dx - dxy * dy) * inverse, y - (dxx * dy - dxy * dx) * inverse], 2)
        return torch.cat([torch.where(peak > 0, xy, -1.0) * self.pixels_per_cell, peak], 2)


def _blur_matrix(size: int) -> Tensor:
    """A zero-padded Gaussian of 11 taps along one axis, with the deviation of 2 that OpenCV gives that size."""
    distance = (torch.arange(size)[:, None] - torch.arange(size)).float()
    total = torch.exp(-(torch.arange(-5, 6) ** 2) / 8).sum()
    return torch.exp(-(distance**2) / 8) * (distance.abs() <= 5) / total
