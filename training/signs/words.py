"""Batches for the isolated preset, and its loss."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from slrdeploy.runtime.model.spec import KEYPOINTS, Spec
from slrdeploy.runtime.tracking import signing
from slrdeploy.training.examples import Example
from slrdeploy.training.fit.loop import Batch
from slrdeploy.training.models.sign_network import SignHead
from slrdeploy.training.signs import variation

SHOWINGS = 5
LEAST_IN_AN_EPOCH = 400
"""An epoch shows each clip several times, and more often where there are few, since it never looks the same."""
DROPOUT = 0.2
SMOOTHING = 0.1
MADE_UP, MOST_MADE_UP = 4, 0.15
"""Signs that nobody made fill the class "no sign". It is as common as so many others, up to this share of a batch."""
SPLICED = 0.5
"""The share of clips whose start or end is replaced by another's, so that every part of a sign is learnt."""


Takes = Sequence[Sequence[Example]]
"""The same clips several times over, each time from other frames."""


class Repeated:
    def __init__(self, takes: Takes, spec: Spec) -> None:
        self.examples = examples = [example for take in takes for example in take]
        self._clips = len(takes[0])
        numbers = {gloss: number for number, gloss in enumerate(spec.vocabulary, spec.first_gloss)}
        self.spec, self.classes = spec, [[numbers[gloss] for gloss in example.glosses] for example in examples]
        self.cores = [signing.core(example.tensors[KEYPOINTS], spec.view.fps) for example in examples]

    def __len__(self) -> int:
        return self._clips * max(SHOWINGS, math.ceil(LEAST_IN_AN_EPOCH / self._clips))


class Words(Repeated):
    def __init__(self, takes: Takes, spec: Spec) -> None:
        super().__init__(takes, spec)
        self._signs = [each.tensors[KEYPOINTS][core] for each, core in zip(self.examples, self.cores, strict=True)]

    def batch(self, indices: Sequence[int], rng: np.random.Generator) -> Batch:
        chosen = [index % len(self._signs) for index in indices]
        signs = np.stack([variation.warped(self._signs[at], self.spec.window, rng) for at in chosen])
        return {
            KEYPOINTS: torch.from_numpy(signs),
            "labels": torch.tensor([self.classes[at][0] for at in chosen]),
        }

    def by_class(self) -> dict[int, Tensor]:
        """Each sign's clips as inference would cut them, [clips, frames, 53, 7]."""
        clips = defaultdict(list)
        for sign, (number,) in zip(self._signs, self.classes, strict=True):
            clips[number].append(sign)
        return {
            number: torch.from_numpy(np.stack([signing.evenly(sign, self.spec.window) for sign in signs]))
            for number, signs in clips.items()
        }


class WordLoss(nn.Module):
    def __init__(self, head: SignHead, spec: Spec) -> None:
        super().__init__()
        self.head, self._classes = head, spec.classes

    def forward(self, batch: Batch) -> Tensor:
        signs, labels = batch[KEYPOINTS], batch["labels"]
        count = math.ceil(min(MADE_UP / self._classes, MOST_MADE_UP) * len(signs))
        with torch.autocast(signs.device.type, enabled=False):
            made_up = variation.with_other_shapes(signs[:count], signs[count : 2 * count])
            features = self.head.geometry(variation.as_someone_else(torch.cat([signs, made_up])))
        is_real = labels[:count] == labels[count : 2 * count]
        wanted = functional.one_hot(torch.cat([labels, labels[:count] * is_real]), self._classes).float()
        own = _own_frames(*features.shape[:2]).to(features.device)
        features = torch.where(own[..., None, None], features, features.roll(1, 0))
        wanted = wanted.roll(1, 0).lerp(wanted, own.float().mean(1, keepdim=True))
        logits = self.head.scores(self.head.steps(features), DROPOUT)[:, :, 0]
        return functional.cross_entropy(logits.flatten(0, 1), wanted.repeat(len(logits), 1), label_smoothing=SMOOTHING)


def _own_frames(clips: int, frames: int) -> Tensor:
    """[clips, frames]: which frames each clip keeps. It keeps at least half."""
    own = torch.arange(frames) < torch.randint(frames // 2, frames + 1, (clips, 1))
    return torch.where(torch.rand(clips, 1) < 0.5, own, own.flip(1)) | (torch.rand(clips, 1) > SPLICED)
