"""Finding the signer in real clips, by the tracker and by the face."""

from collections import Counter

import numpy as np
import pytest
from pose_format import Pose
from support import ffmpeg

from slrdeploy import View
from slrdeploy.runtime.framing.clip import Clip, framer_for
from slrdeploy.runtime.model.skeleton import STAMF_AMONG_MEDIAPIPE
from slrdeploy.runtime.tracking import signing
from slrdeploy.runtime.video.render import Box
from slrdeploy.runtime.video.sources import open_video
from slrdeploy.training.importers import mediapipe

BY_BODY, BY_FACE, IN_30_FRAMES = View(framing="body", fps=5), View(fps=10), View(frames=30)


@pytest.fixture(scope="module")
def centres(mediapipe_weights):
    """The middle of the crop in each frame."""
    networks = mediapipe.on_this_cpu("full", 1)

    def find(video, view, region=None):
        crops = Clip.whole(open_video(video, None, 25), view).crops(framer_for(view, networks, region))
        return np.array([(crop.box.left + crop.box.width / 2, crop.box.top + crop.box.height / 2) for crop in crops])

    return find


@pytest.fixture(scope="module")
def signer(real_data):
    return real_data / "ksl/video/Seoul_example1.mp4"


@pytest.fixture(scope="module")
def with_bystander(signer, tmp_path_factory):
    """The signer is an inset at 880, 360, beside a face twice as large that does not move."""
    folder = tmp_path_factory.mktemp("bystander")
    still = ffmpeg("-i", signer.with_name("again_example1.mp4"), "-frames:v", 1, folder / "still.png")
    layout = "[0]scale=1280:720[b];[1]crop=400:360[s];[b][s]overlay=880:360:shortest=1"
    inputs = "-loop", 1, "-r", 30, "-i", still, "-i", signer
    return ffmpeg(*inputs, "-filter_complex", layout, "-pix_fmt", "yuv420p", "-preset", "ultrafast", folder / "a.mp4")


@pytest.mark.parametrize("view", [BY_BODY, BY_FACE, IN_30_FRAMES])
def test_the_one_who_signs_wins_and_a_region_overrules_that(centres, with_bystander, view):
    assert (centres(with_bystander, view) > (880, 360)).all()
    assert (centres(with_bystander, view, Box(0, 0, 870, 720))[:, 0] < 870).all()


def test_a_masked_signer_is_framed_where_they_are(centres, signer, tmp_path):
    masked = ffmpeg("-i", signer, "-vf", "drawbox=x=262:y=146:w=68:h=45:color=0xAAC8E6:t=fill", tmp_path / "a.mp4")
    np.testing.assert_allclose(centres(masked, BY_BODY), centres(signer, BY_BODY), atol=15)


def test_a_face_that_gray_does_not_show_is_found_in_red(centres, signer, tmp_path):
    flat_in_gray = "format=gbrp,geq=r='r(X,Y)':g='200-0.51*r(X,Y)':b=100"
    video = ffmpeg("-i", signer, "-t", 0.5, "-vf", flat_in_gray, "-pix_fmt", "yuv444p", tmp_path / "a.mp4")
    np.testing.assert_allclose(centres(video, BY_FACE)[0], centres(signer, BY_FACE)[0], atol=15)


def test_the_keypoints_command_agrees_with_holistic(mediapipe_weights, signer, real_data, cli, tmp_path):
    (tmp_path / "broken.mp4").write_bytes(b"not a video")
    status, _, log = cli("keypoints", signer, tmp_path / "broken.mp4", "-o", tmp_path / "out")
    assert (status, "broken.mp4" in log) == (1, True)
    (written,) = (tmp_path / "out").rglob("*.pose")
    pose, wanted = Pose.read(written.read_bytes()), np.load(real_data / "ksl/keypoints.npz")[signer.stem]
    # The clip runs at 29.83 frames a second, and shows its first frame for twice as long.
    assert (len(pose.body.data), pose.body.fps) == (len(wanted) + 1, pytest.approx(29.83, abs=0.01))
    found = np.asarray(pose.body.data)[1:, 0, STAMF_AMONG_MEDIAPIPE]
    shoulders = np.linalg.norm(wanted[:, 1, :2] - wanted[:, 2, :2], axis=1).mean()
    errors = np.linalg.norm(found - wanted[..., :2], axis=2)[wanted[..., 2] > 0.5] / shoulders
    assert (errors < 0.2).mean() > 0.9


def test_finding_the_body_seldom_gives_the_same_hands(mediapipe_weights, signer):
    networks, calls, hands = mediapipe.on_this_cpu("lite", 1), Counter(), {}
    for seconds in (0, 0.6):
        view = View(framing="body", fps=10, body_seconds=seconds)

        def counted(stage, pictures, seconds=seconds):
            calls[seconds, stage.name] += len(pictures)
            return networks(stage, pictures)

        crops = Clip.whole(open_video(signer, None, 25), view).crops(framer_for(view, counted, pixels=False))
        hands[seconds] = signing.on_the_body(np.stack([crop.keypoints for crop in crops]))[:, 11:]
    always, seldom = (each[..., -1] > 0 for each in hands.values())
    errors = np.linalg.norm(hands[0][..., :2] - hands[0.6][..., :2], axis=2)[always & seldom]
    assert calls[0.6, "body"] < 0.6 * calls[0, "body"]
    assert (always & seldom).sum() > 0.85 * always.sum() > 0
    assert (errors < 0.1).mean() > 0.9
