"""Draws speed against accuracy on new signers, from the figures of `slrdeploy bench` and of the study.

python -m slrdeploy.benchmarks.new_signers.plot OUTPUT.png NAME:FRAMES_A_SECOND:RIGHT_CLIPS... [--clips N]
"""

import math
from pathlib import Path

import typer
from matplotlib.figure import Figure


def main(output: Path, points: list[str], clips: int = 516) -> None:
    figure = Figure((7, 4), layout="constrained")
    axes = figure.subplots()
    for name, speed, right in (point.rsplit(":", 2) for point in points):
        share, color = int(right) / clips, "#1f6fb2" if name.startswith("slrdeploy") else "#d08a2c"
        place, error = (float(speed), 100 * share), 100 * math.sqrt(share * (1 - share) / clips)
        axes.errorbar(*place, yerr=error, fmt="o", color=color, capsize=3)
        axes.annotate(name, (place[0], place[1] + error), xytext=(0, 4), textcoords="offset points", ha="center")
    axes.set(xlabel="Frames a second, on two cores", ylabel="Named rightly for new signers, %")
    axes.margins(y=0.1)
    axes.set_xlim(0, 1.1 * axes.get_xlim()[1])
    axes.set_title(f"Bars are the standard error over {clips} clips.", fontsize=9)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(output, dpi=110)


if __name__ == "__main__":
    typer.run(main)
