import json
import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from support import SENTENCE, small_model
from torch import nn

import slrdeploy
from slrdeploy import Spec, Stage, UserError, View
from slrdeploy.export import trace
from slrdeploy.export.int8 import equalising
from slrdeploy.export.options import ExportOptions
from slrdeploy.export.pipeline import _with_fewer_frames
from slrdeploy.export.verify import candidates, search
from slrdeploy.export.verify.clip_sample import ClipSample
from slrdeploy.export.verify.reference import Reference
from slrdeploy.runtime.model.bundle import Bundle
from slrdeploy.runtime.video.identity import identity
from slrdeploy.training.data.layouts import load_dataset
from slrdeploy.training.data.remembered import remember_data
from slrdeploy.training.drawn.clips import write_dataset
from slrdeploy.training.torch_engine import TorchEngine
from slrdeploy.training.untrained import untrained_model

STAGES = Stage(name="frames", inputs=("pixels",), output="x"), Stage(name="head", inputs=("x",), output="log_probs")
SPEC = Spec(
    architecture="own",
    task="continuous",
    vocabulary=("A", "B"),
    stages=STAGES,
    view=View(resize=32, crop=32, framing="center"),
)


class Mean(nn.Module):
    def forward(self, pixels):
        return pixels.float().mean((1, 2)) / 255


class Softmax(nn.Module):
    def forward(self, x):
        return x.log_softmax(1)


def export_trivial(folder, head=None):
    slrdeploy.export_model({"frames": Mean(), "head": head or Softmax()}, SPEC, folder, target="cpu")


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clips")
    write_dataset(folder, 0, 10)
    table = folder / "labels.csv"  # Export never reads a test split.
    table.write_text(table.read_text().replace(",test", ",dev"))
    return folder


@pytest.fixture
def traced_once(monkeypatch, request):
    """Tracing the demo's stages takes seconds, and gives the same graphs each time."""
    known = request.module.__dict__.setdefault("TRACED", {})

    def remembered(stage, module, examples):
        key = stage, hash(tuple(tensor.numpy().tobytes() for tensor in module.state_dict().values()))
        return known.get(key) or known.setdefault(key, trace.trace(stage, module, examples))

    monkeypatch.setattr(candidates, "trace", remembered)


@pytest.mark.parametrize(
    "settings",
    [{"attention": ["spatial", "early"], "pooling": False}, {"attention": [], "bidirectional": False, "layers": 2}],
)
def test_the_ablations_heads_export_at_every_length(settings):
    model = small_model(streams=["rgb"], **settings)
    reference = Reference(model.spec, TorchEngine(model.stages))
    cases = reference.drawn()["head"]
    assert [len(case.inputs["frame_features"]) for case in cases] == [1, 5, 37, 400]
    assert candidates.exact_graph(
        model.spec, model.spec.head, model.stages["head"], reference.traced()["head"][0], cases
    ).passes


def test_stock_layers_that_the_exporter_fixes_to_one_length_work(tmp_path):
    class Head(nn.Module):
        def __init__(self):
            super().__init__()
            self.pool, self.lstm, self.out = nn.MaxPool1d(3, 1, 1), nn.LSTM(3, 8), nn.Linear(8, 3)
            self.attention = nn.MultiheadAttention(8, 2)

        def forward(self, x):
            hidden, (last, _) = self.lstm(self.pool(x.T).T)
            return self.out(self.attention(hidden, hidden, hidden)[0] + last).log_softmax(1)

    export_trivial(tmp_path / "out", Head())
    assert Bundle(tmp_path / "out").variant("cpu").graphs["head"].errors["relative"] < 1e-5


def test_a_graph_that_differs_or_a_head_of_the_wrong_size_is_refused(tmp_path):
    class Differs(nn.Module):
        def forward(self, x):
            return (x * (3 if torch.compiler.is_exporting() else 1)).log_softmax(1)

    with pytest.raises(UserError, match="differs from PyTorch"):
        export_trivial(tmp_path / "out", Differs())
    with pytest.raises(UserError, match=r"\[22, 3\].*2 glosses.*\[22, 7\]"):
        export_trivial(tmp_path / "out", nn.Sequential(nn.Linear(3, 7), Softmax()))
    assert not list(tmp_path.iterdir())


def test_only_a_bundle_is_replaced_and_users_files_in_it_stay(demo, tmp_path):
    (tmp_path / "manifest.json").write_text('{"name": "a web app"}')
    with pytest.raises(UserError, match="not a bundle"):
        export_trivial(tmp_path)
    folder = shutil.copytree(demo / "exported", tmp_path / "exported")
    (folder / "notes.txt").write_text("mine")
    export_trivial(folder)
    assert {path.name for path in folder.iterdir()} == {"notes.txt", "manifest.json", *Bundle(folder).manifest.files}


@pytest.mark.parametrize("fault", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_fault_at_any_write_leaves_the_earlier_bundle_whole(demo, tmp_path, monkeypatch, traced_once, fault):
    folder, rename, renames = shutil.copytree(demo / "exported", tmp_path / "exported"), Path.replace, []

    def failing(path, target):
        renames.append(target)
        if len(renames) == limit:
            raise fault
        return rename(path, target)

    monkeypatch.setattr(Path, "replace", failing)
    for limit in range(1, 9):
        renames.clear()
        with pytest.raises(type(fault)):
            export_trivial(folder)
        assert (len(renames), len(Bundle(folder).graphs("cpu"))) == (limit, 4)
    assert renames[-1] == folder / "manifest.json"


def test_graphs_are_plain_onnx_with_nothing_of_this_machine(demo):
    for path in Bundle(demo / "exported").graphs("cpu").values():
        onnx.checker.check_model(path, full_check=True)
        assert b".py" + b'"' not in path.read_bytes()
        assert os.fsencode(Path(slrdeploy.__file__).parents[1]) not in path.read_bytes()


def test_lossy_settings_need_clips_with_enough_signing(demo, sentences, cli, tmp_path):
    for arguments, cause in [
        (["--precision", "int8"], "need --clips"),
        (["--pose-stride", 2], "need --clips"),
        (["--pose", demo / "ckpt.pt"], "needs --clips"),
        (["--precision", "int8", "--clips", sentences], "gate needs 20"),
        (["--precision", "fp16", "--target", "cpu"], "for GPUs"),
    ]:
        status, _, log = cli("export", demo / "ckpt.pt", "-o", tmp_path / "out", *arguments)
        assert status == 1
        assert cause in log


def test_a_plain_export_does_without_training_data_that_is_too_little_or_gone(
    demo, sentences, cli, tmp_path, fresh_cache, traced_once
):
    arguments = "export", demo / "ckpt.pt", "-o", tmp_path / "out", "--target", "cpu"
    for data, is_tried in ((sentences, True), (tmp_path / "gone", False)):
        remember_data(demo / "ckpt.pt", data, [])
        status, _, log = cli(*arguments)
        assert (status, "gate needs 20" in log, "With --clips" in log) == (0, is_tried, True)
        assert Bundle(tmp_path / "out").variant("cpu").label() == "fp32"


def test_auto_finds_a_faster_setting_on_the_training_data(demo, clips, cli, tmp_path, fresh_cache, traced_once):
    remember_data(demo / "ckpt.pt", clips, [])
    status, output, log = cli("export", demo / "ckpt.pt", "-o", tmp_path / "out", "--target", "cpu")
    assert str(clips) not in (tmp_path / "out/manifest.json").read_text()
    variant = Bundle(tmp_path / "out").variant("cpu")
    assert status == 0
    assert "the fastest that passes" in log
    assert "clips that calibration did not use" in " ".join(output.split())
    assert variant.strides["frames"] > 1  # The demo leans on its keypoints.
    assert variant.end_to_end.drift == 0
    assert variant.end_to_end.glosses >= 20
    assert slrdeploy.load(tmp_path / "out", "onnx-cpu").recognize(demo / "video.mp4").text == SENTENCE


def test_the_gate_refuses_an_int8_that_changes_the_glosses(demo, clips, cli, tmp_path, monkeypatch, traced_once):
    """The stages' own bounds are lifted here, so that it is the end-to-end check that must object."""
    monkeypatch.setitem(equalising.WEIGHT_LIMITS, "cpu", 1)
    monkeypatch.setattr(equalising, "round_compensated", lambda weights, *_: weights.trunc())
    monkeypatch.setattr(candidates, "AIMS", [np.inf])
    monkeypatch.setattr(candidates.Candidate, "passes", True)
    arguments = "export", demo / "ckpt.pt", "-o", tmp_path / "out", "--clips", clips, "--target", "cpu"
    status, _, log = cli(*arguments, "--precision", "int8")
    assert status == 1
    assert "refuses frames int8, pose int8" in log
    assert "drift" in log
    assert not ((tmp_path / "out").exists())


def test_int8_runs_as_integers_and_says_when_it_is_unchecked(demo, cli, tmp_path, traced_once):
    cli("export", demo / "ckpt.pt", "-o", tmp_path / "out", "--precision", "int8", "--max-drift", 1, "--target", "cpu")
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "optimised.onnx"), 3
    for stage in ("frames", "pose"):
        onnxruntime.InferenceSession(Bundle(tmp_path / "out").graphs("cpu")[stage], options, ["CPUExecutionProvider"])
        kinds = [node.op_type for node in onnx.load(tmp_path / "optimised.onnx").graph.node]
        assert kinds.count("QLinearConv") >= 10
        assert kinds.count("Conv") + kinds.count("FusedConv") == (stage == "pose")  # the heatmaps
        assert not {"QuantizeLinear", "MaxPool", "Resize"}.intersection(kinds)
    status, output, log = cli("infer", demo / "video.mp4", "-m", tmp_path / "out", "--format", "json")
    assert status == 0
    assert "--max-drift 1" in log
    assert json.loads(output)["text"] == SENTENCE


def test_a_swapped_pose_network_goes_through_the_gate(demo, clips, cli, tmp_path, traced_once):
    from slrdeploy.training.checkpoint import load_model

    other = load_model(demo / "ckpt.pt")
    with torch.no_grad():
        other.stages["pose"].final_layer.weight.copy_(other.stages["pose"].final_layer.weight.roll(5, 0))
    other.save(tmp_path / "other.pt")
    arguments = "export", demo / "ckpt.pt", "-o", tmp_path / "out", "--clips", clips, "--precision", "fp32", "--pose"
    assert "gate refuses" in cli(*arguments, tmp_path / "other.pt")[2]
    assert cli(*arguments, demo / "ckpt.pt")[0] == 0


@pytest.mark.parametrize(
    ("are_learnt", "trained_stride", "most"),
    [([True, True, False], 1, 2), ([True, True, False], 3, 3), ([True, False], 1, 4)],
)
def test_clips_that_training_saw_vouch_for_no_longer_stride_than_it_used(are_learnt, trained_stride, most):
    assert search.longest_feature_stride(are_learnt, trained_stride) == most


def test_a_pose_stride_gives_way_to_the_rgb_networks_where_that_is_faster(monkeypatch):
    spec, costs = small_model().spec, {"frames": 50, "pose": 10}
    graphs = {stage.name: candidates.Candidate(spec, stage, "int8", "cpu", None) for stage in spec.stages}
    monkeypatch.setattr(candidates.Candidate, "seconds", lambda graph, case: costs[graph.stage.name])
    gate = SimpleNamespace(
        clips=[],
        measure=lambda graphs, strides, stop_early: SimpleNamespace(
            drift=0, glosses=20, total_variation=strides["pose"] * strides.get("frames", 1)
        ),
        objections=lambda result: ["too few frames"] * (result.total_variation > 6),
    )
    options = ExportOptions(clips=Path(), target="cpu")
    chosen = _with_fewer_frames(
        spec, search.Setting(graphs, {"pose": 6}), dict.fromkeys(graphs, (None,)), gate, options
    )
    assert chosen.strides == {"pose": 2, "frames": 3}


def test_the_gate_takes_held_out_clips_first_and_knows_which_were_learnt(sentences):
    held, unlisted, *learnt = load_dataset(sentences, "continuous").split("train")
    spec = SPEC.model_copy(update={"seen": tuple(sample.mark(identity(sample.video)) for sample in learnt)})
    clips = list(ClipSample(sentences, spec, None, calibrates=False, held_out={held.id}).held_out())
    videos = [Path(clip.clip.source.name) for clip in clips]
    assert {video for video, clip in zip(videos, clips, strict=True) if clip.is_learnt} == {s.video for s in learnt}
    assert videos.index(held.video) < min(videos.index(sample.video) for sample in (unlisted, *learnt))


@pytest.mark.parametrize("preset", ["demo", "isolated", "continuous", "cbam-bilstm"])
def test_the_projects_own_stages_never_need_the_slow_exporter(preset, monkeypatch):
    monkeypatch.setattr(trace, "_analysed", None)
    model = untrained_model(preset)
    reference = Reference(model.spec, TorchEngine(model.stages))
    traced, drawn = reference.traced(), reference.drawn()
    for stage in model.spec.stages:
        name = stage.name
        assert candidates.exact_graph(model.spec, stage, model.stages[name], traced[name][0], drawn[name]).passes


def test_export_works_on_a_pytorch_that_has_dropped_the_torchscript_exporter(monkeypatch):
    export, model = torch.onnx.export, small_model(streams=["rgb"])

    def only_the_new_one(*arguments, dynamo, **options):
        if not dynamo:
            raise NotImplementedError
        return export(*arguments, **options)

    monkeypatch.setattr(torch.onnx, "export", only_the_new_one)
    reference = Reference(model.spec, TorchEngine(model.stages))
    example, cases = reference.traced()["head"][0], reference.drawn()["head"]
    assert candidates.exact_graph(model.spec, model.spec.head, model.stages["head"], example, cases).passes


def test_a_users_branch_on_values_is_refused_even_inside_one_of_our_stages():
    class Branches(nn.Module):
        def forward(self, x):
            return x / 2 if x.max() > 1e6 else x

    model = small_model(streams=["rgb"])
    model.stages["frames"].project = Branches()
    crop = model.spec.view.crop
    with pytest.raises(UserError, match="cannot export the stage 'frames'"):
        trace.trace(model.spec.stages[0], model.stages["frames"], [torch.zeros(3, crop, crop, 3, dtype=torch.uint8)])
