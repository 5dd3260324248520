"""A loaded model: video in, timed glosses out."""

import os
from collections.abc import Iterable, Iterator

from slrdeploy.runtime.errors import UserError
from slrdeploy.runtime.framing.clip import Clip
from slrdeploy.runtime.hardware import usable_cores
from slrdeploy.runtime.jobs.live import LiveStream, Provisional
from slrdeploy.runtime.jobs.recorded import Progress, read_clip
from slrdeploy.runtime.jobs.threads import in_flight
from slrdeploy.runtime.model.spec import Spec
from slrdeploy.runtime.pipeline.chain import Chain
from slrdeploy.runtime.pipeline.readers.reader import Decoding, Region
from slrdeploy.runtime.pipeline.session import Session
from slrdeploy.runtime.pipeline.transcriber import Watcher
from slrdeploy.runtime.result import Result
from slrdeploy.runtime.video.live_sources import LiveInput, open_live
from slrdeploy.runtime.video.sources import Video, open_video


class Recognizer:
    """A loaded model, as `slrdeploy.load` returns it. Threads may share one; processes each load their own."""

    def __init__(self, chain: Chain, decoding: Decoding | None = None, threads: int | None = None) -> None:
        self.chain, self.decoding, self.threads = chain, decoding or Decoding(), threads or usable_cores()
        self._being_read: set[int] = set()

    @property
    def spec(self) -> Spec:
        """What the model is: its `task`, its `vocabulary`, its stages, and how it sees video."""
        return self.chain.spec

    @property
    def backend(self) -> str:
        """The name of the back end that runs it, such as "onnx-cpu"."""
        return self.chain.engine.name

    def recognize(
        self, video: Video, fps: float | None = None, *, region: Region | None = None, progress: Progress | None = None
    ) -> Result:
        """Read one recorded video, of any length.

        Args:
            video: The path of a video file or of a folder of frames; a video file's bytes; an open binary file,
                which is read from its start; or RGB frames, as one uint8 array of [frames, height, width, 3].
            fps: The frame rate of an array, which needs one, or of a folder, which otherwise gets the model's.
            region: Look for the signer only here: (left, top, width, height), in pixels of the upright video.
            progress: Is called again and again with the share of the video that has been read, from 0 to 1.

        Raises:
            UserError: The video cannot be read, or nobody is seen in it.
        """
        return self._read(self.open_clip(video, fps), self.decoding.within(region), None, progress)

    def recognize_many(
        self, videos: Iterable[Video], fps: float | None = None, *, region: Region | None = None
    ) -> Iterator[Result | UserError]:
        """Read many videos, a few at a time, which is faster than one after another.

        Args:
            videos: Any iterable of what `recognize` takes. It is consumed only a little ahead of the results.
            fps: As for `recognize`.
            region: As for `recognize`.

        Returns:
            An iterator of each video's result, in order. A bad video gives its `UserError` in its place.
        """
        if isinstance(videos, str | bytes | os.PathLike) or not isinstance(videos, Iterable):
            raise UserError(f"recognize_many takes an iterable of videos, not one {type(videos).__name__}")
        return in_flight(lambda video: self.recognize(video, fps, region=region), videos, self.threads)

    def session(self, *, live: bool = False, region: Region | None = None) -> Session:
        """Start a video whose frames you push yourself.

        Args:
            live: By default a session gives what `recognize` would, and so holds a short clip until it is
                finished. A live one makes glosses final within about a second, and may therefore differ.
            region: As for `recognize`.
        """
        return Session(self.chain, self.decoding.within(region), live=live)

    def stream(
        self,
        source: LiveInput,
        fps: float | None = None,
        *,
        region: Region | None = None,
        provisional: Provisional | None = None,
    ) -> LiveStream:
        """Read live video, and yield each gloss as it becomes final.

        If this machine falls behind the clock, frames are skipped and counted. A file, list or array waits instead.

        Args:
            source: A camera's number; an address such as "rtsp://..."; "-" for standard input; anything that
                `recognize` takes; or any iterable of RGB frames.
            fps: The frame rate of an iterable, an array or a folder.
            region: As for `recognize`.
            provisional: Is called with the glosses that are not final yet, whenever they change.
        """
        decoding = self.decoding.within(region)
        live = open_live(source, fps, self.spec.view.fps)
        return LiveStream(live, Session(self.chain, decoding, name=live.name, live=True), provisional)

    def open_clip(self, video: Video, fps: float | None = None) -> Clip:
        """Its decoder gets only its share of the cores, since a decoder's threads add to the work."""
        share = max(self.threads // (len(self._being_read) + 1), 1)
        return Clip.for_model(open_video(video, fps, self.spec.view.fps, share), self.spec)

    def recognize_clip(self, clip: Clip, watcher: Watcher | None = None, progress: Progress | None = None) -> Result:
        return self._read(clip, self.decoding, watcher, progress)

    def _read(self, clip: Clip, decoding: Decoding, watcher: Watcher | None, progress: Progress | None) -> Result:
        """Once other videos keep the cores busy, more threads would only add the cost of handing frames over."""
        self._being_read.add(id(clip))
        try:
            threaded = len(self._being_read) < self.threads
            return read_clip(self.chain, decoding, clip, watcher, progress, threaded=threaded)
        finally:
            self._being_read.discard(id(clip))
