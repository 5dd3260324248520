"""A frame's crop at the model's size, and the framings that need no search."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import cv2
import numpy as np

from slrdeploy.runtime.arrays import Array, Pixels
from slrdeploy.runtime.model.spec import View
from slrdeploy.runtime.video.render import Box, Renderer, part_within
from slrdeploy.runtime.video.sampling import Sampled

SHARP = 32
"""Of 255 levels, in any colour."""
CUT_SHARE = 0.3
"""The share of the crop that must change sharply between two frames to make a cut."""


@dataclass(frozen=True, slots=True)
class Crop:
    pixels: Pixels
    """[resize, resize, 3]"""
    ticks: range
    source_index: int
    box: Box
    motion: float
    """The share of the crop that differs sharply from the one before."""
    after_cut: bool


class Framer(Protocol):
    """Crops one video's frames. It may hold some back until it knows their box, and drop those with no signer."""

    def push(self, item: Sampled) -> list[Crop]: ...

    def finish(self) -> list[Crop]:
        return []


class Cropper:
    """Renders boxes at the model's size, and notices cuts."""

    def __init__(self, view: View) -> None:
        self._render, self._size = Renderer(view.interpolation), view.resize
        self._last_box: Box | None = None
        self._last_grid: Pixels = np.zeros(0, np.uint8)

    def __call__(self, item: Sampled, box: Box) -> Crop:
        pixels = self._render(item.frame, box, self._size, self._size)
        grid = grid_of(pixels)
        motion = changed_share(grid, self._last_grid) if box == self._last_box else 0.0
        self._last_box, self._last_grid = box, grid
        return Crop(pixels, item.ticks, item.frame.index, box, motion, motion > CUT_SHARE)


class FixedFramer(Framer):
    """The whole picture, or the square at its centre. It cannot tell whether anyone is there."""

    def __init__(self, view: View, region: Box | None = None) -> None:
        self._crop, self._is_square, self._region = Cropper(view), view.framing == "center", region

    def push(self, item: Sampled) -> list[Crop]:
        box = part_within(item.frame, self._region)
        if self._is_square:
            side = min(box.width, box.height)
            box = Box(box.left + (box.width - side) / 2, box.top + (box.height - side) / 2, side, side)
        return [self._crop(item, box)]


class ReplayFramer(Framer):
    """The boxes of an earlier framing, by source frame, without its search."""

    def __init__(self, view: View, boxes: Mapping[int, Box]) -> None:
        self._crop, self._boxes = Cropper(view), boxes

    def push(self, item: Sampled) -> list[Crop]:
        box = self._boxes.get(item.frame.index)
        return [self._crop(item, box)] if box else []


def grid_of(pixels: Pixels) -> Pixels:
    """The 32 by 32 points at which crops are compared."""
    return np.asarray(cv2.resize(pixels, (32, 32), interpolation=cv2.INTER_NEAREST), np.uint8)


def differs(first: Array, second: Array, levels: int) -> Array:
    """For each pixel of two pictures, whether any colour differs by more than `levels`."""
    return np.asarray(cv2.inRange(cv2.absdiff(first, second), (0, 0, 0), (levels,) * 3) == 0)


def changed_share(first: Pixels, second: Pixels) -> float:
    """The share of points in which two grids differ sharply."""
    changed = differs(first, second, SHARP)
    return float(np.count_nonzero(changed) / changed.size)


def centre_crop(pixels: Pixels, view: View) -> Pixels:
    """The part of one or more crops that a model sees at inference."""
    inside = slice(view.margin, view.margin + view.crop)
    return pixels[..., inside, inside, :]
