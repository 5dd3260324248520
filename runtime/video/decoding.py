"""From a container's packets to timed frames, for files and live streams alike.

Times are on the player's clock, whose zero is the earliest start of any stream in the container, sound included.
"""

import itertools
import re
from collections.abc import Generator, Iterable, Iterator
from fractions import Fraction
from typing import TypeAlias

import av
from av.container import InputContainer
from av.stream import Disposition
from av.video.stream import VideoStream

from slrdeploy.runtime.errors import UserError
from slrdeploy.runtime.video.colour import check_matrix
from slrdeploy.runtime.video.frame import MAX_PIXELS, Frame, check_size, check_timing

# Playlists (hls, dash, concat) are absent on purpose: they would open other files or the network.
CONTAINERS = "mov,matroska,avi,gif,mpegts,mpeg,flv,ogg,asf,yuv4mpegpipe,nut,h264,hevc,mxf,dv,ivf,apng"

Packet: TypeAlias = "av.Packet[VideoStream]"

_IDR_SLICE = 5
"""The type of H.264 unit that refers to nothing before it, and after which nothing does."""


def video_stream(container: InputContainer, name: str) -> VideoStream:
    """The first moving picture: cover art is a video stream too."""
    for stream in container.streams.video:
        if not stream.disposition & Disposition.attached_pic:
            if stream.codec_context is None:
                raise UserError(f"{name}: the video codec is unknown")
            if stream.codec_context.width:
                check_size(name, stream.codec_context.width, stream.codec_context.height)
            check_matrix(name, stream.codec_context.colorspace)
            return stream
    raise UserError(f"{name}: there is no video stream")


def clock_zero(stream: VideoStream) -> float | None:
    """The stamp, in the stream's units, at which a player shows 0:00. None where the container has no stamps."""
    container = stream.container
    assert isinstance(container, InputContainer)
    starts = [each.start_time * each.time_base for each in container.streams if each.start_time and each.time_base]
    if container.start_time is None or not stream.time_base:
        return None
    # The container's own figure passes over stray data streams, but is rounded to microseconds.
    rounded = Fraction(container.start_time, av.time_base)
    return float(min([*starts, Fraction(0)], key=lambda start: abs(start - rounded)) / stream.time_base)


def has_only_decoding_stamps(stream: VideoStream) -> bool:
    """AVI does not say when a frame is shown, and FFmpeg's guess at that is wrong for the first few."""
    return stream.container.format.name == "avi"


def stamp_of(picture: av.VideoFrame, stream: VideoStream) -> int | None:
    return picture.dts if has_only_decoding_stamps(stream) else picture.best_effort_timestamp


def decode(
    packets: Iterable[Packet], stream: VideoStream, name: str, *, strict: bool, zero: float | None = None
) -> Generator[Frame]:
    """Frames counted as decoded and timed by their stamps: headers misstate both count and rate.

    `zero` is the stamp of time 0, for packets that do not come from the container's start.
    """
    aspect, unit = float(stream.sample_aspect_ratio or 1), float(stream.time_base or 0)
    index, start, time, gap = 0, 0.0, 0.0, nominal_gap(stream)
    # What comes before the first key frame refers to pictures that were never sent.
    rest = itertools.dropwhile(lambda packet: not packet.is_keyframe, packets)
    opening = next(rest, None)
    for picture in _pictures(opening, rest, stream, strict=strict) if opening is not None else ():
        if strict and picture.is_corrupt:
            raise UserError(f"{name}: the file is corrupt at frame {index}")
        stamp = stamp_of(picture, stream) if unit else None
        if not index and zero is None and opening is not None:
            zero = clock_zero(stream)
            if has_only_decoding_stamps(stream) and zero is not None and stamp is not None:
                zero += stamp - (opening.dts or 0)  # The decoder's delay is no part of the video.
        stated = None if stamp is None or zero is None else (stamp - zero) * unit
        if stated is not None and stated > time:
            gap, time = stated - time if index else gap, stated
        else:  # There is no stamp, or the stamps start over, as where two recordings were joined.
            time += gap if index else 0
            zero = zero if stamp is None else stamp - time / unit
        start = start if index else time
        check_timing(name, index, time - start, gap)
        yield Frame(picture, index, time, gap, aspect)
        index += 1
    if not index:
        raise UserError(f"{name}: no frame could be decoded")


def nominal_gap(stream: VideoStream) -> float:
    return 1 / float(stream.average_rate or stream.guessed_rate or 25)


def _pictures(first: Packet, rest: Iterator[Packet], stream: VideoStream, *, strict: bool) -> Iterator[av.VideoFrame]:
    # Entered anywhere but at an IDR picture, sound H.264 asks to forget pictures that the decoder never saw, and
    # `explode` takes that for damage. Real damage still marks the pictures that it reaches.
    explodes = strict and (stream.codec_context.name != "h264" or _IDR_SLICE in _h264_unit_types(first, stream))
    stream.codec_context.options |= {"max_pixels": MAX_PIXELS, "err_detect": "explode" if explodes else "0"}
    for packet in itertools.chain([first], rest):
        try:
            yield from packet.decode()
        except av.InvalidDataError:
            if strict:  # A live stream loses packets, and mends itself at the next key frame.
                raise


def _h264_unit_types(packet: Packet, stream: VideoStream) -> Iterator[int]:
    data, header = bytes(packet), stream.codec_context.extradata or b""
    if len(header) > 4 and header[0] == 1:  # As in MP4, where each unit follows its length.
        width, at = (header[4] & 3) + 1, 0
        while at + width < len(data):
            yield data[at + width] & 31
            at += width + int.from_bytes(data[at : at + width])
    else:
        yield from (byte[0] & 31 for byte in re.findall(b"\0\0\1(.)", data, re.DOTALL))
