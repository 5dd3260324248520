"""Choosing frames by their timestamps, at the model's rate."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from slrdeploy.runtime.video import Frame


@dataclass(frozen=True, slots=True)
class Sampled:
    frame: Frame
    ticks: range
    """The model's frames that this one stands for: several where the video is slower than the model."""


def resample(frames: Iterable[Frame], rate: float, limit: int | None = None) -> Iterator[Sampled]:
    """Give tick `k`, at `k / rate` seconds, the nearest frame. With `limit`, make exactly that many ticks."""
    tick, held = 0, None
    for frame in frames:
        if held is not None:
            # Just under half, so that rounded stamps cannot tip a tie. Over a long gap the old frame stays up.
            switch = frame.time - 0.47 * min(frame.time - held.time, 0.1)
            until = min(math.ceil(switch * rate), limit or math.inf)
            if until > tick:
                yield Sampled(held, range(tick, int(until)))
                tick = int(until)
        held = frame
    if held is not None:
        until = limit or max(round((held.time + held.duration) * rate), 1)
        if until > tick:
            yield Sampled(held, range(tick, until))
