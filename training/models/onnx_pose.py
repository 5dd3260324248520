"""The pose stage around a ready whole-body ONNX graph, such as mmdeploy exports."""

from typing import Any, Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from slrdeploy.runtime.engines.onnx import cpu_session
from slrdeploy.runtime.model.skeleton import WHOLEBODY_INDICES
from slrdeploy.runtime.model.spec import Record, View
from slrdeploy.training.models.pose import HEATMAP_STRIDE, DarkDecoder, PoseNetwork
from slrdeploy.training.models.resnet import Normalize

SIMCC_SPLIT = 2


class OnnxPoseSettings(Record):
    network: Literal["onnx"] = "onnx"
    outputs: Literal["heatmaps", "simcc"]
    height: int = Field(ge=32, le=1024)
    width: int = Field(ge=32, le=1024)
    graph_bytes: int = Field(ge=1, lt=2**31)

    def build(self, view: View) -> "OnnxPose":
        return OnnxPose(self, view.crop)


class OnnxPose(PoseNetwork):
    """Pixels [N, crop, crop, 3] -> keypoints [N, 27, 3]. The graph's bytes are this module's only weights.

    In PyTorch the graph runs on ONNX Runtime's CPU provider. Export joins `before`, the graph and `after`.
    """

    runs_on_host = True

    def __init__(self, settings: OnnxPoseSettings, crop: int) -> None:
        super().__init__()
        self.before = Letterbox(settings, crop)
        self.graph = nn.Buffer(torch.zeros(settings.graph_bytes, dtype=torch.uint8))
        self.after = WholeBodyDecoder(settings, self.before)
        self._session: Any = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_session": None}

    def with_maps(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        run_graph = torch.compiler.disable(self.run_graph)  # As a decorator, it would add seconds to every import.
        decoded: tuple[Tensor, Tensor] = self.after(*run_graph(self.before(pixels)))
        return decoded

    def serialized(self) -> bytes:
        return self.graph.cpu().numpy().tobytes()

    def run_graph(self, images: Tensor) -> list[Tensor]:
        self._session = self._session or cpu_session(self.serialized())
        feed = {self._session.get_inputs()[0].name: images.float().cpu().contiguous().numpy()}
        return [torch.from_numpy(output).to(images.device) for output in self._session.run(None, feed)]


class Letterbox(nn.Module):
    """Fit the whole crop into the graph's input, so that no hand is cut off and no shape distorted."""

    def __init__(self, settings: OnnxPoseSettings, crop: int) -> None:
        super().__init__()
        self.side = min(settings.height, settings.width)
        self.scale = self.side / crop
        spare_x, spare_y = settings.width - self.side, settings.height - self.side
        self.borders = (spare_x // 2, spare_x - spare_x // 2, spare_y // 2, spare_y - spare_y // 2)
        self.normalize = Normalize(View().mean, View().std)

    def forward(self, pixels: Tensor) -> Tensor:
        images = functional.interpolate(pixels.float().permute(0, 3, 1, 2), (self.side, self.side), mode="bilinear")
        return self.normalize.forward(functional.pad(images, self.borders).permute(0, 2, 3, 1))


class WholeBodyDecoder(nn.Module):
    """The graph's outputs for 133 points -> the 27 keypoints in pixels of the crop, and their raw scores."""

    def __init__(self, settings: OnnxPoseSettings, letterbox: Letterbox) -> None:
        super().__init__()
        self.used = nn.Buffer(torch.tensor(WHOLEBODY_INDICES), persistent=False)
        self.dark = DarkDecoder(settings.height // HEATMAP_STRIDE, settings.width // HEATMAP_STRIDE, HEATMAP_STRIDE)
        left, _, top, _ = letterbox.borders
        self.origin = nn.Buffer(torch.tensor([left, top, 0.0]), persistent=False)
        self.scale = nn.Buffer(torch.tensor([letterbox.scale, letterbox.scale, 1.0]), persistent=False)

    def forward(self, *outputs: Tensor) -> tuple[Tensor, Tensor]:
        chosen = [output.index_select(1, self.used) for output in outputs]
        if len(chosen) == 1:
            points, scores = self.dark(chosen[0]), chosen[0]
        else:  # SimCC classifies x and y apart, in half pixels.
            peak = torch.minimum(chosen[0].amax(2, keepdim=True), chosen[1].amax(2, keepdim=True))
            xy = torch.cat([axis.argmax(2, keepdim=True).float() for axis in chosen], 2)
            points, scores = torch.cat([torch.where(peak > 0, xy, -1.0) / SIMCC_SPLIT, peak], 2), torch.cat(chosen, 2)
        return (points - self.origin) / self.scale, scores
