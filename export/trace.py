"""A PyTorch stage as an ONNX graph whose first axis has any length."""

import copy
import io
import logging
import warnings
from collections.abc import Sequence

import onnx
import onnx.compose
import onnx_ir as ir
import onnxscript.optimizer
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor, nn
from torch.nn import functional

from slrdeploy.runtime.errors import UserError
from slrdeploy.runtime.model.spec import Stage
from slrdeploy.training.importers.onnx_pose import OPSET
from slrdeploy.training.models.onnx_pose import OnnxPose
from slrdeploy.training.models.pose import PoseNetwork
from slrdeploy.training.models.tracker import ConvertedNetwork
from slrdeploy.training.torch_engine import fold_batch_norms

log = logging.getLogger(__name__)

MAPS = "score_maps"
"""A pose graph's second output, which is checked and then removed."""


def trace(stage: Stage, module: nn.Module, examples: Sequence[Tensor]) -> ir.Model:
    if isinstance(module, ConvertedNetwork):
        return module.network.graph()
    if isinstance(module, OnnxPose):
        return _around_graph(stage, module, examples[0])
    module = fold_batch_norms(copy.deepcopy(module).eval())
    try:
        if isinstance(module, PoseNetwork):
            return _export(_WithMaps(module).eval(), examples, stage.inputs, [stage.output, MAPS])
        return _export(module, examples, stage.inputs, [stage.output])
    except torch.onnx.OnnxExporterError as error:
        raise UserError(f"PyTorch cannot export the stage {stage.name!r}: {error.__cause__ or error}") from error


def _export(module: nn.Module, examples: Sequence[Tensor], inputs: Sequence[str], outputs: Sequence[str]) -> ir.Model:
    for chatty in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(chatty).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        model = _recorded(module, examples, inputs, outputs) if _never_branches(module) else None
        model = model or _analysed(module, examples, inputs, outputs)
    ClearMetadataAndDocStringPass()(model)  # The exporter notes source paths of this machine on every node.
    for value in ir.convenience.create_value_mapping(model.graph).values():
        value.metadata_props.clear()
        if value.is_graph_input() and value.shape:
            value.shape = ir.Shape(["frames", *value.shape[1:]])
    return _without_inner_types(model)


def _never_branches(module: nn.Module) -> bool:
    """Whether one run shows all that it does. That is known of this package's stages, and not of a user's."""
    packages = [type(each).__module__.partition(".")[0] for each in module.modules()]
    return packages[0] == "slrdeploy" and set(packages) <= {"slrdeploy", "timm", "torch"}


def _recorded(
    module: nn.Module, examples: Sequence[Tensor], inputs: Sequence[str], outputs: Sequence[str]
) -> ir.Model | None:
    """From one run, by the TorchScript exporter, which is several times faster than the other.

    PyTorch has deprecated it, so a release may lack it. Then there is no graph.
    """
    file = io.BytesIO()
    try:
        torch.onnx.export(
            module,
            tuple(examples),
            file,  # type: ignore[arg-type]
            dynamic_axes={name: {0: "frames" if name in inputs else "rows"} for name in [*inputs, *outputs]},
            input_names=list(inputs),
            output_names=list(outputs),
            opset_version=OPSET,
            dynamo=False,
        )
    except Exception as error:
        log.debug("The TorchScript exporter failed: %s", error)
        return None
    model = ir.from_proto(onnx.load_from_string(file.getvalue()))
    onnxscript.optimizer.optimize_ir(model)
    return model


def _analysed(module: nn.Module, examples: Sequence[Tensor], inputs: Sequence[str], outputs: Sequence[str]) -> ir.Model:
    """By `torch.export`, which refuses what a graph cannot hold, such as a branch on a tensor's values."""
    program = torch.onnx.export(
        _Positional(_exportable(module)).eval(),
        (list(examples),),
        dynamic_shapes=([{0: torch.export.Dim.DYNAMIC} for _ in examples],),
        input_names=inputs,
        output_names=outputs,
        opset_version=OPSET,
        dynamo=True,
        verbose=False,
    )
    assert program is not None
    model: ir.Model = program.model
    return model


def _around_graph(stage: Stage, pose: OnnxPose, pixels: Tensor) -> ir.Model:
    core = onnx.compose.add_prefix(onnx.load_from_string(pose.serialized()), "network/")
    source, results = core.graph.input[0].name, [output.name for output in core.graph.output]
    before = ir.to_proto(_export(pose.before, [pixels], stage.inputs, ["images"]))
    raw = [f"raw{number}" for number in range(len(results))]
    after = ir.to_proto(_export(pose.after, pose.run_graph(pose.before(pixels)), raw, [stage.output, MAPS]))
    after = onnx.compose.add_prefix(after, "decode/", rename_inputs=False, rename_outputs=False)
    graph = onnx.compose.merge_graphs(before.graph, core.graph, [("images", source)])
    graph = onnx.compose.merge_graphs(graph, after.graph, list(zip(results, raw, strict=True)))
    return _without_inner_types(
        ir.from_proto(onnx.helper.make_model(graph, opset_imports=before.opset_import, ir_version=before.ir_version))
    )


def _without_inner_types(model: ir.Model) -> ir.Model:
    """A pass may change them, and those of the exporter hold its own names for the length."""
    for value in (value for node in model.graph for value in node.outputs if not value.is_graph_output()):
        value.type = value.shape = None
    return model


class _Positional(nn.Module):
    """Gives every stage the same signature, whatever its own `forward` calls its arguments."""

    def __init__(self, stage: nn.Module) -> None:
        super().__init__()
        self.stage = stage

    def forward(self, inputs: list[Tensor]) -> object:
        return self.stage(*inputs)


class _WithMaps(_Positional):
    def forward(self, pixels: Tensor) -> object:  # type: ignore[override]
        return self.stage.with_maps(pixels)  # type: ignore[operator]


def _exportable(module: nn.Module) -> nn.Module:
    """Replace the two layers that the exporter fixes at the traced length."""
    if isinstance(module, nn.LSTM):
        return _OnnxLstm(module)
    if isinstance(module, nn.MaxPool1d):
        return _FlatPool(module)
    for name, child in module.named_children():
        setattr(module, name, _exportable(child))
    return module


class _FlatPool(nn.Module):
    def __init__(self, pool: nn.MaxPool1d) -> None:
        super().__init__()
        sizes = [
            size if isinstance(size, int) else size[0]
            for size in (pool.kernel_size, pool.stride, pool.padding, pool.dilation)
        ]
        self.sizes, self.ceil_mode = list(zip((1, 1, 0, 1), sizes, strict=True)), pool.ceil_mode

    def forward(self, x: Tensor) -> Tensor:
        kernel, stride, padding, dilation = self.sizes
        pooled: Tensor = functional.max_pool2d(x.unsqueeze(-2), kernel, stride, padding, dilation, self.ceil_mode)
        return pooled.squeeze(-2)


class _OnnxLstm(nn.Module):
    """`nn.LSTM` from a zero state, as ONNX's own operator."""

    def __init__(self, lstm: nn.LSTM) -> None:
        super().__init__()
        if lstm.proj_size:
            raise UserError("ONNX has no LSTM with a projection")
        self.hidden, self.layers, self.batch_first = lstm.hidden_size, lstm.num_layers, lstm.batch_first
        self.suffixes = ("", "_reverse") if lstm.bidirectional else ("",)

        def gathered(kind: str, layer: int) -> Tensor:
            """Both directions, with the gates reordered from PyTorch's i, f, c, o to ONNX's i, o, f, c."""
            zeros = torch.zeros(4 * self.hidden)
            gates = [getattr(lstm, f"{kind}_l{layer}{suffix}", zeros).detach().chunk(4) for suffix in self.suffixes]
            return torch.stack([torch.cat([i, o, f, c]) for i, f, c, o in gates])

        for layer in range(self.layers):
            self.register_buffer(f"w{layer}", gathered("weight_ih", layer))
            self.register_buffer(f"r{layer}", gathered("weight_hh", layer))
            self.register_buffer(f"b{layer}", torch.cat([gathered("bias_ih", layer), gathered("bias_hh", layer)], 1))

    def forward(self, x: Tensor) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        batch_axis = 1 if x.ndim == 2 else 0 if self.batch_first else None
        is_batched, directions = x.ndim == 3, len(self.suffixes)
        x = x[:, None] if not is_batched else x.transpose(0, 1) if batch_axis == 0 else x
        states, cells = [], []
        for layer in range(self.layers):
            state_shape = (directions, x.shape[1], self.hidden)
            outputs, state, cell = torch.onnx.ops.symbolic_multi_out(
                "LSTM",
                [x, *(self.get_buffer(f"{kind}{layer}") for kind in "wrb")],
                {"hidden_size": self.hidden, "direction": "bidirectional" if directions == 2 else "forward"},
                dtypes=[x.dtype] * 3,
                shapes=[(x.shape[0], *state_shape), state_shape, state_shape],
                version=OPSET,
            )
            x = outputs.transpose(1, 2).flatten(2)
            states.append(state)
            cells.append(cell)
        if not is_batched:
            return x[:, 0], (torch.cat(states)[:, 0], torch.cat(cells)[:, 0])
        return x.transpose(0, 1) if batch_axis == 0 else x, (torch.cat(states), torch.cat(cells))
