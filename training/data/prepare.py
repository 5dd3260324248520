"""Reads every clip once before training: to find all problems at once, and to fix its boxes and keypoints."""

import functools
import io
import itertools
import logging
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from slrdeploy.runtime.arrays import Array, Pixels
from slrdeploy.runtime.errors import UserError
from slrdeploy.runtime.framing.clip import Clip, NoSignerError, framer_for, stack
from slrdeploy.runtime.framing.crop import Framer, ReplayFramer
from slrdeploy.runtime.hardware import usable_cores
from slrdeploy.runtime.jobs.threads import sharing_cores
from slrdeploy.runtime.model.spec import Spec, Stage, View
from slrdeploy.runtime.progress import track
from slrdeploy.runtime.storage import cache_dir, key_of, remember
from slrdeploy.runtime.tracking.networks import Networks
from slrdeploy.runtime.tracking.tracker import TrackedCrop
from slrdeploy.runtime.video.identity import identity
from slrdeploy.runtime.video.render import Box
from slrdeploy.training.data.sample import Sample
from slrdeploy.training.importers import mediapipe

log = logging.getLogger(__name__)

FRAMING_VERSION = 6
"""Raise it when the framing of the same video changes."""
MAX_CLIP_SECONDS = 120
UNFRAMED_ONE_IN = 10


@dataclass(frozen=True)
class Prepared:
    sample: Sample
    key: str
    """Of the video's content and the settings that frame it."""
    mark: str
    """Of the video's content alone."""
    duration: float
    source_indices: list[int]
    boxes: list[Box]
    keypoints: Array | None = None
    """The tracker's, if it framed the clip. All three have one entry for each of the model's frames."""

    def __len__(self) -> int:
        return len(self.boxes)

    def decode(self, view: View) -> Pixels:
        boxes = dict(zip(self.source_indices, self.boxes, strict=True))
        return stack(list(Clip.whole(self.sample.source(view.fps), view).crops(ReplayFramer(view, boxes))))


class _Tracker:
    """MediaPipe's networks, which are loaded only if a clip is not in the cache."""

    def __init__(self, hands: mediapipe.Hands) -> None:
        self.hands, self._loading = hands, threading.Lock()
        self._networks: Networks | None = None

    def __call__(self, stage: Stage, pictures: Pixels) -> Array:
        with self._loading:
            self._networks = self._networks or mediapipe.on_this_cpu(self.hands, usable_cores())
        return self._networks(stage, pictures)


def steps_needed(glosses: Sequence[object]) -> int:
    """CTC needs a step for each gloss, and a blank between equal neighbours."""
    return len(glosses) + sum(first == second for first, second in itertools.pairwise(glosses))


def prepare(
    samples: Sequence[Sample],
    spec: Spec,
    *,
    hands: mediapipe.Hands = "full",
    need_labels: bool = True,
    tolerated: int = 0,
) -> list[Prepared]:
    """Fails with a list of every unusable sample, unless there are at most `tolerated` of them.

    A few clips in which no signer is found, as where a hand hides the face throughout, are left out in any case.
    """
    unframed: list[Sample] = []
    hashed, tracker = functools.cache(identity), _Tracker(hands)

    def attempt(sample: Sample) -> Prepared | list[str]:
        glosses = sample.glosses(spec.task)
        problems = [f"{sample.video}: no label"] if need_labels and not glosses else []
        try:
            sample.source(spec.view.fps)
            item = _frame(sample, spec, hashed(sample.video), tracker)
        except (UserError, OSError) as error:
            unframed.extend([sample] if isinstance(error, NoSignerError) and not problems else [])
            return [*problems, str(error)]
        if spec.task == "continuous" and spec.steps(len(item)) < steps_needed(glosses):
            least = (steps_needed(glosses) - 1) * spec.stride + 1
            problems.append(
                f"{sample.video}: {len(item)} frames are too few for its {len(glosses)} glosses, which need {least}"
            )
        if spec.view.frames and len(item) != spec.view.frames:
            problems.append(f"{sample.video}: the signer is in only {len(item)} of its {spec.view.frames} frames")
        return problems or item

    with sharing_cores(samples), ThreadPoolExecutor(usable_cores()) as pool:
        outcomes = list(
            track(
                pool.map(attempt, samples),
                "Finding keypoints" if spec.is_tracked else "Checking the clips",
                len(samples),
            )
        )
    failed = [outcome for outcome in outcomes if isinstance(outcome, list)]
    listing = "".join(f"\n  {problem}" for problems in failed for problem in problems)
    if len(failed) > tolerated + min(len(unframed), len(samples) // UNFRAMED_ONE_IN):
        raise UserError(f"{len(failed)} of {len(samples)} samples cannot be used:{listing}")
    if failed:
        log.warning("Leaving out %d of %d samples:%s", len(failed), len(samples), listing)
    return [outcome for outcome in outcomes if isinstance(outcome, Prepared)]


def _frame(sample: Sample, spec: Spec, content: str, tracker: _Tracker) -> Prepared:
    view = spec.view
    key = key_of(FRAMING_VERSION, content, sample.span, sample.fps, view.framing, view.resize, view.fps, view.frames)
    key = key_of(key, view.crop, view.body_seconds, tracker.hands) if spec.is_tracked else key
    cached = cache_dir("framings") / f"{key}.npz"
    if cached.exists():
        with np.load(cached) as file:
            found = dict(file)
    else:
        clip = Clip.whole(sample.source(view.fps), view)
        if (seconds := clip.source.duration()) > MAX_CLIP_SECONDS:
            raise UserError(
                f"{clip.source.name}: {seconds:.0f} s is over the limit of {MAX_CLIP_SECONDS} s for training"
            )
        found = _framing_of(clip, framer_for(view, tracker, pixels=False))
        np.savez(packed := io.BytesIO(), allow_pickle=False, **found)
        remember(cached, packed.getvalue())
    boxes = list(map(functools.cache(Box), *found["boxes"].T.tolist()))  # Equal boxes are then one object.
    keypoints = found["keypoints"] if spec.is_tracked else None
    return Prepared(
        sample, key, sample.mark(content), float(found["duration"]), found["indices"].tolist(), boxes, keypoints
    )


def _framing_of(clip: Clip, framer: Framer) -> dict[str, Array]:
    indices, boxes, keypoints = [], [], []
    for crop in clip.crops(framer):
        for _ in crop.ticks:
            indices.append(crop.source_index)
            boxes.append(crop.box)
            keypoints += [crop.keypoints] if isinstance(crop, TrackedCrop) else []
    found = {"duration": clip.source.duration(), "indices": indices, "boxes": boxes, "keypoints": keypoints}
    return {name: np.array(values) for name, values in found.items()}
