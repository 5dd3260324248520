"""Batches of labelled clips, and the recogniser's loss on them."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint

from slrdeploy.runtime.arrays import Array
from slrdeploy.runtime.framing.crop import centre_crop
from slrdeploy.runtime.model.spec import KEYPOINTS, PIXELS, Spec, Stage
from slrdeploy.runtime.pipeline import ctc
from slrdeploy.runtime.pipeline.stages import run_stages
from slrdeploy.training.checkpoint import Model
from slrdeploy.training.data.prepare import Prepared, steps_needed
from slrdeploy.training.data.sample import Sample
from slrdeploy.training.examples import Example
from slrdeploy.training.fit import augment
from slrdeploy.training.fit.loop import Batch, Run
from slrdeploy.training.fit.store import FeatureStore, PixelStore, random_crop
from slrdeploy.training.models.base import FRAMES, Head, unpadded
from slrdeploy.training.models.resnet import FrameEncoder
from slrdeploy.training.recipe import Augmentation

TRUNK, TEACHER = "trunk features", "teacher features"
IS_KEY = "is key frame"
"""For each frame of a batch, whether its pixels or its trunk features are there."""
TWIN = "twin"
"""For each example of a batch, the number of the other one that shows the same clips."""
NO_AUGMENTATION = Augmentation(crop=False, mirror=False, time_scale=0, keypoint_noise=0)


@dataclass
class ClipExamples:
    """Frames of all clips in a batch follow each other with no padding; `lengths` tells them apart."""

    clips: Sequence[Prepared]
    spec: Spec
    changes: Augmentation
    pixels: PixelStore | None = None
    features: FeatureStore | None = None
    keypoints: Mapping[str, Array] | None = None
    teacher: FeatureStore | None = None
    twins: bool = False
    """Whether each example comes twice in a row, with the same timing, and its other changes drawn anew."""

    def __post_init__(self) -> None:
        self._classes = {gloss: number for number, gloss in enumerate(self.spec.vocabulary, self.spec.first_gloss)}

    def __len__(self) -> int:
        return len(self.clips)

    def batch(self, indices: Sequence[int], rng: np.random.Generator) -> Batch:
        parts: defaultdict[str, list[Array]] = defaultdict(list)
        most = self.changes.join if self.spec.task == "continuous" else 1
        for index in indices:
            chosen = [index, *rng.integers(len(self.clips), size=rng.integers(most)).tolist()]
            timed = [(self.clips[at], self._times(self.clips[at], rng, is_joined=len(chosen) > 1)) for at in chosen]
            for _ in range(2 if self.twins else 1):
                examples = [self._example(clip, times, rng) for clip, times in timed]
                for name in examples[0]:
                    arrays = [example[name] for example in examples]
                    parts[name] += [np.sum(arrays, axis=0)] if name in ("lengths", "label_lengths") else arrays
        if self.twins:
            parts[TWIN] = [np.array([2 * pair + 1, 2 * pair]) for pair in range(len(indices))]
        return {name: torch.from_numpy(np.concatenate(arrays)) for name, arrays in parts.items()}

    def _times(self, clip: Prepared, rng: np.random.Generator, *, is_joined: bool) -> Array:
        """Which of the clip's frames to show."""
        spec = self.spec
        # A join needs whole steps, and a blank in case the same gloss follows.
        least = (steps_needed(clip.sample.glosses(spec.task)) + (1 if is_joined else -1)) * spec.stride + 1
        times = augment.rescaled_times(len(clip), least, spec, self.changes.time_scale, rng)
        return times[spec.padded_rows(len(times))]

    def _example(self, clip: Prepared, times: Array, rng: np.random.Generator) -> dict[str, Array]:
        spec, view, changes = self.spec, self.spec.view, self.changes
        glosses = clip.sample.glosses(spec.task)
        mirrored = changes.mirror and rng.random() < 0.5
        example = {
            "lengths": np.array([len(times)]),
            "labels": np.array([self._classes.get(gloss, -1) for gloss in glosses], np.int64),
            "label_lengths": np.array([len(glosses)]),
        }
        keys = augment.key_frames(len(times), changes.frame_stride, rng)
        example[IS_KEY], shown = np.isin(np.arange(len(times)), keys), times[keys]
        if self.features:
            number = int(rng.integers(self.features.views)) if changes.crop else 0
            mirrored = changes.mirror and number % 2 == 1
            example[TRUNK] = self.features(clip, number)[shown]
        elif self.pixels:
            frames = self.pixels(clip)
            frames = (random_crop(frames, view, rng) if changes.crop else centre_crop(frames, view))[shown]
            example[PIXELS] = frames  # Mirroring and colour are left to the device, which is faster at them.
            example["mirrored"] = np.full(len(shown), mirrored)
            if changes.color:
                example["color"] = augment.color_change(1, changes.color, rng).repeat(len(shown), axis=0)
        if self.keypoints:
            points = augment.thin_keypoints(self.keypoints[clip.key], changes.pose_stride, rng)[times]
            points = augment.jitter_keypoints(points, changes.keypoint_noise * view.crop, rng)
            example[KEYPOINTS] = augment.mirror_keypoints(points, view.crop, spec.skeleton) if mirrored else points
        if self.teacher:
            example[TEACHER] = self.teacher(clip, 0)[times]
        return example


class RecognitionTask(nn.Module):
    """The stages that learn. The pose stage never does: its keypoints come with the batch."""

    def __init__(
        self,
        model: Model,
        checkpoint_frames: int,
        *,
        frozen: bool,
        one_clip_a_step: bool,
        auxiliary: float = 0,
        feature_noise: float = 0,
        consistency: float = 0,
    ) -> None:
        super().__init__()
        self._consistency = consistency
        self.spec, self._checkpoint_frames, self._feature_noise = model.spec, checkpoint_frames, feature_noise
        self.stages = nn.ModuleDict({name: stage for name, stage in model.stages.items() if name != "pose"})
        # Through attention and the LSTM, CTC long settles for emitting at a clip's edges. A classifier that sees
        # only nearby frames cannot, so it teaches the layers below sooner. It is not kept in the checkpoint.
        blocks = cast(Head, self.stages["head"]).local_blocks() if auxiliary else []
        self._auxiliary, self._blocks = auxiliary, [block for block, _ in blocks]
        self.probes = nn.ModuleList(nn.Linear(width, self.spec.classes) for _, width in blocks)
        self._fixed: list[nn.Module] = []
        if frozen and "frames" in self.stages:
            self._fixed = [module.requires_grad_(False) for module in self.frames.trunk_modules()]
        if one_clip_a_step:  # One clip's statistics are not the data set's, which inference would use.
            self._fixed += [each for each in self.modules() if isinstance(each, nn.BatchNorm1d | nn.BatchNorm2d)]

    @property
    def frames(self) -> FrameEncoder:
        return cast(FrameEncoder, self.stages["frames"])

    def train(self, mode: bool = True) -> "RecognitionTask":
        super().train(mode)
        for module in self._fixed:
            module.eval()
        return self

    def forward(self, batch: Batch) -> Tensor:
        features, noisy = self.head_inputs(batch), {}
        if self._feature_noise and FRAMES.output in features:
            noisy[FRAMES.output] = augment.jitter_features(
                features[FRAMES.output], batch["lengths"], self._feature_noise
            )
        local: list[Tensor] = []
        with ExitStack() as hooks:
            for block in self._blocks:
                hooks.enter_context(block.register_forward_hook(lambda _, __, output: local.append(output[0])))
            log_probs, steps = self._head(features | noisy, batch["lengths"])

        def loss_of(scores: Tensor) -> Tensor:
            if self.spec.task == "isolated":
                return functional.nll_loss(scores[:, 0], batch["labels"])
            return functional.ctc_loss(scores.transpose(0, 1), batch["labels"], steps, batch["label_lengths"])

        loss = loss_of(log_probs)
        for probe, hidden in zip(self.probes, local, strict=True):
            loss = loss + self._auxiliary * loss_of(probe(hidden).float().log_softmax(2))
        if TWIN in batch:
            of_twins = log_probs.detach()[batch[TWIN]]
            loss = loss + self._consistency * divergence(log_probs, of_twins, steps, batch["label_lengths"])
        if TEACHER in batch:
            wanted = batch[TEACHER].float()
            loss = loss + functional.mse_loss(features[FRAMES.output].float(), wanted) / (wanted.var(0).mean() + 1e-8)
        return loss

    def predict(self, batch: Batch) -> list[tuple[str, ...]]:
        log_probs, steps = self._head(self.head_inputs(batch), batch["lengths"])
        vocabulary, rows = self.spec.vocabulary, log_probs.cpu().numpy()
        if self.spec.task == "isolated":
            return [(vocabulary[row.argmax()],) for row in rows]
        counts = steps.tolist()
        return [tuple(vocabulary[c - 1] for c in ctc.greedy(row[:n])) for row, n in zip(rows, counts, strict=True)]

    def head_inputs(self, batch: Batch) -> dict[str, Tensor]:
        """The pose stage does not run, because the batch holds its output."""

        def run(stage: Stage, inputs: Mapping[str, Tensor | None]) -> Tensor:
            if stage == FRAMES:
                known = self.frames.finish(batch[TRUNK].float()) if TRUNK in batch else self._encode(batch)
                return augment.between_key_frames(known, batch[IS_KEY])
            output: Tensor = self.stages[stage.name](*inputs.values())
            return output

        given: dict[str, Tensor | None] = {PIXELS: None, **batch}  # A frozen backbone's batch has no pixels.
        return cast(dict[str, Tensor], run_stages(self.spec.stages, given, self.spec.head.inputs, run))

    def _encode(self, batch: Batch) -> Tensor:
        def part(rows: slice) -> Tensor:
            pixels, mirrored = batch[PIXELS][rows].clone(), batch["mirrored"][rows]
            pixels[mirrored] = pixels[mirrored].flip(2)
            features: Tensor = self.frames(
                augment.recolor(pixels, batch["color"][rows]) if "color" in batch else pixels
            )
            return features

        count = len(batch[PIXELS])
        parts = math.ceil(count / self._checkpoint_frames)
        if parts == 1:
            return part(slice(None))
        # Each part takes every n-th frame, so that BatchNorm sees all the batch's clips in each.
        outputs = [checkpoint(part, slice(first, None, parts), use_reentrant=False) for first in range(parts)]
        order = torch.cat([torch.arange(first, count, parts) for first in range(parts)])
        return torch.cat(outputs)[order.argsort()]

    def _head(self, features: Mapping[str, Tensor], lengths: Tensor) -> tuple[Tensor, Tensor]:
        sizes = lengths.tolist()
        streams = [pad_sequence(list(features[name].split(sizes)), batch_first=True) for name in self.spec.head.inputs]
        steps = torch.ceil((lengths - 2 * self.spec.padding) / self.spec.stride).long()
        return cast(Head, self.stages["head"]).batched(streams, lengths), steps


def divergence(log_probs: Tensor, wanted: Tensor, steps: Tensor, label_lengths: Tensor) -> Tensor:
    """The KL divergence, summed over each example's steps. Like the CTC loss, it is counted per gloss."""
    by_step = functional.kl_div(log_probs, wanted, reduction="none", log_target=True).sum(2)
    return ((by_step * unpadded(steps, by_step.shape[1])).sum(1) / label_lengths.clamp(min=1)).mean()


@torch.no_grad()
def readings(task: RecognitionTask, examples: ClipExamples, run: Run) -> list[tuple[Sample, Sequence[str]]]:
    """What the model reads in each clip, by greedy decoding. Each process reads its share of them."""
    task.eval()
    mine = range(run.worker.rank, len(examples), run.worker.world)
    found: list[object] = []
    for start in range(0, len(mine), 4):
        indices = mine[start : start + 4]
        with run.autocast():
            guesses = task.predict(run.to_device(examples.batch(indices, np.random.default_rng(0))))
        found += zip((examples.clips[index].sample for index in indices), guesses, strict=True)
    return cast(list[tuple[Sample, Sequence[str]]], run.worker.gather(found))


@torch.no_grad()
def example_of(task: RecognitionTask, examples: ClipExamples, clip: Prepared, run: Run) -> Example:
    """What the stages before the head make of a clip as it is."""
    task.eval()
    spec, plain = task.spec, replace(examples, clips=[clip], changes=NO_AUGMENTATION, teacher=None)
    with run.autocast():
        tensors = task.head_inputs(run.to_device(plain.batch([0], np.random.default_rng(0))))
    rows = slice(spec.padding, spec.padding + len(clip))
    return Example(clip.sample.glosses(spec.task), {name: x[rows].float().cpu().numpy() for name, x in tensors.items()})
