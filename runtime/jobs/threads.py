"""Work in threads: a generator ahead of its reader, and several videos at once."""

import operator
import os
import queue
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from typing import TypeVar

import cv2
import numpy as np

from slrdeploy.runtime.errors import UserError

T = TypeVar("T")
R = TypeVar("R")

UNEXPECTED = "failed unexpectedly, with"


class _OpenCvOnOneThread:
    """OpenCV's threads speed up one video's face search, but while idle they spin on cores that other videos need.

    The setting is the whole process's, so the last batch to end puts it back.
    """

    def __init__(self) -> None:
        self._lock, self._batches, self._before = threading.RLock(), 0, 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._batches:
                self._before = cv2.getNumThreads()
                cv2.setNumThreads(1)
            self._batches += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._batches -= 1
            if not self._batches:
                cv2.setNumThreads(self._before)


_opencv_on_one_thread = _OpenCvOnOneThread()


def sharing_cores(videos: Iterable[object]) -> AbstractContextManager[None]:
    """For as long as these are read side by side. An iterator that does not tell its length counts as several."""
    _keep_freed_memory()
    return _opencv_on_one_thread if operator.length_hint(videos, 2) > 1 else nullcontext()


def _keep_freed_memory() -> None:
    """Without this, glibc returns each video's frames to the kernel, and the next video faults them in page by page.

    By mallopt(3), freeing one large block makes it keep up to twice that size. The block itself is never touched.
    """
    np.empty(16 << 20, np.uint8)


def attempt(work: Callable[[T], R], item: T) -> R | UserError:
    """A bad input gives its error in place of a result, so that the others go on."""
    try:
        return work(item)
    except UserError as error:
        return error
    except OSError as error:
        return UserError(str(error))
    except Exception as error:  # Whatever a library raises for one file must not end the batch.
        where = f"{item}: " if isinstance(item, str | os.PathLike) else ""
        failure = UserError(f"{where}{UNEXPECTED} {type(error).__name__}: {error}")
        failure.__cause__ = error
        return failure


def in_flight(work: Callable[[T], R], items: Iterable[T], cores: int) -> Iterator[R | UserError]:
    """`attempt` each item, a few at a time, so that one video's decoding overlaps another's networks.

    Outcomes come in the items' order, and items are taken only a little ahead of them.
    """
    count = min(max(cores // 2, 3), 8) if cores > 1 else 1
    pool = ThreadPoolExecutor(count, "slrdeploy-video")
    running: deque[Future[R | UserError]] = deque()
    with sharing_cores(items):
        try:
            for item in items:
                running.append(pool.submit(attempt, work, item))
                if len(running) > 2 * count:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)


def read_ahead(items: Generator[T], depth: int) -> Generator[T]:
    """Run a generator in a thread, at most `depth` items ahead of its reader."""
    ready: queue.Queue[tuple[T] | BaseException | None] = queue.Queue(depth)
    stop = threading.Event()

    def produce() -> None:
        try:
            with closing(items):
                for item in items:
                    ready.put((item,))
                    if stop.is_set():
                        return
            ready.put(None)
        except BaseException as error:
            ready.put(error)

    thread = threading.Thread(target=produce, name="slrdeploy-decode", daemon=True)
    thread.start()
    try:
        while (entry := ready.get()) is not None:
            if isinstance(entry, BaseException):
                raise entry
            yield entry[0]
    finally:
        stop.set()
        while thread.is_alive():
            with suppress(queue.Empty):
                ready.get_nowait()
            thread.join(0.005)
