"""`slrdeploy keypoints` beside MediaPipe Holistic on every frame: their speeds, and how well their hands agree.

    python -m slrdeploy.benchmarks.new_signers.keypoints DATA/ksl

The data set's `keypoints.npz` holds Holistic's points. It is timed only where SLRDEPLOY_HOLISTIC_PYTHON is set.
"""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import typer
from pose_format import Pose

from slrdeploy.benchmarks.bench.row import seconds_to_finish
from slrdeploy.benchmarks.bench.rows import HOLISTIC_SCRIPT, HOLISTIC_VARIABLE
from slrdeploy.runtime.arrays import Array
from slrdeploy.runtime.hardware import usable_cores
from slrdeploy.runtime.jobs.keypoints import track_video
from slrdeploy.runtime.jobs.threads import in_flight
from slrdeploy.runtime.model.skeleton import STAMF_27, STAMF_AMONG_MEDIAPIPE
from slrdeploy.runtime.model.spec import CONFIDENT
from slrdeploy.runtime.video.sources import open_video
from slrdeploy.training.importers import mediapipe

TIMED_VIDEOS = 12


def hand_errors(video: Path, written: bytes, wanted: Array) -> Array:
    """In shoulder widths, of each point that Holistic found. One that the tracker did not is infinitely far."""
    body = Pose.read(written).body
    ticks = [min(round(frame.time * body.fps), len(body.data) - 1) for frame in open_video(video, None, 25).frames()]
    found = body.data[ticks, 0].filled(np.inf)[:, STAMF_AMONG_MEDIAPIPE]
    left, right = (wanted[:, at, :2] for at in STAMF_27.pair("shoulder"))
    errors: Array = np.linalg.norm(found - wanted[..., :2], axis=2) / np.median(np.linalg.norm(left - right, axis=1))
    hands = slice(len(STAMF_27.body), None)
    return errors[:, hands][wanted[:, hands, 2] >= CONFIDENT]


def main(data: Path) -> None:
    videos, cores = sorted((data / "video").glob("*.mp4")), usable_cores()
    networks, reference = mediapipe.on_this_cpu("full", cores), np.load(data / "keypoints.npz")

    def track(video: Path) -> bytes:
        return track_video(open_video(video, None, 25), networks)

    pairs = zip(videos, (each for each in in_flight(track, videos, cores) if isinstance(each, bytes)), strict=True)
    errors = np.concatenate([hand_errors(video, written, reference[video.stem]) for video, written in pairs])
    shares = f"{(errors < 0.1).mean():.1%} within 0.1 shoulder widths, {(errors < 0.2).mean():.1%} within 0.2"
    print(f"Of Holistic's {len(errors)} hand points: {shares}, {np.isinf(errors).mean():.1%} not found.")
    timed = videos[:: max(len(videos) // TIMED_VIDEOS, 1)]
    seconds = seconds_to_finish(in_flight(track, timed, cores))
    frames = sum(len(reference[video.stem]) for video in timed)
    print(f"slrdeploy: {frames / seconds:.0f} frames/s on {len(timed)} videos")
    if python := os.environ.get(HOLISTIC_VARIABLE):
        job = {"videos": list(map(str, timed)), "launched": 0, "seconds": 0, "resources": {"threads": cores}, "step": 1}
        run = subprocess.run([python, "-P", HOLISTIC_SCRIPT], input=json.dumps(job).encode(), capture_output=True)
        theirs = json.loads(run.stdout.splitlines()[-1])["batch_seconds"]
        print(
            f"Holistic, with a process on each core: {frames / theirs:.0f} frames/s. That is {theirs / seconds:.1f}x."
        )


if __name__ == "__main__":
    typer.run(main)
