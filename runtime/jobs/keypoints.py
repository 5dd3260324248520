"""The driver for keypoints alone, with no recogniser."""

import itertools
import statistics
from contextlib import closing

from slrdeploy.runtime.framing.chooser import SignerChooser
from slrdeploy.runtime.framing.clip import Clip
from slrdeploy.runtime.model.skeleton import MEDIAPIPE_53
from slrdeploy.runtime.model.spec import View
from slrdeploy.runtime.output.keypoint_track import in_video, pose_file
from slrdeploy.runtime.tracking.networks import Networks
from slrdeploy.runtime.tracking.tracker import BodyTracker, TrackedCrop
from slrdeploy.runtime.video.frame import Source
from slrdeploy.runtime.video.render import Box, check_region
from slrdeploy.runtime.video.sampling import Pace

LOWEST_FPS, HIGHEST_FPS = 1, 120
BODY_SECONDS = 0.06
"""Shorter than a recogniser needs, since the body's points are part of the result."""


def track_video(source: Source, networks: Networks, region: Box | None = None) -> bytes:
    """A `.pose` file at the video's own frame rate. Hands are tracked at rest too."""
    with closing(source.frames()) as frames:
        first = next(frames)
        gap = statistics.median([first.duration, *(frame.duration for frame in itertools.islice(frames, 6))])
    check_region(source.name, first, region)
    view = View(framing="body", fps=min(max(1 / gap, LOWEST_FPS), HIGHEST_FPS), body_seconds=BODY_SECONDS)
    clip, points = Clip(source, view, Pace(view.fps)), {}
    for crop in clip.crops(SignerChooser(BodyTracker(view, networks, region, pixels=False, lowered=True), region)):
        assert isinstance(crop, TrackedCrop)
        for tick in crop.ticks:
            if (seen := in_video(tick, crop, crop.keypoints, view).points) is not None:
                points[tick] = seen
    return pose_file(clip, MEDIAPIPE_53, points)
