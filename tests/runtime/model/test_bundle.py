import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from support import per_frame

import slrdeploy
from slrdeploy import UserError
from slrdeploy.training.checkpoint import load_model

FIXTURES = Path(__file__).parents[2] / "fixtures"


@pytest.fixture
def copy(demo, tmp_path):
    return shutil.copytree(demo / "exported", tmp_path / "exported")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda m: m.update(format=3), "format 3.*upgrade"),
        (lambda m: m.pop("format"), "no format version"),
        (lambda m: m["variants"]["cpu"]["graphs"]["head"].update(file="../head.onnx"), "damaged.*file"),
        (lambda m: m["files"].update({"/outside": "0"}), "damaged.*files"),
        (lambda m: m["variants"]["cpu"]["graphs"].pop("pose"), "damaged.*stages"),
        (lambda m: m["spec"].update(vocabulary=[str(n) for n in range(100_001)]), "100000"),
        (lambda m: m["spec"]["vocabulary"].pop(), "13 classes.*11 glosses"),
        (lambda m: m["spec"]["vocabulary"].append("\x1b[2J"), "control character"),
        (lambda m: m.update(padding=" " * (17 << 20)), "limit of 16 MB"),
    ],
)
def test_a_bad_manifest_is_refused(copy, change, cause):
    manifest = json.loads((copy / "manifest.json").read_text())
    change(manifest)
    (copy / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(UserError, match=cause):
        slrdeploy.load(copy)


def test_a_changed_graph_is_refused(copy):
    graph = next(copy.glob("head.*"))
    graph.write_bytes(graph.read_bytes()[:-1] + b"!")
    with pytest.raises(UserError, match=r"head.*damaged"):
        slrdeploy.load(copy, "onnx-cpu")


def test_format_1_still_opens(fresh_cache):
    frames = np.random.default_rng(0).integers(0, 255, (12, 32, 32, 3), np.uint8)
    expected = json.loads((FIXTURES / "format-1/expected.json").read_text())
    best = slrdeploy.load(FIXTURES / "format-1/ckpt.pt", "torch").recognize(frames, 25).alternatives[0]
    assert (best.text, best.probability) == (expected["text"], pytest.approx(expected["probability"], rel=1e-3))
    # Loading holds each graph to the outputs that the bundle stores. Its INT8 is of untrained weights and far from
    # PyTorch, so only the fp32 head is compared further.
    model, source = (slrdeploy.load(FIXTURES / "format-1" / name) for name in ("exported", "ckpt.pt"))
    features = per_frame(model.chain, frames)
    np.testing.assert_allclose(model.chain.head(features), source.chain.head(features), atol=1e-4)
    assert model.recognize(frames, 25).alternatives


def test_a_format_1_pose_stride_becomes_that_stages(tmp_path):
    folder = shutil.copytree(FIXTURES / "format-1/exported", tmp_path / "exported")
    manifest = json.loads((folder / "manifest.json").read_text())
    manifest["variants"]["cpu"]["pose_stride"] = 3
    (folder / "manifest.json").write_text(json.dumps(manifest))
    assert slrdeploy.load(folder, "onnx-cpu").chain.strides == {"pose": 3}


def test_format_2_still_opens(fresh_cache):
    frames = np.random.default_rng(0).integers(0, 255, (12, 32, 32, 3), np.uint8)
    expected = json.loads((FIXTURES / "format-2/expected.json").read_text())
    for name in ("ckpt.pt", "exported"):
        best = slrdeploy.load(FIXTURES / "format-2" / name, device="cpu").recognize(frames, 25).alternatives[0]
        assert (best.text, best.probability) == (expected[name][0], pytest.approx(expected[name][1], rel=0.02))
    assert slrdeploy.load(FIXTURES / "format-2/exported", "onnx-cpu").chain.strides == {"frames": 2}
    assert len(load_model(FIXTURES / "format-2/ckpt.pt").examples) == 4


@pytest.mark.parametrize("name", ["isolated", "isolated-geometry", "continuous"])
def test_format_2_checkpoints_on_keypoints_still_open(mediapipe_weights, name):
    model, task = load_model(FIXTURES / f"format-2/{name}.pt"), name.split("-")[0]
    expected = json.loads((FIXTURES / "format-2/expected.json").read_text())[name]
    with torch.no_grad():
        found = model.stages["head"](torch.from_numpy(model.examples[0].tensors["keypoints"]))
    np.testing.assert_allclose(found[0], expected, atol=1e-3)
    assert (model.spec.threshold is None, model.spec.sign_cost is None) == (task == "continuous", task == "isolated")
