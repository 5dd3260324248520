"""Training recipes: a preset, with a TOML file's changes laid over it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, ValidationError

from slrdeploy.runtime.errors import UserError, describe
from slrdeploy.runtime.model.spec import Record, View
from slrdeploy.training.checkpoint import Settings
from slrdeploy.training.toml_files import read_toml

PRESETS = Path(__file__).parent / "presets"
DEFAULTS = {
    "frozen_schedule": {"epochs": 25, "batch": 8, "learning_rate": 1e-3},
    "pose_schedule": {"epochs": 60, "batch": 32, "learning_rate": 2e-3, "weight_decay": 0.01, "max_steps": 20_000},
    "autoencoder_schedule": {"epochs": 100, "batch": 16, "learning_rate": 0.01},
}


class Schedule(Record):
    epochs: int = Field(ge=1)
    batch: int = Field(ge=1)
    """For each process and forward pass."""
    accumulate: int = Field(default=1, ge=1)
    learning_rate: float = Field(gt=0)
    weight_decay: float = Field(default=0, ge=0)
    decay: Literal["halve", "cosine"] = "cosine"
    halve_at: tuple[int, ...] = ()
    max_steps: int | None = Field(default=None, ge=1)
    """Shortens the schedule on a large data set."""
    auxiliary: float = Field(default=0, ge=0)
    """The weight of a second CTC loss, on each stream's last temporal block. The paper has none."""
    consistency: float = Field(default=0, ge=0)
    """The weight of a loss on the disagreement between two copies of an example, each altered in its own way.

    Above 0 it doubles the work of a step.
    """

    def lasting(self, epochs: int) -> "Schedule":
        milestones = tuple(round(epoch * epochs / self.epochs) for epoch in self.halve_at)
        return self.model_copy(update={"epochs": epochs, "halve_at": milestones})


class Augmentation(Record):
    crop: bool = True
    mirror: bool = True
    time_scale: float = Field(default=0.2, ge=0, le=0.5)
    color: float = Field(default=0, ge=0, le=1)
    keypoint_noise: float = Field(default=0.005, ge=0, le=0.1)
    """As a share of the crop."""
    feature_noise: float = Field(default=0, ge=0, le=1)
    """On the frame features, as a share of their variation within the clip, so that the head tolerates INT8."""
    join: int = Field(default=1, ge=1, le=16)
    """Up to this many clips make one sentence, so that a continuous model cannot learn its sentences by heart."""
    pose_stride: int = Field(default=1, ge=1, le=8)
    """Keypoints are interpolated between key frames up to this far apart, so that an export can do the same."""
    frame_stride: int = Field(default=1, ge=1, le=8)
    """The same for the RGB network's features. It then runs only on those frames, which makes an epoch shorter."""
    frozen_views: int = Field(default=1, ge=1, le=32)
    """Crops of each clip whose features `--freeze-backbone` keeps. Every second one is mirrored."""


class Recipe(Record):
    network: Settings
    view: View = Field(default_factory=View)
    start: Literal["imagenet", "autoencoder", "random"] = "imagenet"
    """Where the backbone's first weights come from."""
    pose_source: Literal["official", "fit"] = "official"
    augment: Augmentation = Field(default_factory=Augmentation)
    schedule: Schedule
    frozen_schedule: Schedule
    pose_schedule: Schedule
    autoencoder_schedule: Schedule
    rehearse: bool = True
    """Whether fine-tuning keeps the glosses that its data lacks, by the examples in the checkpoint."""
    mixed_precision: bool = True
    """Where the device computes in 16 bits natively."""
    checkpoint_frames: int = Field(default=64, ge=1)
    """A batch of more frames than this goes through the backbone in parts, recomputed for the backward pass."""
    cache_gigabytes: float = Field(default=8, ge=0)
    workers: int | None = Field(default=None, ge=0)
    seed: int = Field(default=0, ge=0)


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.toml"))


def read_preset(name: object) -> dict[str, Any]:
    if name not in preset_names():
        raise UserError(f"there is no preset {name!r}: choose {', '.join(preset_names())}")
    return read_toml(PRESETS / f"{name}.toml")


def compose(base: Mapping[str, Any], changes: Mapping[str, Any], layout: str, origin: object) -> Recipe:
    """`base`, then its section for this data set's layout, then `changes`."""
    common = merge(DEFAULTS, {key: value for key, value in base.items() if key != "layouts"})
    try:
        return Recipe.model_validate(merge(merge(common, base.get("layouts", {}).get(layout, {})), changes))
    except ValidationError as error:
        raise UserError(f"{origin}: {describe(error)}") from None


def merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        both_tables = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merge(merged[key], value) if both_tables else value
    return merged
