"""The peer of the tracked models: MediaPipe Holistic's keypoints alone, with no recogniser, on every second frame.

Holistic needs NumPy 1, so this script runs in an environment of its own, and imports nothing of slrdeploy. Like any
other row, it reads its job from standard input and prints its timing.
"""

import functools
import importlib
import json
import math
import multiprocessing
import sys
import time
from typing import Any

import cv2

STEP = 2


@functools.cache
def holistic() -> Any:
    """One for each process. It is not reset between videos, which would load its networks again."""
    return importlib.import_module("mediapipe").solutions.holistic.Holistic()


def seconds_to_track(video: str, step: int) -> float:
    tracker, started = holistic(), time.perf_counter()
    capture, number = cv2.VideoCapture(video), 0
    while capture.grab():
        if number % step == 0:
            tracker.process(cv2.cvtColor(capture.retrieve()[1], cv2.COLOR_BGR2RGB))
        number += 1
    capture.release()
    return time.perf_counter() - started


def seconds_on_every_core(videos: list[str], cores: int, step: int) -> float:
    """For one pass over the videos, once each process has warmed up."""
    passes, track = math.ceil(4 * cores / len(videos)), functools.partial(seconds_to_track, step=step)
    with multiprocessing.get_context("spawn").Pool(cores) as pool:
        pool.map(track, (videos * passes)[: 2 * cores], chunksize=1)
        started = time.perf_counter()
        pool.map(track, videos * passes, chunksize=1)
        return (time.perf_counter() - started) / passes


def main() -> None:
    job = json.load(sys.stdin.buffer)
    videos, step = job["videos"], job.get("step", STEP)
    holistic()
    startup = time.time() - job["launched"]
    seconds_to_track(videos[0], step)
    latencies: list[float] = []
    while not latencies or sum(latencies) < job["seconds"]:
        latencies += (seconds_to_track(video, step) for video in videos)
    timing = {
        "detail": "keypoints alone, on every second frame",
        "device": "cpu",
        "startup": startup,
        "latencies": latencies,
        "stages": {},
        "batch_seconds": seconds_on_every_core(videos, job["resources"]["threads"], step),
        "peak_megabytes": None,
        "words": [],
    }
    print(json.dumps(timing))


if __name__ == "__main__":
    main()
