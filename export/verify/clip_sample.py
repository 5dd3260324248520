"""A bounded sample of the user's clips, in three parts that share no clip."""

import itertools
import logging
import math
import random
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import numpy as np

from slrdeploy.runtime.arrays import Array, Pixels
from slrdeploy.runtime.errors import UserError
from slrdeploy.runtime.framing.clip import Clip, framer_for
from slrdeploy.runtime.framing.crop import Crop, centre_crop
from slrdeploy.runtime.model.spec import Spec, Stage
from slrdeploy.runtime.tracking.networks import Networks
from slrdeploy.runtime.video.identity import identity
from slrdeploy.training.data.layouts import load_dataset
from slrdeploy.training.data.review import without_repeats
from slrdeploy.training.data.sample import Sample

log = logging.getLogger(__name__)

CALIBRATION_CLIPS = 16
CALIBRATION_FRAMES = 128
"""At 224 pixels. Smaller frames show fewer of each channel's peaks, so up to four times as many are taken."""
TUNING_CLIPS = 4
STAGE_FRAMES = 8
"""Spread over a clip, for measuring one stage's error on it."""

T = TypeVar("T")


@dataclass(frozen=True)
class ReadClip:
    spec: Spec
    clip: Clip
    crops: list[Crop]
    pictures: Mapping[Stage, list[Pixels]]
    """What each of the tracker's stages was shown."""
    is_learnt: bool = False
    """Whether training saw it."""

    @classmethod
    def of(cls, spec: Spec, clip: Clip, networks: Networks) -> "ReadClip":
        """Of a long video, only the start."""
        pictures: defaultdict[Stage, list[Pixels]] = defaultdict(list)

        def noted(stage: Stage, shown: Pixels) -> Array:
            pictures[stage].extend(shown)
            return networks(stage, shown)

        with closing(clip.crops(framer_for(spec.view, noted, pixels=spec.reads_crops))) as crops:
            read = list(itertools.islice(crops, max(spec.whole_clip, 750)))
        return cls(spec, clip, read, {stage: _spread(shown, 2 * STAGE_FRAMES) for stage, shown in pictures.items()})

    def spread(self, stage: Stage, count: int) -> list[Pixels]:
        """Some of the pixels that a stage is given, from all over the clip."""
        if stage.picture:
            return _spread(self.pictures.get(stage, []), count)
        return [centre_crop(crop.pixels, self.spec.view) for crop in _spread(self.crops, count)]


def _spread(items: Sequence[T], count: int) -> list[T]:
    return [items[at] for at in np.unique(np.linspace(0, len(items) - 1, count).round().astype(int))] if items else []


class ClipSample:
    """Calibration sets the ranges, tuning picks the layers that stay in float, and the rest are for the gate."""

    def __init__(
        self, data: Path, spec: Spec, networks: Networks, *, calibrates: bool, held_out: Collection[str] = ()
    ) -> None:
        """The gate starts with the clips that training held out: the dev split, and those with these ids."""
        self._spec, self._networks, self._unseen_ids = spec, networks, held_out
        samples = without_repeats(load_dataset(data, spec.task, need_labels=False)).samples
        # Even the gate chooses among settings, so any use of the test split would flatter its score.
        unique = [sample for sample in samples if sample.split != "test"]
        if not unique:
            raise UserError(f"{data} has only a test split, which export never reads: give it other clips")
        random.Random(0).shuffle(unique)
        unique.sort(key=self._is_unseen)
        first = min(math.ceil(len(unique) / 3), CALIBRATION_CLIPS) if calibrates else 0
        second = first + (min(len(unique) // 10, TUNING_CLIPS) if calibrates else 0)
        self._calibration, self._tuning, self._held_out = unique[:first], unique[first:second], unique[second:]
        self._held_out.sort(key=self._is_unseen, reverse=True)
        if not self._held_out:
            raise UserError(f"{data} has one clip, and INT8 needs some to calibrate on and others to be checked on")

    def calibration_frames(self, stage: Stage) -> list[Pixels]:
        wanted = CALIBRATION_FRAMES * min(max(224 / (stage.picture or self._spec.view.crop), 1), 2) ** 2
        each = math.ceil(wanted / len(self._calibration))
        return [frame for clip in self._calibration_clips for frame in clip.spread(stage, each)]

    @cached_property
    def _calibration_clips(self) -> list[ReadClip]:
        return [clip for _, clip in self._read(self._calibration)]

    @cached_property
    def tuning_clips(self) -> list[ReadClip]:
        return [clip for _, clip in self._read(self._tuning)]

    def held_out(self) -> Iterator[ReadClip]:
        seen = set(self._spec.seen)
        for sample, clip in self._read(self._held_out):
            may_be_learnt = bool(seen) and not self._is_unseen(sample)  # Otherwise there is no need to hash the video.
            yield replace(clip, is_learnt=may_be_learnt and sample.mark(identity(sample.video)) in seen)

    def _is_unseen(self, sample: Sample) -> bool:
        return sample.split == "dev" or sample.id in self._unseen_ids

    def _read(self, samples: Sequence[Sample]) -> Iterator[tuple[Sample, ReadClip]]:
        spec, failures = self._spec, 0
        for sample in samples:
            try:
                read = ReadClip.of(spec, Clip.for_model(sample.source(spec.view.fps), spec), self._networks)
            except UserError as error:
                failures += 1
                if failures == len(samples):
                    raise
                log.warning("Leaving out %s", error)
            else:
                yield sample, read
