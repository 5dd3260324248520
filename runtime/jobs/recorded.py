"""The driver for recorded video."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from slrdeploy.runtime.framing.clip import Clip, NoSignerError
from slrdeploy.runtime.pipeline.chain import Chain
from slrdeploy.runtime.pipeline.readers.reader import Decoding
from slrdeploy.runtime.pipeline.session import Session
from slrdeploy.runtime.pipeline.transcriber import Watcher
from slrdeploy.runtime.result import Result

Progress = Callable[[float], None]
"""Is told the share of a video that has been read, from 0 to 1."""


def read_clip(
    chain: Chain,
    decoding: Decoding,
    clip: Clip,
    watcher: Watcher | None = None,
    progress: Progress | None = None,
    *,
    threaded: bool = True,
) -> Result:
    """If `threaded`, one thread decodes, this one crops, and a third runs the networks."""
    seconds = clip.source.duration() if progress else 0
    worker = ThreadPoolExecutor(1, "slrdeploy-networks") if threaded else None
    session = Session(chain, decoding, name=clip.source.name, pace=clip.pace, watcher=watcher, worker=worker)
    try:
        with closing(clip.frames(threaded=threaded)) as frames:
            for frame in frames:
                session.push_frame(frame)
                if progress:
                    progress(min(frame.time / seconds, 0.99))
        session.finish()
    finally:
        if worker:
            worker.shutdown(cancel_futures=True)
    if not session.has_signer:
        raise NoSignerError(clip.source.name)
    if progress:
        progress(1.0)
    return session.result
