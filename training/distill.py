"""`slrdeploy distill`: a light model that imitates a heavy one on the same video."""

import logging
import random
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from slrdeploy.runtime.errors import UserError
from slrdeploy.runtime.framing.clip import Clip
from slrdeploy.runtime.pipeline import scoring
from slrdeploy.runtime.pipeline.chain import Chain
from slrdeploy.runtime.pipeline.features import Features
from slrdeploy.runtime.pipeline.readers.reader import Decoding
from slrdeploy.runtime.pipeline.transcriber import reader_for
from slrdeploy.runtime.progress import track
from slrdeploy.runtime.recognizer import Recognizer
from slrdeploy.runtime.video.sampling import Pace
from slrdeploy.training.checkpoint import Model, load_model
from slrdeploy.training.data.layouts import load_dataset
from slrdeploy.training.data.prepare import Prepared, prepare
from slrdeploy.training.data.remembered import remember_data
from slrdeploy.training.data.review import without_repeats
from slrdeploy.training.data.sample import Sample
from slrdeploy.training.fit.devices import Worker, choose_device
from slrdeploy.training.fit.loop import Run
from slrdeploy.training.fit.phases import Phases
from slrdeploy.training.fit.run_folder import check_output, open_run, weights_key
from slrdeploy.training.fit.store import FeatureStore, PixelStore, estimate_keypoints
from slrdeploy.training.models.base import FRAMES
from slrdeploy.training.models.pose import HrnetSettings
from slrdeploy.training.recipe import Recipe, compose, read_preset
from slrdeploy.training.torch_engine import TorchEngine, channels_last
from slrdeploy.training.train import inherit, spec_for

log = logging.getLogger(__name__)

CROPS = {"continuous": 160, "isolated": 128}
LIGHT_POSE = HrnetSettings(network="hrnet_w18_small", heatmaps=27)
HELD_OUT_SHARE = 0.1


@dataclass(frozen=True)
class Outcome:
    drift: float
    glosses: int
    clips: int
    speedup: float
    """File to glosses, both in eager PyTorch."""


def distill(
    checkpoint: Path, data: Path, output: Path, epochs: int | None = None, device: str = "auto", *, resume: bool = False
) -> Outcome:
    """The student learns the teacher's frame features and its glosses, so the data needs no labels."""
    teacher, worker = load_model(checkpoint), Worker(choose_device(device))
    if teacher.spec.provenance == "untrained":
        raise UserError(f"{checkpoint} is untrained, so there is nothing to imitate")
    if teacher.spec.is_tracked:
        raise UserError("a model on MediaPipe's networks has no lighter student: export it as it is")
    check_output(output, resume=resume)
    dataset = without_repeats(load_dataset(data, teacher.spec.task, need_labels=False))
    samples = [sample for sample in dataset.samples if sample.split in (None, "train")]
    log.info("%s", "\n  ".join([f"{data}: using {len(samples)} of {len(dataset.samples)} clips", *dataset.notes]))
    if len(samples) < 2:
        raise UserError(f"{data} needs at least two clips: some are held out, to measure the drift on")
    random.Random(0).shuffle(samples)
    clips = prepare([replace(sample, label="") for sample in samples], teacher.spec, need_labels=False)
    count = min(max(round(HELD_OUT_SHARE * len(clips)), 1), 100)
    held_out, clips = clips[:count], clips[count:]
    recipe = _student_recipe(teacher)
    # Training the whole backbone takes hours on a CPU; there, ImageNet's features are mapped onto the teacher's.
    frozen = worker.device.type == "cpu"
    torch.manual_seed(recipe.seed)
    spec = spec_for(recipe, clips, teacher.spec.vocabulary)
    kept = teacher.spec.model_dump(include={"provenance", "typical_seconds", "longest_seconds"})
    student = Model.build(recipe.network, spec.model_copy(update=kept), recipe.model_dump(mode="json"))
    needs_pose = "pose" in student.stages and not _is_light(teacher)
    inherit(
        student, teacher, [name for name in student.stages if name != "frames" and (name != "pose" or not needs_pose)]
    )
    if "frames" in student.stages:
        student.stages["frames"].load_imagenet()  # type: ignore[operator]
    taught_by = weights_key(teacher.stages.state_dict()), teacher.spec.vocabulary
    with open_run(output, recipe, worker, (recipe, [clip.key for clip in clips], epochs, frozen, taught_by)) as run:
        labelled, features = _ask_teacher(teacher, clips, run)
        phases = Phases(student, labelled, [], run, epochs)
        if needs_pose:
            phases.fit_pose(teacher.stages["pose"], teacher.spec.view)
        phases.fit_recognizer(output, "own", frozen=frozen, teacher=features)
    unseen = [clip.sample for clip in held_out]
    remember_data(output, data, unseen)
    return _compare(teacher, load_model(output), unseen, worker)


def _is_light(model: Model) -> bool:
    return model.settings.model_dump()["pose"]["network"] in ("hrnet-tiny", LIGHT_POSE.network)


def _student_recipe(teacher: Model) -> Recipe:
    view, network = teacher.spec.view, teacher.settings.model_dump()
    crop = min(CROPS[teacher.spec.task], view.crop)
    if network["backbone"] == "resnet-tiny":
        raise UserError("this model is already lighter than any student that distill makes")
    if "frames" in teacher.stages:
        backbone = "resnet10" if network["backbone"] == "resnet10" else "resnet18"
        network |= {"backbone": backbone, "feature_width": teacher.stages["frames"].width}
    if "pose" in teacher.stages:
        network["pose"] = (
            network["pose"] | {"size": teacher.stages["pose"].size} if _is_light(teacher) else LIGHT_POSE.model_dump()
        )
    smaller = view.model_dump() | {"crop": crop, "resize": crop + 2 * round(view.margin * crop / view.crop)}
    # The teacher's features are those of the unmirrored picture, in every frame.
    changes = {
        "augment": {
            "mirror": False,
            "frame_stride": 1,
            "join": (teacher.recipe or {}).get("augment", {}).get("join", 1),
        },
        "frozen_schedule": {"epochs": 40, "batch": 8, "consistency": 0},
        "schedule": {"epochs": 30},
    }
    return compose(read_preset("stamf-lite") | {"network": network, "view": smaller}, changes, "own", "distill")


def _ask_teacher(teacher: Model, clips: Sequence[Prepared], run: Run) -> tuple[list[Prepared], FeatureStore | None]:
    """The clips with the teacher's glosses as their labels, and its frame features."""
    spec, device = teacher.spec, run.worker.device
    channels_last(teacher.stages).to(device)
    pixels, features = PixelStore([], spec.view, run, 0), None
    if "frames" in teacher.stages:
        features = FeatureStore(run.folder / "teacher", 1)
        features.fill(teacher.stages["frames"], clips, pixels, run)
    keypoints = estimate_keypoints(teacher.stages["pose"], clips, pixels, run) if "pose" in teacher.stages else {}
    chain = Chain(spec, TorchEngine(teacher.stages, str(device)))
    reader, labelled = reader_for(chain, Pace(1), Decoding()), []
    for clip in track(clips, "Labelling", len(clips)):
        given = {FRAMES.output: features(clip, 0).astype(np.float32)} if features else {}
        if spec.keypoints:
            given[spec.keypoints] = keypoints[clip.key]
        as_if_moving = np.ones(len(clip))
        glosses, _ = reader.read(Features(chain.per_frame(given, spec.head.inputs), as_if_moving))
        label = " ".join(gloss.text for gloss in glosses)
        labelled.append(replace(clip, sample=replace(clip.sample, label=label)))
    return labelled, features


def _compare(teacher: Model, student: Model, samples: Sequence[Sample], worker: Worker) -> Outcome:
    readings, seconds = [], []
    for model in (teacher, student):
        view, engine = model.spec.view, TorchEngine(channels_last(model.stages), str(worker.device))
        recognizer, started = Recognizer(Chain(model.spec, engine)), time.perf_counter()
        readings.append(
            [recognizer.recognize_clip(Clip.whole(sample.source(view.fps), view)).words for sample in samples]
        )
        seconds.append(time.perf_counter() - started)
    return Outcome(scoring.drift(*readings), sum(map(len, readings[0])), len(samples), seconds[0] / seconds[1])
