"""One clock and one way to seek."""

import json
import re
import shutil

import av
import numpy as np
import pytest
from support import ffmpeg

from slrdeploy.benchmarks import excerpts
from slrdeploy.runtime.video.recorded.excerpts import Excerpt
from slrdeploy.runtime.video.sources import open_video

PATTERN = "-f", "lavfi", "-i", "testsrc2=s=160x120:r=25:d=3", "-threads", 1
OPEN_GOP = "-x264-params", "open-gop=1:keyint=12:bframes=3:scenecut=0:b-adapt=0"


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="FFmpeg is not installed")
@pytest.mark.parametrize("seed", range(len(excerpts.PAIRS)))
def test_an_excerpt_equals_the_same_span_of_a_full_decode(tmp_path, seed):
    assert excerpts.mismatches(excerpts.make_video(tmp_path, seed), seed) == []


def planes(video):
    return [frame.picture.to_ndarray().tobytes() for frame in open_video(video, None, 25).frames()]


def test_a_trim_that_starts_within_an_open_group_of_pictures_is_read(tmp_path):
    whole = ffmpeg(*PATTERN, *OPEN_GOP, tmp_path / "whole.mp4")
    assert planes(ffmpeg("-ss", 0.6, "-i", whole, "-c", "copy", tmp_path / "trimmed.mp4")) == planes(whole)[15:]


@pytest.mark.parametrize("codec", ["libx264", "mpeg2video"])
def test_a_recording_that_starts_between_key_frames_is_read_from_the_next(tmp_path, codec):
    whole = ffmpeg(*PATTERN, "-c:v", codec, *OPEN_GOP, tmp_path / "whole.ts")
    data, expected = whole.read_bytes(), planes(whole)
    for twentieths in range(1, 11):
        (tmp_path / "late.ts").write_bytes(data[len(data) // 188 * twentieths // 20 * 188 :])
        part = planes(tmp_path / "late.ts")
        assert len(part) >= len(expected) * (1 - twentieths / 20) - 15
        assert part == expected[-len(part) :]


def without_reordering_depth(parameters):
    """x264 ends an SPS with the depth, after four set bits and two equal codes. Many cameras leave all that out."""
    bits, count = re.subn(r"1111(0001...)\1.*", "01", "".join(f"{byte:08b}" for byte in parameters[0]))
    assert count == 1
    return np.packbits(list(map(int, bits))).tobytes()


@pytest.mark.parametrize("container", ["ts", "mkv", "mp4"])
def test_no_frame_is_lost_where_reordering_starts_late_and_is_not_announced(tmp_path, container):
    late = "-force_key_frames", "expr:lt(n,12)", "-x264-params", "bframes=3:b-adapt=0"
    whole = ffmpeg(*PATTERN, "-c:v", "libx264", *late, tmp_path / "whole.ts")
    with av.open(whole) as source, av.open(tmp_path / "silent.ts", "w") as target:
        stream = target.add_stream_from_template(source.streams[0])
        for old in filter(lambda packet: packet.size, source.demux()):
            new = av.Packet(re.sub(rb"(?s)(?<=\0\0\x01)\x67.*?(?=\0\0\0\x01)", without_reordering_depth, bytes(old)))
            new.pts, new.dts, new.time_base, new.stream = old.pts, old.dts, old.time_base, stream
            target.mux(new)
    copy = ffmpeg("-i", tmp_path / "silent.ts", "-c", "copy", tmp_path / f"copy.{container}")
    assert planes(copy) == planes(whole)
    assert [frame.picture.to_ndarray().tobytes() for frame in Excerpt(copy, 0.4, 2).frames()] == planes(whole)[10:50]


def test_a_picture_that_starts_late_is_timed_as_a_player_times_it(demo, cli, tmp_path):
    from pose_format import Pose

    plain = ffmpeg("-i", demo / "video.mp4", "-t", 1.6, tmp_path / "plain.mp4")
    streams = "-f", "lavfi", "-t", 4, "-i", "sine", "-map", "0:v", "-map", "1:a", "-c:v", "copy"
    late = ffmpeg("-itsoffset", 2, "-i", plain, *streams, tmp_path / "late.mp4")
    model = "-m", demo / "exported", "--backend", "onnx-cpu", "--format", "json"
    starts, points = [], []
    for video in (plain, late):
        record = json.loads(cli("infer", video, *model, "--keypoints", video.with_suffix(".pose"))[1])
        starts.append([gloss["start"] for gloss in record["glosses"]])
        points.append(Pose.read(video.with_suffix(".pose").read_bytes()).body.confidence)
    assert starts[0]
    np.testing.assert_allclose(starts[1], np.add(starts[0], 2), atol=0.03)
    np.testing.assert_array_equal(points[1][50:], points[0])
    assert not points[1][:50].any()
