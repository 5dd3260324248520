"""A run of a recommended preset: trials on held-out signers, and then the model itself, which learns from all clips."""

import itertools
import logging
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np
import torch

from slrdeploy.runtime.model.spec import KEYPOINTS, Spec
from slrdeploy.runtime.pipeline.chain import Chain
from slrdeploy.runtime.pipeline.features import Features
from slrdeploy.runtime.pipeline.readers.reader import Decoding
from slrdeploy.runtime.pipeline.transcriber import reader_for
from slrdeploy.runtime.tracking import signing
from slrdeploy.runtime.video.sampling import Pace
from slrdeploy.training.checkpoint import Model
from slrdeploy.training.data.prepare import Prepared
from slrdeploy.training.examples import Example, to_keep
from slrdeploy.training.fit.loop import Run, fit
from slrdeploy.training.models.sign_network import SignHead, SignNetwork
from slrdeploy.training.recipe import Schedule
from slrdeploy.training.signs.sentences import SentenceLoss, Sentences
from slrdeploy.training.signs.takes import in_phase, phase_count
from slrdeploy.training.signs.words import Takes, WordLoss, Words
from slrdeploy.training.torch_engine import TorchEngine
from slrdeploy.training.verdict import Answer

log = logging.getLogger(__name__)

FOLDS = 4
ENOUGH_ANSWERS = 80
"""No further fold is tried once there are this many."""
REFUSED = 0.15
"""The share of right answers on new signers that the threshold gives up."""
SAME_SIGNER = 0.6
"""A new signer gets about this share of the confidence that a known one gets."""
USUAL_THRESHOLD, HIGHEST_THRESHOLD = 0.25, 0.6
PRIOR_THRESHOLD = 0.17
"""What the trials measure is averaged with this: they have few signers, who are more alike than the users will be."""
SIGN_COST = 0.8
"""For a continuous model that has seen only single signs. Lower, it inserts signs; higher, it misses them.

It is for each frame a second, since a sign's evidence is summed over its frames.
"""
SENTENCE_SECONDS = 8
"""The window of a continuous model that learnt from shorter clips."""


def fit_signs(
    model: Model,
    training: Sequence[Prepared],
    validation: Sequence[Prepared] | None,
    run: Run,
    epochs: int | None,
    parent: Model | None,
) -> list[Answer]:
    """Returns what was read in clips that were held out. With no `validation`, folds of the training clips are."""
    spec, schedule = model.spec, run.recipe.schedule.lasting(epochs or run.recipe.schedule.epochs)
    takes = _takes(training, spec, parent.examples if parent and run.recipe.rehearse else ())
    model.spec, model.examples = _with_lengths(spec, takes[0]), to_keep(takes[0])
    head, answers = cast(SignHead, model.stages["head"]), []
    if parent and (parent.spec.sign_cost is None) != (model.spec.sign_cost is None):
        log.info("The data has sentences, so the model learns anew how to tell where signs are")
    elif parent:  # Its weights are good already, and it has seen the clips that a fold would hold out.
        gentler = {"learning_rate": schedule.learning_rate / 8, "epochs": epochs or max(schedule.epochs // 3, 1)}
        schedule = schedule.model_copy(update=gentler)
    elif validation is None:
        answers = _trials(model, training, run, schedule)
    _fit("recogniser", head, takes, model.spec, schedule, run)
    answers += answers_on(head, model.spec, validation or [], training)
    if spec.task == "isolated":
        threshold = parent.spec.threshold if parent else _threshold(answers)
        model.spec = model.spec.model_copy(update={"threshold": threshold})
    return answers


def _takes(clips: Sequence[Prepared], spec: Spec, rehearsed: Sequence[Example] = ()) -> list[list[Example]]:
    """All the examples, once for each phase."""
    phases = range(phase_count(spec))
    return [[*rehearsed, *(_example(in_phase(clip, spec, phase), spec) for clip in clips)] for phase in phases]


def _example(clip: Prepared, spec: Spec) -> Example:
    assert clip.keypoints is not None
    placed, glosses = signing.on_the_body(clip.keypoints), clip.sample.glosses(spec.task)
    return Example(glosses, {KEYPOINTS: placed if len(glosses) > 1 else signing.without_gaps(placed, spec.view.fps)})


def _with_lengths(spec: Spec, examples: Sequence[Example]) -> Spec:
    if spec.has_blank:
        sentences = [" ".join(example.glosses) for example in examples if len(example.glosses) > 1]
        if 0 < len(sentences) < len(examples) / 2:
            log.warning(
                "Reading labels such as %r as sentences. If one is a single sign, join its words by -", sentences[0]
            )
        longest = max(spec.longest_seconds, SENTENCE_SECONDS)
        cost = None if sentences else SIGN_COST * spec.view.fps
        return spec.model_copy(update={"longest_seconds": longest, "sign_cost": cost})
    cores = [signing.core(example.tensors[KEYPOINTS], spec.view.fps) for example in examples]
    seconds = [(core.stop - core.start) / spec.view.fps for core in cores]
    lengths = {"typical_seconds": statistics.median(seconds), "longest_seconds": float(np.quantile(seconds, 0.99))}
    return spec.model_copy(update=lengths)


def _trials(model: Model, clips: Sequence[Prepared], run: Run, schedule: Schedule) -> list[Answer]:
    """Each is one member trained for half as long, so the model itself does a little better."""
    settings = cast(SignNetwork, model.settings).model_copy(update={"members": 1})
    shorter, spec = schedule.lasting(max(schedule.epochs // 2, 1)), model.spec
    answers: list[Answer] = []
    for number, (rest, held) in enumerate(_folds(clips, spec.task), 1):
        if len(answers) < ENOUGH_ANSWERS:
            torch.manual_seed(run.recipe.seed + number)
            head = SignHead(settings, spec.classes)
            _fit(f"trial {number}", head, _takes(rest, spec), spec, shorter, run)
            answers += answers_on(head, spec, held, rest)
    return answers


def _folds(clips: Sequence[Prepared], task: str) -> list[tuple[list[Prepared], list[Prepared]]]:
    """The clips to learn from and to hold out: of whole signers if that leaves any with glosses that were learnt."""
    by_signer = defaultdict(list)
    for clip in clips:
        by_signer[clip.sample.signer].append(clip)
    by_label = sorted(clips, key=lambda clip: (clip.sample.label, clip.key))
    choices = [[by_label[first::FOLDS] for first in range(FOLDS)]]
    if None not in by_signer:
        choices.insert(0, [[] for _ in range(FOLDS)])
        for own in sorted(by_signer.values(), key=len, reverse=True):
            min(choices[0], key=len).extend(own)
    for groups in choices:
        folds = []
        for group in sorted(groups, key=lambda group: abs(len(group) - len(clips) / FOLDS)):
            rest = list(itertools.chain(*(other for other in groups if other is not group)))
            learnt = {gloss for clip in rest for gloss in clip.sample.glosses(task)}
            if held := [clip for clip in group if learnt.issuperset(clip.sample.glosses(task))]:
                folds.append((rest, held))
        if folds:
            return folds
    return []


def _fit(phase: str, head: SignHead, takes: Takes, spec: Spec, schedule: Schedule, run: Run) -> None:
    if spec.has_blank:
        fit(phase, SentenceLoss(head, spec), Sentences(takes, spec), schedule, run)
        head.cpu()
    else:
        words = Words(takes, spec)
        fit(phase, WordLoss(head, spec), words, schedule, run)
        head.cpu().set_templates(words.by_class())


def answers_on(head: torch.nn.Module, spec: Spec, held: Sequence[Prepared], learnt: Sequence[Prepared]) -> list[Answer]:
    """Clips that were tracked `in_every_phase`, as `infer --threshold 0` reads them."""
    chain = Chain(spec.model_copy(update={"threshold": USUAL_THRESHOLD}), TorchEngine({spec.head.name: head}))
    reader = reader_for(chain, Pace.steady(spec), replace(Decoding(), threshold=0))
    signers, answers = {clip.sample.signer for clip in learnt}, []
    for clip in (in_phase(each, spec) for each in held):
        assert clip.keypoints is not None
        glosses, _ = reader.read(Features({KEYPOINTS: clip.keypoints}, np.zeros(len(clip))))
        confidence = min((gloss.confidence for gloss in glosses), default=0)
        answers.append(Answer.of(clip.sample, spec.task, [gloss.text for gloss in glosses], signers, confidence))
    return answers


def _threshold(answers: Sequence[Answer]) -> float:
    right = [each.confidence * (1 if each.is_new_signer else SAME_SIGNER) for each in answers if each.is_right]
    if len(right) < 5:
        return USUAL_THRESHOLD
    measured = min(float(np.quantile(right, REFUSED)), HIGHEST_THRESHOLD)
    return round((measured + PRIOR_THRESHOLD) / 2, 3)
