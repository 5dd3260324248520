"""What the CPU engines share: each core takes frames of its own.

Splitting every layer across cores makes them meet hundreds of times a frame, and a whole chunk's feature
maps overflow the cache. A core that takes a frame through the whole network meets neither cost.
"""

import itertools
import math
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from slrdeploy.runtime.arrays import Array
from slrdeploy.runtime.engines.protocol import Engine
from slrdeploy.runtime.model.spec import Spec, Stage

Runner = Callable[[dict[str, Array]], Array]

BYTES_AT_ONCE = 224 * 224 * 3 * 2
"""Of input to one call, so that its feature maps stay in the cache."""


class ParallelEngine(Engine):
    def __init__(self, name: str, spec: Spec, cores: int, make_runner: Callable[[Stage, int], Runner]) -> None:
        """`make_runner` takes a stage and a thread count, and returns a function that threads may share."""
        self.name, self._head, self._cores = name, spec.head, cores
        self._pool = ThreadPoolExecutor(cores, "slrdeploy-cpu")
        self._callers: set[int] = set()
        self._runners = {
            stage.name: make_runner(stage, min(cores, 4) if stage == spec.head else 1) for stage in spec.stages
        }

    def lanes(self) -> Sequence[Engine]:
        """While one video waits for its last frame, another's keep the other cores busy."""
        return [self] * self._cores

    def run(self, stage: Stage, tensors: Mapping[str, Array]) -> Array:
        self._callers.add(threading.get_ident())
        try:
            return self._run(stage, dict(tensors))
        finally:
            self._callers.discard(threading.get_ident())

    def _run(self, stage: Stage, inputs: dict[str, Array]) -> Array:
        runner = self._runners[stage.name]
        count = len(inputs[stage.inputs[0]])
        if stage == self._head or count == 1:
            return runner(inputs)
        frames_at_once = max(BYTES_AT_ONCE // sum(rows[0].nbytes for rows in inputs.values()), 1)
        turns = math.ceil(count / (frames_at_once * self._cores))
        parts = min(turns * self._cores, count)  # the same number for every core
        edges = itertools.pairwise(count * part // parts for part in range(parts + 1))
        slices = [{name: rows[start:stop] for name, rows in inputs.items()} for start, stop in edges]
        # Handing over a patch or two costs more than it gains, unless a core is free.
        stays_here = stage.picture and len(self._callers) >= self._cores
        return np.concatenate(list(map(runner, slices) if stays_here else self._pool.map(runner, slices)))
