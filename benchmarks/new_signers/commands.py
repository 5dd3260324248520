"""The commands that the study measures, run as a user would. What an earlier run has made is used again."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from slrdeploy.benchmarks.new_signers.clips import Labelled, write_table

SLRDEPLOY = (sys.executable, "-P", "-m", "slrdeploy")


class Cost(NamedTuple):
    seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.0f} s and {self.megabytes:.0f} MB"


def train(start: str | Path, clips: Sequence[Labelled], folder: Path, *options: str, cached: bool = True) -> Cost:
    """Writes FOLDER/ckpt.pt. Unless `cached`, the keypoints are found anew."""
    table = write_table(folder / "labels.csv", clips)
    with tempfile.TemporaryDirectory() as cache, (folder / "train.log").open("w") as log:
        environment = os.environ | ({} if cached else {"SLRDEPLOY_CACHE": cache})
        started = time.perf_counter()
        command = [*SLRDEPLOY, "train", str(start), str(table), "-o", str(folder / "ckpt.pt"), *options]
        _, status, usage = os.wait4(subprocess.Popen(command, env=environment, stderr=log).pid, 0)
        if status:
            raise SystemExit(f"Training failed: see {log.name}")
        return Cost(time.perf_counter() - started, usage.ru_maxrss / 1024)


def bundle(start: str | Path, clips: Sequence[Labelled], folder: Path) -> Path:
    """Trained on the clips, and exported in fp32."""
    if not (folder / "ckpt.pt").exists():
        train(start, clips, folder)
    if not (folder / "exported").exists():
        command = [*SLRDEPLOY, "export", str(folder / "ckpt.pt"), "-o", str(folder / "exported"), "--target", "cpu"]
        subprocess.run(command, check=True, capture_output=True)
    return folder / "exported"


def infer(model: Path, videos: Sequence[Path], threshold: float | None = None) -> list[str]:
    """Each video's text. One that is refused has none."""
    options = ["-m", str(model), "--format", "json", *([] if threshold is None else ["--threshold", str(threshold)])]
    printed = subprocess.run([*SLRDEPLOY, "infer", *map(str, videos), *options], capture_output=True, text=True).stdout
    texts = {Path(result["video"]).name: result["text"] for result in map(json.loads, printed.splitlines())}
    if not texts:
        raise SystemExit(f"{model} read none of the videos")
    return [texts.get(video.name, "") for video in videos]
