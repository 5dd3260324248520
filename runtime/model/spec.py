"""All that the runtime knows about a model: its stages, its glosses and how it sees video."""

import math
import unicodedata
from collections import Counter
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, field_validator, model_validator

from slrdeploy.runtime.model.skeleton import MEDIAPIPE_53, STAMF_27, Skeleton

PIXELS = "pixels"
"""The tensor that enters the chain: uint8 RGB, [frames, crop, crop, 3]."""
KEYPOINTS = "keypoints"
"""What this project's pose stages call their output."""
CONFIDENT = 0.3
"""The confidence from which a keypoint counts as found."""

MAX_VOCABULARY = 100_000
MIN_WINDOW_SECONDS = 2.0

Name = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]{0,39}$")]


class Record(BaseModel):
    """Immutable data read from a file, in which an unknown key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class Stage(Record):
    """One network. The first axis of every input and output is time."""

    name: Name
    inputs: tuple[Name, ...] = Field(min_length=1)
    output: Name
    kind: Literal["features", "keypoints"] = "features"
    """Keypoints are [frames, points, (x, y, confidence)] in pixels of the crop, and are judged and interpolated so."""
    picture: int | None = Field(default=None, ge=32, le=1024)
    """If set, its pixels are not the view's crops, but patches of this side that the tracker cuts from the source."""

    @model_validator(mode="before")
    @classmethod
    def _default_kind(cls, fields: Any) -> Any:
        is_named_keypoints = isinstance(fields, dict) and fields.get("output") == KEYPOINTS
        return {"kind": "keypoints"} | fields if is_named_keypoints else fields

    @property
    def reads_pixels(self) -> bool:
        return PIXELS in self.inputs

    @property
    def side(self) -> int:
        """Of a tracker's stage: its pictures'."""
        assert self.picture is not None
        return self.picture


class View(Record):
    """How video becomes frames: a box is scaled to `resize` square, and the model sees its middle `crop`."""

    framing: Literal["face", "body", "center", "stretch", "phoenix"] = "face"
    """With "body", the tracker finds the signer, and gives the tensor `keypoints`."""
    resize: int = Field(default=256, ge=32, le=1024)
    crop: int = Field(default=224, ge=32, le=1024)
    interpolation: Literal["bilinear", "lanczos"] = "bilinear"
    fps: float = Field(default=25, ge=1, le=120)
    frames: int | None = Field(default=None, ge=1, le=512)
    """If set, a clip is this many evenly spaced frames, whatever `fps` says."""
    body_seconds: float = Field(default=0.12, ge=0, le=10)
    """The tracker finds the body at least this often. In between it follows the hands, and finds it only for them."""
    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (0.229, 0.224, 0.225)
    """Of RGB in 0 to 1. The `frames` graph applies them itself."""

    @model_validator(mode="after")
    def _crop_fits(self) -> Self:
        if self.crop > self.resize:
            raise ValueError(f"crop ({self.crop}) is larger than resize ({self.resize})")
        return self

    @property
    def margin(self) -> int:
        return (self.resize - self.crop) // 2


class Spec(Record):
    """A model, without its weights. The last stage is the head; those before it work frame by frame."""

    architecture: str
    task: Literal["continuous", "isolated"]
    vocabulary: tuple[str, ...] = Field(min_length=1, max_length=MAX_VOCABULARY)
    """Glosses in class order, from the class `first_gloss`."""
    stages: tuple[Stage, ...] = Field(min_length=2, max_length=16)
    view: View = Field(default_factory=View)
    stride: int = Field(default=1, ge=1, le=64)
    """Frames for each step of a continuous head."""
    padding: int = Field(default=0, ge=0, le=256)
    """Copies of the first and last frame that the head needs at each end, around whole strides."""
    merge_repeats: bool = False
    """Merge equal neighbours after decoding, even where a blank separates them."""
    typical_seconds: float = Field(default=4, ge=0.01, le=3600)
    longest_seconds: float = Field(default=12, ge=0.01, le=3600)
    """The median and the longest training clip. They size the windows over longer video."""
    provenance: Literal["trained", "synthetic", "untrained"] = "trained"
    sign_frames: int | None = Field(default=None, ge=2, le=512)
    """If set, an isolated head reads each stretch with a raised hand, brought to this many frames."""
    sign_cost: float | None = Field(default=None, ge=0, le=1000)
    """If set, a continuous head names a sign in all its steps, and each sign must gain this much log-probability."""
    threshold: float | None = Field(default=None, ge=0, le=1)
    """The confidence below which an isolated sign is not reported, as training set it."""
    seen: tuple[str, ...] = Field(default=(), repr=False)
    """A short hash of each clip that it learnt from, so that a score can say how many of its clips training saw."""

    @field_validator("vocabulary")
    @classmethod
    def _glosses_are_plain(cls, vocabulary: tuple[str, ...]) -> tuple[str, ...]:
        for gloss, count in Counter(vocabulary).items():
            if count > 1:
                raise ValueError(f"the gloss {gloss!r} is listed {count} times")
            if not gloss.strip() or any(unicodedata.category(letter) == "Cc" for letter in gloss):
                raise ValueError(f"the gloss {gloss!r} is empty or holds a control character")
        return vocabulary

    @model_validator(mode="after")
    def _stages_connect(self) -> Self:
        made = {PIXELS, KEYPOINTS} if self.is_tracked else {PIXELS}
        for stage in self.stages:
            if missing := set(stage.inputs) - made:
                raise ValueError(f"no stage before {stage.name!r} makes its input {min(missing)!r}")
            if stage.output in made:
                raise ValueError(f"the tensor {stage.output!r} is made twice")
            made.add(stage.output)
        if len({stage.name for stage in self.stages}) < len(self.stages):
            raise ValueError("two stages have the same name")
        if self.head.reads_pixels:
            raise ValueError("the head takes features, not pixels")
        if self.has_blank == (self.head_frames is not None):
            raise ValueError("view.frames is needed for an isolated model, and only for one")
        if self.is_tracked != bool(self.tracker_stages):
            raise ValueError("the framing 'body' is for models with MediaPipe's networks, and they need it")
        if self.sign_frames and (self.view.frames or self.head.inputs != (KEYPOINTS,) or not self.is_tracked):
            raise ValueError("sign_frames is for a head that reads the tracker's keypoints, with no view.frames")
        if self.sign_cost is not None and not (self.has_blank and self.is_tracked and self.head.inputs == (KEYPOINTS,)):
            raise ValueError("sign_cost is for a continuous head that reads the tracker's keypoints")
        return self

    @property
    def head(self) -> Stage:
        return self.stages[-1]

    @property
    def frame_stages(self) -> tuple[Stage, ...]:
        return self.stages[:-1]

    @property
    def tracker_stages(self) -> tuple[Stage, ...]:
        return tuple(stage for stage in self.stages if stage.picture)

    @property
    def pose(self) -> Stage | None:
        """The stage that finds keypoints, if there is one."""
        return next((stage for stage in self.stages if stage.kind == "keypoints"), None)

    @property
    def keypoints(self) -> str | None:
        """The name of the tensor that holds them."""
        if self.is_tracked:
            return KEYPOINTS
        return self.pose.output if self.pose else None

    @property
    def is_tracked(self) -> bool:
        """Whether its keypoints come from the tracker, in place of a pose stage."""
        return self.view.framing == "body"

    @property
    def reads_crops(self) -> bool:
        """Whether any stage looks at the view's pixels."""
        return any(stage.reads_pixels and not stage.picture for stage in self.stages)

    @property
    def head_frames(self) -> int | None:
        """Of an isolated head: the frames that it is always given."""
        return self.view.frames or self.sign_frames

    @property
    def skeleton(self) -> Skeleton:
        """What its keypoints are."""
        return MEDIAPIPE_53 if self.is_tracked else STAMF_27

    @property
    def has_blank(self) -> bool:
        """Whether the head is a CTC one, with a step for every few frames and the blank as class 0."""
        return self.task == "continuous"

    @property
    def first_gloss(self) -> int:
        """Its class. Before it comes the blank, or the class "no sign" of a head that reads raised hands."""
        return int(self.has_blank or self.sign_frames is not None)

    @property
    def classes(self) -> int:
        return self.first_gloss + len(self.vocabulary)

    @property
    def window(self) -> int:
        """Frames that the head sees at once in a long video: about as many as it was trained on."""
        seconds = max(self.longest_seconds, MIN_WINDOW_SECONDS)
        return self.head_frames or max(self.steps(math.ceil(seconds * self.view.fps)), 8) * self.stride

    @property
    def whole_clip(self) -> int:
        """The most frames that the head takes in one piece."""
        return self.head_frames or self.window * 3 // 2

    def steps(self, frames: int) -> int:
        return math.ceil(frames / self.stride)

    def padded_length(self, frames: int) -> int:
        return self.steps(frames) * self.stride + 2 * self.padding if self.padding else frames

    def padded_rows(self, frames: int) -> list[int]:
        """Which frame each row of the head's input is."""
        return [min(max(row - self.padding, 0), frames - 1) for row in range(self.padded_length(frames))]

    @property
    def caveat(self) -> str | None:
        """What everything that uses this model must say about it."""
        return {
            "untrained": "The weights are untrained: timings are real, glosses mean nothing.",
            "synthetic": "The model was trained on a synthetic, drawn signer and knows no real signing.",
        }.get(self.provenance)
