"""Runs in the environment of `make mmpose`: what the real mmpose and mmdeploy make of FOLDER/frames.npy."""

import functools
import importlib.machinery
import importlib.util
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pycocotools
import pycocotools.coco
import pycocotools.cocoeval
import pycocotools.mask
import torch

sys.modules["mmcv._ext"] = mock.MagicMock(__spec__=importlib.machinery.ModuleSpec("mmcv._ext", None))
for name in ("", ".coco", ".cocoeval", ".mask"):
    sys.modules[f"xtcocotools{name}"] = sys.modules[f"{pycocotools.__name__}{name}"]
torch.onnx.export = functools.partial(torch.onnx.export, dynamo=False)

from mmdeploy.apis import torch2onnx  # noqa: E402
from mmdeploy.apis.core.pipeline_manager import no_mp  # noqa: E402
from mmengine import Config  # noqa: E402
from mmpose.apis import init_model  # noqa: E402

folder = Path(sys.argv[1])
configs = Path(importlib.util.find_spec("mmpose").origin).parent / ".mim/configs/wholebody_2d_keypoint"
frames = np.load(folder / "frames.npy")  # [N, 192, 192, 3]
letterboxed = np.pad(frames, ((0, 0), (32, 32), (0, 0), (0, 0)))


def seeded(name, config, pixels, size):
    """Saves a checkpoint, and mmpose's raw outputs and keypoints on `pixels`."""
    config = Config.fromfile(next(configs.rglob(config)))
    config.model.test_cfg.flip_test, config.model.backbone.init_cfg = False, None
    config.model.head.decoder.input_size = size
    if "heatmap_size" in config.model.head.decoder:
        config.model.head.decoder.heatmap_size = (size[0] // 4, size[1] // 4)
    torch.manual_seed(0)
    model = init_model(config, device="cpu")
    images = (torch.from_numpy(pixels).permute(0, 3, 1, 2) - model.data_preprocessor.mean) / model.data_preprocessor.std
    with torch.no_grad():
        for key, layer in model.named_modules():
            if isinstance(layer, torch.nn.modules.batchnorm._BatchNorm):
                layer.momentum = 1.0
                layer.weight.fill_(0.2 if key.endswith(("bn2", "bn3")) else 1)
        model.train().extract_feat(images)
        if "hrnet" in name:  # Positive, smooth maps, as a trained network gives.
            model.head.final_layer.weight.abs_().mul_(0.1)
        outputs = model.eval().head(model.extract_feat(images))
    found = model.head.decode(
        tuple(each.clone() for each in outputs) if isinstance(outputs, tuple) else outputs.clone()
    )
    points = np.concatenate([np.concatenate([each.keypoints, each.keypoint_scores[..., None]], 2) for each in found])
    np.savez(
        folder / f"{name}.npz", points=points, maps=torch.cat(outputs, 2) if isinstance(outputs, tuple) else outputs
    )
    torch.save(
        {"meta": {"seed": np.int64(0), "sigmas": np.ones(133, np.float32)}, "state_dict": model.state_dict()},
        folder / f"{name}.pth",
    )
    return config


def deploy(name, config, outputs, dynamic):
    onnx_config = {"type": "onnx", "opset_version": 11, "input_shape": [192, 256], "optimize": False}
    onnx_config |= {"input_names": ["input"], "output_names": outputs, "keep_initializers_as_inputs": False}
    if dynamic:
        onnx_config["dynamic_axes"] = {tensor: {0: "batch"} for tensor in ("input", *outputs)}
    codebase = {"type": "mmpose", "task": "PoseDetection"}
    settings = Config(
        {"onnx_config": onnx_config, "codebase_config": codebase, "backend_config": {"type": "onnxruntime"}}
    )
    with no_mp(), mock.patch("torch.load", functools.partial(torch.load, weights_only=False)):
        torch2onnx(
            letterboxed[0],
            str(folder),
            f"{name}-{'dynamic' if dynamic else 'fixed'}.onnx",
            settings,
            config,
            str(folder / f"{name}.pth"),
            "cpu",
        )


seeded("hrnet-w48", "td-hm_hrnet-w48_dark-8xb32-210e_coco-wholebody-384x288.py", frames, (192, 192))
w32 = "td-hm_hrnet-w32_dark-8xb64-210e_coco-wholebody-256x192.py"
seeded("hrnet-w32", w32, frames, (192, 192))
deploy("hrnet-boxed", seeded("hrnet-boxed", w32, letterboxed, (192, 256)), ["output"], dynamic=False)
rtmpose = seeded("rtmpose", "rtmpose-m_8xb64-270e_coco-wholebody-256x192.py", letterboxed, (192, 256))
for dynamic in (False, True):
    deploy("rtmpose", rtmpose, ["simcc_x", "simcc_y"], dynamic)
