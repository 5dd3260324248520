"""That the benchmark runs and its figures fit together. No test judges a speed."""

import json
import shutil
from collections import Counter

import pytest
import torch
from rich.console import Console
from support import SENTENCE, per_frame, small_model

from slrdeploy import Gloss
from slrdeploy.benchmarks.bench import report
from slrdeploy.benchmarks.bench import rows as bench_rows
from slrdeploy.benchmarks.bench.live_delay import delays
from slrdeploy.benchmarks.bench.peers import StockPipeline
from slrdeploy.benchmarks.bench.row import Timing
from slrdeploy.benchmarks.bench.tuned_torch import TunedEngine
from slrdeploy.benchmarks.gpu import run as gpu_run
from slrdeploy.runtime.hardware import Resources
from slrdeploy.runtime.model.bundle import Bundle
from slrdeploy.runtime.pipeline.chain import Chain
from slrdeploy.training.drawn.clips import model_frames
from slrdeploy.training.torch_engine import TorchEngine


def test_every_row_with_peers_json_and_plot(isolated, cli, tmp_path):
    arguments = "--peers", "--no-compile", "--json", tmp_path / "b.json", "--plot", tmp_path / "b.png"
    status, output, _ = cli("bench", "-m", isolated / "exported", "--seconds", 0, *arguments)
    rows = {row["name"]: row for row in json.loads((tmp_path / "b.json").read_text())["rows"]}
    assert status == 0
    assert "untrained" in output
    assert (tmp_path / "b.png").read_bytes()[1:4] == b"PNG"
    assert {"PyTorch eager", "PyTorch tuned", "Stock ONNX Runtime INT8", "Stock OpenVINO", "onnx-cpu"} <= rows.keys()
    ours = rows["onnx-cpu"]
    assert ours["over_eager"] == pytest.approx(ours["fps"] / rows["PyTorch eager"]["fps"])
    assert (ours["drift"], ours["glosses"], set(ours["stage_ms_per_frame"])) == (0, 3, {"frames", "head", "other"})
    narrow = Console(width=80, record=True)
    narrow.print(report.tables(json.loads((tmp_path / "b.json").read_text())))
    assert "…" not in narrow.export_text()


def test_a_stock_pipeline_can_skip_the_frames_that_we_skip(demo, monkeypatch):
    bundle, video, shown = Bundle(demo / "exported"), demo / "video.mp4", Counter()
    for stride in (1, 3):
        pipeline = StockPipeline("stock-onnx-fp32", bundle, bundle.spec, [video], 1, {"pose": stride})

        def counted(stage, tensors, run=pipeline.chain.engine.run, stride=stride):
            shown[stride, stage.name] += len(tensors[stage.inputs[0]])
            return run(stage, tensors)

        monkeypatch.setattr(pipeline.chain.engine, "run", counted)
        assert " ".join(pipeline.words(video)) == SENTENCE
    assert shown[3, "frames"] == shown[1, "frames"] == shown[1, "pose"] > 2.5 * shown[3, "pose"]


def test_baselines_come_only_from_the_bundles_own_checkpoint(isolated, demo, cli, tmp_path):
    shutil.copytree(isolated / "exported", tmp_path / "exported")
    assert "is not the checkpoint" in cli("bench", "-m", tmp_path / "exported", "--checkpoint", demo / "ckpt.pt")[2]


def test_tuned_pytorch_computes_the_same_model():
    model = small_model()
    frames = model_frames(model.spec.view, 5)
    eager, tuned = (
        per_frame(Chain(model.spec, engine), frames)["frame_features"]
        for engine in (TorchEngine(model.stages), TunedEngine(model, "cpu", compile=False))
    )
    torch.testing.assert_close(tuned, eager, atol=0.1, rtol=0.05)


def test_a_delay_is_counted_only_for_a_gloss_that_matches():
    glosses = [Gloss(text, 0, 0, 1) for text in "AXCD"]
    assert delays([("A", 1), ("B", 2), ("C", 3)], glosses, [1.5, 2.5, 3.75, 9]) == [0.5, 0.75]


def test_a_rows_figures_follow_from_its_latencies():
    latencies = [0.1, 0.3] * 9 + [0.1, 2.3]  # two clips, ten passes, one of them disturbed
    details = {"detail": "", "device": "gpu", "startup": 0, "peak_megabytes": None, "words": []}
    timing = Timing(latencies=latencies, stages={"head": 0.1}, batch_seconds=0.2, **details)
    row = bench_rows._summarise("any", "backend", timing, frames=100, clips=2)
    figures = [row[key] for key in ("median_ms", "p95_ms", "fps", "batch_fps")]
    assert figures == pytest.approx([200, 400, 250, 500])
    assert row["stage_ms_per_frame"] == pytest.approx({"head": 1, "other": 3})


def test_the_gpu_run_writes_as_it_goes_and_outlives_a_failing_or_late_row(isolated, tmp_path):
    run = gpu_run.Run(tmp_path, tmp_path, [], minutes=5)
    run.prepare("no-such-preset")
    run.benches["small"] = bench = bench_rows.Bench(isolated / "exported", [], Resources("cpu"), tmp_path, seconds=0)
    job = bench.backend_jobs()[-1]
    run.time(bench, job.model_copy(update={"videos": [tmp_path / "missing.mp4"]}))
    run.time(bench, job, keep=300)
    run.time(bench, job)
    written = (tmp_path / "report.md").read_text()
    for part in ("no preset 'no-such-preset'", "missing.mp4: no such file", "no time left", "| onnx-cpu (cpu, fp32) |"):
        assert part in written


def test_rounds_take_the_rows_in_turn_and_give_each_its_median(isolated, monkeypatch):
    launched = []

    def launch(job, timeout):
        seconds = (9, 1, 2)[launched.count(job.name)]
        launched.append(job.name)
        times = {"startup": seconds, "latencies": [seconds] * 3, "stages": {"head": seconds}, "batch_seconds": seconds}
        return Timing(detail="", device="cpu", peak_megabytes=None, words=[["A"]] * 3, **times)

    monkeypatch.setattr(bench_rows, "_launch", launch)
    figures = bench_rows.run(isolated / "exported", [], Resources("cpu"), rounds=3)
    count, frames = len(figures["rows"]), figures["input"]["frames"]
    assert launched == launched[:count] * 3
    for row in figures["rows"]:
        assert (row["runs"], row["startup_s"], row["fps"], row["batch_fps"]) == (9, 2, frames / 6, frames / 2)
