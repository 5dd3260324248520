"""Which of a data set's videos a hypothesis is about: by content where `infer` has noted it, and else by name."""

import functools
import os
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from slrdeploy.runtime.errors import UserError
from slrdeploy.runtime.output.writers import ctm_name
from slrdeploy.runtime.video.identity import identity, location
from slrdeploy.runtime.video.recorded.folders import VIDEO_SUFFIXES
from slrdeploy.training.data.sample import Dataset, Sample, some
from slrdeploy.training.data.transcripts import Piece, Transcript

Name = tuple[str, ...]


def match(
    dataset: Dataset, scored: Sequence[Sample], hypotheses: Sequence[Transcript]
) -> tuple[dict[Path, Transcript], list[str]]:
    """The hypotheses of the `scored` samples, by each video's `location`; and the names of all the others."""
    videos, wanted = _Videos(dataset), {location(sample.video) for sample in scored}
    found: dict[Path, Transcript] = {}
    others, strays = [], []
    for hypothesis in _with_stretches_joined(dataset, hypotheses):
        fitting = videos.fitting(hypothesis)
        if len(fitting) > 1 and fitting & wanted and not videos.are_all(fitting, hypothesis.identity):
            raise UserError(f"the hypothesis {hypothesis.name!r} is ambiguous: it could be {some(sorted(fitting))}")
        for video in fitting & wanted:
            earlier = found.setdefault(video, hypothesis)
            if earlier.texts != hypothesis.texts:
                raise UserError(f"{video} has two different hypotheses, under {earlier.name!r} and {hypothesis.name!r}")
        if not fitting & wanted:
            others.append(hypothesis.name)
        # A video that `infer` met beside the data is no fault. A name that is almost right may be.
        if not fitting and (not hypothesis.identity or videos.named(hypothesis.name) & wanted):
            strays.append(hypothesis)
    if strays and any(location(sample.video) not in found and not sample.is_absent for sample in scored):
        cause = ": the reference of that name is another video" if strays[0].identity else ""
        raise UserError(f"the hypothesis {strays[0].name!r} has no reference{cause}")
    if others and not found:
        raise UserError(f"none of the hypotheses is for the samples being scored: they are for {some(others)}")
    return found, others


def _with_stretches_joined(dataset: Dataset, hypotheses: Sequence[Transcript]) -> list[Transcript]:
    """One that is named after a stretch's id becomes part of its video's."""
    stretches = {sample.id: sample for sample in (*dataset.samples, *dataset.absent) if sample.span}
    whole = []
    joined: dict[Path, Transcript] = {}
    for hypothesis in hypotheses:
        sample = stretches.get(hypothesis.name)
        if sample is None or hypothesis.identity or _name(sample.id)[-1:] == _name(sample.video.name):
            whole.append(hypothesis)
            continue
        video = replace(hypothesis, name=str(location(sample.video)), pieces=[])
        pieces = joined.setdefault(sample.video, video).pieces
        if (piece := Piece(" ".join(hypothesis.texts), sample.stretch[0])) not in pieces:
            pieces.append(piece)
    return [*whole, *joined.values()]


def _name(text: str) -> Name:
    """A path's parts, as they survive any format: no suffix, spaces, letter case or way of writing accents."""
    path = PurePosixPath(unicodedata.normalize("NFC", text.replace("\\", "/")))
    path = path.with_suffix("") if path.suffix.lower() in VIDEO_SUFFIXES else path
    return tuple(_plain(part) for part in path.parts if part not in ("/", ".."))


@functools.lru_cache(256)
def _plain(part: str) -> str:
    """The same few folders are in every path."""
    return ctm_name(part).casefold()


class _Videos:
    def __init__(self, dataset: Dataset) -> None:
        self._root = location(dataset.root)
        self._own: defaultdict[Name, set[Path]] = defaultdict(set)
        """By the names that the data set gives them."""
        self._tails: defaultdict[Name, set[Path]] = defaultdict(set)
        """By every ending of their full paths."""
        self._identity = functools.cache(identity)
        for sample in (*dataset.samples, *dataset.absent):
            video, given = location(sample.video), os.path.abspath(sample.video)  # noqa: PTH100
            relative = os.path.relpath(given, dataset.root) if given.startswith(self._root.anchor) else given
            for own in {sample.id, relative}:
                self._own[_name(own)].add(video)
            for full in map(_name, {given, str(video)}):
                for at in range(len(full)):
                    self._tails[full[at:]].add(video)

    def fitting(self, hypothesis: Transcript) -> set[Path]:
        named = self.named(hypothesis.name)
        if not hypothesis.identity:
            return {video for video in named if not self._is_another(hypothesis.name, video)}
        for candidates in (named, self._tails.get(_name(hypothesis.name)[-1:], set())):
            if same := {video for video in candidates if self.are_all([video], hypothesis.identity)}:
                return same
        return {video for video in named if not video.exists()}

    def are_all(self, videos: Collection[Path], content: str) -> bool:
        return bool(content) and all(video.exists() and self._identity(video) == content for video in videos)

    def named(self, text: str) -> set[Path]:
        """Those whose path ends in this one, or else those in whose own name this one ends."""
        name, last = _name(text), PurePosixPath(text).name
        found = self._own.get(name) or self._tails.get(name)
        found = found or next((self._own[name[at:]] for at in range(len(name)) if name[at:] in self._own), set())
        if not found and last == "1" and len(name) > 1:  # PHOENIX keeps each video's frames in ID/1/.
            return self.named(str(PurePosixPath(text).parent))
        return {video for video in found if last in (video.name, video.stem)} or found

    def _is_another(self, text: str, video: Path) -> bool:
        """Whether a longer name than the data set's own leads, from any likely folder, to a different video."""
        if video in self._tails.get(_name(text), ()) or not video.exists():
            return False
        bases = (Path(), self._root, *self._root.parents)
        places = [base / f"{text}{suffix}" for base in bases for suffix in {"", video.suffix}]
        there = [path for path in places if os.path.exists(path) and path.is_dir() == video.is_dir()]  # noqa: PTH110
        return bool(there) and all(self._identity(path) != self._identity(video) for path in there)
