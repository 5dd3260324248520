"""What the per-frame stages make of one video's crops."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from slrdeploy.runtime.arrays import Array
from slrdeploy.runtime.framing.crop import Crop, centre_crop
from slrdeploy.runtime.model.spec import KEYPOINTS, PIXELS, Spec
from slrdeploy.runtime.pipeline.chain import Chain
from slrdeploy.runtime.pipeline.key_frames import OnKeyFrames
from slrdeploy.runtime.tracking import signing
from slrdeploy.runtime.tracking.tracker import TrackedCrop

LEAST_MOTION = 0.004


@dataclass(frozen=True)
class Features:
    """Per-frame tensors for a run of consecutive ticks. A tick is a frame at the model's rate."""

    tensors: Mapping[str, Array]
    motion: Array
    """For each tick, the share of the crop that differs sharply from the one before."""
    first_tick: int = 0
    after_cut: bool = False

    def __len__(self) -> int:
        return len(self.motion)

    @property
    def end_tick(self) -> int:
        return self.first_tick + len(self)

    def is_still(self, spec: Spec) -> bool:
        if spec.is_tracked:
            return not signing.moves(signing.on_the_body(self.tensors[KEYPOINTS]))
        return bool(self.motion.max() < LEAST_MOTION)

    def cut(self, start: int, stop: int) -> "Features":
        """The ticks from `start` up to `stop`, as far as they are held."""
        start = max(start, self.first_tick)
        rows = slice(start - self.first_tick, stop - self.first_tick)
        return Features({name: array[rows] for name, array in self.tensors.items()}, self.motion[rows], start)

    @staticmethod
    def join(parts: Sequence["Features"]) -> "Features":
        tensors = {name: np.concatenate([part.tensors[name] for part in parts]) for name in parts[0].tensors}
        motion = np.concatenate([part.motion for part in parts])
        return Features(tensors, motion, parts[0].first_tick, parts[0].after_cut)


def tensors_of(crops: Sequence[Crop], spec: Spec) -> dict[str, Array]:
    """What enters a model's stages, with a row for each crop."""
    tensors: dict[str, Array] = {}
    if spec.reads_crops:
        tensors[PIXELS] = np.stack([centre_crop(crop.pixels, spec.view) for crop in crops])
    if tracked := [crop.keypoints for crop in crops if isinstance(crop, TrackedCrop)]:
        tensors[KEYPOINTS] = np.stack(tracked)
    return tensors


class FeatureExtractor:
    """Is called with each chunk of one video in turn, since key frames carry over from one to the next."""

    def __init__(self, chain: Chain) -> None:
        self._chain, spec = chain, chain.spec
        self._wanted = list(dict.fromkeys([*spec.head.inputs, *filter(None, [spec.keypoints])]))
        strided = [
            OnKeyFrames(chain, stage, chain.strides[stage.name])
            for stage in spec.frame_stages
            if stage.name in chain.strides
        ]
        self._strided = [strided] if chain.overlaps_stages else [[each] for each in strided]
        """In groups that run side by side."""
        self._end_tick: int | None = None
        self._ended_on_a_cut = False

    def __call__(self, chunk: Sequence[Crop]) -> Features:
        """A frame that stands for several ticks is computed once."""
        first = chunk[0]
        continues = first.ticks.start == self._end_tick and not first.after_cut
        self._end_tick = chunk[-1].ticks.stop
        motion = np.array([crop.motion for crop in chunk])
        if first.after_cut and not self._ended_on_a_cut:  # A cut is no movement, but one after another is.
            motion[0] = 0
        self._ended_on_a_cut = chunk[-1].after_cut
        given = tensors_of(chunk, self._chain.spec)
        for group in self._strided:
            given |= _side_by_side(group, given, motion, continues=continues)
        tensors = self._chain.per_frame(given, self._wanted)
        repeats = [len(crop.ticks) for crop in chunk]
        repeated = {name: np.repeat(array, repeats, axis=0) for name, array in tensors.items()}
        return Features(repeated, np.repeat(motion, repeats), first.ticks.start, first.after_cut)


def _side_by_side(
    stages: Sequence[OnKeyFrames], given: Mapping[str, Array], motion: Array, *, continues: bool
) -> dict[str, Array]:
    """A few key frames seldom divide evenly among the cores, so one stage's fill the gaps that another's leave."""
    first, *others = stages
    with ThreadPoolExecutor(thread_name_prefix="slrdeploy-stage") as pool:
        later = {each.stage.output: pool.submit(each, given, motion, continues=continues) for each in others}
        outputs = {first.stage.output: first(given, motion, continues=continues)}
    return outputs | {name: future.result() for name, future in later.items()}


class Chunker:
    """Groups consecutive crops. No group spans a cut, or a stretch with no signer."""

    def __init__(self, most_frames: int, most_ticks: float = np.inf) -> None:
        self._most_frames, self._most_ticks = most_frames, most_ticks
        self._chunk: list[Crop] = []

    def push(self, crop: Crop) -> list[list[Crop]]:
        """The groups that are complete."""
        follows = bool(self._chunk) and not crop.after_cut and crop.ticks.start == self._chunk[-1].ticks.stop
        complete = [] if follows else self.flush()
        self._chunk.append(crop)
        if len(self._chunk) == self._most_frames or crop.ticks.stop - self._chunk[0].ticks.start >= self._most_ticks:
            complete += self.flush()
        return complete

    def flush(self) -> list[list[Crop]]:
        chunk, self._chunk = self._chunk, []
        return [chunk] if chunk else []


def chunked(crops: Iterable[Crop], size: int) -> Iterator[list[Crop]]:
    chunker = Chunker(size)
    for crop in crops:
        yield from chunker.push(crop)
    yield from chunker.flush()
