"""OpenVINO on the CPU, which runs the networks that read pixels in bf16 where the processor has it."""

import functools
import importlib
import queue
import sys
import threading
from pathlib import Path
from typing import Any

import numpy as np

from slrdeploy.runtime import hardware
from slrdeploy.runtime.arrays import Array
from slrdeploy.runtime.engines.onnx import cpu_runner
from slrdeploy.runtime.engines.parallel import ParallelEngine, Runner
from slrdeploy.runtime.errors import require
from slrdeploy.runtime.hardware import Resources
from slrdeploy.runtime.model.bundle import Bundle
from slrdeploy.runtime.model.spec import PIXELS, Stage

_first_call, _called = threading.Lock(), threading.Event()


def import_quietly() -> Any:
    """Import OpenVINO with its telemetry package hidden, in which case it uses a stub of its own."""
    require("openvino", "openvino")
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    return importlib.import_module("openvino")


def probe(resources: Resources) -> str:
    return f"OpenVINO {import_quietly().get_version().split('-')[0]}"


def uses_bf16(bundle: Bundle) -> bool:
    return hardware.has_bf16() and bundle.manifest.precision != "fp32"


def _first_alone(infer: Runner, inputs: dict[str, Array]) -> Array:
    """The binding sets up static data on its first call, and deadlocks if another thread arrives meanwhile."""
    with _first_call:
        if not _called.is_set():
            output = infer(inputs)
            _called.set()
            return output
    return infer(inputs)


def runner(graph: Path | bytes, stage: Stage, cores: int, *, bf16: bool) -> Runner:
    """Each call runs on one core, and up to `cores` threads may call at once."""
    settings = {
        "INFERENCE_PRECISION_HINT": "bf16" if bf16 else "f32",
        "NUM_STREAMS": cores,
        "INFERENCE_NUM_THREADS": cores,
        "ENABLE_CPU_PINNING": False,
    }
    model = _core().read_model(graph)
    if stage.picture:  # Patches come in ones and twos, and a graph of one fixed shape is a tenth faster.
        model.reshape([1, stage.side, stage.side, 3])
    compiled = _core().compile_model(model, "CPU", settings)
    idle: queue.SimpleQueue[Any] = queue.SimpleQueue()
    for _ in range(cores):
        idle.put(compiled.create_infer_request())

    def infer(inputs: dict[str, Array]) -> Array:
        request = idle.get()
        try:
            request.start_async(inputs, share_inputs=True)
            request.wait()
            output: Array = request.get_output_tensor(0).data.copy()
            return output
        finally:
            idle.put(request)

    def infer_each(inputs: dict[str, Array]) -> Array:
        return np.concatenate([infer({PIXELS: patch[None]}) for patch in inputs[PIXELS]])

    return functools.partial(_first_alone, infer_each if stage.picture else infer)


@functools.cache
def _core() -> Any:
    return import_quietly().Core()


def open_bundle(bundle: Bundle, resources: Resources) -> ParallelEngine:
    graphs = bundle.graphs("cpu")

    def make_runner(stage: Stage, threads: int) -> Runner:
        if not stage.reads_pixels:  # These are cheap, and bf16 would round coordinates to whole pixels.
            return cpu_runner(graphs[stage.name], stage, threads)
        return runner(graphs[stage.name], stage, resources.threads, bf16=uses_bf16(bundle))

    return ParallelEngine("openvino", bundle.spec, resources.threads, make_runner)
