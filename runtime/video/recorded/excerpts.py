"""Part of a video file: exactly the frames that a full decode shows between two times."""

import functools
import itertools
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from av.container import InputContainer
from av.video.frame import PictureType
from av.video.stream import VideoStream

from slrdeploy.runtime.arrays import Array
from slrdeploy.runtime.errors import UserError
from slrdeploy.runtime.video.decoding import Packet, decode, has_only_decoding_stamps, nominal_gap, stamp_of
from slrdeploy.runtime.video.frame import Frame, Needed
from slrdeploy.runtime.video.recorded.files import VideoFile

OVERHANG_SECONDS = 0.25
"""How far an annotation may reach beyond the picture. Annotators round, and sound often runs a little longer."""
_HAIR = 1e-6
"""Times that differ by less are the same."""


class _Key(NamedTuple):
    """A key frame's packet."""

    stamp: int
    decoded_at: int
    size: int


@dataclass(frozen=True)
class _Index:
    """Where a file can be entered, from one pass over its packets."""

    start: float
    end: float
    """Of the picture, on the player's clock."""
    zero: float
    unit: float
    stamps: Array
    """Of every frame, in the order shown."""
    keys: Array
    """A row for each `_Key`. There are none if stamps cannot be trusted, and the file is then read from its start."""

    def entries(self, seconds: float) -> Iterator[tuple[_Key, _Key]]:
        """The last key frame before a time, then ever earlier ones, each with the key frame before it."""
        at, step = int(np.searchsorted(self.keys[:, 0], self.zero + seconds / self.unit, "right")) - 1, 1
        while at > 0:
            yield _Key(*self.keys[at].tolist()), _Key(*self.keys[at - 1].tolist())
            at, step = at - step, 2 * step


class Excerpt:
    """The frames on show from `start` to `end`, in seconds on the player's clock. Its own times start at 0."""

    def __init__(self, path: Path, start: float, end: float, margins: tuple[float, float] = (0, 0), title: str = ""):
        """`margins` are the seconds at each end that are only padding, and so may lie outside the video."""
        self._path, self._start, self._end = path, start, end
        self._core = start + margins[0], end - margins[1]
        self.name = f"{path} ({title and title + ', '}{self._core[0]:.2f} to {self._core[1]:.2f} s)"
        self._file = VideoFile(path, self.name)

    def frames(self, needed: Needed | None = None) -> Generator[Frame]:
        first = None
        with closing(self._from_before(self._checked_index())) as frames:
            for frame, following in itertools.pairwise(itertools.chain(frames, [None])):
                assert frame is not None
                if frame.time >= self._end - _HAIR:
                    break
                if (following.time if following else frame.end) > self._start + _HAIR:
                    first = frame.time if first is None else first
                    yield replace(frame, time=frame.time - first)
        if first is None:
            raise UserError(f"{self.name}: the video has no frames there")

    def duration(self) -> float:
        index = self._checked_index()
        return min(self._end, index.end) - max(self._start, index.start)

    def _checked_index(self) -> _Index:
        status = self._path.stat()
        index = _index_of(self._path.absolute(), status.st_size, status.st_mtime_ns)
        start, end = self._core
        is_inside = index.start - OVERHANG_SECONDS <= start and end <= index.end + OVERHANG_SECONDS
        if not is_inside or min(end, index.end) <= max(start, index.start):
            raise UserError(f"{self.name}: the picture runs only from {index.start:.2f} to {index.end:.2f} s")
        return index

    def _from_before(self, index: _Index) -> Generator[Frame]:
        """Frames as a full decode gives them, from some point at or before the start.

        A seek can land anywhere, and a decoder may need more than one key frame to recover, so neither is trusted.
        """
        for key, earlier in index.entries(self._start):
            with self._file.open(quickly=True) as (container, stream):
                container.seek(earlier.decoded_at, stream=stream)
                packets = self._from_key(container, stream, key)
                if (opening := next(packets, None)) is None:
                    continue
                frames = decode(itertools.chain([opening], packets), stream, self.name, strict=True, zero=index.zero)
                first = next(frames)
                stamp = stamp_of(first.picture, stream)
                # H.264 that refreshes the picture bit by bit, with no whole one, recovers only approximately.
                is_exact = stream.codec_context.name != "h264" or first.picture.pict_type == PictureType.I
                if is_exact and stamp is not None and first.time <= self._start + _HAIR:
                    before = int(np.searchsorted(index.stamps, stamp))
                    for frame in itertools.chain([first], frames):
                        yield replace(frame, index=before + frame.index)
                    return
        with self._file.open(quickly=True) as (container, stream):
            yield from decode(self._whole(container.demux(stream)), stream, self.name, strict=True)

    def _from_key(self, container: InputContainer, stream: VideoStream, key: _Key) -> Iterator[Packet]:
        """Nothing, if the seek has missed it."""
        packets = container.demux(stream)
        for packet in packets:
            if packet.is_keyframe and (_stamp(packet, stream), packet.size) == (key.stamp, key.size):
                yield from self._whole(itertools.chain([packet], packets))
                return
            if packet.dts is not None and packet.dts > key.stamp:
                return

    def _whole(self, packets: Iterator[Packet]) -> Iterator[Packet]:
        for packet in packets:
            if packet.is_corrupt:
                raise UserError(f"{self.name}: the file is truncated or corrupt there")
            yield packet


def _stamp(packet: Packet, stream: VideoStream) -> int | None:
    return packet.dts if packet.pts is None or has_only_decoding_stamps(stream) else packet.pts


@functools.lru_cache(256)
def _index_of(path: Path, size: int, modified: int) -> _Index:
    """A recording has many excerpts, so this is kept for as long as the file's size and date stay the same."""
    file = VideoFile(path)
    with file.open() as (container, stream):
        first = next(decode(container.demux(stream), stream, file.name, strict=False))
        opening, by_decoding = stamp_of(first.picture, stream), has_only_decoding_stamps(stream)
        reorders = stream.codec_context.has_b_frames and not by_decoding
    with file.open() as (container, stream):
        unit, gap = float(stream.time_base or 0), nominal_gap(stream)
        packets = [
            (_stamp(packet, stream), packet.dts, packet.size if packet.is_keyframe else 0)
            for packet in container.demux(stream)
            if packet.size and not packet.is_discard
        ]
    stamps = np.array(sorted(stamp for stamp, _, _ in packets if stamp is not None), np.int64)
    starts_over = (np.diff([dts for _, dts, _ in packets if dts is not None]) <= 0).any()
    # Frames that are reordered, under stamps that never are, have been copied from an AVI.
    is_misstamped = reorders and stamps.tolist() == [stamp for stamp, _, _ in packets]
    if opening is None or not unit or starts_over or is_misstamped or not 0 < len(stamps) == len(packets):
        with file.open() as (container, stream):
            end = max(frame.end for frame in decode(container.demux(stream), stream, file.name, strict=False))
        return _Index(first.time, end, 0, 1, stamps, np.zeros((0, 3), np.int64))
    zero = opening - first.time / unit
    keys = [(stamp, stamp if dts is None else dts, size) for stamp, dts, size in packets if size]
    if by_decoding:  # Each picture comes out some packets after it went in.
        stamps += opening - (keys[0][0] or 0) if keys else 0
    end = float(stamps[-1] - zero) * unit + gap
    return _Index(first.time, end, zero, unit, stamps[stamps >= opening], np.array(keys, np.int64).reshape(-1, 3))
