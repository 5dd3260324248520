import numpy as np
import pytest
from support import crops_of, ffmpeg

from slrdeploy import UserError
from slrdeploy.runtime.framing import faces
from slrdeploy.runtime.framing.faces import BOX_SIDE
from slrdeploy.runtime.model.spec import CONFIDENT
from slrdeploy.training.drawn.clips import draw


def placed(clip, lefts):
    """The clip on a wider canvas, each frame at its own offset."""
    wide = np.full((len(clip.frames), 240, 720, 3), 120, np.uint8)
    for canvas, frame, left in zip(wide, clip.frames, lefts, strict=True):
        canvas[:, left : left + 320] = frame
    return wide


def nose_offsets(crops, noses):
    return np.array([crop.box.left + crop.box.width / 2 - noses[crop.source_index] for crop in crops])


def test_the_box_stays_still_on_a_signer_who_stays():
    clip = draw(["HELLO", "CALL", "SEE", "RAIN"], 1)
    crops = crops_of(clip.frames, 25)
    assert (len(crops), len({crop.box for crop in crops})) == (len(clip.frames), 1)
    assert np.abs(nose_offsets(crops, clip.keypoints[:, 0, 0])).max() < 4


def test_the_box_follows_a_cut_at_once_and_a_walk_soon():
    clip = draw(["ME", "YOU", "WORK"] * 3, 1)
    count = len(clip.frames)
    jump, walk = np.where(np.arange(count) < 60, 0, 400), np.clip(2 * (np.arange(count) - 30), 0, 160)
    for lefts, settled in ((jump, slice(None)), (walk, slice(-30, None))):
        crops = crops_of(placed(clip, lefts), 25)
        assert len(crops) == count
        assert np.abs(nose_offsets(crops, clip.keypoints[:, 0, 0] + lefts)[settled]).max() < 22


def test_the_box_follows_a_small_jump_within_one_studio():
    clip = draw(["ME", "YOU", "WORK"] * 2, 1)
    face = crops_of(clip.frames[:10], 25)[0].box.width / BOX_SIDE
    lefts = np.where(np.arange(len(clip.frames)) < 60, 200, 200 + round(0.4 * face))
    crops = crops_of(placed(clip, lefts), 25)
    assert [crop.source_index for crop in crops if crop.after_cut] == [0, 60]
    assert np.abs(nose_offsets(crops, clip.keypoints[:, 0, 0] + lefts)).max() < 0.15 * face


def test_frames_without_a_signer_are_left_out():
    frames = draw(["ME", "YOU"], 1).frames
    empty = np.full((120, *frames.shape[1:]), 20, np.uint8)
    kept = [crop.source_index for crop in crops_of(np.concatenate([empty, frames, empty, frames, empty]), 25)]
    assert kept == [*range(120, 120 + len(frames)), *range(240 + len(frames), 240 + 2 * len(frames))]
    with pytest.raises(UserError, match="no signer"):
        crops_of(empty, 25)


def test_a_face_hidden_for_long_loses_no_frames():
    clip = draw(["ME", "YOU", "WORK"] * 3, 1)
    x, y = clip.keypoints[0, 0, :2].astype(int)
    frames = clip.frames.copy()
    frames[20:, y - 25 : y + 25, x - 25 : x + 25] = 255
    assert len(crops_of(frames, 25)) == len(frames) > 150


@pytest.mark.parametrize("name", ["msl4emergency", "ksl"])
def test_every_real_clip_is_framed_whole_with_its_hands(real_data, name):
    keypoints, inside = np.load(real_data / name / "keypoints.npz"), []
    for video in sorted((real_data / name / "video").iterdir()):
        crops = crops_of(video)
        assert [tick for crop in crops for tick in crop.ticks] == list(range(crops[-1].ticks.stop))
        assert crops[-1].source_index >= len(keypoints[video.stem]) - 3
        points, box = keypoints[video.stem][:, 7:], crops[0].box
        shares = (points[points[..., 2] >= CONFIDENT][:, :2] - box[:2]) / box.width
        inside.append(((shares > 1 / 16) & (shares < 15 / 16)).all(axis=1))
    assert np.concatenate(inside).mean() > 0.95


def test_textures_are_no_signer(tmp_path):
    for name in ("mandelbrot", "testsrc2"):
        video = ffmpeg("-f", "lavfi", "-i", f"{name}=s=640x360", "-t", 2, "-pix_fmt", "yuv420p", tmp_path / "a.mp4")
        with pytest.raises(UserError, match="no signer"):
            crops_of(video)


@pytest.fixture
def searches(monkeypatch):
    """For each search of the whole picture: its frame, and whether it was thorough."""
    made, search = [], faces.search

    def noted(frame, picture, *, thorough, **options):
        made.append((frame.index, thorough))
        return search(frame, picture, thorough=thorough, **options)

    monkeypatch.setattr(faces, "search", noted)
    return made


def test_a_face_that_is_hidden_for_a_second_sets_off_no_thorough_search(searches):
    clip = draw(["ME", "YOU", "WORK"], 1)
    x, y = clip.keypoints[0, 0, :2].astype(int)
    frames = clip.frames.copy()
    frames[20:45, y - 25 : y + 25, x - 25 : x + 25] = 255
    assert len(crops_of(frames, 25)) == len(frames)
    assert 0 < sum(20 <= index < 45 for index, _ in searches) <= 2
    assert not any(thorough for _, thorough in searches)


@pytest.mark.parametrize(("shift", "is_same"), [(0, True), (12, True), (-12, True), (36, False), (-36, False)])
def test_a_head_is_the_same_only_near_its_place(shift, is_same):
    crop = crops_of(draw(["ME"], 1).frames, 25)[0].pixels
    assert faces.has_same_head(np.roll(crop, shift, axis=1), crop) == is_same
    assert not faces.has_same_head(np.full_like(crop, 120), crop)
