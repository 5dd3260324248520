"""A frame in coarse cells, which tells for almost nothing where it has changed, and where something has gone."""

from dataclasses import dataclass

import cv2
import numpy as np

from slrdeploy.runtime.arrays import Pixels

CHANGED_LEVELS = 12
"""Of 255. A cell is a mean of many pixels, so a camera's noise stays well below this."""
CHANGED_CELLS = 3
"""Where fewer differ, keypoints are kept as they were. That saves work, and a still stays still."""


@dataclass(frozen=True, eq=False)
class Thumbnail:
    image: Pixels
    corner: complex
    cell: float
    """Both in pixels of the video."""

    def change(self, before: "Thumbnail") -> float:
        """How many cells differ."""
        return _changed(self.image, before.image) if self._lines_up(before) else np.inf

    def change_around(self, before: "Thumbnail", place: complex, reach: float) -> float:
        """How many of the cells within `reach` of a place differ."""
        window = self._window(place, reach)
        return _changed(self.image[window], before.image[window]) if self._lines_up(before) else np.inf

    def shift(self, before: "Thumbnail", place: complex, size: float, reach: float) -> complex:
        """How far the thing of that size, which was at a place, has moved. It is sought within `reach`."""
        own, wide = self._window(place, size / 2), self._window(place, size / 2 + reach)
        thing = before.image[own]
        if not self._lines_up(before) or min(thing.shape[:2]) < 3:
            return 0
        _, _, (x, y), _ = cv2.minMaxLoc(cv2.matchTemplate(self.image[wide], thing, cv2.TM_SQDIFF))
        return self.cell * complex(x + wide[1].start - own[1].start, y + wide[0].start - own[0].start)

    def _lines_up(self, other: "Thumbnail") -> bool:
        return (self.image.shape, self.corner, self.cell) == (other.image.shape, other.corner, other.cell)

    def _window(self, place: complex, reach: float) -> tuple[slice, slice]:
        middle, cells = (place - self.corner) / self.cell, reach / self.cell
        rows, columns = (
            slice(max(round(at - cells), 0), max(round(at + cells), 0)) for at in (middle.imag, middle.real)
        )
        return rows, columns


def _changed(first: Pixels, second: Pixels) -> float:
    return np.count_nonzero(cv2.absdiff(first, second) > CHANGED_LEVELS) / 3 if first.size else 0
