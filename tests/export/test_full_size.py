"""Both papers' models at full size, and a small STAMF, untrained: fp32 against PyTorch, and real engines."""

import importlib.util

import onnx
import pytest

from slrdeploy import UserError
from slrdeploy.export.verify import candidates
from slrdeploy.export.verify.reference import HEAD_LENGTHS, Reference
from slrdeploy.runtime.engines import tensorrt_build
from slrdeploy.runtime.model.bundle import Bundle
from slrdeploy.training.drawn.clips import model_frames
from slrdeploy.training.torch_engine import TorchEngine
from slrdeploy.training.untrained import untrained_model

needs_tensorrt = pytest.mark.skipif(
    not importlib.util.find_spec("tensorrt_rtx"), reason="TensorRT-RTX is not installed"
)


@pytest.fixture(scope="module", params=["stamf", "cbam-bilstm", "demo"])
def graphs(request):
    model = untrained_model(request.param)
    reference = Reference(model.spec, TorchEngine(model.stages))
    traced, drawn = reference.traced(), reference.cases(2, HEAD_LENGTHS)
    return [
        (candidates.exact_graph(model.spec, s, model.stages[s.name], traced[s.name][0], drawn[s.name]), drawn[s.name])
        for s in model.spec.stages
    ]


def test_fp32_graphs_match_pytorch(graphs):
    for graph, _ in graphs:
        errors = {measure.name: measure.value for measure in graph.measures}
        assert errors["score maps" if graph.stage.name == "pose" else "relative"] < 1e-4
    assert [len(next(iter(case.inputs.values()))) for case in graphs[-1][1]] == [1, 5, 37, 400]


@needs_tensorrt
@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_real_engines_build(graphs, precision, tmp_path, request):
    """An INT8 bundle runs the stages that read no pixels in fp16, so those have no INT8 engine."""
    if request.node.callspec.params["graphs"] == "stamf" and precision != "fp16" and not request.config.option.long:
        pytest.skip("it takes minutes, so it needs --long; the small STAMF has the same kinds of layer")
    for graph, cases in graphs:
        if precision == "fp16":
            graph = candidates.half_graph(graph, [cases[0]])
            assert graph.passes
        elif precision == "int8" and graph.stage.reads_pixels:
            (graph,) = candidates.integer_graphs(graph, "gpu", model_frames(graph.spec.view, 2), [], cases)
        elif precision == "int8":
            continue
        (tmp_path / "graph.onnx").write_bytes(graph.shipped())
        assert len(tensorrt_build.library().build(tmp_path / "graph.onnx", graph.stage, graph.spec)) > 100_000


@needs_tensorrt
def test_export_puts_engines_in_a_bundle_that_still_runs_on_a_cpu(isolated, signs, cli, tmp_path):
    status, output, _ = cli("export", isolated / "ckpt.pt", "-o", tmp_path / "out", "--tensorrt")
    assert status == 0
    assert output.count("fp16 + engine") == 2
    assert "untrained" in output
    assert len([name for name in Bundle(tmp_path / "out").manifest.files if name.endswith(".engine")]) == 2
    assert cli("infer", signs / "video/0.mp4", "-m", tmp_path / "out", "--backend", "onnx-cpu")[0] == 0


@needs_tensorrt
def test_a_length_frozen_inside_a_graph_fails_the_build(isolated, tmp_path):
    text = "g (float[n, 4] x) => (float[5, 2, 2] y) <int64[3] s = {5, 2, 2}> { y = Reshape(x, s) }"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 20]> {text}'), tmp_path / "frozen.onnx")
    spec = Bundle(isolated / "exported").spec
    with pytest.raises(UserError, match="every length"):
        tensorrt_build.library().build(tmp_path / "frozen.onnx", spec.head, spec)
