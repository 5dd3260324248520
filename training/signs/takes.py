"""A video has more frames than a recommended model reads. Each way to choose among them is one more take of a clip."""

from dataclasses import replace

from slrdeploy.runtime.model.spec import Spec
from slrdeploy.training.data.prepare import Prepared

VIDEO_FPS = 30


def phase_count(spec: Spec) -> int:
    return max(int(VIDEO_FPS // spec.view.fps), 1)


def in_every_phase(spec: Spec) -> Spec:
    """The spec by which training's clips are tracked."""
    return spec.model_copy(update={"view": spec.view.model_copy(update={"fps": spec.view.fps * phase_count(spec)})})


def in_phase(clip: Prepared, spec: Spec, phase: int = 0) -> Prepared:
    """A clip that was tracked `in_every_phase`, at the model's own rate."""
    assert clip.keypoints is not None
    rows = slice(min(phase, len(clip) - 1), None, phase_count(spec))
    return replace(
        clip, source_indices=clip.source_indices[rows], boxes=clip.boxes[rows], keypoints=clip.keypoints[rows]
    )
