"""Finding the signer's face with a Haar cascade, and the box that follows from it."""

import math
import queue
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import cv2

from slrdeploy.runtime.arrays import Array, Pixels
from slrdeploy.runtime.video.frame import Frame
from slrdeploy.runtime.video.render import Box, Renderer

# In face widths. The middle 7/8 of this box reaches 2.3 to each side, 1 above and 3.6 below the face's centre.
BOX_SIDE = 5.25
BOX_DROP = 1.3

_HEAD = (slice(9, 25), slice(25, 39))
_AROUND_THE_HEAD = (slice(5, 29), slice(21, 43))
"""On a grid of 64 by 64 over that box. The second leaves the head a third of a face's width to move in."""
_ALIKE = 0.8
"""The correlation from which two pictures show the same head."""

_STRICT, _LENIENT = "alt2", "default"
_WINDOWS = {_STRICT: 20, _LENIENT: 24}
"""The narrowest face that each cascade sees, in pixels."""
_STEP = 1.2
_CHECKS = {_STRICT: {1: 3}, _LENIENT: {0: 2, 1: 2, 2: 2}}
"""A face gives a cluster of hits. By the number before it, whether a hit is looked at closely, and how strictly."""
_idle: "dict[str, queue.SimpleQueue[cv2.CascadeClassifier]]" = {cascade: queue.SimpleQueue() for cascade in _WINDOWS}


class Face(NamedTuple):
    x: float
    y: float
    width: float

    @property
    def signing_space(self) -> Box:
        side = BOX_SIDE * self.width
        return Box(self.x - side / 2, self.y + BOX_DROP * self.width - side / 2, side, side)

    def is_near(self, other: "Face", slack: float = 1) -> bool:
        """Whether the difference is only the head movement of someone who stays in place."""
        moved = max(abs(self.x - other.x), abs(self.y - other.y)) / self.width
        return moved < 0.5 * slack and 0.75**slack < other.width / self.width < 0.75**-slack


def search(frame: Frame, picture: Box, *, thorough: bool, smallest: float = 1, in_red: bool = False) -> Iterator[Face]:
    """The faces in part of a frame, the largest first. The quick search skips those under a seventh of its short side.

    Nearly all the cost is in the smallest sizes, so each size is scanned only if no larger one held a face. Skin of
    any shade is brightest in red, so `in_red` finds faces that are too dark in gray, or partly behind a hand.
    """
    kind = _LENIENT if thorough and not in_red else _STRICT
    window = _WINDOWS[kind]
    scale = min(_scale(picture, thorough=thorough), window / smallest)
    image = Renderer()(frame, picture, max(round(picture.width * scale), 1), max(round(picture.height * scale), 1))
    hits: list[Face] = []
    for level in reversed(range(int(math.log(max(min(image.shape[:2]) / window, 1), _STEP)) + 1)):
        shrink = _STEP**level
        small = cv2.resize(image, None, fx=1 / shrink, fy=1 / shrink)
        for found in _detect(_gray(small, in_red), kind, 2, 0, (window, window)):
            x, y, width = (value * shrink / scale for value in found)
            hit = Face(picture.left + x, picture.top + y, width)
            neighbours = _CHECKS[_LENIENT if thorough else _STRICT].get(sum(map(hit.is_near, hits)))
            if neighbours and (face := look_near(frame, hit, neighbours, in_red)):
                yield face
            hits.append(hit)


def look_near(frame: Frame, face: Face, neighbours: int = 3, in_red: bool = False) -> Face | None:
    """Measure a face close to where it is expected, at a small share of the cost of a search."""
    side, size = 2.2 * face.width, 66
    box = Box(face.x - side / 2, face.y - side / 2, side, side)
    for x, y, width in _detect(_gray(Renderer()(frame, box, size, size), in_red), _STRICT, 1.08, neighbours, (22, 42)):
        return Face(box.left + x * side / size, box.top + y * side / size, width * side / size)
    return None


def is_large(face: Face, picture: Box) -> bool:
    """Whether the quick search can see it."""
    return face.width * _scale(picture, thorough=False) > _STEP * _WINDOWS[_STRICT]


def has_same_head(crop: Pixels, earlier: Pixels) -> bool:
    """Whether two crops of one signing space show the same head in about its place. It needs no cascade."""
    now, then = (cv2.resize(_gray(each, False), (64, 64), interpolation=cv2.INTER_AREA) for each in (crop, earlier))
    return bool(cv2.matchTemplate(now[_AROUND_THE_HEAD], then[_HEAD], cv2.TM_CCOEFF_NORMED).max() > _ALIKE)


def _scale(picture: Box, *, thorough: bool) -> float:
    return min((360 if thorough else 140) / min(picture[2:]), (1000 if thorough else 400) / max(picture[2:]))


def _gray(image: Array, in_red: bool) -> Array:
    return cv2.extractChannel(image, 0) if in_red else cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)


def _detect(gray: Array, kind: str, step: float, neighbours: int, sizes: tuple[int, int]) -> list[Face]:
    """Faces in pixels of `gray`, the largest first."""
    try:  # A cascade is slow to load and unsafe to share, so threads borrow one.
        cascade = _idle[kind].get_nowait()
    except queue.Empty:
        cascade = cv2.CascadeClassifier(str(Path(cv2.__file__).parent / f"data/haarcascade_frontalface_{kind}.xml"))
    found = cascade.detectMultiScale(gray, step, neighbours, 0, (sizes[0], sizes[0]), (sizes[1], sizes[1]))
    _idle[kind].put(cascade)
    faces = [Face(float(x + w / 2), float(y + h / 2), float(w)) for x, y, w, h in found]
    return sorted(faces, key=lambda face: (-face.width, face.y, face.x))
