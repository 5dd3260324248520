"""`slrdeploy train`: from a recipe and a data set to a checkpoint."""

import logging
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import torch
from pydantic import ValidationError

from slrdeploy.runtime.errors import UserError, describe
from slrdeploy.runtime.model.spec import Spec
from slrdeploy.training.checkpoint import Model, load_model
from slrdeploy.training.data.holdout import hold_out
from slrdeploy.training.data.layouts import load_dataset
from slrdeploy.training.data.prepare import Prepared, prepare
from slrdeploy.training.data.remembered import remember_data
from slrdeploy.training.data.review import reviewed, validation_set
from slrdeploy.training.data.sample import Dataset, Sample
from slrdeploy.training.examples import Example
from slrdeploy.training.fit.devices import joined
from slrdeploy.training.fit.phases import Phases
from slrdeploy.training.fit.pose_source import with_pose_source
from slrdeploy.training.fit.run_folder import check_output, open_run, weights_key
from slrdeploy.training.importers.pose_files import PoseWeights
from slrdeploy.training.models.resnet import FrameEncoder
from slrdeploy.training.models.sign_network import SignNetwork
from slrdeploy.training.models.tracker import TrackerSettings
from slrdeploy.training.recipe import Recipe, compose, merge, read_preset
from slrdeploy.training.signs.run import fit_signs
from slrdeploy.training.signs.takes import in_every_phase
from slrdeploy.training.toml_files import read_toml
from slrdeploy.training.verdict import verdict

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainOptions:
    output: Path = Path("ckpt.pt")
    validation: str | None = None
    """A data set, "none", or by default the data's dev split or a share held out."""
    epochs: int | None = None
    freeze_backbone: bool = False
    streams: Sequence[str] | None = None
    pose: Path | None = None
    tier: str | Sequence[str] | None = None
    device: str = "auto"
    resume: bool = False


def train(start: str, data: Path, options: TrainOptions) -> None:
    """`start` is a preset's name, a TOML file or a checkpoint."""
    if options.epochs is not None and options.epochs < 1:
        raise UserError(f"epochs must be at least 1, not {options.epochs}")
    base, changes, parent = read_start(start)
    if options.streams is not None:
        changes = merge(changes, {"network": {"streams": [stream.strip().lower() for stream in options.streams]}})
    task = compose(base, changes, "own", start).network.task
    dataset = load_dataset(data, task, options.tier)
    recipe = compose(base, changes, dataset.layout, start)
    if parent and (recipe.network, recipe.view.crop) != (parent.settings, parent.spec.view.crop):
        raise UserError(f"{start}: fine-tuning cannot change the network's settings or its crop")
    on_keypoints = isinstance(recipe.network, SignNetwork)
    if on_keypoints and options.freeze_backbone:
        raise UserError("this model has no backbone: leave out --freeze-backbone")
    with joined(options.device) as worker:
        with worker.leader_first():
            if worker.leads:
                check_output(options.output, resume=options.resume)
            dataset = reviewed(dataset, task, parent.spec.vocabulary if parent else ())
            training, validation = _split(dataset, task, options, spares_clips=not on_keypoints)
            recipe, pose, teacher = with_pose_source(recipe, dataset, options.pose, parent)
            tolerated = 0 if dataset.layout == "own" else max(len(training) // 100, 1)
            tracker = recipe.network.tracker or TrackerSettings()
            seen_as = describe_model(recipe, ["?"])
            seen_as = in_every_phase(seen_as) if on_keypoints else seen_as
            clips = prepare([*training, *validation], seen_as, hands=tracker.hands, tolerated=tolerated)
            held = set(validation)
            learnt, held_out = (
                [clip for clip in clips if (clip.sample in held) == is_held] for is_held in (False, True)
            )
            model = _new_model(recipe, learnt, parent, pose, options.freeze_backbone)
            rehearsed = _to_rehearse(recipe, learnt, parent)
        identity = (recipe, [(clip.key, clip.sample.label) for clip in clips], options.epochs, options.freeze_backbone)
        sources = weights_key(*(each.weights if each else None for each in (pose, teacher)))
        sources += weights_key(parent.stages.state_dict() if parent else None)
        with open_run(options.output, recipe, worker, (identity, sources)) as run:
            if on_keypoints:
                tries_folds = not held_out and options.validation != "none"
                answers = fit_signs(model, learnt, None if tries_folds else held_out, run, options.epochs, parent)
                if worker.leads:
                    model.save(options.output)
            else:
                phases = Phases(model, learnt, held_out, run, options.epochs)
                if "pose" in model.stages and pose is None and parent is None:
                    phases.fit_pose(
                        teacher.build(recipe.view) if teacher else dataset.root / "keypoints.npz", recipe.view
                    )
                if recipe.start == "autoencoder" and not options.freeze_backbone and parent is None:
                    phases.fit_autoencoder()
                answers = phases.fit_recognizer(
                    options.output, dataset.layout, frozen=options.freeze_backbone, rehearsed=rehearsed
                )
    if worker.leads:
        remember_data(options.output, data, validation)
        log.info("%s", verdict(answers, [clip.sample for clip in learnt], task, model.spec.architecture))
        log.info("Wrote %s", options.output)


def read_start(start: str) -> tuple[dict[str, Any], dict[str, Any], Model | None]:
    """The base recipe, the user's changes to it, and the model to fine-tune, if any."""
    path, changes = Path(start), {}
    if path.suffix.lower() == ".toml":
        changes = read_toml(path)
        preset, checkpoint = changes.pop("preset", None), changes.pop("checkpoint", None)
        if (preset is None) == (checkpoint is None):
            raise UserError(f'{path} must start with either preset = "NAME" or checkpoint = "FILE"')
        if preset is not None:
            return read_preset(preset), changes, None
        path = path.parent / str(checkpoint)
    elif not path.suffix and not path.is_file():
        return read_preset(start), changes, None
    parent = load_model(path)
    if parent.spec.provenance == "untrained":
        raise UserError(f"{path} is untrained, so there is nothing to fine-tune: train from a preset")
    own = {"network": parent.settings.model_dump(), "view": parent.spec.view.model_dump()}
    return (parent.recipe or read_preset("stamf")) | own, changes, parent


def describe_model(recipe: Recipe, vocabulary: Sequence[str], **facts: Any) -> Spec:
    try:
        return recipe.network.spec(recipe.view, vocabulary, **facts)
    except ValidationError as error:
        raise UserError(describe(error)) from None


def spec_for(recipe: Recipe, clips: Sequence[Prepared], known: Sequence[str]) -> Spec:
    """Glosses that a model already knows keep their classes; new ones follow."""
    glosses = {gloss for clip in clips for gloss in clip.sample.glosses(recipe.network.task)}
    seconds = [max(clip.duration, 0.01) for clip in clips]
    lengths = {"typical_seconds": statistics.median(seconds), "longest_seconds": max(seconds)}
    return describe_model(recipe, [*known, *sorted(glosses - set(known))], **lengths)


def _split(
    dataset: Dataset, task: str, options: TrainOptions, *, spares_clips: bool
) -> tuple[list[Sample], list[Sample]]:
    training = [sample for sample in dataset.samples if sample.split in (None, "train")]
    validation = [sample for sample in dataset.samples if sample.split == "dev"]
    if not training:
        raise UserError(f"{dataset.root} has no training samples")
    if options.validation == "none":
        validation = []
    elif options.validation:
        validation = validation_set(load_dataset(Path(options.validation), task, options.tier), task, training)
    elif spares_clips and not validation:
        training, validation = hold_out(training, task)
        if not validation:
            log.warning("Too few clips can be spared for validation: training on all, and keeping the last epoch")
    log.info("Training on %d clips%s", len(training), f" and validating on {len(validation)}" if validation else "")
    return training, validation


def _new_model(
    recipe: Recipe, clips: Sequence[Prepared], parent: Model | None, pose: PoseWeights | None, frozen: bool
) -> Model:
    torch.manual_seed(recipe.seed)
    spec = spec_for(recipe, clips, parent.spec.vocabulary if parent else ())
    seen = sorted({*(parent.spec.seen if parent else ()), *(clip.mark for clip in clips)})
    model = Model.build(recipe.network, spec.model_copy(update={"seen": tuple(seen)}), recipe.model_dump(mode="json"))
    if parent:
        inherit(model, parent, [name for name in model.stages if name != "pose" or pose is None])
        if parent.spec.provenance == "trained":  # It has seen longer clips than a few new ones may be.
            longest = max(model.spec.longest_seconds, parent.spec.longest_seconds)
            model.spec = model.spec.model_copy(update={"longest_seconds": longest})
    elif "frames" in model.stages and (recipe.start == "imagenet" or frozen):
        cast(FrameEncoder, model.stages["frames"]).load_imagenet()
    if pose:
        model.stages["pose"] = pose.build(recipe.view)
    return model


def _to_rehearse(recipe: Recipe, clips: Sequence[Prepared], parent: Model | None) -> Sequence[Example]:
    """The parent's examples, if the new clips alone would let it forget some glosses."""
    if parent is None or not recipe.rehearse or parent.spec.provenance != "trained":
        return ()
    shown = {gloss for clip in clips for gloss in clip.sample.glosses(parent.spec.task)}
    lacking = set(parent.spec.vocabulary) - shown
    if unkept := lacking - {gloss for example in parent.examples for gloss in example.glosses}:
        log.warning(
            "Neither the data nor the checkpoint has examples of %d of its glosses, such as %s. "
            "To keep them, add clips of them to the data",
            len(unkept),
            min(unkept),
        )
    if lacking - unkept:
        log.info("Rehearsing %d glosses that the data lacks, from the checkpoint's examples", len(lacking - unkept))
        return parent.examples
    return ()


@torch.no_grad()
def inherit(model: Model, parent: Model, stages: Sequence[str]) -> None:
    """Copy those stages' weights. The classifier's rows for new glosses stay as they were initialised."""
    for name in stages:
        own = model.stages[name].state_dict()
        for key, value in parent.stages[name].state_dict().items():
            is_by_class = key.startswith(("classifier.", "templates.means", "geometry_templates.means"))
            (own[key][: len(value)] if is_by_class else own[key]).copy_(value)
