"""Training that runs the RGB network on key frames only."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support import small_model

from slrdeploy.training.fit import augment
from slrdeploy.training.fit.recognition import IS_KEY, NO_AUGMENTATION, ClipExamples, RecognitionTask, disagreement


class Clip(list):
    sample = SimpleNamespace(glosses=lambda task: ("A",))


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


def test_twins_show_the_same_moments_through_different_key_frames():
    spec, rng = small_model(streams=["rgb"]).spec, np.random.default_rng(0)
    clips = [Clip(np.full((72, 72, 3), 50 * number + at, np.uint8) for at in range(40)) for number in range(4)]
    changes = NO_AUGMENTATION.model_copy(update={"frame_stride": 6, "time_scale": 0.2, "join": 3})
    batch = ClipExamples(clips, spec, changes, np.stack, twins=True).batch([0, 1, 2, 3], rng)
    shown = torch.full(batch[IS_KEY].shape, -1).masked_scatter(batch[IS_KEY], batch["pixels"][:, 0, 0, 0].long())
    rows = shown.split(batch["lengths"].tolist())
    first, second = torch.cat(rows[0::2]), torch.cat(rows[1::2])
    in_both = (first >= 0) & (second >= 0)
    assert batch["lengths"][0::2].tolist() == batch["lengths"][1::2].tolist()
    assert len(rows) == 8 < in_both.sum()
    assert first[in_both].tolist() == second[in_both].tolist()
    assert first.tolist() != second.tolist()


def test_disagreement_is_each_rows_divergence_from_its_twin_without_the_padding():
    torch.manual_seed(0)
    log_probs, steps, glosses = torch.randn(4, 5, 3).log_softmax(2), [5, 5, 2, 2], [3, 3, 1, 1]
    wanted = 0
    for row, twin in enumerate([1, 0, 3, 2]):
        own, other = (torch.distributions.Categorical(logits=log_probs[at, : steps[row]]) for at in (row, twin))
        wanted += torch.distributions.kl_divergence(other, own).sum().item() / glosses[row] / 4
    assert disagreement(log_probs, torch.tensor(steps), torch.tensor(glosses)).item() == pytest.approx(wanted, rel=1e-5)
