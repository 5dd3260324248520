"""What a user would assemble by hand: OpenCV, and the same networks under a stock runtime.

In good faith: a peer is handed its crop box for free, gets the better of two batch sizes, and uses our decoder.
"""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import onnxruntime

from slrdeploy.runtime import hardware
from slrdeploy.runtime.arrays import Array, Pixels
from slrdeploy.runtime.engines.openvino import import_quietly
from slrdeploy.runtime.engines.protocol import CHUNK, Engine
from slrdeploy.runtime.framing.clip import Clip
from slrdeploy.runtime.model.bundle import Bundle
from slrdeploy.runtime.model.spec import PIXELS, Spec, Stage
from slrdeploy.runtime.pipeline.chain import Chain
from slrdeploy.runtime.pipeline.features import FeatureExtractor, Features, chunked
from slrdeploy.runtime.pipeline.readers.reader import Decoding
from slrdeploy.runtime.pipeline.transcriber import reader_for
from slrdeploy.runtime.video.sampling import Pace
from slrdeploy.runtime.video.sources import open_video

PEERS = {"stock-onnx-fp32": "ONNX Runtime fp32", "stock-onnx-int8": "ONNX Runtime INT8", "stock-openvino": "OpenVINO"}


def quantized_path(bundle: Bundle, stage: str) -> Path:
    return bundle.folder / f"{stage}.stock-int8.onnx"


def quantize_stock(bundle: Bundle, frames: Pixels) -> None:
    """`quantize_static` as its documentation advises, on the convolutional part of each stage that reads pixels."""
    import onnx
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
        def __init__(self) -> None:
            self._feeds = iter({PIXELS: frame[None]} for frame in frames)

        def get_next(self) -> dict[str, Array] | None:
            return next(self._feeds, None)

    for stage in bundle.spec.frame_stages:
        if stage.reads_pixels:
            graph = onnx.load(bundle.graphs("cpu")[stage.name])
            trunk: set[str] = set()
            names = []
            for node in graph.graph.node:
                follows = node.op_type in ("Relu", "Add", "MaxPool", "Resize") and trunk.intersection(node.input)
                if node.op_type == "Conv" or follows:
                    trunk.update(node.output)
                    names.append(node.name)
            quantization.quantize_static(
                graph,
                quantized_path(bundle, stage.name),
                Reader(),
                per_channel=True,
                reduce_range=not hardware.has_vnni(),
                activation_type=quantization.QuantType.QUInt8,
                nodes_to_quantize=names,
            )


class StockEngine(Engine):
    def __init__(self, peer: str, bundle: Bundle, threads: int) -> None:
        self.name, self._threads = peer, threads
        self._networks = {stage.name: self._open(bundle, stage) for stage in bundle.spec.stages}
        self._batches: dict[str, int] = {}

    def _open(self, bundle: Bundle, stage: Stage) -> Callable[[Mapping[str, Array]], Array]:
        path = bundle.graphs("cpu")[stage.name]
        if self.name == "stock-openvino":
            compiled = import_quietly().Core().compile_model(path, "CPU", {"INFERENCE_NUM_THREADS": self._threads})
            return lambda inputs: np.array(compiled(dict(inputs))[0])
        if self.name == "stock-onnx-int8" and stage.reads_pixels:
            path = quantized_path(bundle, stage.name)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self._threads
        options.add_session_config_entry("session.force_spinning_stop", "1")  # or the sessions' idle threads compete
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        return lambda inputs: session.run(None, inputs)[0]

    def run(self, stage: Stage, tensors: Mapping[str, Array]) -> Array:
        network = self._networks[stage.name]
        if not stage.reads_pixels:
            return network({name: tensors[name] for name in stage.inputs})

        def in_batches(pixels: Array, size: int) -> Array:
            return np.concatenate([network({PIXELS: pixels[at : at + size]}) for at in range(0, len(pixels), size)])

        def seconds(size: int) -> float:
            in_batches(tensors[PIXELS][:size], size)
            started = time.perf_counter()
            in_batches(tensors[PIXELS][:16], size)
            return time.perf_counter() - started

        if stage.name not in self._batches:  # during the warm-up
            self._batches[stage.name] = min((1, 8), key=seconds)
        return in_batches(tensors[PIXELS], self._batches[stage.name])


class StockPipeline:
    def __init__(
        self, peer: str, bundle: Bundle, spec: Spec, videos: Sequence[Path], threads: int, strides: Mapping[str, int]
    ) -> None:
        """With `strides`, it is also handed our key frames and their interpolation, and so skips what we skip."""
        self.chain, self._view = Chain(spec, StockEngine(peer, bundle, threads), strides), spec.view
        self._crops = {video: list(Clip.whole(open_video(video, None, 25), spec.view).crops()) for video in videos}

    def words(self, video: Path) -> list[str]:
        crops = (
            replace(crop, pixels=pixels) for crop, pixels in zip(self._crops[video], self._frames(video), strict=True)
        )
        features = Features.join(list(map(FeatureExtractor(self.chain), chunked(crops, CHUNK))))
        glosses, _ = reader_for(self.chain, Pace(1), Decoding()).read(features)
        return [gloss.text for gloss in glosses]

    def _frames(self, video: Path) -> Iterator[Pixels]:
        capture, position, size = cv2.VideoCapture(str(video)), -1, self._view.resize
        for crop in self._crops[video]:
            while position < crop.source_index:
                capture.grab()
                position += 1
            image = capture.retrieve()[1]
            left, top, width, height = map(round, crop.box)
            part = image[max(top, 0) : top + height, max(left, 0) : left + width]
            borders = (
                max(-top, 0),
                max(top + height - image.shape[0], 0),
                max(-left, 0),
                max(left + width - image.shape[1], 0),
            )
            square = cv2.resize(cv2.copyMakeBorder(part, *borders, cv2.BORDER_CONSTANT), (size, size))
            yield np.asarray(cv2.cvtColor(square, cv2.COLOR_BGR2RGB), np.uint8)
        capture.release()
