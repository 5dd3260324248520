"""Batches for the continuous preset, in which clips are joined into new sentences, and its loss."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from slrdeploy.runtime.arrays import Array
from slrdeploy.runtime.model.spec import KEYPOINTS, Spec
from slrdeploy.runtime.tracking import signing
from slrdeploy.training.data.prepare import steps_needed
from slrdeploy.training.fit.loop import Batch
from slrdeploy.training.models.sign_network import SignHead
from slrdeploy.training.signs import variation
from slrdeploy.training.signs.words import DROPOUT, SMOOTHING, Repeated, Takes

ROW_SECONDS = 6
"""Clips are joined until a sentence is this long."""
AT_REST = 0.15
"""The share of clips that keep the rest before and after them, and of those that a still frame follows."""
EACH_STEP = 0.1
"""The weight of naming a sign from each of its steps alone, beside naming it from all of them."""


class _Piece(NamedTuple):
    keypoints: Array
    classes: Sequence[int] = ()
    is_rest: bool = False


class Sentences(Repeated):
    """A batch's clips are dealt into rows, so that few frames are padding."""

    def __init__(self, takes: Takes, spec: Spec) -> None:
        super().__init__(takes, spec)
        self._wholes = [example.tensors[KEYPOINTS] for example in self.examples]

    def batch(self, indices: Sequence[int], rng: np.random.Generator) -> Batch:
        clips = sorted((self._pieces(index % len(self.cores), rng) for index in indices), key=_length, reverse=True)
        row_frames = max(ROW_SECONDS * self.spec.view.fps, _length(clips[0]))
        rows: list[list[list[_Piece]]] = [[] for _ in range(max(round(sum(map(_length, clips)) / row_frames), 1))]
        for clip in clips:
            min(rows, key=lambda row: sum(map(_length, row))).append(clip)
        return self._packed([self._joined(row, rng) for row in rows])

    def _pieces(self, index: int, rng: np.random.Generator) -> list[_Piece]:
        whole, core, classes = self._wholes[index], self.cores[index], self.classes[index]
        least = (steps_needed(classes) + 1) * self.spec.stride
        frames = max(round((core.stop - core.start) * np.exp(rng.uniform(-0.5, 0.3))), least)
        if len(classes) == 1:
            sign = variation.warped(whole[core], frames, rng)
        else:
            sign = signing.at_times(whole, np.linspace(core.start, core.stop - 1, frames))
        before, after = (
            part if rng.random() < AT_REST else part[:0] for part in (whole[: core.start], whole[core.stop :])
        )
        pieces = [_Piece(before, is_rest=True), _Piece(sign, classes), _Piece(after, is_rest=True)]
        if rng.random() < AT_REST / 3:
            last_frame = pieces[1 + bool(len(after))].keypoints[-1:]
            pieces.append(_Piece(last_frame.repeat(rng.integers(3, 15), axis=0), is_rest=True))
        return (
            [each._replace(keypoints=variation.mirrored(each.keypoints)) for each in pieces]
            if rng.random() < 0.05
            else pieces
        )

    def _joined(self, clips: Sequence[list[_Piece]], rng: np.random.Generator) -> list[_Piece]:
        joined: list[_Piece] = []
        for at in rng.permutation(len(clips)):
            pieces = [piece for piece in clips[at] if len(piece.keypoints)]
            if joined:
                way = variation.between(joined[-1].keypoints[-1], pieces[0].keypoints[0], int(rng.integers(4)))
                joined.append(_Piece(way))
            joined += pieces
        return joined

    def _packed(self, rows: Sequence[list[_Piece]]) -> Batch:
        """`spans` says where single signs and rests lie: their row, their first and last step, and their class."""
        labels, spans = [], []
        for number, row in enumerate(rows):
            labels.append([each for piece in row for each in piece.classes])
            ends = np.cumsum([len(piece.keypoints) for piece in row])
            for piece, end in zip(row, ends, strict=True):
                if len(piece.classes) == 1 or piece.is_rest:
                    first, last = ((at // self.spec.stride) for at in (end - len(piece.keypoints), end - 1))
                    spans.append((number, first, last, 0 if piece.is_rest else piece.classes[0]))
        keypoints = [torch.from_numpy(np.concatenate([piece.keypoints for piece in row])) for row in rows]
        return {
            KEYPOINTS: nn.utils.rnn.pad_sequence(keypoints, batch_first=True),
            "lengths": torch.tensor([len(row) for row in keypoints]),
            "labels": torch.tensor([each for row in labels for each in row]),
            "label_lengths": torch.tensor([len(row) for row in labels]),
            "spans": torch.tensor(spans, dtype=torch.long).reshape(-1, 4),
        }


def _length(pieces: Sequence[_Piece]) -> int:
    return sum(len(piece.keypoints) for piece in pieces)


class SentenceLoss(nn.Module):
    """Where a sign's place is known, each member must name it from those steps, which is far easier than CTC.

    CTC is added only if there are real sentences. It is on the members' mean, since each alone would mark a sign at a
    step of its own choosing.
    """

    def __init__(self, head: SignHead, spec: Spec) -> None:
        super().__init__()
        self.head, self._stride, self._uses_ctc = head, spec.stride, spec.sign_cost is None

    def forward(self, batch: Batch) -> Tensor:
        with torch.autocast(batch[KEYPOINTS].device.type, enabled=False):
            features = self.head.geometry(variation.as_someone_else(batch[KEYPOINTS]))
        logits = self.head.scores(self.head.steps(features, batch["lengths"]), DROPOUT)
        spans = batch["spans"]
        if not self._uses_ctc:
            return _naming_loss(logits, spans, EACH_STEP)
        steps = torch.ceil(batch["lengths"] / self._stride).long()
        log_probs = logits.mean(0).log_softmax(2).transpose(0, 1)
        loss = functional.ctc_loss(log_probs, batch["labels"], steps, batch["label_lengths"])
        signs = spans[spans[:, 3] > 0] - spans.new_tensor([0, 0, 0, 1])  # The blank fills most of a sign too.
        return loss + _naming_loss(logits[..., 1:], signs, 0) if len(signs) else loss


def _naming_loss(logits: Tensor, spans: Tensor, each_step: float) -> Tensor:
    """Of logits [members, rows, steps, classes], on the spans' steps together, and perhaps on each alone."""

    def loss(scores: Tensor, classes: Tensor) -> Tensor:
        return functional.cross_entropy(scores.flatten(0, 1), classes.repeat(len(scores)), label_smoothing=SMOOTHING)

    row, first, last, wanted = spans.T
    step = torch.arange(logits.shape[2], device=logits.device)
    inside = (step >= first[:, None]) & (step <= last[:, None])
    span, step = inside.nonzero().T
    alone = logits[:, row[span], step]
    means = (span == torch.arange(len(spans), device=span.device)[:, None]) / inside.sum(1, keepdim=True)
    return loss(means @ alone, wanted) + each_step * loss(alone, wanted[span])
