"""Video files."""

import bisect
from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import IO, NamedTuple

import av
from av.container import InputContainer
from av.video.stream import VideoStream

from slrdeploy.runtime.errors import UserError
from slrdeploy.runtime.hardware import usable_cores
from slrdeploy.runtime.video.decoding import CONTAINERS, Packet, decode, nominal_gap, video_stream
from slrdeploy.runtime.video.frame import MAX_PIXELS, Frame, Needed
from slrdeploy.runtime.video.recorded.truncation import ends_early

PROGRESSIVE = 1
"""FFmpeg's number for that field order."""
TIMED_BY_THE_DECODER = (b"RIFF", b"\x30\x26\xb2\x75", b"\0\0\1\xba")
"""How AVI, ASF and MPEG-PS files begin. They need not say when a frame is shown, so a decoder's delay shifts it."""


class _Timeline(NamedTuple):
    """What a file's packets tell without being decoded."""

    seconds: float
    stamps: Sequence[int] = ()
    unit: float = 1.0
    may_skip: bool = False
    """Whether each stamp is known to be one frame, and frames that no other refers to can be left out."""


class VideoFile:
    def __init__(self, file: Path | IO[bytes], name: str | None = None, threads: int | None = None) -> None:
        """An open file must be seekable. It is read from its start, and left open."""
        self.name, self._file, self._threads = name or str(file), file, threads or usable_cores()

    def frames(self, needed: Needed | None = None) -> Generator[Frame]:
        """Frames that are not needed still come if the decoder cannot do without them."""
        if needed is None or not self._timeline.may_skip:
            yield from self._frames(unwanted=())
            return
        timeline = self._timeline
        stamps = timeline.stamps
        wanted = needed([(stamp - stamps[0]) * timeline.unit for stamp in stamps])
        # The last two give the video's end.
        with closing(self._frames({stamp for at, stamp in enumerate(stamps[:-2]) if at not in wanted})) as frames:
            for frame in frames:
                yield replace(frame, index=bisect.bisect_left(stamps, frame.picture.best_effort_timestamp or 0))

    def duration(self) -> float:
        return self._timeline.seconds

    def _frames(self, unwanted: Collection[int]) -> Generator[Frame]:
        with self.open(quickly=True) as (container, stream):
            codec = stream.codec_context
            # Frame threads add almost half to the work, which only idle cores or large pictures repay.
            codec.thread_count = min(self._threads + 1, 16) if self._threads > 1 else 1
            codec.thread_type = "AUTO" if self._threads > 2 or codec.width * codec.height > 1280 * 720 else "SLICE"

            def packets() -> Iterator[Packet]:
                for packet in self._packets(container, stream):
                    codec.skip_frame = "NONREF" if packet.pts in unwanted else "DEFAULT"
                    yield packet

            yield from decode(packets(), stream, self.name, strict=True)

    @cached_property
    def _timeline(self) -> _Timeline:
        with self.open(quickly=True) as (container, stream):
            shown = (packet for packet in self._packets(container, stream) if packet.size and not packet.is_discard)
            packets = [(packet.pts, packet.dts, packet.is_keyframe) for packet in shown]
            known = sorted(stamp for pts, dts, _ in packets if (stamp := dts if pts is None else pts) is not None)
            if len(known) < max(len(packets), 2) or not stream.time_base or known[-1] == known[0]:
                return _Timeline(max(len(packets), 1) * nominal_gap(stream))
            seconds = float((known[-1] - known[0]) * stream.time_base) * len(known) / (len(known) - 1)
            # In HEVC, a "non-reference" picture may still serve a higher layer; and a field needs its twin.
            is_safe = stream.codec_context.name == "h264" and stream.codec_context.field_order == PROGRESSIVE
            # Stamps that never run out of order may be those of decoding, as in AVI and whatever was copied from one.
            times = [pts for pts, _, _ in packets]
            is_timed = len(set(times) - {None}) == len(times) and times != known
            starts_cleanly = times[0] == known[0] and packets[0][2]
            return _Timeline(seconds, known, float(stream.time_base), is_safe and is_timed and starts_cleanly)

    @contextmanager
    def open(self, *, quickly: bool = False) -> Iterator[tuple[InputContainer, VideoStream]]:
        """Where H.264 does not state how far its frames are reordered, FFmpeg decodes several in order to guess.

        `quickly` spares that: the decoder allows for the most that the standard does, and so loses no frame to a wrong
        guess.
        """
        with self._bytes() as file:
            file.seek(0)
            if not (opening := file.read(4)):
                raise UserError(f"{self.name}: the file is empty")
            file.seek(0)
        quickly = quickly and opening not in TIMED_BY_THE_DECODER
        options = {"format_whitelist": CONTAINERS, "protocol_whitelist": "file", "max_pixels": str(MAX_PIXELS)}
        if quickly:
            options["skip_frame"] = "nokey"
        try:
            with av.open(
                f"file:{self._file}" if isinstance(self._file, Path) else self._file, "r", options=options
            ) as container:
                stream = video_stream(container, self.name)
                codec = stream.codec_context
                codec.options = {"strict": "strict"} if quickly and codec.name == "h264" else {}
                yield container, stream
        except av.FFmpegError as error:
            raise UserError(
                f"{self.name}: not a video in a supported container, or truncated or corrupt ({error.strerror})"
            ) from error

    def _bytes(self) -> AbstractContextManager[IO[bytes]]:
        return self._file.open("rb") if isinstance(self._file, Path) else nullcontext(self._file)

    def _packets(self, container: InputContainer, stream: VideoStream) -> Iterator[Packet]:
        """The stream's packets. Demuxers end quietly at a cut, so what arrived is held against the header."""
        with self._bytes() as file:
            if ends_early(file, container.format.name):
                raise UserError(f"{self.name}: the file is truncated")
        count, end = 0, 0.0
        units = [float(each.time_base or 0) for each in container.streams]
        for packet in container.demux():
            if packet.pts is not None:
                end = max(end, (packet.pts + (packet.duration or 0)) * units[packet.stream_index])
            if packet.stream_index == stream.index:
                if packet.is_corrupt:
                    raise UserError(f"{self.name}: the file is truncated or corrupt at frame {count}")
                count += packet.size > 0
                yield packet  # type: ignore[misc]
        declared = (container.duration or 0) / av.time_base
        if container.format.name == "avi":  # FFmpeg scales an AVI's duration down to the bytes present
            declared = stream.frames * nominal_gap(stream)
            end = max(end, count * nominal_gap(stream))
        if end and declared > end + max(0.25, 2 * end / max(count, 1)):
            raise UserError(f"{self.name}: the file is truncated: it holds {end:.2f} s of {declared:.2f} s")
