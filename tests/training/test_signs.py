"""The recommended presets on a few real signs. Their accuracy on new signers is the study's to measure."""

import shutil

import cv2
import numpy as np
import pytest
from PIL import Image
from support import save_video

import slrdeploy
from slrdeploy.runtime.video.sources import open_video
from slrdeploy.training.checkpoint import load_model
from slrdeploy.training.data.prepare import Prepared
from slrdeploy.training.models.sign_network import IsolatedSigns
from slrdeploy.training.signs.takes import in_every_phase, in_phase, phase_count

SIGNS = ("Seoul", "again", "age")
NEW_SIGN = "day"
FPS = 10


def frames_of(video):
    return np.stack([frame.picture.to_ndarray(format="rgb24") for frame in open_video(video, None, 30).frames()])[::3]


def class_folders(real_data, folder, signs):
    for sign in signs:
        (folder / sign).mkdir(parents=True)
        for video in (real_data / "ksl/video").glob(f"{sign}_example*.mp4"):
            shutil.copy(video, folder / sign)
    return folder


@pytest.fixture(scope="module")
def folder(real_data, mediapipe_weights, tmp_path_factory):
    folder = tmp_path_factory.mktemp("isolated")
    slrdeploy.train(
        "isolated", class_folders(real_data, folder / "signs", SIGNS), folder / "ckpt.pt", epochs=4, val="none"
    )
    return folder


@pytest.fixture(scope="module")
def model(folder):
    from slrdeploy.export.options import ExportOptions
    from slrdeploy.export.pipeline import export_checkpoint

    export_checkpoint(folder / "ckpt.pt", ExportOptions(folder / "exported", target="cpu"))
    return slrdeploy.load(folder / "exported", "onnx-cpu")


@pytest.fixture(scope="module")
def takes(real_data):
    return {sign: frames_of(real_data / f"ksl/video/{sign}_example1.mp4") for sign in (*SIGNS, NEW_SIGN)}


@pytest.mark.parametrize("sign", SIGNS)
def test_a_sign_is_read_with_either_hand_and_from_further_away(model, takes, sign):
    far = np.pad(takes[sign], ((0, 0), (200, 160), (500, 140), (0, 0)), constant_values=90)
    assert [model.recognize(each, FPS).text for each in (takes[sign], takes[sign][:, :, ::-1], far)] == [sign] * 3


def test_a_still_person_says_nothing_and_an_empty_room_is_an_error(model, folder, takes, cli, tmp_path):
    rng, frames = np.random.default_rng(0), takes["again"]
    for frame in (frames[0], frames[len(frames) // 2]):
        noisy = (frame + rng.normal(0, 4, (15, *frame.shape))).clip(0, 255).astype(np.uint8)
        video = save_video(tmp_path / "still.mp4", noisy, FPS)
        assert cli("infer", video, "-m", folder / "exported", "--backend", "onnx-cpu", "--threshold", 0)[:2] == (
            0,
            "\n",
        )
    empty = np.full((10, 240, 320, 3), 128, np.uint8)
    with pytest.raises(slrdeploy.UserError, match="no signer"):
        model.recognize(empty, FPS)
    assert list(model.stream(empty, FPS)) == []


def test_three_signs_in_a_short_video_are_all_found_however_it_is_given(model, takes):
    video = np.concatenate([takes[sign][3:-3] for sign in SIGNS])
    assert len(video) / FPS < 7
    assert model.recognize(video, FPS).words == SIGNS
    with model.session() as session:
        pushed = [gloss for at, frame in enumerate(video) for gloss in session.push(frame, at / FPS)] + session.finish()
    assert tuple(gloss.text for gloss in pushed) == SIGNS
    assert tuple(gloss.text for gloss in model.stream(video, FPS)) == SIGNS


def test_live_a_sign_is_final_while_its_last_pose_is_held_and_comes_once(model, takes):
    frames = takes["again"]
    end = round(model.recognize(frames, FPS).glosses[0].end * FPS) - 4
    held, lowered = [*frames[:end], *[frames[end]] * 12], frames[end:]
    with model.session(live=True) as session:
        early = [gloss.text for at, frame in enumerate(held) for gloss in session.push(frame, at / FPS)]
        late = [gloss for at, frame in enumerate(lowered, len(held)) for gloss in session.push(frame, at / FPS)]
        assert (early, late + session.finish()) == (["again"], [])


def test_a_repeated_movement_is_one_sign(model, takes):
    frames = takes["again"]
    middle = frames[len(frames) // 3 : 2 * len(frames) // 3]
    twice = np.concatenate([frames[: 2 * len(frames) // 3], middle[::-1], frames[len(frames) // 3 :]])
    assert model.recognize(twice, FPS).text == "again"


def test_a_sign_below_the_threshold_gives_no_gloss(folder, model, takes):
    result = slrdeploy.load(folder / "exported", "onnx-cpu", threshold=0.999).recognize(takes[NEW_SIGN], FPS)
    assert (result.glosses, len(result.alternatives)) == ((), len(SIGNS))
    assert 0 < model.spec.threshold < 1


def test_fine_tuning_adds_a_sign_and_keeps_the_old_ones_without_their_videos(folder, real_data, takes, cli, tmp_path):
    new = class_folders(real_data, tmp_path / "new", [NEW_SIGN])
    assert cli("train", folder / "ckpt.pt", new, "-o", tmp_path / "tuned.pt", "--epochs", 4)[0] == 0
    tuned = slrdeploy.load(tmp_path / "tuned.pt")
    assert {sign: tuned.recognize(frames, FPS).text for sign, frames in takes.items()} == {sign: sign for sign in takes}


def test_eval_says_what_training_saw_and_draws_the_confusions(folder, model, cli, tmp_path):
    options = "-m", folder / "exported", "--backend", "onnx-cpu", "--plot", tmp_path / "confusions.png"
    status, output, _ = cli("eval", folder / "signs", *options)
    assert (status, "Training saw 6 of these 6" in output) == (0, True)
    assert Image.open(tmp_path / "confusions.png").width > 100


def test_continuous_learns_sentences_from_single_signs(folder, takes, cli, tmp_path):
    status, _, log = cli(
        "train", "continuous", folder / "signs", "-o", tmp_path / "c.pt", "--epochs", 4, "--val", "none"
    )
    assert (status, "cannot tell how good" in log) == (0, True)
    result = slrdeploy.load(tmp_path / "c.pt").recognize(np.concatenate([takes[sign] for sign in SIGNS[::-1]]), FPS)
    assert result.words == SIGNS[::-1]
    assert all(0.3 < gloss.end - gloss.start < 3 for gloss in result.glosses)


def test_real_sentences_train_by_ctc_and_stamf_takes_the_same_keypoints(folder, takes, cli, tmp_path):
    smaller = [[cv2.resize(frame, (320, 180)) for frame in takes[sign][3:-3]] for sign in SIGNS[:2]]
    save_video(tmp_path / "a.mp4", smaller[0] + smaller[1], FPS)
    (tmp_path / "labels.csv").write_text("video,glosses\na.mp4,A B\n")
    assert cli("train", "continuous", tmp_path, "-o", tmp_path / "c.pt", "--epochs", 1)[0] == 0
    assert load_model(tmp_path / "c.pt").spec.sign_cost is None
    (tmp_path / "stamf.toml").write_text("preset = 'demo'\nview.fps = 10\n")
    options = "--pose", "mediapipe", "--epochs", 1, "-o", tmp_path / "s.pt"
    assert cli("train", tmp_path / "stamf.toml", tmp_path, *options)[0] == 0
    stamf = slrdeploy.load(tmp_path / "s.pt")
    assert [stage.name for stage in stamf.spec.stages if stage.reads_pixels][-2:] == ["hand", "frames"]
    assert stamf.recognize(tmp_path / "a.mp4").alternatives


@pytest.mark.parametrize(("fps", "rows"), [(10, [[0, 3, 6], [1, 4], [2, 5]]), (25, [[0, 1, 2, 3, 4, 5, 6]])])
def test_the_takes_of_a_clip_share_out_its_frames_at_the_models_rate(fps, rows):
    spec = IsolatedSigns().spec(slrdeploy.View(framing="body", fps=fps), ["A"])
    clip = Prepared(None, "", "", 1, list(range(7)), [None] * 7, np.arange(7))
    assert [in_phase(clip, spec, phase).keypoints.tolist() for phase in range(phase_count(spec))] == rows
    assert in_every_phase(spec).view.fps == fps * len(rows)
    assert len(in_phase(Prepared(None, "", "", 1, [0], [None], np.arange(1)), spec, len(rows) - 1)) == 1
