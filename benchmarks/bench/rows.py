"""`slrdeploy bench`: every row reads the same clips with the same weights and the same cores."""

import importlib.metadata
import itertools
import logging
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from slrdeploy.benchmarks.bench import peers as stock
from slrdeploy.benchmarks.bench.row import LEAST_SECONDS, Job, Timing, pooled
from slrdeploy.export.loading import BACKENDS, source_model
from slrdeploy.runtime import hardware
from slrdeploy.runtime.arrays import Pixels
from slrdeploy.runtime.errors import UserError, require_torch
from slrdeploy.runtime.framing.clip import Clip
from slrdeploy.runtime.framing.crop import centre_crop
from slrdeploy.runtime.hardware import Resources
from slrdeploy.runtime.model.bundle import Bundle
from slrdeploy.runtime.output.archive import expand
from slrdeploy.runtime.pipeline import scoring
from slrdeploy.runtime.video.sources import open_video
from slrdeploy.training.drawn.clips import DEMO_SENTENCE, FIRST_UNSEEN_SIGNER, draw, known_crop

log = logging.getLogger(__name__)

HOLISTIC = "holistic"
HOLISTIC_VARIABLE = "SLRDEPLOY_HOLISTIC_PYTHON"
HOLISTIC_SCRIPT = Path(__file__).with_name("holistic.py")
NAMES = {"eager": "PyTorch eager", "tuned": "PyTorch tuned", HOLISTIC: "MediaPipe Holistic"} | {
    key: f"Stock {name}" for key, name in stock.PEERS.items()
}
# By default glibc hands large tensors back to the kernel after every layer, which costs PyTorch dearly.
KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(1 << 30), "MALLOC_TRIM_THRESHOLD_": str(1 << 31)}
PACKAGES = ("torch", "onnxruntime", "onnxruntime-gpu", "openvino", "tensorrt", "tensorrt-rtx", "av", "numpy")


def run(
    model: Path,
    videos: Sequence[Path],
    resources: Resources,
    checkpoint: Path | None = None,
    others: Sequence[Path] = (),
    *,
    peers: bool = False,
    compile: bool = True,
    rounds: int = 1,
    seconds: float = LEAST_SECONDS,
) -> dict[str, Any]:
    """`others` are further bundles, timed against this one's baselines. Each of the `rounds` times every row."""
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(model, videos, resources, Path(scratch), seconds)
        jobs = bench.baseline_jobs(checkpoint, compile=compile)
        if peers:
            jobs += bench.peer_jobs(checkpoint)
        jobs += bench.backend_jobs(others)
        for _ in range(rounds):
            for job in jobs:
                bench.time(job, f" ({job.bundle.name})" if job.bundle in others else "")
            for job in bench.skipping_jobs(jobs):
                bench.time(job, ", same frames")
    figures = bench.figures()
    if not any(row["kind"] == "backend" for row in figures["rows"]):
        raise UserError("no back end ran. " + " ".join(bench.notes))
    return figures


class Bench:
    """One bundle on some clips, and the rows that have been timed so far."""

    def __init__(
        self, model: Path, videos: Sequence[Path], resources: Resources, scratch: Path, seconds: float = LEAST_SECONDS
    ) -> None:
        """With no videos, it draws some. Each row is timed for at least `seconds`."""
        if not resources.allows("cpu"):
            hardware.require_gpu(resources.gpu_number)
        self._bundle, self._resources, self._scratch, self._is_drawn = Bundle(model), resources, scratch, not videos
        self._seconds, spec = seconds, self._bundle.spec
        self.clips = expand(videos) or _draw_clips(scratch, spec.task)
        spec = spec.model_copy(update={"view": known_crop(spec.view)}) if self._is_drawn else spec
        if spec.is_tracked:  # Its frames can be counted without its networks.
            spec = spec.model_copy(update={"view": spec.view.model_copy(update={"framing": "center"})})
        self._frames = 0
        self._samples: list[Pixels] = []
        for path in self.clips:
            for number, crop in enumerate(Clip.for_model(open_video(path, None, spec.view.fps), spec).crops()):
                self._frames += len(crop.ticks)
                if number % 8 == 0 and len(self._samples) < 32:
                    self._samples.append(centre_crop(crop.pixels, spec.view))
        self._timings: dict[tuple[str, str, str], list[Timing]] = {}
        """By a row's name, its kind, and its job as JSON."""
        self.notes = list(self._bundle.manifest.caveats)

    def baseline_jobs(self, checkpoint: Path | None = None, *, compile: bool) -> list[Job]:
        if checkpoint:  # One that the user named must be the right one.
            self._bundle.find_checkpoint(checkpoint)
        try:
            require_torch()
            checkpoint = checkpoint or self._bundle.find_checkpoint()
        except UserError as error:
            self.notes.append(f"No PyTorch baselines: {error}.")
            return []
        return [self._job(kind, kind, checkpoint=checkpoint, compile=compile) for kind in ("eager", "tuned")]

    def peer_jobs(self, checkpoint: Path | None) -> list[Job]:
        if self._bundle.spec.is_tracked:
            return [self._job("peer", HOLISTIC)]
        try:
            require_torch()
            plain = _stock_graphs(self._bundle, checkpoint, self._scratch / "stock", np.stack(self._samples))
        except UserError as error:
            self.notes.append(f"No peers: {error}.")
            return []
        return [self._job("peer", peer, bundle=plain) for peer in stock.PEERS]

    def skipping_jobs(self, timed: Sequence[Job]) -> list[Job]:
        """The fastest stock pipeline again, on our key frames. No row's speed is a multiple of this one's."""
        speeds = {row["name"]: row["fps"] for row in self._rows()}
        peers = [job for job in timed if job.name in stock.PEERS and NAMES[job.name] in speeds]
        strides = {name: stride for name, stride in self._bundle.variant("cpu").strides.items() if stride > 1}
        if not peers or not strides:
            return []
        fastest = max(peers, key=lambda job: speeds[NAMES[job.name]])
        return [fastest.model_copy(update={"kind": "skipping-peer", "strides": strides})]

    def backend_jobs(self, others: Sequence[Path] = ()) -> list[Job]:
        jobs, resources = [], self._resources
        for backend in BACKENDS:
            if resources.allows(backend.target) and (backend.target == "cpu" or hardware.gpu()):
                try:
                    backend.probe(resources)
                    jobs += [
                        self._job("backend", backend.name, bundle=each, target=backend.target)
                        for each in (self._bundle.folder, *others)
                    ]
                except UserError as error:
                    self.notes.append(f"No {backend.name}: {error}.")
        return jobs

    def time(self, job: Job, suffix: str = "", timeout: float | None = None) -> None:
        """A job that is timed again adds to its row. One that fails leaves a note."""
        name = NAMES.get(job.name, job.name) + suffix
        log.info("Timing %s", name)
        try:
            timing = _launch(job, timeout)
        except UserError as error:
            self.notes.append(f"No {name}: {error}.")
            return
        self._timings.setdefault((name, job.kind, job.model_dump_json()), []).append(timing)

    def figures(self) -> dict[str, Any]:
        return {
            "model": self._bundle.spec.architecture,
            "input": {"clips": len(self.clips), "frames": self._frames, "drawn": self._is_drawn},
            "machine": machine(self._resources),
            "rows": _related(self._rows()),
            "notes": list(dict.fromkeys(self.notes)),
        }

    def _rows(self) -> list[dict[str, Any]]:
        return [
            _summarise(name, kind, pooled(rounds), self._frames, len(self.clips))
            for (name, kind, _), rounds in self._timings.items()
        ]

    def _job(self, kind: str, name: str, **details: Any) -> Job:
        inputs = {"bundle": self._bundle.folder, "videos": self.clips, "is_drawn": self._is_drawn}
        effort = {"resources": self._resources, "seconds": self._seconds}
        return Job.model_validate({"kind": kind, "name": name, **inputs, **effort, **details})


def machine(resources: Resources) -> dict[str, Any]:
    versions = {"python": platform.python_version()}
    for package in ("slrdeploy", *PACKAGES):
        with suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    gpu = hardware.gpu(resources.gpu_number) if resources.allows("gpu") else None
    return {"cpu": hardware.cpu(), "cores": resources.threads, "gpu": gpu.name if gpu else None, "versions": versions}


def _draw_clips(folder: Path, task: str) -> list[Path]:
    paths = [folder / f"drawn-{number}.mp4" for number in range(3)]
    for number, path in enumerate(paths):
        draw(DEMO_SENTENCE[number:][: 1 if task == "isolated" else 3], FIRST_UNSEEN_SIGNER + number).save(path)
    return paths


def _stock_graphs(bundle: Bundle, checkpoint: Path | None, folder: Path, frames: Pixels) -> Path:
    from slrdeploy.export.options import ExportOptions
    from slrdeploy.export.pipeline import export_stages

    log.info("Making the stock pipelines' graphs")
    model = source_model(bundle, checkpoint)
    stock.quantize_stock(export_stages(model.stages, model.spec, ExportOptions(folder, target="cpu")), frames)
    return folder


def _launch(job: Job, timeout: float | None) -> Timing:
    command = [sys.executable, "-P", "-m", "slrdeploy.benchmarks.bench.row"]
    if job.name == HOLISTIC:
        if not (python := os.environ.get(HOLISTIC_VARIABLE)):
            raise UserError(f"set {HOLISTIC_VARIABLE} to the Python of an environment that has it")
        command = [python, "-P", str(HOLISTIC_SCRIPT)]
    try:
        process = subprocess.run(
            command,
            input=job.model_copy(update={"launched": time.time()}).model_dump_json(),
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            env={**os.environ, "PYTHONUTF8": "1", **(KEEP_MEMORY if job.kind == "tuned" else {})},
            timeout=timeout,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise UserError(f"it did not finish in the {timeout:.0f} s that it was given") from None
    if process.returncode:
        raise UserError((process.stderr.strip().splitlines() or [f"it ended with status {process.returncode}"])[-1])
    return Timing.model_validate_json(process.stdout.splitlines()[-1])


def _summarise(name: str, kind: str, timing: Timing, frames: int, clips: int) -> dict[str, Any]:
    one_pass = float(np.median(np.reshape(timing.latencies, (-1, clips)), axis=0).sum())
    stages = dict(timing.stages)
    stages.setdefault("other", max(one_pass - sum(stages.values()), 0))
    return {
        "name": name,
        "kind": kind,
        "detail": timing.detail,
        "device": timing.device,
        "median_ms": 1000 * float(np.median(timing.latencies)),
        "p95_ms": 1000 * float(np.percentile(timing.latencies, 95)),
        "runs": len(timing.latencies),
        "fps": frames / one_pass,
        "batch_fps": frames / timing.batch_seconds if timing.batch_seconds else None,
        "stage_ms_per_frame": {stage: 1000 * seconds / frames for stage, seconds in stages.items()},
        "startup_s": timing.startup,
        "peak_mb": timing.peak_megabytes,
        "words": timing.words,
    }


def _related(timed: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """The rows, each with its drift from eager PyTorch, and its speed over the fastest of each kind of baseline."""
    rows = [dict(row) for row in timed]
    eager = next((row["words"] for row in rows if row["kind"] == "eager"), None)
    for row in rows:
        row["drift"] = scoring.drift(eager, row["words"]) if eager and row["words"] else None
        row["glosses"] = sum(map(len, row.pop("words")))
        for kind, (speed, prefix) in itertools.product(
            ("eager", "tuned", "peer"), (("fps", ""), ("batch_fps", "batch_"))
        ):
            fastest = max((other[speed] or 0 for other in rows if other["kind"] == kind), default=0)
            row[f"{prefix}over_{kind}"] = row[speed] / fastest if fastest and row[speed] else None
    return rows
