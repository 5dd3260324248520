"""Unusual colours and sizes."""

import struct
import subprocess
import zlib

import cv2
import numpy as np
import pytest
from support import ffmpeg, pixels_of

from slrdeploy import UserError
from slrdeploy.runtime.video.recorded.files import VideoFile
from slrdeploy.runtime.video.render import Box, Renderer


@pytest.mark.parametrize("transfer", ["arib-std-b67", "smpte2084"])
def test_hdr_comes_close_to_the_ordinary_pixels(demo, tmp_path, transfer):
    # zscale applies HLG's gamma to each channel and not to luminance, so it is a reference only for natural colours.
    tags = "hue=s=0.4,setparams=colorspace=smpte170m:color_primaries=bt709:color_trc=bt709:range=tv"
    ordinary = ffmpeg("-i", demo / "video.mp4", "-frames:v", 2, "-vf", tags, "-qp", 0, tmp_path / "sdr.mp4")
    if b" zscale " not in subprocess.run(["ffmpeg", "-filters"], capture_output=True).stdout:
        pytest.skip("this FFmpeg has no zscale")
    steps = f"zscale=t=linear:npl=100,format=gbrpf32le,zscale=p=2020:t={transfer}:m=2020_ncl:r=tv:npl=203"
    marks = "-color_primaries", "bt2020", "-color_trc", transfer, "-colorspace", "bt2020nc"
    hdr = ffmpeg("-i", ordinary, "-vf", f"{steps},format=yuv420p10le", "-qp", 0, *marks, tmp_path / "hdr.mp4")
    assert np.abs(pixels_of(hdr, framing="center").astype(int) - pixels_of(ordinary, framing="center")).mean() < 4


@pytest.mark.parametrize(("matrix", "name"), [("ycgco", "YCgCo"), ("bt2020c", "constant luminance")])
def test_colours_that_cannot_be_converted_are_named(tmp_path, matrix, name):
    video = ffmpeg("-f", "lavfi", "-i", "testsrc2=s=64x64:d=0.1", "-colorspace", matrix, tmp_path / "a.mp4")
    with pytest.raises(UserError, match=rf"a\.mp4.*{name}"):
        pixels_of(video, framing="center")


@pytest.mark.parametrize("side", [20_000, 33_000])
def test_a_huge_image_is_refused_before_it_is_decoded(tmp_path, monkeypatch, side):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 1, 0, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(bytes(1 + side // 8) * 100))
    (tmp_path / "1.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b""))
    monkeypatch.setattr(cv2, "imdecode", lambda *_: pytest.fail("it was decoded"))
    with pytest.raises(UserError, match=r"1\.png.*limit"):
        pixels_of(tmp_path, framing="center")


@pytest.mark.parametrize("suffix", ["bmp", "jpg", "png", "tif", "webp"])
def test_each_kind_of_image_passes_that_check(tmp_path, suffix):
    cv2.imwrite(str(tmp_path / f"1.{suffix}"), np.full((40, 40, 3), 90, np.uint8))
    assert pixels_of(tmp_path, framing="center").mean() == pytest.approx(90, abs=2)


@pytest.mark.parametrize(
    ("form", "matrix"), [("yuv420p", "bt709"), ("yuv420p", "smpte170m"), ("yuvj420p", "bt470bg"), ("yuv444p", "bt709")]
)
def test_scaled_colours_are_ffmpegs_at_odd_and_even_sizes(tmp_path, form, matrix):
    source = "-f", "lavfi", "-i", "testsrc2=s=320x240:d=0.04,gblur=sigma=8"
    video = ffmpeg(*source, "-pix_fmt", form, "-colorspace", matrix, tmp_path / "a.mp4")
    whole = cv2.imread(str(ffmpeg("-i", video, "-frames:v", 1, tmp_path / "a.png")))[..., ::-1]
    (frame,) = VideoFile(video).frames()
    for size in [(128, 96), (128, 97), (127, 96), (130, 95), (400, 301)]:
        errors = np.abs(Renderer()(frame, Box(0, 0, 320, 240), *size).astype(int) - cv2.resize(whole, size))
        assert max(errors.mean(), errors[-1].mean(), errors[:, -1].mean()) < 3
