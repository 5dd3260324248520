"""A model on an engine, for any number of threads."""

import os
import queue
import threading
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field

import numpy as np

from slrdeploy.runtime.arrays import Array, Pixels
from slrdeploy.runtime.engines.protocol import CHUNK, Engine, Tensor
from slrdeploy.runtime.errors import BackendError, UserError
from slrdeploy.runtime.model.spec import PIXELS, Spec, Stage
from slrdeploy.runtime.pipeline.stages import run_stages, stages_for

Arrays = dict[str, Array]


@dataclass(eq=False)
class _Request:
    given: Mapping[str, Array]
    wanted: tuple[str, ...]
    answer: Future[Arrays] = field(default_factory=Future)

    def __len__(self) -> int:
        return len(next(iter(self.given.values())))

    def is_like(self, other: "_Request") -> bool:
        return self.wanted == other.wanted and self.given.keys() == other.given.keys()


class Chain:
    """It holds nothing of any one video. Threads take turns at the engine's lanes, and share a GPU's batches."""

    def __init__(
        self, spec: Spec, engine: Engine, strides: Mapping[str, int] | None = None, chunk: int = CHUNK
    ) -> None:
        """`strides` names the stages that run on one frame in so many. `chunk` is the frames worth waiting for."""
        self.spec, self.engine = spec, engine
        self.strides = {name: stride for name, stride in (strides or {}).items() if stride > 1}
        self.chunk = CHUNK if self.strides else chunk  # Key frames are chosen within a chunk, so they fix its size.
        self.seconds: defaultdict[str, float] | None = None
        """Set it to collect the time in each stage, at the price of waiting for a GPU after each."""
        self._process = os.getpid()
        self._idle: queue.SimpleQueue[Engine] = queue.SimpleQueue()
        for lane in engine.lanes():
            self._idle.put(lane)
        self._lane_count = self._idle.qsize()
        self._waiting: list[_Request] = []
        self._waiting_lock = threading.Lock()

    @property
    def overlaps_stages(self) -> bool:
        """Whether one video's strided stages run at once: none needs another, and that would upset no timing."""
        inputs = [stage.inputs for stage in self.spec.frame_stages if stage.name in self.strides]
        return len(inputs) > 1 and set(inputs) == {(PIXELS,)} and self._lane_count > 1 and self.seconds is None

    def per_frame(self, given: Mapping[str, Array], wanted: Sequence[str]) -> Arrays:
        """The `wanted` tensors of up to a chunk of frames, by those per-frame stages that lead to them."""
        self._refuse_a_fork()
        stages = stages_for(self.spec.frame_stages, given, wanted)
        inputs = {name: given[name] for stage in stages for name in stage.inputs if name in given}
        known = {name: given[name] for name in wanted if name in given}
        if not stages:
            return known
        request = _Request(inputs, tuple(name for name in wanted if name not in given))
        with self._waiting_lock:
            self._waiting.append(request)
        lane = self._idle.get()
        try:
            if batch := self._take(request):
                self._answer(batch, lane)
        finally:
            self._idle.put(lane)
        return known | request.answer.result()

    def look(self, stage: Stage, pictures: Pixels) -> Array:
        """What one of the tracker's stages makes of its pictures."""
        return self.per_frame({PIXELS: pictures}, [stage.output])[stage.output]

    def head(self, features: Mapping[str, Array]) -> Array:
        """Log-probabilities, [steps, classes]. An isolated model has one step."""
        self._refuse_a_fork()
        head = self.spec.head
        rows = self.spec.padded_rows(len(features[head.inputs[0]]))
        lane = self._idle.get()
        try:
            return self._compute(lane, {name: features[name][rows] for name in head.inputs}, [head.output])[head.output]
        finally:
            self._idle.put(lane)

    def _refuse_a_fork(self) -> None:
        if os.getpid() != self._process:  # A fork inherits neither the back end's threads nor its GPU.
            raise UserError(
                "this model was loaded before the process forked, and cannot run in the child: call load() in each "
                'process, with the start method "spawn", or use recognize_many()'
            )

    def _take(self, request: _Request) -> list[_Request]:
        """The request, and those waiting that fit in a batch with it. None, if it went into another's batch."""
        with self._waiting_lock:
            if request not in self._waiting:
                return []
            batch, room = [request], max(self.engine.batch_sizes, default=0) - len(request)
            for other in self._waiting:
                if other is not request and other.is_like(request) and len(other) <= room:
                    batch.append(other)
                    room -= len(other)
            self._waiting = [other for other in self._waiting if other not in batch]
            return batch

    def _answer(self, batch: Sequence[_Request], lane: Engine) -> None:
        count = sum(map(len, batch))
        size = next((size for size in lane.batch_sizes if size >= count), count)
        try:
            given = {name: _joined([request.given[name] for request in batch], size) for name in batch[0].given}
            outputs = self._compute(lane, given, batch[0].wanted)
        except BaseException as error:  # Every thread that waits for this batch must hear of it.
            for request in batch:
                request.answer.set_exception(error)
            return
        start = 0
        for request in batch:
            request.answer.set_result({name: rows[start : start + len(request)] for name, rows in outputs.items()})
            start += len(request)

    def _compute(self, lane: Engine, given: Mapping[str, Array], wanted: Sequence[str]) -> Arrays:
        """From stage to stage, tensors stay on the lane's device."""

        def run(stage: Stage, inputs: dict[str, Tensor]) -> Tensor:
            started = time.perf_counter()
            output = lane.run(stage, inputs)
            if self.seconds is not None:
                lane.download(output)
                self.seconds[stage.name] += time.perf_counter() - started
            return output

        uploaded = {name: lane.upload(name, array) for name, array in given.items()}
        tensors = run_stages(self.spec.stages, uploaded, wanted, run)
        arrays = {name: lane.download(tensor) for name, tensor in tensors.items()}
        for name, array in arrays.items():
            if not np.isfinite(array).all():
                raise BackendError(f"{lane.name} gave values that are not finite in {name!r}")
        return arrays


def _joined(parts: Sequence[Array], size: int) -> Array:
    """The parts' rows, filled up to `size` with copies of the last."""
    if len(parts[0]) == size:
        return parts[0]
    return np.concatenate([*parts, np.repeat(parts[-1][-1:], size - sum(map(len, parts)), axis=0)])
