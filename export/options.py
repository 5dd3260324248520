"""What the user asked of an export."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from slrdeploy.runtime import hardware
from slrdeploy.runtime.errors import UserError
from slrdeploy.runtime.model.bundle import STRIDES, UNBOUNDED, Target
from slrdeploy.runtime.model.spec import Spec


@dataclass(frozen=True)
class ExportOptions:
    output: Path = Path("exported")
    clips: Path | None = None
    precision: Literal["auto", "fp32", "fp16", "int8"] = "auto"
    pose_stride: int | None = None
    max_drift: float = 0.01
    target: Target | None = None
    tensorrt: bool = False
    held_out: frozenset[str] = frozenset()
    """The ids of those of the clips that training held out."""
    trained_stride: int = 1
    """The most that training thinned the RGB network's frames by."""

    @property
    def chosen_target(self) -> Target:
        wants_gpu = self.tensorrt or self.precision == "fp16" or hardware.gpu() is not None
        return self.target or ("gpu" if wants_gpu else "cpu")

    @property
    def is_bounded(self) -> bool:
        return self.max_drift < UNBOUNDED

    @property
    def tries_int8(self) -> bool:
        """On a GPU only TensorRT gains from INT8; ONNX Runtime's CUDA provider is slower with it."""
        is_useful = self.chosen_target == "cpu" or self.tensorrt
        return self.precision == "int8" or (self.precision == "auto" and self.clips is not None and is_useful)

    def check(self, spec: Spec) -> None:
        if self.precision not in ("auto", "fp32", "fp16", "int8") or self.target not in (None, "cpu", "gpu"):
            raise UserError("precision is auto, fp32, fp16 or int8, and target is cpu or gpu")
        if not 0 <= self.max_drift <= 1:
            raise UserError(f"--max-drift is {self.max_drift}; it is a share, from 0 to 1")
        if self.target == "cpu" and (self.tensorrt or self.precision == "fp16"):
            raise UserError("fp16 and --tensorrt are for GPUs: leave out --target cpu")
        if self.pose_stride not in (None, *STRIDES):
            raise UserError(f"--pose-stride must be one of {', '.join(map(str, STRIDES))}")
        has_stride = self.pose_stride not in (None, 1)
        if has_stride and spec.pose is None:
            raise UserError("this model has no pose stage: leave out --pose-stride")
        if (has_stride or self.precision == "int8") and self.clips is None and self.is_bounded:
            raise UserError("INT8 and a pose stride can change the glosses, so they need --clips to be checked on")
