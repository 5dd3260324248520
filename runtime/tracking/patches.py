"""Square patches of a frame, at any angle.

A point or a vector is a complex number, x + iy, in pixels of the upright video. Since y runs downwards, multiplying
by `1j` turns a vector a quarter clockwise.
"""

from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from slrdeploy.runtime.arrays import Array, Pixels
from slrdeploy.runtime.tracking.thumbnail import Thumbnail
from slrdeploy.runtime.video.frame import Frame
from slrdeploy.runtime.video.render import Box, Renderer


class Patch(NamedTuple):
    centre: complex
    across: complex
    """From its left edge to its right, which gives both its size and its angle."""

    @classmethod
    def facing(cls, centre: complex, up: complex, side: float) -> "Patch":
        """The patch whose top lies in the direction `up`."""
        return cls(centre, 1j * up / abs(up) * side if up else side)

    @classmethod
    def around(cls, box: Box) -> "Patch":
        return cls(complex(box.left + box.width / 2, box.top + box.height / 2), max(box.width, box.height))

    @property
    def side(self) -> float:
        return abs(self.across)

    @property
    def box(self) -> Box:
        """Of the same size and centre, but upright."""
        return Box(self.centre.real - self.side / 2, self.centre.imag - self.side / 2, self.side, self.side)

    def moved_up(self, share: float) -> "Patch":
        return Patch(self.centre - 1j * self.across * share, self.across)

    def in_video(self, points: Array, size: int) -> Array:
        """Where points [..., (x, y, ...)] of this patch lie in the video, if it was cut at `size` pixels."""
        places: Array = self.centre + self.across * ((points[..., 0] + 1j * points[..., 1]) / size - (0.5 + 0.5j))
        return places


class Canvas:
    """Part of a frame, converted to RGB once, from which any number of patches are cut."""

    def __init__(self, frame: Frame, box: Box, scale: float, render: Renderer, cell: float = 1) -> None:
        """It has `scale` pixels for each of the video's. A cell of its thumbnail is about `cell` of the video's."""
        if scale == 1 and box.width > 1 and box.height > 1:  # Even sizes are converted much faster.
            box = Box(box.left, box.top, box.width // 2 * 2, box.height // 2 * 2)
        width, height = (2 * max(round(side * scale / 2), 1) for side in (box.width, box.height))
        self._image, self._cell = render(frame, box, width, height), cell
        self._corner, self._scale = np.array(box[:2]), np.array([width / box.width, height / box.height])

    @cached_property
    def thumbnail(self) -> Thumbnail:
        step = min(max(round(self._cell * self._scale[0]), 1), *self._image.shape[:2])
        height, width = (side // step for side in self._image.shape[:2])
        whole_cells = self._image[: height * step, : width * step]
        image = np.asarray(cv2.resize(whole_cells, (width, height), interpolation=cv2.INTER_AREA), np.uint8)
        return Thumbnail(image, complex(*self._corner), step / self._scale[0])

    def cut(self, patch: Patch, size: int) -> Pixels:
        """[size, size, 3], black where the patch overhangs."""
        step = patch.across / size
        first = patch.centre + step * (1 + 1j) * (1 - size) / 2  # the middle of its first pixel
        in_video = np.array([[step.real, -step.imag, first.real], [step.imag, step.real, first.imag]])
        in_video[:, 2] -= self._corner
        matrix = in_video * self._scale[:, None] - [0, 0, 0.5]
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return np.asarray(cv2.warpAffine(self._image, matrix, (size, size), flags=flags), np.uint8)
