"""A stage's graph in each precision, with its measured error."""

import logging
import math
import timeit
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from torch import nn

from slrdeploy.export.graph.edit import serialized, with_outputs
from slrdeploy.export.graph.half import to_fp16
from slrdeploy.export.graph.stem import first_conv_on_bytes
from slrdeploy.export.int8.calibration import Calibration
from slrdeploy.export.int8.emitting import integer_graph
from slrdeploy.export.int8.equalising import Equalised
from slrdeploy.export.trace import MAPS, trace
from slrdeploy.export.verify.reference import Case
from slrdeploy.runtime.arrays import Array, Pixels
from slrdeploy.runtime.engines.onnx import cpu_session
from slrdeploy.runtime.errors import UserError
from slrdeploy.runtime.model.agreement import Measure, compare, compare_features
from slrdeploy.runtime.model.bundle import Precision, Target, precision_label
from slrdeploy.runtime.model.spec import PIXELS, Spec, Stage
from slrdeploy.runtime.tracking.networks import Networks

log = logging.getLogger(__name__)

SEGMENTS = 12
AIMS = (math.inf, 0.95, 0.75)
"""Layers go back to float until the error on the tuning clips is this share of its limit: a graph for each."""
MOST_IN_FLOAT = 0.5


@dataclass(eq=False)
class Candidate:
    spec: Spec
    stage: Stage
    precision: Precision
    target: Target
    model: ir.Model
    """With a pose network's score maps as a second output."""
    in_float: float = 0.0
    """The share of an INT8 graph's multiplications that stayed in float."""
    measures: Sequence[Measure] = ()
    _seconds: float | None = field(default=None, init=False)

    @property
    def passes(self) -> bool:
        return all(measure.passes for measure in self.measures)

    def __str__(self) -> str:
        return f"{self.stage.name} {precision_label(self.precision, self.in_float)}"

    @cached_property
    def session(self) -> Any:
        return cpu_session(serialized(self.model), simulate=self.target == "gpu")

    def run(self, inputs: dict[str, Array]) -> Array:
        output: Array = self.session.run([self.stage.output], inputs)[0]
        return output

    def shipped(self) -> bytes:
        return serialized(with_outputs(self.model, [self.stage.output]))

    def measure(self, cases: Sequence[Case]) -> list[Measure]:
        """The worst case of an exact graph, and the mean of a lossy one."""
        exact, rows = self.precision == "fp32", []
        for case in cases:
            output, *maps = self.session.run(None, dict(case.inputs))
            row = compare(self.spec, self.stage, case.output, output, exact=exact)
            if len(row) == 1 and not row[0].limit:
                return row
            if case.maps is not None and self.precision != "int8":
                row.append(compare_features(case.maps, maps[0], exact=exact)._replace(name=MAPS.replace("_", " ")))
            rows.append(row)
        values = (np.max if exact else np.mean)([[measure.value for measure in row] for row in rows], axis=0)
        return [measure._replace(value=float(value)) for measure, value in zip(rows[0], values, strict=True)]

    def seconds(self, case: Case) -> float:
        """For one frame on one core, as the CPU engines run it. Threads would make a busy machine rank at random."""
        if self._seconds is None:
            frame, session = {name: array[:1] for name, array in case.inputs.items()}, cpu_session(self.shipped(), 1)
            self._seconds = min(timeit.repeat(lambda: session.run(None, frame), number=1, repeat=5))
        return self._seconds


def exact_graph(spec: Spec, stage: Stage, module: nn.Module, example: Case, cases: Sequence[Case]) -> Candidate:
    log.info("Exporting the stage %s", stage.name)
    model = trace(stage, module, [torch.from_numpy(example.inputs[name]) for name in stage.inputs])
    candidate = Candidate(spec, stage, "fp32", "cpu", model)
    try:
        candidate.measures = candidate.measure(cases)
    except Exception as error:  # ONNX Runtime's types have no common base.
        raise UserError(f"the graph of the stage {stage.name!r} does not run at every length: {error}") from error
    if not candidate.passes:
        raise UserError(
            f"the fp32 graph of {stage.name!r} differs from PyTorch: {', '.join(map(str, candidate.measures))}"
        )
    return candidate


def half_graph(exact: Candidate, cases: Sequence[Case]) -> Candidate:
    candidate = Candidate(exact.spec, exact.stage, "fp16", "gpu", to_fp16(exact.model, exact.stage))
    candidate.measures = candidate.measure(cases)
    return candidate


def integer_graphs(
    exact: Candidate, target: Target, frames: Pixels, tuning: Sequence[Case], cases: Sequence[Case]
) -> list[Candidate]:
    """Fastest first: calibrated on `frames`, with layers left in float as `tuning` demands, and measured on `cases`."""
    log.info("Calibrating the stage %s on %d frames", exact.stage.name, len(frames))
    calibration = Calibration(
        first_conv_on_bytes(exact.model, frames.shape[1]) if target == "cpu" else exact.model, frames
    )
    layers, numbers = calibration.candidates, Equalised(calibration, target)
    if not layers:
        return []
    work = {layer: calibration.multiplications(layer) for layer in layers}

    def share(chosen: Sequence[str]) -> float:
        return sum(work[layer] for layer in chosen) / sum(work.values())

    def built(in_float: Sequence[str]) -> Candidate:
        return Candidate(exact.spec, exact.stage, "int8", target, integer_graph(numbers, in_float), share(in_float))

    def excess(candidate: Candidate, clips: Sequence[Case]) -> float:
        return max(measure.value / (measure.limit or 1e-9) for measure in candidate.measure(clips))

    def ever_more_in_float() -> Iterator[list[str]]:
        """Those that do most harm for their cost go first."""
        in_float: list[str] = []
        log.info("Finding the layers of %s that must stay in float", exact.stage.name)
        segments = [part.tolist() for part in np.array_split(np.array(layers), min(SEGMENTS, len(layers)))]
        harm = [excess(built([name for name in layers if name not in part]), tuning[:2]) ** 2 for part in segments]
        for at in sorted(range(len(segments)), key=lambda at: -harm[at] / share(segments[at])):
            if share([*in_float, *segments[at]]) <= MOST_IN_FLOAT:
                in_float = in_float + segments[at]
                yield in_float

    chosen, graph, further = [], built([]), map(built, ever_more_in_float())
    error = excess(graph, tuning) if tuning else 0
    for aim in AIMS:
        while error > aim and (safer := next(further, None)):
            graph, error = safer, excess(safer, tuning)
        if graph not in chosen:
            graph.measures = graph.measure(cases)
            chosen.append(graph)
    return chosen


def as_networks(graphs: Mapping[str, Candidate]) -> Networks:
    """The tracker's stages among some graphs."""
    return lambda stage, pictures: graphs[stage.name].run({PIXELS: pictures})
