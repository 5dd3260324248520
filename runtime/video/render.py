"""Cut a box out of a frame: upright, scaled, and only then converted to RGB."""

from fractions import Fraction
from typing import NamedTuple

import av
import av.filter
import cv2
import numpy as np
from av.sidedata.sidedata import Type

from slrdeploy.runtime.arrays import Pixels
from slrdeploy.runtime.errors import UserError
from slrdeploy.runtime.video import colour
from slrdeploy.runtime.video.frame import Frame

_USUAL_FORMATS = ("yuv420p", "yuvj420p", "nv12")
COPIED_PIXELS = 512 * 512
"""On some processors, a larger crop than this is scaled several times as fast from a fresh copy."""


class Box(NamedTuple):
    """A region of the picture as a viewer sees it: upright, with square pixels. It may overhang the edges."""

    left: float
    top: float
    width: float
    height: float


class _Layout(NamedTuple):
    """All that a filter graph depends on in a frame."""

    width: int
    height: int
    format: str
    rgb: bool
    colorspace: int
    color_range: int
    transfer: int
    primaries: int
    turns: tuple[str, ...]
    pixel_aspect: float

    @property
    def is_hdr(self) -> bool:
        return self.transfer in (colour.PQ, colour.HLG)

    @property
    def stored_size(self) -> tuple[int, int]:
        return (self.height, self.width) if "transpose" in self.turns else (self.width, self.height)

    @property
    def stretch(self) -> tuple[float, float]:
        return (1, self.pixel_aspect) if "transpose" in self.turns else (self.pixel_aspect, 1)


def _layout(frame: Frame) -> _Layout:
    picture = frame.picture
    turns: tuple[str, ...] = ()
    if (data := picture.side_data.get(Type.DISPLAYMATRIX)) is not None:
        # The matrix maps a stored (x, y) to (a x + c y, b x + d y), which covers mirrored video too.
        a, b, _, c, d = np.frombuffer(bytes(data), np.int32)[:5].tolist()
        steps = {"transpose": True, "hflip": c < 0, "vflip": b < 0}
        if abs(a) >= abs(b):
            steps = {"hflip": a < 0, "vflip": d < 0}
        turns = tuple(name for name, needed in steps.items() if needed)
    form = picture.format
    rgb = form.is_rgb or form.has_palette
    colors = picture.colorspace, picture.color_range, picture.color_trc, picture.color_primaries
    return _Layout(picture.width, picture.height, form.name, rgb, *colors, turns, frame.pixel_aspect)


def whole_picture(frame: Frame) -> Box:
    layout = _layout(frame)
    (width, height), (across, down) = layout.stored_size, layout.stretch
    return Box(0, 0, width * across, height * down)


def overlap(first: Box, second: Box) -> Box | None:
    """In whole pixels."""
    left, top = round(max(first.left, second.left)), round(max(first.top, second.top))
    right = round(min(first.left + first.width, second.left + second.width))
    bottom = round(min(first.top + first.height, second.top + second.height))
    return Box(left, top, right - left, bottom - top) if right > left and bottom > top else None


def part_within(frame: Frame, region: Box | None) -> Box:
    """The part of a picture in which the signer is looked for."""
    whole = whole_picture(frame)
    return (region and overlap(region, whole)) or whole


def check_region(name: str, frame: Frame, region: Box | None) -> None:
    whole = whole_picture(frame)
    if region and not overlap(region, whole):
        raise UserError(f"{name}: the region lies outside the picture, which is {whole.width:.0f}x{whole.height:.0f}")


class Renderer:
    """Keeps its filter graph for as long as the box and the frames' layout stay the same."""

    def __init__(self, interpolation: str = "bilinear") -> None:
        self._interpolation = interpolation
        self._key: tuple[_Layout, Box, int, int] | None = None

    def __call__(self, frame: Frame, box: Box, width: int, height: int) -> Pixels:
        """uint8 RGB, [height, width, 3], black where the box overhangs the picture."""
        layout = _layout(frame)
        key = (layout, box, width, height)
        if key != self._key:
            self._configure(*key)
            self._key = key
        self._graph.vpush(frame.picture)
        image = self._graph.vpull().to_ndarray()[: self._rows]
        if layout.is_hdr:
            image = colour.to_sdr(image, layout.transfer, layout.primaries)
        if image.shape[:2] == (height, width) and not layout.rgb:  # RGB may still be the frame's own memory.
            return np.ascontiguousarray(image, np.uint8)
        bottom, right = height - self._top - image.shape[0], width - self._left - image.shape[1]
        return np.asarray(
            cv2.copyMakeBorder(image, self._top, bottom, self._left, right, cv2.BORDER_CONSTANT), np.uint8
        )

    def _configure(self, layout: _Layout, box: Box, width: int, height: int) -> None:
        colour.check_matrix("the video", layout.colorspace)
        rgb = "rgb48le" if layout.is_hdr else "rgb24"
        (stored_width, stored_height), (across, down) = layout.stored_size, layout.stretch
        x, w, self._left, out_w = _overlap(box.left / across, box.width / across, stored_width, width)
        y, h, self._top, out_h = _overlap(box.top / down, box.height / down, stored_height, height)
        source = (
            f"video_size={layout.width}x{layout.height}:pix_fmt={layout.format}:time_base={Fraction(1, 1000)}"
            f":colorspace={layout.colorspace}:range={layout.color_range}"
        )
        # The scaler has a route for each RGB layout. One layout makes images and lossless video agree exactly.
        steps = [("buffer", source), *([("format", rgb)] if layout.rgb else [])]
        steps += [(turn, "dir=cclock_flip" if turn == "transpose" else "") for turn in layout.turns]
        steps += [("crop", f"{w}:{h}:{x}:{y}:exact=1")]
        is_scaled = (w, h) != (out_w, out_h)
        if is_scaled and w * h > COPIED_PIXELS:
            steps += [("copy", "")]
        steps += [("scale", f"{out_w}:{out_h}:flags={self._interpolation}")]
        if layout.format in _USUAL_FORMATS and not layout.is_hdr and is_scaled and out_w % 2 == 0:
            # Scaling and converting at once takes three times as long as one after the other, which needs even sizes.
            steps += [("format", "yuv422p"), *([("pad", f"iw:{out_h + 1}")] if out_h % 2 else []), ("scale", "")]
        steps += [("format", rgb), ("buffersink", "")]
        self._rows = out_h
        self._graph = av.filter.Graph()
        self._graph.threads = 1
        self._graph.link_nodes(*(self._graph.add(name, arguments or None) for name, arguments in steps))
        self._graph.configure()


def _overlap(start: float, length: float, limit: int, size: int) -> tuple[int, int, int, int]:
    """Along one axis: where the box meets the picture, in stored pixels and in the output's."""
    first = min(max(round(start), 0), limit - 1)
    last = max(min(round(start + length), limit), first + 1)
    begin = min(max(round((first - start) * size / length), 0), size - 1) if start < 0 else 0
    end = max(min(round((last - start) * size / length), size), begin + 1) if start + length > limit else size
    return first, last - first, begin, end - begin
