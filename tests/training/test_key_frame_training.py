"""Training that runs the RGB network on key frames only."""

from types import SimpleNamespace

import numpy as np
import torch
from support import small_model

from slrdeploy.training.fit import augment
from slrdeploy.training.fit.recognition import IS_KEY, NO_AUGMENTATION, ClipExamples, RecognitionTask


def test_features_between_key_frames_are_numpys_interpolation_within_each_clip():
    rng = np.random.default_rng(0)
    for _ in range(100):
        counts = rng.integers(1, 20, 3)
        keys = [augment.key_frames(count, 6, rng) for count in counts]
        known = [rng.random(len(each)) for each in keys]
        is_key = np.concatenate([np.isin(range(count), each) for count, each in zip(counts, keys, strict=True)])
        wanted = [np.interp(range(count), *each) for count, *each in zip(counts, keys, known, strict=True)]
        found = augment.between_key_frames(torch.tensor(np.concatenate(known))[:, None], torch.tensor(is_key))
        np.testing.assert_allclose(found[:, 0], np.concatenate(wanted), atol=1e-6)


def test_a_batch_holds_only_key_frames_and_their_features_are_the_networks_own():
    class Clip(list):
        sample = SimpleNamespace(glosses=lambda task: ("A",))

    model, rng = small_model(streams=["rgb"]), np.random.default_rng(0)
    clips = [Clip(rng.integers(0, 256, (count, 72, 72, 3), np.uint8)) for count in (21, 30, 9)]
    task = RecognitionTask(model, 1000, frozen=False, one_clip_a_step=False).eval()
    every, thinned = (
        ClipExamples(clips, model.spec, NO_AUGMENTATION.model_copy(update={"frame_stride": stride}), np.stack).batch(
            [0, 1, 2], rng
        )
        for stride in (1, 6)
    )
    is_key = thinned[IS_KEY]
    assert len(thinned["pixels"]) == is_key.sum() < len(every["pixels"]) == len(is_key) == 60
    wanted, found = (task.head_inputs(batch)["frame_features"] for batch in (every, thinned))
    torch.testing.assert_close(found[is_key], wanted[is_key], atol=1e-4, rtol=1e-4)
