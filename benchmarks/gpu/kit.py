"""Gathers what `make gpu` needs on a machine with no network: wheels, MediaPipe's networks, and a few clips.

    python -m slrdeploy.benchmarks.gpu.kit FOLDER [CLIP]...

With no clips named, they come from the folder SLRDEPLOY_TEST_DATA. With none there, `make gpu` draws its own.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import typer

from slrdeploy.training.importers import mediapipe

WHEELS = ("av>=19,<20", "pydantic>=2.7", "platformdirs>=4", "archspec>=0.2.5,<0.3")
"""What the usual PyTorch images lack. Those have NumPy, OpenCV, timm, ONNX, typer, rich, filelock and pytest."""
WHEELS_ALONE = ("tflite>=2.18",)
"""Without their dependencies, which those images have too."""
PLATFORMS = ("manylinux_2_28_x86_64", "manylinux_2_17_x86_64", "manylinux2014_x86_64")
CLIPS_OF_EACH_SET = 3
LIMIT = 64 << 20


def main(folder: Path, clips: Annotated[list[Path] | None, typer.Argument()] = None) -> None:
    for part in ("wheels", "clips", "weights"):
        shutil.rmtree(folder / part, ignore_errors=True)
        (folder / part).mkdir(parents=True)
    target = ["--python-version", "3.12", "--only-binary", ":all:", *(f"--platform={each}" for each in PLATFORMS)]
    download = [sys.executable, "-m", "pip", "download", "-q", *target, "-d", str(folder / "wheels")]
    subprocess.run([*download, *WHEELS], check=True)
    subprocess.run([*download, "--no-deps", *WHEELS_ALONE], check=True)
    for network in mediapipe.networks("lite"):
        (folder / "weights" / network.file).write_bytes(mediapipe.weights(network))
    if not clips and (data := os.environ.get("SLRDEPLOY_TEST_DATA")):
        sets = (sorted(Path(data, name, "video").glob("*.mp4")) for name in ("msl4emergency", "ksl"))
        clips = [clip for videos in sets for clip in videos[:CLIPS_OF_EACH_SET]]
    for clip in clips or []:
        shutil.copyfile(clip, folder / "clips" / clip.name)
    tracked = subprocess.check_output(["git", "ls-files", "-z"], text=True).split("\0")
    size = sum(path.stat().st_size for path in [*map(Path, tracked), *folder.rglob("*")] if path.is_file())
    print(f"{folder} holds {len(clips or [])} clips. With the checkout it is {size / 2**20:.1f} MiB.")
    if size > LIMIT:
        sys.exit(f"That is over {LIMIT >> 20} MiB: name fewer or smaller clips.")


if __name__ == "__main__":
    typer.run(main)
