"""Trains on real signing, exports through the accuracy gate on the real sentences, and scores on new splices.

    python -m slrdeploy.benchmarks.msl_study MSL4EMERGENCY FOLDER POSE.pt [--only NAME]...

FOLDER comes from `splice`, and POSE.pt from `pose_study`. Each run leaves FOLDER/NAME.pt and the bundle FOLDER/NAME.
"""

import logging
from pathlib import Path

import typer

from slrdeploy.export.loading import open_model
from slrdeploy.export.options import ExportOptions
from slrdeploy.export.pipeline import export_checkpoint
from slrdeploy.runtime.recognizer import Recognizer
from slrdeploy.training.data.layouts import load_dataset
from slrdeploy.training.distill import distill
from slrdeploy.training.evaluation import evaluate
from slrdeploy.training.train import TrainOptions, train

RECIPE = """preset = "stamf"
network = { keypoint_backbone = "resnet10", width = 256, hidden = 192, layers = 1 }
augment = { mirror = false, join = 4, pose_stride = 6, frame_stride = 6, feature_noise = 0.5 }
frozen_schedule = { learning_rate = 2e-3, weight_decay = 0.05, auxiliary = 1, consistency = 0.5 }
"""
RUNS = {"two-stream": (["rgb", "pose"], 24), "keypoints": (["pose"], 70)}
"""Each one's streams and epochs."""


def main(data: Path, folder: Path, pose: Path, only: list[str] | None = None) -> None:
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    for name in only or [*RUNS, "distilled"]:
        checkpoint, recipe, bundle = folder / f"{name}.pt", folder / f"{name}.toml", folder / name
        if not checkpoint.exists() and name == "distilled":
            print(distill(folder / "two-stream.pt", folder / "train", checkpoint))
        elif not checkpoint.exists():
            recipe.write_text(RECIPE)
            streams, epochs = RUNS[name]
            options = TrainOptions(checkpoint, "none", epochs, freeze_backbone=True, streams=streams, pose=pose)
            train(str(recipe), folder / "train", options)
        if not bundle.exists():
            export_checkpoint(checkpoint, ExportOptions(bundle, target="cpu", clips=data))
        for model in (checkpoint, bundle):
            test = load_dataset(folder / "test", "continuous").samples
            print(f"{model.name}: {evaluate(Recognizer(open_model(model, 'auto')), test, 'own').text.splitlines()[-1]}")


if __name__ == "__main__":
    typer.run(main)
