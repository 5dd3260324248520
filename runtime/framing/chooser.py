"""Of several people in a picture, choosing the one who signs.

A follower takes the largest face. That is checked against the first movement in the picture: only if the movement
does not look like that person's signing is anyone else looked for.
"""

from collections import deque
from typing import Protocol

import cv2
import numpy as np

from slrdeploy.runtime.arrays import Array
from slrdeploy.runtime.framing.crop import Crop, Framer, differs
from slrdeploy.runtime.framing.faces import Face
from slrdeploy.runtime.video.frame import Frame
from slrdeploy.runtime.video.render import Box, Renderer, part_within
from slrdeploy.runtime.video.sampling import Sampled

GRID = 96
"""Cells along the longer side of the picture."""
SAMPLE_SECONDS = 0.19
MOVING_SAMPLES = 3
FEWEST_CELLS = 6
"""Fewer than this that change are noise."""
HELD_SECONDS, LIVE_HELD_SECONDS, HELD_PIXELS = 3.0, 1.0, 200_000_000
"""A new choice applies this far back, memory allowing. Crops are held for as long, while there is none."""
SIGNING = 0.04
"""The share of someone's signing space that their hands sweep in a few samples."""
MOST_SEARCHES = 3


class Follower(Framer, Protocol):
    """A framer that keeps to one person."""

    @property
    def face(self) -> Face | None:
        """Of whom it follows now."""
        ...

    def faces_in(self, frame: Frame, box: Box) -> list[Face]: ...

    def restart(self, face: Face) -> None:
        """Forget the frames so far, and look for this face first."""
        ...


class _Movement:
    """Which cells of a coarse grid have changed."""

    def __init__(self, frame: Frame, region: Box | None) -> None:
        self._box = part_within(frame, region)
        self._cell = max(self._box[2:]) / GRID
        self._size = [max(round(side / self._cell), 1) for side in self._box[2:]]
        self._render = Renderer("fast_bilinear")
        self._last: Array | None = None
        self._next_sample = 0.0
        self._moved = np.zeros(self._size[::-1], bool)
        self.moving_samples = 0

    def add(self, frame: Frame) -> None:
        if frame.time < self._next_sample:
            return
        self._next_sample = frame.time + SAMPLE_SECONDS
        fine = self._render(frame, self._box, 2 * self._size[0], 2 * self._size[1])
        image = cv2.resize(fine, self._size, interpolation=cv2.INTER_AREA)
        if self._last is not None:
            changed = differs(image, self._last, levels=24)
            if changed.sum() >= FEWEST_CELLS:
                self._moved |= changed
                self.moving_samples += 1
        self._last = image

    def clear(self) -> None:
        self._moved[:], self.moving_samples = False, 0

    def _places(self) -> Array:
        return np.asarray((np.argwhere(self._moved)[:, ::-1] + 0.5) * self._cell + self._box[:2])

    def within(self, face: Face) -> Array:
        """For each cell that moved, whether that person's hands could have been there."""
        offsets = (self._places() - (face.x, face.y)) / face.width
        return np.asarray((np.abs(offsets[:, 0]) < 2) & (offsets[:, 1] > -1) & (offsets[:, 1] < 4))

    def swept(self, face: Face) -> float:
        return float(self.within(face).sum() * self._cell**2 / (20 * face.width**2))

    def surroundings(self, face: Face | None) -> Box:
        """A square around the movement, large enough for a head above it. That of `face` counts only if it is all."""
        places = self._places()
        if face and (inside := self.within(face)).mean() < 0.8:
            places = places[~inside]
        low, high = np.percentile(places, [5, 95], axis=0)
        side, (x, y) = 2.5 * max((high - low).max(), 8 * self._cell), (low + high) / 2
        return Box(x - side / 2, y - 0.6 * side, side, side)


class SignerChooser(Framer):
    def __init__(self, follower: Follower, region: Box | None = None, *, live: bool = False) -> None:
        self._follower, self._region = follower, region
        self._held_seconds = LIVE_HELD_SECONDS if live else HELD_SECONDS
        self._signer: Face | None = None
        """The face that has been seen to sign. While the follower keeps to it, nothing is watched or held."""
        self._movement: _Movement | None = None
        self._items: deque[Sampled] = deque()
        self._crops: deque[Crop] = deque()
        self._searches = 0

    def push(self, item: Sampled) -> list[Crop]:
        crops, face = self._follower.push(item), self._follower.face
        if self._signer and face and self._signer.is_near(face, slack=3):
            self._signer = face
            return crops
        self._signer, self._movement = None, self._movement or _Movement(item.frame, self._region)
        self._movement.add(item.frame)
        self._items.append(item)
        self._crops.extend(crops)
        if self._movement.moving_samples >= MOVING_SAMPLES:
            self._choose(self._movement)
        if self._signer:
            return self._released()
        while (
            item.frame.time - self._items[0].frame.time > self._held_seconds
            or len(self._items) * item.frame.area > HELD_PIXELS
        ):
            self._items.popleft()
        return self._released(before=self._items[0].ticks.start)

    def finish(self) -> list[Crop]:
        if self._movement and self._movement.moving_samples:
            self._choose(self._movement)
        return self._released() + self._follower.finish()

    def _choose(self, movement: _Movement) -> None:
        current = chosen = self._follower.face
        is_sure = current is not None and movement.swept(current) > SIGNING and movement.within(current).mean() > 0.8
        if current and not is_sure:
            self._searches += 1
            others = self._follower.faces_in(self._items[-1].frame, movement.surroundings(current))
            rival = max((face for face in others if not face.is_near(current, 2)), key=movement.swept, default=None)
            if rival and movement.swept(rival) > max(SIGNING, 2 * movement.swept(current)):
                chosen = rival
                self._follower.restart(rival)
                self._crops = deque(crop for item in self._items for crop in self._follower.push(item))
        if chosen and (movement.swept(chosen) > SIGNING or self._searches >= MOST_SEARCHES):
            self._signer, self._movement, self._searches = chosen, None, 0
            self._items.clear()
        movement.clear()

    def _released(self, before: float = np.inf) -> list[Crop]:
        released = []
        while self._crops and self._crops[0].ticks.start < before:
            released.append(self._crops.popleft())
        return released
