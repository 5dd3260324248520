import cv2
import numpy as np
import pytest
from support import crops_of, ffmpeg

from slrdeploy.runtime.framing.clip import Clip
from slrdeploy.runtime.framing.crop import FixedFramer
from slrdeploy.runtime.model.spec import View
from slrdeploy.runtime.video.frame import Frame
from slrdeploy.runtime.video.recorded.files import VideoFile
from slrdeploy.runtime.video.sampling import Pace, resample


def test_resampling_takes_the_same_frames_when_unneeded_ones_are_missing():
    rng = np.random.default_rng(0)
    for _ in range(300):
        times = np.cumsum([0, *rng.choice([0.008, 1 / 60, 1 / 30, 0.3], rng.integers(1, 60))]).tolist()
        frames, rate = [Frame(None, at, time, 0.03) for at, time in enumerate(times)], rng.uniform(2, 40)
        wanted = Pace(rate).needed(times)
        sparse = [frame for frame in frames if frame.index in wanted or rng.random() < 0.3]
        assert list(resample(sparse, Pace(rate))) == list(resample(frames, Pace(rate)))


@pytest.mark.parametrize(
    ("name", "arguments", "skips"),
    [
        ("plain.mp4", [], True),
        ("large.mp4", ["-vf", "scale=1440:1080", "-t", 2], True),
        ("variable.mkv", ["-vf", r"select=lt(n\,40)+mod(n\,3)", "-fps_mode", "vfr"], True),
        ("open-gop.mov", ["-x264-params", "open-gop=1:keyint=20"], True),
        ("interlaced.mp4", ["-flags", "+ilme+ildct"], False),
        ("no-stamps.avi", ["-c:v", "libx264"], False),
        ("wrong-stamps.mp4", ["-bsf:v", "setts=pts=DTS"], False),
        ("other.mp4", ["-c:v", "mpeg4", "-bf", 2], False),
    ],
)
@pytest.mark.parametrize("pace", [{"frames": 12}, {"fps": 10}])
def test_a_sparse_model_skips_frames_without_changing_its_crops(demo, tmp_path, name, arguments, skips, pace):
    source = VideoFile(ffmpeg("-i", demo / "video.mp4", "-preset", "veryfast", *arguments, tmp_path / name))
    clip, every = Clip.whole(source, View(framing="center", **pace)), list(source.frames())
    for ours, (wanted,) in zip(clip.crops(), map(FixedFramer(clip.view).push, resample(every, clip.pace)), strict=True):
        assert (ours.source_index, ours.ticks) == (wanted.source_index, wanted.ticks)
        np.testing.assert_array_equal(ours.pixels, wanted.pixels)
    assert clip.duration == pytest.approx(every[-1].time + every[-1].duration)
    assert (len(list(source.frames(clip.pace.needed))) < len(every)) == skips


def test_a_frame_folder_reads_only_the_images_that_are_needed(tmp_path):
    for number in range(40):
        cv2.imwrite(str(tmp_path / f"{number}.png"), np.full((32, 32, 3), number, np.uint8))
    (tmp_path / "5.png").write_bytes(b"never opened")
    assert [crop.pixels[0, 0, 0] for crop in crops_of(tmp_path, framing="center", frames=4)] == [0, 10, 20, 30]
