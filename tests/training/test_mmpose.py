"""Against the real mmpose and mmdeploy, on seeded weights and real frames."""

import importlib.util
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from support import ffmpeg

from slrdeploy import UserError, View
from slrdeploy.runtime.engines.onnx import cpu_session
from slrdeploy.runtime.model.bundle import Bundle
from slrdeploy.runtime.model.skeleton import WHOLEBODY_INDICES
from slrdeploy.training.importers.pose_files import load_pose

ROOT = Path(__file__).parents[2]
VIEW = View(resize=192, crop=192)


@pytest.fixture(scope="module")
def reference(real_data, tmp_path_factory):
    if not (ROOT / ".venv-mmpose/done").exists():
        pytest.skip("run `make mmpose` first")
    folder = tmp_path_factory.mktemp("mmpose")
    # FFmpeg cuts the frames, so that a change to our own framing does not change what is compared.
    video, cut = real_data / "msl4emergency/video/idx20-482.mp4", "framestep=15,crop=360:360,scale=192:192"
    raw = ffmpeg("-i", video, "-vf", cut, "-frames:v", 3, "-pix_fmt", "rgb24", folder / "frames.rgb")
    np.save(folder / "frames.npy", np.fromfile(raw, np.uint8).reshape(3, 192, 192, 3))
    subprocess.run(
        [ROOT / ".venv-mmpose/bin/python", ROOT / "tests/mmpose_reference.py", folder], check=True, cwd=folder
    )
    return folder


def run(path, reference):
    with torch.no_grad():
        return [
            each.numpy()
            for each in load_pose(path).build(VIEW).with_maps(torch.from_numpy(np.load(reference / "frames.npy")))
        ]


def expected(reference, name, key, top=0):
    array = np.load(reference / f"{name}.npz")[key][:, WHOLEBODY_INDICES]
    return array - (0, top, 0) if top else array


@pytest.mark.parametrize("name", ["hrnet-w32", "hrnet-w48"])
def test_heatmaps_and_dark_keypoints_equal_mmposes(reference, name):
    points, maps = run(reference / f"{name}.pth", reference)
    wanted = expected(reference, name, "maps")
    peaks = expected(reference, name, "points")
    # On seeded weights a map can be so flat that DARK's step divides by almost zero, and lands outside the picture.
    inside = ((peaks[..., :2] >= -4) & (peaks[..., :2] <= 256)).all(axis=2)
    print(name, np.abs(maps - wanted).max(), np.abs(points - peaks)[inside].max(), inside.sum(), inside.size)
    assert wanted.max() > 0.3
    np.testing.assert_allclose(maps, wanted, atol=1e-5, rtol=0)
    assert inside.mean() > 0.9
    np.testing.assert_allclose(points[inside], peaks[inside], atol=0.01, rtol=0)
    np.testing.assert_allclose(points, peaks, atol=0.01, rtol=0.01)


def test_the_0x_layout_loads_and_17_keypoints_do_not(reference, tmp_path):
    state = torch.load(reference / "hrnet-w32.pth", weights_only=False)["state_dict"]
    old = {key.replace("head.", "keypoint_head."): value for key, value in state.items()}
    torch.save({"state_dict": old}, tmp_path / "old.pth", _use_new_zipfile_serialization=False)
    np.testing.assert_array_equal(
        run(tmp_path / "old.pth", reference)[0], run(reference / "hrnet-w32.pth", reference)[0]
    )
    torch.save(
        {"state_dict": state | {"head.final_layer.weight": state["head.final_layer.weight"][:17]}},
        tmp_path / "body.pth",
    )
    with pytest.raises(UserError, match=r"17 keypoints.*supported"):
        load_pose(tmp_path / "body.pth")
    with pytest.raises(UserError, match=r"not an HRNet.*backbone.stage1"):
        load_pose(reference / "rtmpose.pth")


def assert_rtmposes_keypoints(found, reference):
    """Seeded scores have near ties. A point may differ only where mmpose's own scores tie to within rounding."""
    wanted, scores = expected(reference, "rtmpose", "points", top=32), expected(reference, "rtmpose", "maps")
    print("rtmpose", (found[..., :2] == wanted[..., :2]).mean())
    assert (found[..., :2] == wanted[..., :2]).mean() > 0.98
    ours, theirs = (
        np.take_along_axis(scores, (2 * p[..., :2] + (0, 64 + 384)).astype(int), 2) for p in (found, wanted)
    )
    np.testing.assert_allclose(ours, theirs, rtol=5e-4)
    np.testing.assert_allclose(found[..., 2], wanted[..., 2], rtol=5e-4)


def test_mmdeploys_graphs_give_mmposes_keypoints(reference):
    wanted = expected(reference, "hrnet-boxed", "points", top=32)
    points, maps = run(reference / "hrnet-boxed-fixed.onnx", reference)
    np.testing.assert_allclose(maps, expected(reference, "hrnet-boxed", "maps"), atol=5e-5, rtol=0)
    # On one flat, seeded map DARK steps 100 px from the peak, and mmpose's own rounding moves that point by 0.02 px.
    rows, columns = np.unravel_index(maps.reshape(*maps.shape[:2], -1).argmax(2), maps.shape[2:])
    step = np.abs(wanted[..., :2] + (0, 32) - 4 * np.stack([columns, rows], 2)).max(2)
    assert (step < 40).mean() > 0.97
    np.testing.assert_allclose(points[step < 40], wanted[step < 40], atol=0.01, rtol=0)
    assert (np.abs(points - wanted).max(2) < np.maximum(0.01, 1e-3 * step)).all()
    for batch in ("fixed", "dynamic"):
        assert_rtmposes_keypoints(run(reference / f"rtmpose-{batch}.onnx", reference)[0], reference)


def test_a_zipped_rtmpose_trains_a_stamf_that_exports_and_builds(reference, sentences, cli, tmp_path):
    with zipfile.ZipFile(tmp_path / "rtmpose.zip", "w") as archive:
        archive.write(reference / "rtmpose-fixed.onnx", "2023/rtmpose_onnx/end2end.onnx")
        archive.writestr("2023/rtmpose_onnx/pipeline.json", "{}")
    (tmp_path / "labels.csv").write_text(f"video,glosses\n{sentences}/video/0.mp4,A\n")
    (tmp_path / "r.toml").write_text("preset = 'demo'\nview = { resize = 192, crop = 192, fps = 5 }\n")
    training = "train", tmp_path / "r.toml", tmp_path, "-o", tmp_path / "ckpt.pt", "--epochs", 1, "--streams", "pose"
    assert cli(*training, "--pose", tmp_path / "rtmpose.zip")[0] == 0
    (tmp_path / "rtmpose.zip").unlink()
    engines = ["--tensorrt", "--precision", "int8", "--max-drift", 1] * bool(importlib.util.find_spec("tensorrt_rtx"))
    status, output, log = cli("export", tmp_path / "ckpt.pt", "-o", tmp_path / "out", *engines)
    assert status == 0, log
    assert output.count("+ engine") == 3 * bool(engines), log
    session = cpu_session(Bundle(tmp_path / "out").graphs("cpu")["pose"])
    found = session.run(None, {"pixels": np.load(reference / "frames.npy")})[0]
    assert_rtmposes_keypoints(found, reference)


def test_graphs_of_other_kinds_are_refused(tmp_path):
    text = "g (float[1,3,64,64] x) => (float[1,3,16,16] y) { y = MaxPool <kernel_shape=[4,4], strides=[4,4]> (x) }"
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 13]> {text}')
    onnx.save(model, tmp_path / "other.onnx")
    with pytest.raises(UserError, match=r"\(3, 16, 16\).*133 keypoints"):
        load_pose(tmp_path / "other.onnx")
    model.graph.initializer.add(name="w").external_data.add(key="location", value="another-file")
    (tmp_path / "other.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(UserError, match="other files"):
        load_pose(tmp_path / "other.onnx")
