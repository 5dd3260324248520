"""`slrdeploy export`: stages to graphs, through the accuracy gate, into a bundle."""

import functools
import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from slrdeploy.export.bundle_writer import BundleWriter, earlier_files
from slrdeploy.export.options import ExportOptions
from slrdeploy.export.verify import candidates, search
from slrdeploy.export.verify.candidates import Candidate
from slrdeploy.export.verify.clip_sample import STAGE_FRAMES, ClipSample
from slrdeploy.export.verify.gate import Gate
from slrdeploy.export.verify.reference import Case, Reference
from slrdeploy.export.verify.search import Setting
from slrdeploy.runtime.engines import tensorrt_build
from slrdeploy.runtime.errors import UserError
from slrdeploy.runtime.model.bundle import Bundle, Graph, Manifest, Origin, Target, Variant
from slrdeploy.runtime.model.spec import PIXELS, Spec, Stage, View
from slrdeploy.runtime.storage import content_hash
from slrdeploy.runtime.tracking.networks import SELDOM_RUN, Networks
from slrdeploy.training.data.remembered import recall_data
from slrdeploy.training.drawn.clips import model_frames
from slrdeploy.training.importers.pose_files import load_pose, with_pose
from slrdeploy.training.importers.vac import load_any_model
from slrdeploy.training.torch_engine import Stages, TorchEngine

log = logging.getLogger(__name__)

STAGE_CLIPS = 8
Cases = Mapping[str, Sequence[Case]]


class UnfitClipsError(UserError):
    """The clips cannot be read, or are too few to check a lossy setting on."""


def export_checkpoint(
    path: Path, options: ExportOptions, vocabulary: Path | None = None, pose: Path | None = None
) -> Bundle:
    model = load_any_model(path, vocabulary)
    options = replace(options, trained_stride=(model.recipe or {}).get("augment", {}).get("frame_stride", 1))
    if pose is None:
        origin, data = Origin(name=path.name, sha256=content_hash(path)), recall_data(path)
        if data and options.clips and options.clips.resolve() == data.path:
            options = replace(options, held_out=data.held_out)
        elif _would_gain_from_clips(model.spec, options):
            if data:
                log.info("Using the training data in %s, as --clips would. --precision fp32 does without", data.path)
                try:
                    with_data = replace(options, clips=data.path, held_out=data.held_out)
                    return export_stages(model.stages, model.spec, with_data, origin)
                except UnfitClipsError as error:
                    log.warning("Exporting without that data: %s", error)
            log.info("With --clips, export would also try INT8 and key frames, which are often 2 to 3 times as fast")
        return export_stages(model.stages, model.spec, options, origin)
    if options.clips is None and options.is_bounded:
        raise UserError("another pose network can change the glosses, so --pose needs --clips to be checked on")
    return export_stages(with_pose(model, load_pose(pose)).stages, model.spec, options, original=model.stages)


def _would_gain_from_clips(spec: Spec, options: ExportOptions) -> bool:
    is_plain = options.clips is None and options.precision == "auto" and options.pose_stride is None
    return is_plain and options.is_bounded and spec.reads_crops and spec.provenance != "untrained"


def export_stages(
    stages: Stages, spec: Spec, options: ExportOptions, origin: Origin | None = None, original: Stages | None = None
) -> Bundle:
    """The glosses are held to those of `original`, where that is not `stages` itself."""
    options.check(spec)
    if set(stages.keys()) != {stage.name for stage in spec.stages}:
        raise UserError(f"the spec has the stages {[stage.name for stage in spec.stages]}, not {list(stages.keys())}")
    earlier_files(options.output)
    if options.tensorrt:  # Asked now, since calibrating takes minutes.
        tensorrt_build.library().check_driver()
        tensorrt_build.library().new_builder()
    if spec.caveat:
        log.warning(spec.caveat)
    reference, target = Reference(spec, TorchEngine(stages)), options.chosen_target
    traced, drawn = reference.traced(), reference.drawn()

    @functools.cache
    def exact_graph(stage: Stage) -> Candidate:
        return candidates.exact_graph(spec, stage, stages[stage.name], traced[stage.name][0], drawn[stage.name])

    # The clips are read first, so that unfit ones are refused before most of the tracing.
    tracker = candidates.as_networks({stage.name: exact_graph(stage) for stage in spec.tracker_stages})
    sample, gate = (
        _open_gate(options.clips, spec, original or stages, tracker, options) if options.clips else (None, None)
    )
    exact = {stage.name: exact_graph(stage) for stage in spec.stages}
    lossy = _integer_graphs(exact, reference, sample, gate, options) if _int8_stages(spec, options) else {}
    allowed = {name: _allowed(graph, lossy.get(name, []), drawn[name], options) for name, graph in exact.items()}
    strides = _strides_to_try(spec, options)
    settings = {target: search.choose(allowed, strides, target, traced, gate)}
    if gate and options.precision == "auto" and options.is_bounded:
        settings[target] = _with_fewer_frames(spec, settings[target], traced, gate, options)
    if "cpu" not in settings:  # A bundle always runs on a CPU.
        exactly = {name: [graph] for name, graph in exact.items()}
        settings["cpu"] = search.choose(exactly, [{}], "cpu", traced, gate if original else None)
    return _write(spec, settings, reference.stored(), origin, options)


def _open_gate(
    clips: Path, spec: Spec, stages: Stages, tracker: Networks, options: ExportOptions
) -> tuple[ClipSample, Gate]:
    try:
        sample = ClipSample(
            clips, spec, tracker, calibrates=bool(_int8_stages(spec, options)), held_out=options.held_out
        )
        log.info("Reading clips with PyTorch, for the accuracy gate")
        gate = Gate(spec, TorchEngine(stages), sample.held_out(), options.max_drift)
    except UserError as error:
        raise UnfitClipsError(str(error)) from None
    if spec.seen:
        log.info(
            "Of the gate's %d clips, training never saw %d",
            len(gate.clips),
            sum(not clip.is_learnt for clip in gate.clips),
        )
    return sample, gate


def _strides_to_try(spec: Spec, options: ExportOptions) -> list[dict[str, int]]:
    if spec.pose and options.pose_stride:
        return [{spec.pose.name: options.pose_stride}]
    if spec.pose and options.precision == "auto" and options.clips:
        return [{spec.pose.name: stride} for stride in search.SEARCHED_STRIDES]
    return [{}]


def _with_fewer_frames(spec: Spec, found: Setting, examples: Cases, gate: Gate, options: ExportOptions) -> Setting:
    """The same graphs, with the RGB network on key frames too. The pose stride gives way if that is faster."""
    most = search.longest_feature_stride([clip.is_learnt for clip in gate.clips], options.trained_stride)
    passable = [
        each for each in _strides_to_try(spec, options) if all(each[name] <= found.strides[name] for name in each)
    ]
    strides = search.with_feature_strides(spec, passable, most)
    if not strides:
        return found
    log.info("Trying the RGB network on key frames")
    graphs = {name: [graph] for name, graph in found.graphs.items()}
    return search.choose(graphs, [found.strides, *strides], options.chosen_target, examples, gate)


def _int8_stages(spec: Spec, options: ExportOptions) -> list[Stage]:
    """Only the stages that read pixels: the others are a few percent of the work, and more sensitive.

    MediaPipe's networks are so sensitive that they are tried only when INT8 is asked for by name.
    """
    stages = [stage for stage in spec.stages if stage.inputs == (PIXELS,) and stage not in SELDOM_RUN]
    return [stage for stage in stages if options.precision == "int8" or (options.tries_int8 and not stage.picture)]


def _integer_graphs(
    exact: Mapping[str, Candidate],
    reference: Reference,
    sample: ClipSample | None,
    gate: Gate | None,
    options: ExportOptions,
) -> dict[str, list[Candidate]]:
    graphs = {}
    for stage in _int8_stages(reference.spec, options):
        name, graph = stage.name, exact[stage.name]
        if sample and gate:
            frames = sample.calibration_frames(stage)
            held_out = [clip.spread(stage, STAGE_FRAMES) for clip in gate.clips[:STAGE_CLIPS]]
            tuning = [clip.spread(stage, STAGE_FRAMES) for clip in sample.tuning_clips] if options.is_bounded else []
        else:
            view = View(resize=stage.side, crop=stage.side) if stage.picture else reference.spec.view
            frames = [frame for signer in range(2, 6) for frame in model_frames(view, 4, signer)]
            held_out, tuning = [list(model_frames(view, STAGE_FRAMES))], []
        tune, judge = (
            [reference.case(stage, {PIXELS: np.stack(each)}) for each in clips if len(each) > 1 or not stage.picture]
            for clips in (tuning, held_out)
        )
        if frames and judge:
            graphs[name] = candidates.integer_graphs(graph, options.chosen_target, np.stack(frames), tune, judge)
    if options.precision == "int8" and not any(graphs.values()):
        raise UserError("this model has no 2-D convolutions that INT8 could speed up")
    return graphs


def _allowed(
    exact: Candidate, integer: Sequence[Candidate], drawn: Sequence[Case], options: ExportOptions
) -> list[Candidate]:
    """A stage's graphs among which the search may choose. One that was asked for by name has no alternative."""
    graphs = list(integer)
    if options.chosen_target == "gpu" and options.precision != "fp32" and not (integer and options.precision == "int8"):
        graphs.append(candidates.half_graph(exact, drawn))
    kept = [graph for graph in graphs if graph.passes or not options.is_bounded]
    failures = [(graph, ", ".join(map(str, graph.measures))) for graph in graphs if graph not in kept]
    is_named = any(graph.precision == options.precision for graph in graphs)
    if is_named and not kept:
        raise UserError(
            f"the accuracy gate refuses {options.precision} for the stage {exact.stage.name!r}: {failures[-1][1]}"
        )
    for graph, figures in failures:
        log.info("Tried %s: %s", graph, figures)
    return kept if is_named else [*kept, exact]


def _write(
    spec: Spec, settings: Mapping[Target, Setting], stored: Cases, origin: Origin | None, options: ExportOptions
) -> Bundle:
    with BundleWriter(options.output) as writer:
        variants = {}
        for target, setting in settings.items():
            graphs = {}
            for name, graph in setting.graphs.items():
                form = f"int8-{target}" if graph.precision == "int8" else graph.precision
                path = writer.add(f"{name}.{form}.onnx", graph.shipped())
                graphs[name] = Graph(
                    file=path.name,
                    precision=graph.precision,
                    in_float=graph.in_float,
                    errors={measure.name: measure.value for measure in graph.measures},
                    check_errors={measure.name: measure.value for measure in graph.measure(stored[name])},
                )
                if options.tensorrt and target == "gpu":
                    library = tensorrt_build.library()
                    engine_name = library.engine_name(graph.stage, spec, writer.files[path.name])
                    writer.add(engine_name, library.build(path, graph.stage, spec), tagged=False)
            variants[target] = Variant(graphs=graphs, strides=dict(setting.strides), end_to_end=setting.end_to_end)
        check = writer.add_check(stored).name
        facts = {"checkpoint": origin, "check": check, "max_drift": options.max_drift, "precision": options.precision}
        writer.commit(Manifest.model_validate({"spec": spec, "files": writer.files, "variants": variants, **facts}))
    return Bundle(options.output)
