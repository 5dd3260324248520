"""The phases of a run: the pose network, the autoencoder, and the recogniser itself."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

from torch import Tensor, nn

from slrdeploy.runtime.framing.crop import centre_crop
from slrdeploy.runtime.model.spec import PIXELS, View
from slrdeploy.runtime.pipeline import scoring
from slrdeploy.training.checkpoint import Model
from slrdeploy.training.data.prepare import Prepared
from slrdeploy.training.data.sample import Layout
from slrdeploy.training.examples import Example, a_few_of_each, to_keep
from slrdeploy.training.fit import pose as pose_fitting
from slrdeploy.training.fit.loop import Batch, Examples, Run, fit
from slrdeploy.training.fit.recognition import NO_AUGMENTATION, ClipExamples, RecognitionTask, example_of, readings
from slrdeploy.training.fit.rehearsal import Rehearsal
from slrdeploy.training.fit.store import FeatureStore, PixelStore, estimate_keypoints
from slrdeploy.training.importers.untrusted import load_tensors
from slrdeploy.training.models.cbam_bilstm import ResidualAutoencoder
from slrdeploy.training.models.pose import HrnetPose
from slrdeploy.training.models.resnet import FrameEncoder
from slrdeploy.training.recipe import Schedule
from slrdeploy.training.torch_engine import channels_last
from slrdeploy.training.verdict import Answer


class Phases:
    def __init__(
        self, model: Model, training: Sequence[Prepared], validation: Sequence[Prepared], run: Run, epochs: int | None
    ) -> None:
        """`epochs` replaces the recogniser's count, and caps the other phases'."""
        self._model, self._training, self._validation = model, training, validation
        self._run, self._epochs = run, epochs
        self._pixels = PixelStore([*training, *validation], model.spec.view, run, run.recipe.cache_gigabytes * 1e9)
        channels_last(model.stages).to(run.worker.device)

    def fit_pose(self, source: Path | nn.Module, source_view: View) -> None:
        """To the keypoints in a file, or to those of a network that sees clips through `source_view`."""
        clips = [clip for clip in self._training if clip.key in self._pixels.kept]
        with self._run.worker.leader_first():
            self._pixels.fill(clips)
            if isinstance(source, Path):
                targets = pose_fitting.targets_from_file(source, clips)
            else:
                found = estimate_keypoints(source, clips, PixelStore([], source_view, self._run, 0), self._run)
                targets = pose_fitting.targets_from_estimates(found, source_view)
        pose, schedule = cast(HrnetPose, self._model.stages["pose"]), self._capped(self._run.recipe.pose_schedule)
        pose_fitting.fit_pose(pose, clips, self._pixels, targets, schedule, self._run)

    def fit_autoencoder(self) -> None:
        task = _Reconstruction(cast(FrameEncoder, self._model.stages["frames"]), self._model.spec.view)
        examples = pose_fitting.FrameExamples(self._training, self._pixels)
        fit("autoencoder", task, examples, self._capped(self._run.recipe.autoencoder_schedule), self._run)

    def fit_recognizer(
        self,
        output: Path,
        layout: Layout,
        *,
        frozen: bool,
        teacher: FeatureStore | None = None,
        rehearsed: Sequence[Example] = (),
    ) -> list[Answer]:
        """Returns what the saved model reads in the validation clips.

        With examples to be `rehearsed`, only the head learns, since they are what the other stages make today.
        """
        model, run, recipe = self._model, self._run, self._run.recipe
        schedule = recipe.frozen_schedule if frozen or rehearsed else recipe.schedule
        schedule = schedule.lasting(self._epochs) if self._epochs else schedule
        task = RecognitionTask(
            model,
            recipe.checkpoint_frames,
            frozen=frozen,
            one_clip_a_step=min(schedule.batch, len(self._training) + len(rehearsed)) == 1,
            auxiliary=schedule.auxiliary,
            feature_noise=recipe.augment.feature_noise,
            consistency=schedule.consistency,
        )
        clips = self._clip_examples(task, teacher, frozen=frozen)
        held_out = replace(clips, clips=self._validation, changes=NO_AUGMENTATION, teacher=None)
        signers = {clip.sample.signer for clip in self._training}

        def held_out_error() -> float:
            return error_rate(task, held_out, run, layout)

        shown: Examples = replace(clips, twins=schedule.consistency > 0)
        if rehearsed:
            known = [*rehearsed, *(example_of(task, clips, clip, run) for clip in self._training)]
            shown = Rehearsal(known, model.spec, recipe.augment.time_scale)
            for stage in model.spec.frame_stages:
                model.stages[stage.name].requires_grad_(False)
        # Clips that lack the old glosses would choose the epoch at which those are most forgotten.
        validate = held_out_error if self._validation and not rehearsed else None
        fit("recogniser", task, shown, schedule, run, validate, lambda: model.save(output))
        if validate:
            with run.worker.leader_first():
                model.stages.load_state_dict(load_tensors(output)["weights"])
        best = answers(task, held_out, run, layout, signers)
        if run.worker.leads:
            model.examples = to_keep(known) if rehearsed else self._examples_to_keep(task, clips)
            model.save(output)
        return best

    def _clip_examples(self, task: RecognitionTask, teacher: FeatureStore | None, *, frozen: bool) -> ClipExamples:
        model, run, clips = self._model, self._run, [*self._training, *self._validation]
        examples = ClipExamples(self._training, model.spec, run.recipe.augment, teacher=teacher)
        with run.worker.leader_first():
            if frozen:  # The features take the pixels' place within the budget.
                self._pixels.release()
            elif model.spec.reads_crops:
                self._pixels.fill(clips)
            if "pose" in model.stages:
                examples.keypoints = estimate_keypoints(model.stages["pose"], clips, self._pixels, run)
            else:
                examples.keypoints = {clip.key: clip.keypoints for clip in clips if clip.keypoints is not None}
            if "frames" in model.stages and frozen:
                examples.features = FeatureStore(run.folder / "features", run.recipe.augment.frozen_views)
                examples.features.fill(task.frames.eval().trunk, clips, self._pixels, run)
            elif "frames" in model.stages:
                examples.pixels = self._pixels
        return examples

    def _examples_to_keep(self, task: RecognitionTask, clips: ClipExamples) -> list[Example]:
        first = self._training[0]
        width = example_of(task, clips, first, self._run).values // len(first)
        chosen = a_few_of_each(
            self._training, lambda clip: clip.sample.glosses(task.spec.task), lambda clip: len(clip) * width
        )
        return [example_of(task, clips, clip, self._run) for clip in chosen]

    def _capped(self, schedule: Schedule) -> Schedule:
        return schedule.lasting(min(schedule.epochs, self._epochs or schedule.epochs))


def answers(
    task: RecognitionTask, clips: ClipExamples, run: Run, layout: Layout, signers: Collection[str | None] = ()
) -> list[Answer]:
    found = readings(task, clips, run)
    return [Answer.of(sample, task.spec.task, read, signers, layout=layout) for sample, read in found]


def error_rate(task: RecognitionTask, clips: ClipExamples, run: Run, layout: Layout) -> float:
    return scoring.Tally.of(pair for answer in answers(task, clips, run, layout) for pair in answer.pairs).rate


class _Reconstruction(nn.Module):
    def __init__(self, encoder: FrameEncoder, view: View) -> None:
        super().__init__()
        self.autoencoder, self._view = ResidualAutoencoder(encoder, view.crop), view

    def forward(self, batch: Batch) -> Tensor:
        error: Tensor = self.autoencoder(centre_crop(batch[PIXELS], self._view))  # type: ignore[arg-type]
        return error
