"""The one route from video to a model's frames, for training, calibration, scoring and inference."""

import itertools
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from slrdeploy.runtime.arrays import Pixels
from slrdeploy.runtime.errors import UserError
from slrdeploy.runtime.framing.chooser import SignerChooser
from slrdeploy.runtime.framing.crop import Crop, FixedFramer, Framer
from slrdeploy.runtime.framing.follower import FaceFollower
from slrdeploy.runtime.framing.phoenix import PhoenixFramer
from slrdeploy.runtime.jobs.threads import read_ahead
from slrdeploy.runtime.model.spec import Spec, View
from slrdeploy.runtime.tracking.networks import Networks
from slrdeploy.runtime.tracking.tracker import BodyTracker
from slrdeploy.runtime.video.frame import Frame, Source
from slrdeploy.runtime.video.render import Box
from slrdeploy.runtime.video.sampling import Pace, Sampler

RUN_FRAMES, RUN_PIXELS = 16, 4_000_000
"""The most that is decoded in one run, after its first frame."""


class NoSignerError(UserError):
    def __init__(self, name: str) -> None:
        super().__init__(
            f"{name}: found no signer to frame. The model needs a face turned to the camera, "
            "at least a fifteenth of the picture's short side wide"
        )


def framer_for(
    view: View, networks: Networks | None = None, region: Box | None = None, *, pixels: bool = True, live: bool = False
) -> Framer:
    """The framing "body" needs `networks`, and can spare itself the crops' `pixels`."""

    def by_face(view: View) -> Framer:
        return SignerChooser(FaceFollower(view, region), region, live=live)

    if view.framing == "body":
        assert networks is not None
        return SignerChooser(BodyTracker(view, networks, region, pixels=pixels), region, live=live)
    if view.framing == "phoenix":
        return PhoenixFramer(view, by_face, region)
    return by_face(view) if view.framing == "face" else FixedFramer(view, region)


class CropStream:
    """Is pushed one video's frames, and gives crops of the signer at the model's rate."""

    def __init__(self, pace: Pace, framer: Framer) -> None:
        self._sampler, self._framer = Sampler(pace), framer
        self.has_signer = False

    @property
    def tick(self) -> int:
        """How far the video has come, with or without a signer."""
        return self._sampler.tick

    def push(self, frame: Frame) -> list[Crop]:
        return self._noted([crop for item in self._sampler.push(frame) for crop in self._framer.push(item)])

    def finish(self) -> list[Crop]:
        crops = [crop for item in self._sampler.finish() for crop in self._framer.push(item)]
        return self._noted(crops + self._framer.finish())

    def _noted(self, crops: list[Crop]) -> list[Crop]:
        self.has_signer |= bool(crops)
        return crops


@dataclass
class Clip:
    """A recorded video at a model's pace."""

    source: Source
    view: View
    pace: Pace
    duration: float = 0.0
    """Known once its frames have been read."""

    @classmethod
    def whole(cls, source: Source, view: View) -> "Clip":
        """As a training example: an isolated sign is squeezed into the model's frame count."""
        return cls(source, view, Pace.whole(view, source.duration()) if view.frames else Pace(view.fps))

    @classmethod
    def for_model(cls, source: Source, spec: Spec) -> "Clip":
        """As `whole`, unless the video is too long to be one isolated sign."""
        pace = Pace.for_duration(spec, source.duration()) if spec.view.frames else Pace.steady(spec)
        return cls(source, spec.view, pace)

    def frames(self, *, threaded: bool = True) -> Generator[Frame]:
        """If `threaded`, they are decoded ahead, so that the search for the signer does not hold that up."""
        decoded = self.source.frames(self.pace.needed if self.pace.is_sparse else None)
        with closing(read_ahead(decoded, depth=8) if threaded else _in_runs(decoded)) as frames:
            for frame in frames:
                self.duration = frame.end
                yield frame

    def crops(self, framer: Framer | None = None) -> Generator[Crop]:
        """By default, as the view frames them."""
        stream = CropStream(self.pace, framer or framer_for(self.view))
        with closing(self.frames()) as frames:
            for frame in frames:
                yield from stream.push(frame)
        yield from stream.finish()
        if not stream.has_signer:
            raise NoSignerError(self.source.name)


def _in_runs(frames: Generator[Frame]) -> Generator[Frame]:
    """One thread is faster if it decodes several small frames and then crops them, than if it alternates."""
    with closing(frames):
        for first in frames:
            yield from [first, *itertools.islice(frames, min(RUN_FRAMES, RUN_PIXELS // first.area))]


def stack(crops: Sequence[Crop]) -> Pixels:
    """One frame for each tick, [ticks, resize, resize, 3]."""
    return np.stack([crop.pixels for crop in crops for _ in crop.ticks])
