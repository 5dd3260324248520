"""Reading isolated signs from tracked keypoints, where a sign is what the hands do between two rests.

A stretch with no rest may still hold several signs. It is cut where that makes the head surer of its pieces.
"""

import itertools
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from slrdeploy.runtime.arrays import Array
from slrdeploy.runtime.model.spec import KEYPOINTS
from slrdeploy.runtime.pipeline.chain import Chain
from slrdeploy.runtime.pipeline.features import Features
from slrdeploy.runtime.pipeline.readers.isolated import best_signs
from slrdeploy.runtime.pipeline.readers.reader import Decoding, Reader, Scene
from slrdeploy.runtime.result import Alternative, Gloss
from slrdeploy.runtime.tracking import signing
from slrdeploy.runtime.video.sampling import Pace

REST_SECONDS = 0.4
HOLD_SECONDS = 0.3
"""Hands that stop in front of the body may only be holding a sign, so their rest must be this much longer."""
FROZEN_SECONDS = 0.7
"""In live video, a hand that is held up so long without moving has ended its sign."""
BRIEF_SECONDS = 0.3
CUT_SECONDS = 0.4
"""Cuts are tried this far apart, and wherever the hands go down."""
CUT_COST = 1.8
"""What a cut between raised hands must gain, in log-probability for each second."""
STILL_COST = 1.0
"""For each second of a piece in which the hands do not move. If that were free, a sign's hold would be cut off."""
LENGTH_SPREAD = 0.35
"""Of the logarithm of a sign's length."""


@dataclass(frozen=True)
class _Sign:
    gloss: Gloss
    alternatives: list[Alternative]
    needs: float
    """The confidence that it needs beside other signs, whatever the threshold: a low or brief one may be a fidget."""


class RaisedHandReader(Reader):
    def __init__(self, chain: Chain, pace: Pace, decoding: Decoding, *, live: bool = False) -> None:
        super().__init__(chain, pace, decoding, live=live)
        self._clip = None  # A short clip is read just as a long video is.
        self._threshold = self.threshold(default=0)
        self._surest: _Sign | None = None
        self._reported = 0

    def read(self, features: Features) -> tuple[list[Gloss], list[Alternative]]:
        reader = RaisedHandReader(self.chain, self.pace, self.decoding)
        return reader.push(features) + reader.finish(), reader.alternatives

    def new_scene(self) -> Scene:
        return _Stretches(self)

    def end_scene(self) -> list[Gloss]:
        scene, self._scene = self._scene, None
        return self.report(scene.open_signs()) if isinstance(scene, _Stretches) else []

    def finish(self) -> list[Gloss]:
        glosses, surest = self.end_scene(), self._surest
        if surest and self._reported <= 1:
            self.alternatives = surest.alternatives
        if surest and not self._reported and surest.gloss.confidence >= self._threshold:
            return [surest.gloss]  # It is low or brief, but it is all that the video has.
        return glosses

    def passes(self, sign: _Sign) -> bool:
        return sign.gloss.confidence >= max(self._threshold, sign.needs)

    def report(self, signs: list[_Sign]) -> list[Gloss]:
        """The glosses of signs that are final."""
        self._surest = max(
            filter(None, [self._surest, *signs]),
            key=lambda sign: (self.passes(sign), sign.gloss.confidence),
            default=None,
        )
        glosses = [sign.gloss for sign in signs if self.passes(sign)]
        self._reported += len(glosses)
        return glosses

    def name(self, placed: Array, first_tick: int) -> _Sign | None:
        """What some frames show, taken as one sign. None if the hands are still."""
        rate, core = self.pace.rate, signing.core(placed, self.pace.rate)
        if not signing.moves(placed):
            return None
        sign = placed[core]
        best = best_signs(self.chain.head({KEYPOINTS: signing.evenly(sign, self.spec.window)})[0], self.spec)
        gloss = Gloss(
            best[0].text, (first_tick + core.start) / rate, (first_tick + core.stop) / rate, best[0].probability
        )
        if len(sign) <= BRIEF_SECONDS * rate:
            return _Sign(gloss, best, needs=math.inf)
        is_low = signing.heights(sign).min() >= signing.RAISED
        return _Sign(gloss, best, needs=(self.spec.threshold or 0) if is_low else 0)


class _Path(NamedTuple):
    """One way to cut a stretch, from its start up to some frame."""

    cost: float
    cuts: tuple[int, ...]


class _Stretches:
    """Holds the frames since the last rest."""

    def __init__(self, reader: RaisedHandReader) -> None:
        self._reader, self._rate = reader, reader.pace.rate
        self._rest = math.ceil(REST_SECONDS * self._rate)
        self._frozen = math.ceil(FROZEN_SECONDS * self._rate)
        self._longest = math.ceil(max(1.5 * reader.spec.longest_seconds, 3) * self._rate)
        self._held: Array | None = None
        self._first_tick = 0
        self._named: dict[tuple[int, int], _Sign | None] = {}
        """By first and last tick, since live video is looked at again and again."""
        self._runs_on = ""
        """The last gloss of a stretch that was cut short of its rest."""

    def push(self, part: Features) -> list[Gloss]:
        placed = signing.on_the_body(part.tensors[KEYPOINTS])
        if self._held is None:
            self._held, self._first_tick = placed, part.first_tick
        else:
            self._held = np.concatenate([self._held, placed])
        final: list[_Sign] = []
        while (signs := self._take_final()) is not None:
            final += signs
        return self._reader.report(final)

    def pending(self) -> list[Gloss]:
        return [sign.gloss for sign in self.open_signs() if self._reader.passes(sign)]

    def open_signs(self) -> list[_Sign]:
        placed, frames = self._signing_frames()
        return self._signs(placed, self._cuts(placed, frames)) if len(frames) else []

    def _signing_frames(self) -> tuple[Array, Array]:
        assert self._held is not None
        placed = signing.without_gaps(self._held, self._rate)
        is_signing, is_raised = signing.is_signing(placed, self._rate), signing.heights(placed).min(1) < signing.RAISED
        just_signed = np.convolve(is_signing, np.ones(round(HOLD_SECONDS * self._rate) + 1))[: len(placed)] > 0
        return placed, np.flatnonzero(is_signing | (is_raised & just_signed) | signing.has_a_wrist_up(placed))

    def _take_final(self) -> list[_Sign] | None:
        """The signs of the first stretch, if it has ended, has grown too long, or is held still in live video."""
        placed, frames = self._signing_frames()
        if not len(frames):
            self._runs_on = "" if len(placed) > self._rest else self._runs_on
            self._drop(len(placed) - self._rest)
            return None
        rests_after = np.flatnonzero(np.diff(frames, append=len(placed)) > self._rest)
        frames = frames[: rests_after[0] + 1] if len(rests_after) else frames
        limit = frames[0] + self._longest + self._rest
        has_rested = False
        if frames[-1] >= limit + self._rest:
            cuts = self._cuts(placed, frames[frames < limit])
            cuts = cuts[:-1] if len(cuts) > 2 else cuts  # The last piece may be only the start of a sign.
        elif len(rests_after):
            cuts, has_rested = self._cuts(placed, frames), True
        elif self._reader.live and len(frames) > self._frozen and not signing.moves(placed[-self._frozen :]):
            cuts = self._cuts(placed, frames[:-1])
        else:
            return None
        signs = self._signs(placed, cuts)
        if has_rested:
            self._runs_on = ""
        elif signs:
            self._runs_on = signs[-1].gloss.text
        self._drop(cuts[-1])
        return signs

    def _drop(self, count: int) -> None:
        assert self._held is not None
        if count > 0:
            self._held, self._first_tick = self._held[count:], self._first_tick + count
            self._named.clear()

    def _name(self, placed: Array, start: int, stop: int) -> _Sign | None:
        if (start, stop) not in self._named:
            self._named[start, stop] = self._reader.name(placed[start:stop], self._first_tick + start)
        return self._named[start, stop]

    def _signs(self, placed: Array, cuts: tuple[int, ...]) -> list[_Sign]:
        """Equal neighbours are one sign with a repeated movement."""
        named = filter(None, (self._name(placed, start, stop) for start, stop in itertools.pairwise(cuts)))
        signs = []
        for _, equal in itertools.groupby(named, lambda sign: sign.gloss.text):
            run = list(equal)
            surest = max(run, key=lambda sign: sign.gloss.confidence)
            signs.append(replace(surest, gloss=replace(surest.gloss, start=run[0].gloss.start, end=run[-1].gloss.end)))
        return signs[1:] if signs and signs[0].gloss.text == self._runs_on else signs

    def _cuts(self, placed: Array, frames: Array) -> tuple[int, ...]:
        """The cheapest way to cut a stretch, with both of its ends."""
        start, stop = max(int(frames[0]) - 1, 0), int(frames[-1]) + 1  # A speed needs the frame before.
        height = signing.heights(placed).min(axis=1)
        is_down = (height >= signing.RAISED) | ~signing.is_signing(placed, self._rate)
        step = max(round(CUT_SECONDS * self._rate), 1)
        inner = range(start + step, stop - step + 1)
        prices = dict.fromkeys(inner[::step], CUT_COST)
        prices |= {at: CUT_COST / 4 for at in inner if is_down[at] and not is_down[at - 1]}
        best = {start: _Path(0, (start,))}
        whole = self._cost(placed, start, stop)
        for end, price in [*sorted(prices.items()), (stop, 0)]:
            options = [
                _Path(path.cost + self._cost(placed, at, end) + price, (*path.cuts, end))
                for at, path in best.items()
                if path.cost + price < whole and end - at >= step  # Nothing else could beat the uncut stretch.
            ]
            if options:
                best[end] = min(options)
        return best[stop].cuts if stop in best else (start, stop)

    def _cost(self, placed: Array, start: int, stop: int) -> float:
        """High for a piece that the head is unsure of, or that is much longer or shorter than the signs it knows."""
        sign = self._name(placed, start, stop)
        if sign is None:
            return STILL_COST * (stop - start) / self._rate
        seconds = sign.gloss.end - sign.gloss.start
        oddness = math.log(seconds / self._reader.spec.typical_seconds) / LENGTH_SPREAD
        return oddness**2 / 2 - seconds * math.log(max(sign.gloss.confidence, 1e-3))
