"""Choosing the fastest setting that passes the accuracy gate."""

import itertools
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from slrdeploy.export.verify.candidates import Candidate
from slrdeploy.export.verify.gate import Gate
from slrdeploy.export.verify.reference import Case
from slrdeploy.runtime.errors import UserError
from slrdeploy.runtime.model.bundle import EndToEnd, Target, stride_labels
from slrdeploy.runtime.model.spec import Spec

log = logging.getLogger(__name__)

SEARCHED_STRIDES = (1, 2, 3, 4, 6)
FEATURE_STRIDES = (4, 3, 2)
GPU_COSTS = {"int8": 0.15, "fp16": 0.25, "fp32": 1.0}


@dataclass(frozen=True)
class Setting:
    graphs: Mapping[str, Candidate]
    strides: Mapping[str, int]
    end_to_end: EndToEnd | None = None

    def __str__(self) -> str:
        return ", ".join([*map(str, self.graphs.values()), *stride_labels(self.strides)])


def _seconds(graph: Candidate, slowest: Candidate, target: Target, example: Case) -> float:
    """A frame's cost, for ranking settings. A GPU's is not known at export, so it is guessed from the precision."""
    if not graph.stage.reads_pixels:
        return 1e-6 * GPU_COSTS[graph.precision]
    if target == "cpu":
        return graph.seconds(example)
    return slowest.seconds(example) * GPU_COSTS[graph.precision] * (1 + graph.in_float)


def choose(
    options: Mapping[str, Sequence[Candidate]],
    strides: Sequence[Mapping[str, int]],
    target: Target,
    examples: Mapping[str, Sequence[Case]],
    gate: Gate | None,
) -> Setting:
    """`options` holds each stage's graphs that passed their own check, with fp32 last if it is allowed."""

    def seconds(graph: Candidate) -> float:
        return _seconds(graph, options[graph.stage.name][-1], target, examples[graph.stage.name][0])

    def cost(setting: Setting) -> float:
        return sum(seconds(graph) / setting.strides.get(name, 1) for name, graph in setting.graphs.items())

    combinations = itertools.product(itertools.product(*options.values()), strides)
    settings = [Setting(dict(zip(options, graphs, strict=True)), stride) for graphs, stride in combinations]
    if len(settings) > 1:
        settings.sort(key=cost)
    if gate is None:
        return settings[0]
    for setting in settings:
        result = gate.measure(setting.graphs, setting.strides, stop_early=setting is not settings[-1])
        objections = gate.objections(result)
        if not objections:
            log.info("Chose %s, the fastest that passes: %s", setting, _figures(result))
            return Setting(setting.graphs, setting.strides, result)
        log.info("Tried %s: %s", setting, ", ".join(objections))
    raise UserError(
        f"the accuracy gate refuses {settings[-1]}: {', '.join(objections)}, "
        f"over {result.glosses} glosses in {result.clips} clips"
    )


def longest_feature_stride(are_learnt: Sequence[bool], trained_stride: int) -> int:
    """A model is so sure of the clips that it learnt from that on them almost any stride would pass.

    A gate of mostly such clips therefore goes no further than training did, or than 2.
    """
    return max(trained_stride, 2) if sum(are_learnt) > len(are_learnt) / 2 else max(FEATURE_STRIDES)


def with_feature_strides(spec: Spec, pose_strides: Sequence[Mapping[str, int]], most: int) -> list[dict[str, int]]:
    """Each of those, with each stride up to `most` for the networks that turn crops into features."""
    names = [
        stage.name for stage in spec.stages if stage.reads_pixels and stage.kind == "features" and not stage.picture
    ]
    strides = [dict.fromkeys(names, stride) for stride in FEATURE_STRIDES if stride <= most and names]
    return [{**pose, **features} for pose in pose_strides for features in strides]


def _figures(result: EndToEnd) -> str:
    return f"drift {result.drift:.3g}, total variation {result.total_variation:.2g} over {result.glosses} glosses"
