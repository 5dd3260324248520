"""Accuracy on people whom training never saw: each of WLASL's four large sites is held out in turn.

    python -m slrdeploy.benchmarks.new_signers.study PART LABELS.csv FOLDER [--site SITE]... [--holistic FILE.npz]

A clip is right only if `infer` prints exactly its one gloss.
"""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import typer

from slrdeploy.benchmarks.new_signers import commands
from slrdeploy.benchmarks.new_signers.clips import Labelled, made_of, read_table, write_table
from slrdeploy.runtime.pipeline import scoring
from slrdeploy.runtime.storage import cache_dir, write_whole
from slrdeploy.training.checkpoint import load_model
from slrdeploy.training.data.layouts import load_dataset
from slrdeploy.training.data.prepare import prepare
from slrdeploy.training.importers import mediapipe
from slrdeploy.training.signs.run import answers_on
from slrdeploy.training.signs.takes import in_every_phase
from slrdeploy.training.verdict import Answer

LARGE_SITES = 4
LEFT_OUT = 5
"""One sign in so many is unknown to the model."""
NEW_SIGN_CLIPS = 3
NO_SHORTCUT = 'network.pose.hands = "full"\nview = { fps = 25, body_seconds = 0 }\n'
RECIPES = {
    "isolated": f'preset = "isolated"\n{NO_SHORTCUT}',
    "continuous": f'preset = "continuous"\n{NO_SHORTCUT}network.kernel = 7\n',  # Its steps are shorter.
}
Shares = dict[str, tuple[int, int]]
"""What was counted: how many, and out of how many."""


@dataclass(frozen=True)
class Fold:
    training: list[Labelled]
    held: list[Labelled]
    folder: Path
    holistic: Path | None

    def signs(self) -> Shares:
        model = commands.bundle("isolated", self.training, self.folder / "signs")
        return {"right": (sum(_are_right(model, self.held, 0)), len(self.held))}

    def no_shortcut(self) -> Shares:
        answers = self._read_with_no_shortcut("isolated", self.held)
        return {"right": (sum(answer.is_right for answer in answers), len(self.held))}

    def unknown(self) -> Shares:
        model, known = self._with_signs_left_out()
        familiar, strange = ([c for c in self.held if (c.glosses in known) == wanted] for wanted in (True, False))
        right = [clip for clip, is_right in zip(familiar, _are_right(model, familiar, 0), strict=True) if is_right]
        stills = self._made()[1]
        return {
            "unknown signs refused": (commands.infer(model, _videos(strange)).count(""), len(strange)),
            "right answers kept": (sum(_are_right(model, right)), len(right)),
            "stills with no gloss": (commands.infer(model, stills).count(""), len(stills)),
        }

    def sentences(self) -> Shares:
        model, made = commands.bundle("continuous", self.training, self.folder / "sentences"), self._made()[0]
        read = [text.split() for text in commands.infer(model, _videos(made))]
        wanted = [sentence.glosses.split() for sentence in made]
        return {"word errors": (scoring.tally(wanted, read).errors, sum(map(len, wanted)))}

    def sentences_no_shortcut(self) -> Shares:
        answers = self._read_with_no_shortcut("continuous", self._made()[0])
        tally = scoring.Tally.of(pair for answer in answers for pair in answer.pairs)
        return {"word errors": (tally.errors, tally.words)}

    def new_sign(self) -> Shares:
        """The first of the left-out signs that has three clips to learn from and one to be tested on."""
        before, known = self._with_signs_left_out()
        counts = Counter(clip.glosses for clip in self.training)
        sign = min(c.glosses for c in self.held if c.glosses not in known and counts[c.glosses] >= NEW_SIGN_CLIPS)
        three = [clip for clip in self.training if clip.glosses == sign][:NEW_SIGN_CLIPS]
        checkpoint = before.with_name("ckpt.pt")
        after = commands.bundle(checkpoint, three, self.folder / "new-sign")
        old, new = [clip for clip in self.held if clip.glosses in known], [c for c in self.held if c.glosses == sign]
        return {
            "old signs right before": (sum(_are_right(before, old, 0)), len(old)),
            "and after": (sum(_are_right(after, old, 0)), len(old)),
            "its three clips right": (sum(_are_right(after, three, 0)), len(three)),
            "new signers' clips of it right": (sum(_are_right(after, new, 0)), len(new)),
        }

    def _read_with_no_shortcut(self, task: str, clips: Sequence[Labelled]) -> list[Answer]:
        """Tracking is so slow that the clips are read from training's cache of keypoints, not by `infer`."""
        folder = self.folder / f"{task}-no-shortcut"
        write_whole(folder / "recipe.toml", RECIPES[task])
        if not (folder / "ckpt.pt").exists():
            commands.train(folder / "recipe.toml", self.training, folder, "--val", "none")
        model, table = load_model(folder / "ckpt.pt"), write_table(folder / "held.csv", clips)
        tracked = prepare(load_dataset(table, task).samples, in_every_phase(model.spec), hands="full")
        return answers_on(model.stages["head"], model.spec, tracked, [])

    def _with_signs_left_out(self) -> tuple[Path, set[str]]:
        every = sorted({clip.glosses for clip in self.training + self.held})
        known = set(every) - set(every[::LEFT_OUT])
        learnt = [clip for clip in self.training if clip.glosses in known]
        return commands.bundle("isolated", learnt, self.folder / "unknown"), known

    def _made(self) -> tuple[list[Labelled], list[Path]]:
        if self.holistic is None:
            raise SystemExit("Give --holistic, by whose keypoints the signs are cut out for sentences and stills.")
        return made_of(self.held, self.holistic, self.folder / "made")


def _videos(clips: Sequence[Labelled]) -> list[Path]:
    return [clip.video for clip in clips]


def _are_right(model: Path, clips: Sequence[Labelled], threshold: float | None = None) -> list[bool]:
    texts = commands.infer(model, _videos(clips), threshold)
    return [text == clip.glosses for text, clip in zip(texts, clips, strict=True)]


def _training_costs(clips: Sequence[Labelled], folder: Path) -> Iterator[str]:
    for network in mediapipe.networks("lite"):  # The download is not timed.
        mediapipe.weights(network)
    os.environ.setdefault(mediapipe.FOLDER_VARIABLE, str(cache_dir("weights")))
    for count in (50, len(clips)):
        chosen = sorted(clips, key=lambda clip: clip.glosses)[:count]
        yield f"{count} clips: {commands.train('isolated', chosen, folder / f'time-{count}', cached=False)}"


def _line(name: str, shares: Shares) -> str:
    figures = (f"{what} {part} of {whole} ({part / whole:.1%})" for what, (part, whole) in shares.items())
    return f"{name}: {', '.join(figures)}"


def main(
    part: Literal["signs", "no-shortcut", "unknown", "sentences", "sentences-no-shortcut", "new-sign", "time"],
    labels: Path,
    folder: Path,
    site: Annotated[list[str] | None, typer.Option()] = None,
    holistic: Path | None = None,
) -> None:
    clips, folder, total = read_table(labels), folder.resolve(), Shares()
    if part == "time":
        print(*_training_costs(clips, folder), sep="\n")
        return
    for name in site or [name for name, _ in Counter(clip.site for clip in clips).most_common(LARGE_SITES)]:
        training, held = ([clip for clip in clips if (clip.site == name) == is_held] for is_held in (False, True))
        fold = Fold(training, held, folder / name, holistic)
        shares: Shares = getattr(fold, part.replace("-", "_"))()
        print(_line(name, shares), flush=True)
        for what, (count, whole) in shares.items():
            so_far = total.get(what, (0, 0))
            total[what] = so_far[0] + count, so_far[1] + whole
    print(_line("In all", total))


if __name__ == "__main__":
    typer.run(main)
