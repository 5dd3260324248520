"""The commands. Each imports what it needs only when it runs, so that `--help` is instant."""

import logging
import re
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

import slrdeploy
from slrdeploy import console
from slrdeploy.commands.evaluate import check_json, evaluate, write_json
from slrdeploy.commands.keypoints import keypoints
from slrdeploy.commands.options import (
    EXPORTED,
    BackendOption,
    CheckpointOutput,
    Data,
    DeviceOption,
    EpochsOption,
    JsonOption,
    ModelOption,
    PlaceOption,
    RegionOption,
    ResumeOption,
    ThreadsOption,
    TierOption,
)
from slrdeploy.commands.serve import record, serve
from slrdeploy.runtime.errors import UserError, require, require_torch

app = typer.Typer(
    help="Sign-language recognisers, from a checkpoint to fast, verified inference.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(asked: bool) -> None:
    if asked:
        console.say(f"slrdeploy {slrdeploy.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print it and exit.")
    ] = False,
) -> None: ...


@app.command()
def export(
    checkpoint: Path,
    output: Annotated[Path, Option("--output", "-o", help="The bundle's folder.")] = EXPORTED,
    clips: Annotated[Path | None, Option(help="Your videos, to calibrate and check lossy settings on.")] = None,
    precision: Annotated[
        Literal["auto", "fp32", "fp16", "int8"], Option(help="auto takes the fastest that passes.")
    ] = "auto",
    pose_stride: Annotated[int | None, Option(help="Run the pose network on one frame in N.")] = None,
    max_drift: Annotated[float, Option(help="The share of glosses that may change. 1 lifts all bounds.")] = 0.01,
    target: Annotated[Literal["cpu", "gpu"] | None, Option(help="By default, what this machine has.")] = None,
    tensorrt: Annotated[bool, Option("--tensorrt", help="Also build TensorRT engines.")] = False,
    vocab: Annotated[Path | None, Option(help="The gloss_dict.npy of a VAC checkpoint.")] = None,
    pose: Annotated[Path | None, Option(help="Swap in another pose network; needs --clips.")] = None,
) -> None:
    """Turn a checkpoint into a verified bundle."""
    require_torch()
    from slrdeploy.export.options import ExportOptions
    from slrdeploy.export.pipeline import export_checkpoint
    from slrdeploy.export.summary import summary_table

    options = ExportOptions(output, clips, precision, pose_stride, max_drift, target, tensorrt)
    console.show(summary_table(export_checkpoint(checkpoint, options, vocab, pose)))


@app.command()
def infer(
    videos: Annotated[list[str], Argument(help="Files and folders; or a camera's number, an address, or -.")],
    model: ModelOption = EXPORTED,
    backend: BackendOption = "auto",
    device: PlaceOption = "auto",
    threads: ThreadsOption = None,
    format: Literal["text", "json", "srt", "vtt", "eaf", "ctm"] = "text",
    output: Annotated[Path | None, Option("--output", "-o", help="Write a file for each video here.")] = None,
    beam: Annotated[int, Option(help="The width of the CTC search; 1 is greedy.")] = 10,
    threshold: Annotated[
        float | None, Option(help="The confidence that an isolated sign needs; by default the model's own.")
    ] = None,
    region: RegionOption = None,
    fps: Annotated[float | None, Option(help="The rate of frame folders; by default the model's.")] = None,
    overlay: Annotated[Path | None, Option(help="Write a video of what the model saw.")] = None,
    font: Annotated[Path | None, Option(help="A font for the overlay, ahead of the system's.")] = None,
    keypoints: Annotated[Path | None, Option(help="Write the keypoints as a .pose file.")] = None,
    ray: Annotated[str | None, Option(metavar="[ADDRESS]", help="Run on Ray; by default a local one.")] = None,
    workers: Annotated[int | None, Option(min=1, help="The number of Ray workers.")] = None,
) -> None:
    """Print or write the glosses of videos."""
    from slrdeploy.commands.infer import Inference

    job = Inference(
        model,
        backend,
        device,
        threads,
        format,
        output,
        beam,
        threshold,
        region,
        fps,
        overlay,
        font,
        keypoints,
        ray,
        workers,
    )
    if not job.run(videos):
        raise typer.Exit(1)


@app.command()
def bench(
    videos: Annotated[list[Path] | None, Argument(help="By default, drawn clips.")] = None,
    model: Annotated[Path, Option("--model", "-m", help="A bundle's folder.")] = EXPORTED,
    checkpoint: Annotated[Path | None, Option(help="By default, found beside the bundle.")] = None,
    json_file: JsonOption = None,
    plot: Annotated[Path | None, Option(help="Draw speed against drift in this image file.")] = None,
    peers: Annotated[bool, Option("--peers", help="Add pipelines made of stock tools.")] = False,
    compile: Annotated[bool, Option(help="Let tuned PyTorch try torch.compile, which takes minutes.")] = True,
    live: Annotated[bool, Option("--live", help="Replay at the video's own rate, and time the commits.")] = False,
    also: Annotated[list[Path] | None, Option(help="Time another bundle too, such as a distilled one.")] = None,
    rounds: Annotated[int, Option(min=1, help="Time the rows in turn this often, which evens out a busy machine.")] = 1,
    seconds: Annotated[int, Option(min=0, max=3600, help="Time each row for at least this long.")] = 3,
    device: PlaceOption = "auto",
    threads: ThreadsOption = None,
) -> None:
    """Time each back end beside PyTorch, from video file to glosses."""
    from slrdeploy.benchmarks.bench import live_delay, report, rows
    from slrdeploy.runtime.hardware import Resources, usable_cores
    from slrdeploy.runtime.output.guard import NamedOutput

    resources = Resources(device, threads or usable_cores())
    check_json(json_file)
    if plot:
        require("plot", "matplotlib")
        NamedOutput(plot, "--plot").check()
    if live:
        figures = live_delay.measure(model, videos or [], resources)
        console.say(live_delay.describe(figures))
    else:
        figures = rows.run(
            model,
            videos or [],
            resources,
            checkpoint,
            also or [],
            peers=peers,
            compile=compile,
            rounds=rounds,
            seconds=seconds,
        )
        console.show(report.tables(figures))
    write_json(json_file, figures)
    if plot and not live:
        report.plot(figures, plot)


@app.command()
def train(
    start: Annotated[
        str,
        Argument(metavar="PRESET|CONFIG.toml|CKPT.pt", help="isolated, continuous, stamf, stamf-lite or cbam-bilstm."),
    ],
    data: Data,
    output: CheckpointOutput = Path("ckpt.pt"),
    val: Annotated[
        str | None, Option(metavar="DATA|none", help="By default the dev split, or a share held out.")
    ] = None,
    epochs: EpochsOption = None,
    freeze_backbone: Annotated[bool, Option("--freeze-backbone", help="Learn on cached ImageNet features.")] = False,
    streams: Annotated[str | None, Option(help="STAMF's streams: rgb, pose, or rgb,pose.")] = None,
    pose: Annotated[
        Path | None, Option(help="mediapipe, or a pose network's file: ours, mmpose's or mmdeploy's.")
    ] = None,
    tier: TierOption = None,
    device: DeviceOption = "auto",
    resume: ResumeOption = False,
) -> None:
    """Train a model, or fine-tune a checkpoint on new data and glosses."""
    slrdeploy.train(
        start,
        data,
        output,
        val=val,
        epochs=epochs,
        freeze_backbone=freeze_backbone,
        streams=streams,
        pose=pose,
        tier=tier,
        device=device,
        resume=resume,
    )


app.command("eval")(evaluate)
app.command()(keypoints)
app.command()(serve)
app.command()(record)


@app.command()
def distill(
    checkpoint: Path,
    data: Annotated[Path, Argument(help="A data set or a folder of videos; labels are not needed.")],
    output: CheckpointOutput = Path("small.pt"),
    epochs: EpochsOption = None,
    device: DeviceOption = "auto",
    resume: ResumeOption = False,
) -> None:
    """Train a light checkpoint that imitates a heavy one."""
    require_torch()
    from slrdeploy.training import distill

    outcome = distill.distill(checkpoint, data, output, epochs, device, resume=resume)
    console.say(
        f"Wrote {output}. Drift {outcome.drift:.3g} over {outcome.glosses} glosses in {outcome.clips} held-out clips; "
        f"{outcome.speedup:.1f} times as fast, both in PyTorch. Export it with --clips for INT8."
    )


@app.command()
def init(
    preset: Annotated[str, Argument(help="A preset, or a TOML file.")], output: CheckpointOutput = Path("ckpt.pt")
) -> None:
    """Write a seeded, untrained checkpoint, to size hardware before training."""
    require_torch()
    from slrdeploy.runtime.storage import refuse_to_overwrite
    from slrdeploy.training.untrained import untrained_model

    refuse_to_overwrite(output)
    model = untrained_model(preset)
    model.save(output)
    console.say(f"Wrote {output}. {model.spec.caveat}")


@app.command()
def demo(output: Annotated[Path, Option("--output", "-o", help="Where to leave its files.")] = Path("demo")) -> None:
    """Export, infer and bench, with a small model of a synthetic signer."""
    require_torch()
    from slrdeploy.commands.demo import run_demo

    run_demo(output)


@app.command()
def doctor(
    model: Annotated[Path, Option("--model", "-m", help="A bundle to check each back end on.")] = EXPORTED,
    device: PlaceOption = "auto",
) -> None:
    """Say which back ends work here, and how to mend those that do not."""
    from slrdeploy.commands.doctor import examine
    from slrdeploy.runtime.hardware import Resources

    console.show(examine(model, Resources(device)))


def _with_ray_default(arguments: list[str]) -> list[str]:
    """Typer has no options with an optional value, so a bare `--ray` is given one."""
    for position, argument in enumerate(arguments):
        following = "".join(arguments[position + 1 : position + 2])
        if argument == "--ray" and not re.fullmatch(r"auto|local|\S+:\d+", following):
            return [*arguments[:position], "--ray=local", *arguments[position + 1 :]]
    return arguments


def main(arguments: list[str] | None = None) -> None:
    console.set_up()
    try:
        app(_with_ray_default(sys.argv[1:] if arguments is None else arguments), prog_name="slrdeploy")
    except (UserError, OSError) as error:
        logging.getLogger("slrdeploy").error("%s", error)
        sys.exit(1)
