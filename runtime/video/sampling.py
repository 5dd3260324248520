"""Choosing frames by their timestamps, at the model's rate. A frame at that rate is called a tick."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from slrdeploy.runtime.model.spec import Spec, View
from slrdeploy.runtime.video.frame import Frame


@dataclass(frozen=True, slots=True)
class Sampled:
    frame: Frame
    ticks: range
    """The ticks that this frame stands for: several where the video is slower than the model."""


@dataclass(frozen=True)
class Pace:
    rate: float
    """Ticks a second."""
    ticks: int | None = None
    """Exactly this many, where a whole clip is squeezed into a model's frame count."""

    @classmethod
    def steady(cls, spec: Spec) -> "Pace":
        """For video of any length. A typical sign fills the frames of a model that takes a fixed count."""
        return cls(spec.view.frames / spec.typical_seconds if spec.view.frames else spec.view.fps)

    @classmethod
    def whole(cls, view: View, seconds: float) -> "Pace":
        """For one example, as in training."""
        return cls(view.frames / seconds, view.frames) if view.frames else cls(view.fps)

    @classmethod
    def for_duration(cls, spec: Spec, seconds: float) -> "Pace":
        return cls.steady(spec) if seconds > longest_squeezed(spec) else cls.whole(spec.view, seconds)

    @property
    def is_sparse(self) -> bool:
        """Whether it passes over so many of a usual video's frames that it pays to find out which."""
        return self.ticks is not None or self.rate <= 15

    def needed(self, times: Sequence[float]) -> set[int]:
        """Which of the frames at these times a `Sampler` takes. It takes the same ones if others are missing."""
        handovers = (self.handover(before - times[0], after - times[0]) for before, after in itertools.pairwise(times))
        firsts = [0, *handovers, math.inf]
        return {at for at, (first, following) in enumerate(itertools.pairwise(firsts)) if following > first}

    def handover(self, before: float, after: float) -> int:
        """The first tick that goes to the later of two frames."""
        # Just under half, so that rounded stamps cannot tip a tie. Over a long gap the old frame stays up.
        return math.ceil((after - 0.47 * min(after - before, 0.1)) * self.rate)


def longest_squeezed(spec: Spec) -> float:
    """The most seconds that can be one example for a model with a fixed frame count. For other models, none."""
    return max(1.5 * spec.longest_seconds, 3) if spec.view.frames else 0


class Sampler:
    """Gives tick `k`, at `k / rate` seconds, the nearest frame. Times are counted from the first frame's."""

    def __init__(self, pace: Pace) -> None:
        self._pace = pace
        self._held: Frame | None = None
        self._origin: float | None = None
        self.tick = 0
        """The first that has not been given out."""

    def push(self, frame: Frame) -> list[Sampled]:
        """The frame before this one, unless no tick falls to it."""
        if self._origin is None:
            self._origin = frame.time
        if self._origin:
            frame = replace(frame, time=frame.time - self._origin)
        held, self._held = self._held, frame
        if held is None:
            return []
        handover = self._pace.handover(held.time, frame.time)
        return self._until(held, min(handover, self._pace.ticks or handover))

    def finish(self) -> list[Sampled]:
        held, self._held = self._held, None
        if held is None:
            return []
        return self._until(held, self._pace.ticks or max(round(held.end * self._pace.rate), 1))

    def _until(self, frame: Frame, end_tick: int) -> list[Sampled]:
        ticks, self.tick = range(self.tick, end_tick), max(self.tick, end_tick)
        return [Sampled(frame, ticks)] if ticks else []


def resample(frames: Iterable[Frame], pace: Pace) -> Iterator[Sampled]:
    sampler = Sampler(pace)
    for frame in frames:
        yield from sampler.push(frame)
    yield from sampler.finish()
