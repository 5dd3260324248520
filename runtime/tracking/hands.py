"""Following both hands from frame to frame, which is cheaper and more exact than finding each by the body."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from slrdeploy.runtime.model.spec import CONFIDENT
from slrdeploy.runtime.tracking.networks import SURE, Body, Hand, Networks, box_hands, find_hands
from slrdeploy.runtime.tracking.patches import Canvas, Patch
from slrdeploy.runtime.tracking.thumbnail import CHANGED_CELLS, Thumbnail

SIDES = (0, 1)
PALM_AND_LOWER_JOINTS = [0, 1, 2, 3, 5, 6, 9, 10, 13, 14, 17, 18]
GLIMPSED = 0.03
"""The presence from which a new hand is worth a second look, in a patch that fits it better."""
MISFIT = 0.3
"""In patch sides. A hand that is nearer to where it was looked for gains nothing from a second look."""
# In shoulder widths:
HAND_SIZE = 0.4
REACH = 0.5
"""How far a hand is followed between two frames."""
FIRST_SIDE = 0.8
WIDE_SIDE = 1.1
"""Of the patches in which a hand is first looked for. The body's points often make a hand too small."""
ASTRAY = 0.3
"""A hand this far from the body's wrist is the other hand, or no hand."""
SAME = 0.08
"""Two hands whose points are this close are one hand, which both patches have followed."""


class Depths(NamedTuple):
    """How far down the video hands are worth the work, in its pixels."""

    tracked: float
    sought: float
    """Above this, a hand that is not where the body has it is looked for once more."""


class _Seen(NamedTuple):
    hand: Hand
    thumbnail: Thumbnail
    """Of the frame in which the network saw it."""


class HandFollower:
    def __init__(self, networks: Networks) -> None:
        self._networks = networks
        self._last: dict[int, _Seen] = {}

    def follow(self, canvas: Canvas, body: Body, depths: Depths) -> tuple[dict[int, Hand], bool]:
        """By side, the last frame's hands where they are now; and whether that went wrong, so that a body is needed."""
        now, size, still, patches = canvas.thumbnail, HAND_SIZE * body.shoulder_width, {}, {}
        for side, (hand, before) in self._last.items():
            if now.change_around(before, hand.middle, 0.7 * size) < CHANGED_CELLS:
                still[side] = hand
                continue
            shift, patch = now.shift(before, hand.middle, size, REACH * body.shoulder_width), next_patch(hand)
            if (hand.middle + shift).imag < depths.tracked:
                patches[side] = Patch(patch.centre + shift, patch.across)
        found = self._find(canvas, patches, least=CONFIDENT)
        hands = still | found
        are_one = len(hands) == 2 and np.abs(hands[0].places - hands[1].places).mean() < SAME * body.shoulder_width
        return hands, len(found) < len(patches) or bool(found and are_one)

    def complete(self, canvas: Canvas, followed: dict[int, Hand], body: Body, depths: Depths) -> dict[int, Hand]:
        """The followed hands that a body in this same frame agrees with, and its other raised hands found anew."""
        sides = _above(body, SIDES, depths.tracked, visibility=0.1)
        kept = {
            side: hand
            for side, hand in followed.items()
            if side in sides and abs(hand.places[0] - body.wrist(side)) < ASTRAY * body.shoulder_width
        }
        kept |= self._find(canvas, {side: first_patch(body, side) for side in sides if side not in kept})
        # The body's points can be far off, as in front of the face. The box network then often finds the hand.
        missing = _above(body, [side for side in sides if side not in kept], depths.sought, visibility=SURE)
        boxes = box_hands(self._networks, canvas, [wide_patch(body, side) for side in missing])
        return kept | self._find(canvas, dict(zip(missing, boxes, strict=True)))

    def remember(self, hands: dict[int, Hand], now: Thumbnail) -> None:
        """A still hand keeps its old thumbnail, so that a slow drift adds up."""
        still = {side: seen for side, seen in self._last.items() if hands.get(side) is seen.hand}
        self._last = {side: still.get(side) or _Seen(hand, now) for side, hand in hands.items()}

    def _find(self, canvas: Canvas, patches: dict[int, Patch], least: float = GLIMPSED) -> dict[int, Hand]:
        """A hand with the `least` presence gets a second look if it was unclear, or did not fit its patch."""
        rough = self._look(canvas, patches)
        fitted = {side: next_patch(hand) for side, hand in rough.items() if hand.presence >= least}
        again = {
            side: patch
            for side, patch in fitted.items()
            if rough[side].presence < SURE or _misfits(patches[side], patch)
        }
        return _sure(rough) | _sure(self._look(canvas, again))

    def _look(self, canvas: Canvas, patches: dict[int, Patch]) -> dict[int, Hand]:
        return dict(zip(patches, find_hands(self._networks, canvas, list(patches.values())), strict=True))


def _above(body: Body, sides: Sequence[int], depth: float, visibility: float) -> list[int]:
    return [side for side in sides if body.knuckles(side).imag < depth and body.visibility[15 + side] > visibility]


def _misfits(shown: Patch, fitted: Patch) -> bool:
    """The network minds a shift more than a wrong size or angle."""
    return abs(shown.centre - fitted.centre) + abs(shown.across - fitted.across) / 4 > MISFIT * fitted.side


def _sure(hands: dict[int, Hand]) -> dict[int, Hand]:
    return {side: hand for side, hand in hands.items() if hand.presence >= CONFIDENT}


def first_patch(body: Body, side: int) -> Patch:
    return Patch.facing(body.knuckles(side), body.knuckles(side) - body.wrist(side), FIRST_SIDE * body.shoulder_width)


def wide_patch(body: Body, side: int) -> Patch:
    up = body.knuckles(side) - body.wrist(side)
    return Patch.facing(body.knuckles(side), up, max(5.4 * abs(up), WIDE_SIDE * body.shoulder_width)).moved_up(0.04)


def next_patch(hand: Hand) -> Patch:
    places = hand.places
    up = complex((places[5] + places[13]) / 4 + places[9] / 2 - places[0])
    across = Patch.facing(0, up, 1).across
    upright = places[PALM_AND_LOWER_JOINTS] / across
    low, high = complex(upright.real.min(), upright.imag.min()), complex(upright.real.max(), upright.imag.max())
    width, height = (high - low).real, (high - low).imag
    return Patch(((low + high) / 2 - 0.1j * height) * across, 2 * max(width, height) * across)
