"""A benchmark's figures as tables and as a plot."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Group
from rich.table import Column, Table

from slrdeploy.runtime.errors import UserError, printable
from slrdeploy.runtime.output.guard import NamedOutput

SPEED = (
    ("fps", "Frames/s", "{:.1f}"),
    ("batch_fps", "In batch", "{:.0f}"),
    ("over_eager", "x eager", "{:.2f}"),
    ("over_tuned", "x tuned", "{:.2f}"),
    ("over_peer", "x stock", "{:.2f}"),
    ("drift", "Drift", "{:.3f}"),
)
COSTS = (
    ("median_ms", "Median ms", "{:.0f}"),
    ("p95_ms", "p95 ms", "{:.0f}"),
    ("startup_s", "Start s", "{:.1f}"),
    ("peak_mb", "Peak MB", "{:.0f}"),
)


def conditions(figures: dict[str, Any]) -> str:
    machine, source = figures["machine"], figures["input"]
    clips = f"{source['clips']} {'synthetic ' if source['drawn'] else ''}clips, {source['frames']} frames"
    return f"{figures['model']}, {clips}; {machine['cores']} cores of {machine['cpu']}" + (
        f"; {machine['gpu']}" if machine["gpu"] else ""
    )


def tables(figures: dict[str, Any]) -> Group:
    """Three narrow ones, which fit a terminal of 80 columns. The headline comes last, where it stays in view."""
    rows = figures["rows"]
    stages = [(name, name, "{:.2f}") for name in dict.fromkeys(n for row in rows for n in row["stage_ms_per_frame"])]
    names = [row["name"] for row in rows]
    described = [f"{row['name']}\n  {row['device']}, {row['detail']}" for row in rows]
    return Group(
        _table("ms a frame", [row["stage_ms_per_frame"] for row in rows], stages, names),
        _table("Each clip, and the process", rows, COSTS, names),
        _table("File to glosses", rows, SPEED, described),
        printable("\n".join([conditions(figures), _versions(figures), *figures["notes"]])),
    )


def markdown(figures: dict[str, Any]) -> str:
    """The table that the manual publishes for a GPU."""
    columns = [
        ("median_ms", "One clip, ms", "{:.1f}"),
        ("fps", "Frames/s", "{:.1f}"),
        ("batch_fps", "Many clips, frames/s", "{:.0f}"),
        ("batch_over_eager", "Many, x eager", "{:.2f}"),
        ("batch_over_tuned", "Many, x tuned", "{:.2f}"),
        *SPEED[2:],
    ]
    filled = [column for column in columns if any(row[column[0]] is not None for row in figures["rows"])]
    lines = [["Pipeline", *(heading for _, heading, _ in filled)], ["---"] * (len(filled) + 1)]
    for row in figures["rows"]:
        cells = ["" if row[key] is None else form.format(row[key]) for key, _, form in filled]
        lines.append([f"{row['name']} ({row['device']}, {row['detail']})", *cells])
    table = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return "\n\n".join([f"{conditions(figures)}; {_versions(figures)}.", table, *figures["notes"]])


def _versions(figures: dict[str, Any]) -> str:
    return ", ".join(f"{name} {version}" for name, version in figures["machine"]["versions"].items())


def _table(
    title: str, rows: Sequence[dict[str, Any]], columns: Sequence[tuple[str, str, str]], names: list[str]
) -> Table:
    filled = [column for column in columns if any(row.get(column[0]) is not None for row in rows)]
    table = Table(Column(title, overflow="fold"), box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for _, heading, _ in filled:
        table.add_column(heading, justify="right", no_wrap=True)
    for name, row in zip(names, rows, strict=True):
        cells = ["" if row.get(key) is None else form.format(row[key]) for key, _, form in filled]
        table.add_row(printable(name), *cells)
    return table


def plot(figures: dict[str, Any], path: Path) -> None:
    from matplotlib.figure import Figure

    rows = figures["rows"]
    figure = Figure((10, 1.6 + 0.5 * len(rows)), layout="constrained")
    speed, drift = figure.subplots(1, 2, sharey=True, width_ratios=(3, 1))
    colors = [
        {"backend": "#1f6fb2", "peer": "#d08a2c", "skipping-peer": "#e6c08c"}.get(row["kind"], "#8a8a8a")
        for row in rows
    ]
    for axes, key, title, form in (
        (speed, "fps", "Frames a second", "{:.1f}"),
        (drift, "drift", "Drift from PyTorch", "{:.3f}"),
    ):
        bars = axes.barh(range(len(rows)), [row[key] or 0 for row in rows], color=colors)
        axes.bar_label(bars, ["" if row[key] is None else form.format(row[key]) for row in rows], padding=3)
        axes.set(xlabel=title, xlim=(0, max(1.25 * max(row[key] or 0 for row in rows), 0.05)))
        axes.spines[["top", "right"]].set_visible(False)
    speed.set_yticks(range(len(rows)), [f"{row['name']}\n{row['detail']}" for row in rows], parse_math=False)
    speed.invert_yaxis()
    figure.suptitle("\n".join([conditions(figures), *figures["notes"][:1]]), fontsize=9, parse_math=False)
    with NamedOutput(path, "--plot").writing() as scratch:
        try:
            figure.savefig(scratch, dpi=110, format=path.suffix[1:] or "png")
        except ValueError as error:
            raise UserError(f"{path}: {error}") from None
