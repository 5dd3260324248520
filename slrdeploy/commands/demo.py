"""`slrdeploy demo`: the three commands, on a model and a video that need no download."""

import importlib.util
import logging
import shlex
from pathlib import Path

import slrdeploy
from slrdeploy import console
from slrdeploy.benchmarks.bench import report, rows
from slrdeploy.commands.serve import SERVE_MODULES, own_command
from slrdeploy.export.options import ExportOptions
from slrdeploy.export.pipeline import export_checkpoint
from slrdeploy.export.summary import summary_table
from slrdeploy.runtime.errors import UserError, install_line
from slrdeploy.runtime.hardware import Resources
from slrdeploy.runtime.storage import write_whole
from slrdeploy.training.drawn.clips import DEMO_SENTENCE, FIRST_UNSEEN_SIGNER, draw

log = logging.getLogger(__name__)

CHECKPOINT = Path(__file__).parents[1] / "demo.pt"


def run_demo(folder: Path) -> None:
    checkpoint, video, bundle = folder / "ckpt.pt", folder / "video.mp4", folder / "exported"
    weights = CHECKPOINT.read_bytes()
    is_ours = checkpoint.is_file() and checkpoint.read_bytes() == weights
    if not is_ours and any(path.exists() for path in (checkpoint, video, bundle)):
        raise UserError(f"{folder} holds a ckpt.pt, video.mp4 or exported of its own: choose another folder with -o")
    write_whole(checkpoint, weights)
    if not video.exists():
        draw(DEMO_SENTENCE, FIRST_UNSEEN_SIGNER).save(video)

    log.info("$ slrdeploy export ckpt.pt")
    console.show(summary_table(export_checkpoint(checkpoint, ExportOptions(bundle))))
    log.info("$ slrdeploy infer video.mp4")
    text = slrdeploy.load(bundle).recognize(video).text
    log.info("$ slrdeploy bench video.mp4 --no-compile --seconds 1")
    console.show(report.tables(rows.run(bundle, [video], Resources(), compile=False, seconds=1)))
    console.say(f"Signed:     {' '.join(DEMO_SENTENCE)}\nRecognised: {text}")
    console.say(
        f"The signer and the signs are synthetic; the model saw neither this signer nor this sentence. See {folder}."
    )
    is_ready = all(map(importlib.util.find_spec, SERVE_MODULES))
    first = "" if is_ready else f"{install_line('serve')}, and then "
    console.say(f"To try it in a browser, with {video}, {first}run:")
    console.say(shlex.join([*own_command(), "serve", "-m", str(bundle)]))
