"""Training that runs the RGB network on key frames only."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support import small_model
from torch.distributions import Categorical, kl_divergence

from slrdeploy.training.fit import augment
from slrdeploy.training.fit.recognition import IS_KEY, NO_AUGMENTATION, TWIN, ClipExamples, RecognitionTask, divergence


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
    own, twins = torch.cat(rows), torch.cat([rows[at] for at in batch[TWIN]])
    in_both = (own >= 0) & (twins >= 0)
    assert batch["lengths"].tolist() == batch["lengths"][batch[TWIN]].tolist()
    assert len(rows) == 8 < in_both.sum()
    assert own[in_both].tolist() == twins[in_both].tolist()
    assert own.tolist() != twins.tolist()


def test_the_divergence_is_pytorchs_for_each_gloss_and_without_the_padding():
    torch.manual_seed(0)
    (own, other), steps, glosses = torch.randn(2, 3, 5, 4).log_softmax(3), [5, 2, 1], [3, 1, 1]
    wanted = [
        kl_divergence(Categorical(logits=other[row, :count]), Categorical(logits=own[row, :count])).sum() / glosses[row]
        for row, count in enumerate(steps)
    ]
    found = divergence(own, other, torch.tensor(steps), torch.tensor(glosses))
    torch.testing.assert_close(found, torch.stack(wanted).mean())


@pytest.mark.parametrize("architecture", ["stamf", "cbam-bilstm"])
def test_twins_add_to_the_loss_only_where_they_differ(architecture):
    model = small_model(architecture, **({"streams": ["rgb"]} if architecture == "stamf" else {}))
    rng = np.random.default_rng(0)
    clips = [Clip(rng.integers(0, 256, (30, 72, 72, 3), np.uint8)) for _ in range(2)]
    tasks = [RecognitionTask(model, 1000, frozen=False, one_clip_a_step=False, consistency=w).eval() for w in (0, 1000)]
    added = []
    for stride in (1, 6):
        changes = NO_AUGMENTATION.model_copy(update={"frame_stride": stride})
        batch = ClipExamples(clips, model.spec, changes, np.stack, twins=True).batch([0, 1], rng)
        with torch.no_grad():
            added.append((tasks[1](batch) - tasks[0](batch)).item())
    assert abs(added[0]) < added[1] / 10
