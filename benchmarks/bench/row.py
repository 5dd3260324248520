"""Times one row of the benchmark. Each has a process to itself, for its start-up time and its memory."""

import math
import re
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Literal

from pydantic import Field

from slrdeploy.export.loading import BACKENDS, source_model
from slrdeploy.runtime import hardware
from slrdeploy.runtime.engines.backends import open_chain
from slrdeploy.runtime.errors import UserError
from slrdeploy.runtime.hardware import Resources
from slrdeploy.runtime.jobs.threads import in_flight
from slrdeploy.runtime.model.bundle import Bundle, Target, stride_labels
from slrdeploy.runtime.model.spec import Record, Spec
from slrdeploy.runtime.pipeline.chain import Chain
from slrdeploy.runtime.recognizer import Recognizer
from slrdeploy.training.drawn.clips import known_crop

LEAST_SECONDS = 3.0
LEAST_RUNS = 3
VIDEOS_IN_FLIGHT = 48
"""How many are read for a GPU's throughput."""


class Job(Record):
    kind: Literal["eager", "tuned", "backend", "peer", "skipping-peer"]
    name: str
    bundle: Path
    checkpoint: Path | None = None
    videos: list[Path]
    is_drawn: bool
    resources: Resources
    target: Target | None = None
    """Of a back end."""
    strides: dict[str, int] = Field(default_factory=dict)
    """Of a peer that skips the frames that we skip."""
    compile: bool = False
    seconds: float = LEAST_SECONDS
    """For at least this long, the videos are read again and again."""
    launched: float = 0


class Timing(Record):
    detail: str
    device: str
    startup: float
    latencies: list[float]
    """Whole passes over the videos, in their order."""
    stages: dict[str, float]
    """Seconds for one pass. Where that pass is apart from the latencies, "other" holds the rest of it."""
    batch_seconds: float | None
    """One pass with several videos in flight. One video at a time leaves a GPU idle, and tracking leaves cores so."""
    peak_megabytes: float | None
    words: list[list[str]]


def pooled(rounds: Sequence[Timing]) -> Timing:
    """All the rounds' passes, and the median of their other times."""
    batches = [each.batch_seconds for each in rounds if each.batch_seconds]
    together = {
        "latencies": [seconds for each in rounds for seconds in each.latencies],
        "startup": median(each.startup for each in rounds),
        "stages": {name: median(each.stages.get(name, 0) for each in rounds) for name in rounds[0].stages},
        "batch_seconds": median(batches) if batches else None,
    }
    return rounds[0].model_copy(update=together)


@dataclass(frozen=True)
class Pipeline:
    chain: Chain
    words: Callable[[Path], Sequence[str]]
    detail: str
    device: Target


def open_pipeline(job: Job) -> Pipeline:
    bundle, resources = Bundle(job.bundle), job.resources
    spec = bundle.spec.model_copy(update={"view": known_crop(bundle.spec.view)}) if job.is_drawn else bundle.spec
    if job.kind in ("peer", "skipping-peer"):
        from slrdeploy.benchmarks.bench.peers import StockPipeline

        stock = StockPipeline(job.name, bundle, spec, job.videos, resources.threads, job.strides)
        return Pipeline(stock.chain, stock.words, ", ".join(["with OpenCV", *stride_labels(job.strides)]), "cpu")
    chain, detail, device = (_open_backend if job.kind == "backend" else _open_torch)(job, bundle, spec)
    recognizer = Recognizer(chain, threads=resources.threads)
    return Pipeline(chain, lambda video: recognizer.recognize(video).words, detail, device)


def _open_backend(job: Job, bundle: Bundle, spec: Spec) -> tuple[Chain, str, Target]:
    backend = next(each for each in BACKENDS if each.name == job.name)
    opened = open_chain(bundle, job.name, BACKENDS, job.resources)
    return Chain(spec, opened.engine, opened.strides, opened.chunk), backend.label(bundle), backend.target


def _open_torch(job: Job, bundle: Bundle, spec: Spec) -> tuple[Chain, str, Target]:
    import torch

    from slrdeploy.benchmarks.bench.tuned_torch import TunedEngine
    from slrdeploy.training.torch_engine import TorchEngine

    resources, model = job.resources, source_model(bundle, job.checkpoint)
    torch.set_num_threads(resources.threads)
    on_gpu = resources.allows("gpu") and hardware.gpu(resources.gpu_number) is not None and torch.cuda.is_available()
    place = f"cuda:{resources.gpu_number}" if on_gpu else "cpu"
    tuned = TunedEngine(model, place, compile=job.compile) if job.kind == "tuned" else None
    chain = Chain(spec, tuned or TorchEngine(model.stages, place))
    return chain, tuned.label if tuned else "fp32", "gpu" if on_gpu else "cpu"


def measure(job: Job) -> Timing:
    pipeline = open_pipeline(job)
    chain, on_gpu, startup = pipeline.chain, pipeline.device == "gpu", time.time() - job.launched
    for video in job.videos if on_gpu else job.videos[:1]:  # A GPU sets up each new shape once.
        pipeline.words(video)
    stages: defaultdict[str, float] = defaultdict(float)
    is_timed_apart = on_gpu or chain.overlaps_stages  # Timing such stages slows them.
    chain.seconds = None if is_timed_apart else stages
    latencies: list[float] = []
    words: list[list[str]] = []
    while sum(latencies) < job.seconds or len(latencies) < LEAST_RUNS:
        words.clear()
        for video in job.videos:
            started = time.perf_counter()
            words.append(list(pipeline.words(video)))
            latencies.append(time.perf_counter() - started)
    passes, batch_seconds = len(latencies) // len(job.videos), None
    if on_gpu or chain.spec.is_tracked:
        chain.seconds = None
        batch_seconds = _seconds_in_flight(pipeline, job)
    if is_timed_apart:
        chain.seconds, passes = stages, 1
        seconds = seconds_to_finish(map(pipeline.words, job.videos))
        stages["other"] = max(seconds - sum(stages.values()), 0)
    status = Path("/proc/self/status")
    peak = re.search(r"VmHWM:\s*(\d+)", status.read_text()) if status.exists() else None
    return Timing(
        detail=pipeline.detail,
        device=pipeline.device,
        startup=startup,
        latencies=latencies,
        stages={name: seconds / passes for name, seconds in stages.items()},
        batch_seconds=batch_seconds,
        peak_megabytes=int(peak[1]) / 1024 if peak else None,
        words=words,
    )


def _seconds_in_flight(pipeline: Pipeline, job: Job) -> float:
    """For one pass over the videos. A first round lets every lane and thread set itself up."""
    count = VIDEOS_IN_FLIGHT if pipeline.device == "gpu" else 4 * job.resources.threads
    passes, seconds = math.ceil(count / len(job.videos)), 0.0
    for repeats in (math.ceil(passes / 4), passes):
        seconds = seconds_to_finish(in_flight(pipeline.words, job.videos * repeats, job.resources.threads)) / repeats
    return seconds


def seconds_to_finish(outcomes: Iterator[object]) -> float:
    """Of a lazy batch, in which no video may fail."""
    started = time.perf_counter()
    for outcome in outcomes:
        if isinstance(outcome, UserError):
            raise outcome
    return time.perf_counter() - started


if __name__ == "__main__":
    try:
        print(measure(Job.model_validate_json(sys.stdin.buffer.read())).model_dump_json())
    except UserError as error:
        sys.exit(str(error))
