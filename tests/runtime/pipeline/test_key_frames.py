import threading

import numpy as np
import pytest
from support import crops_of

from slrdeploy.runtime.engines.protocol import Engine
from slrdeploy.runtime.model.spec import CONFIDENT
from slrdeploy.runtime.pipeline.chain import Chain
from slrdeploy.runtime.pipeline.features import FeatureExtractor, Features, chunked
from slrdeploy.runtime.pipeline.key_frames import choose, interpolate_keypoints
from slrdeploy.training.drawn.clips import DEMO_SENTENCE, draw


def test_interpolation_is_linear_but_ignores_a_point_that_was_not_found():
    known = np.float32([[[0, 0, 1], [9, 9, 0]], [[4, 8, 0.6], [1, 1, 1]]])
    between = interpolate_keypoints(known, [0, 4], np.zeros(5))
    np.testing.assert_allclose(between[[0, 4]], known, atol=1e-5)
    np.testing.assert_allclose(between[1], [[1, 2, 0.9], [1, 1, 0.25]], atol=0.1)


def test_points_wait_until_the_picture_moves():
    known = np.float32([[[0, 0, 1]], [[100, 0, 1]]])
    between = interpolate_keypoints(known, [0, 4], np.array([0, 0, 0, 0.1, 0.1]))
    np.testing.assert_allclose(between[:, 0, 0], [0, 0, 0, 50, 100], atol=1)


def test_key_frames_are_even_in_stillness_and_gather_in_motion():
    assert choose(np.zeros(12), 4) == [3, 7, 11]
    assert sum(key >= 12 for key in choose(np.repeat([0, 0.1], 12), 4)) >= 5


def test_key_frames_keep_to_their_budget_and_include_the_last():
    rng = np.random.default_rng(0)
    for count, stride in zip(rng.integers(1, 25, 300), rng.integers(2, 9, 300), strict=True):
        keys = choose(rng.random(count) ** 8, stride)
        assert keys[-1] == count - 1
        assert len(keys) <= -(-count // stride)


@pytest.mark.parametrize("chunk", [1, 5, 24])
def test_key_frames_come_closer_to_every_frames_pose_than_even_ones(model, chunk):
    crops = crops_of(draw(DEMO_SENTENCE, 1).frames, 25, **model.spec.view.model_dump(exclude={"fps"}))
    every, strided = (
        Features.join(
            list(map(FeatureExtractor(Chain(model.spec, model.chain.engine, {"pose": stride})), chunked(crops, chunk)))
        )
        for stride in (1, 4)
    )
    truth = every.tensors["keypoints"]
    keys = sorted({*range(0, len(truth), 4), len(truth) - 1})
    ours, even = (
        np.linalg.norm(points - truth, axis=2)[truth[..., 2] >= CONFIDENT].mean()
        for points in (strided.tensors["keypoints"], interpolate_keypoints(truth[keys], keys, np.zeros(len(truth))))
    )
    assert ours < 0.9 * even


def test_any_per_frame_stage_can_run_on_key_frames(model):
    crops = crops_of(draw(DEMO_SENTENCE, 1).frames, 25, **model.spec.view.model_dump(exclude={"fps"}))
    every, strided = (
        Features.join(list(map(FeatureExtractor(Chain(model.spec, model.chain.engine, strides)), chunked(crops, 24))))
        for strides in ({}, {"frames": 2, "keypoints": 2})
    )
    for name in model.spec.head.inputs:
        errors = np.linalg.norm(strided.tensors[name] - every.tensors[name], axis=1)
        assert 0.4 < np.mean(errors < 1e-3) < 0.8  # The key frames themselves are exact.
        assert errors.mean() < 0.25 * np.linalg.norm(every.tensors[name] - every.tensors[name].mean(0), axis=1).mean()


def test_stages_that_run_side_by_side_give_what_they_give_in_turn(model):
    crops = crops_of(draw(DEMO_SENTENCE, 1).frames, 25, **model.spec.view.model_dump(exclude={"fps"}))
    meeting = threading.Barrier(2, timeout=30)

    class Lanes(Engine):
        name = "lanes"

        def __init__(self, count):
            self.count = count

        def lanes(self):
            return [self] * self.count

        def run(self, stage, tensors):
            if self.count > 1 and stage.reads_pixels:
                meeting.wait()
            return model.chain.engine.run(stage, tensors)

    in_turn, together = (
        Features.join(
            list(map(FeatureExtractor(Chain(model.spec, Lanes(count), {"frames": 2, "pose": 4})), chunked(crops, 24)))
        )
        for count in (1, 2)
    )
    for name, expected in in_turn.tensors.items():
        np.testing.assert_array_equal(together.tensors[name], expected)
