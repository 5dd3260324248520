"""Where in the tracker's keypoints someone signs. Training and inference both cut signs out by these rules."""

import itertools

import numpy as np

from slrdeploy.runtime.arrays import Array
from slrdeploy.runtime.model.skeleton import MEDIAPIPE_53
from slrdeploy.runtime.model.spec import CONFIDENT

# In shoulder widths below the neck, to the middle of a hand:
RAISED = 1.15
"""Few signs are made further down, so what a hand does there is mostly on its way to or from a sign."""
HELD_UP = 0.6
"""Above this a hand signs even while it is still. Below, it may be resting on the other one, or on a desk."""
# In shoulder widths:
SLOW = 0.35
"""The speed, for each second, below which a hand is still."""
LEAST_MOVEMENT = 0.05
"""Of some point of a hand. The smallest signs, such as a tap on the chin, have a little more."""
LOST_SECONDS = 0.3
"""A hand that is missing this briefly was only blurred or hidden."""


def on_the_body(keypoints: Array) -> Array:
    """The same keypoints in shoulder widths from the neck, so that neither distance nor framing matters."""
    left, right = (keypoints[:, at : at + 1, :2] for at in MEDIAPIPE_53.pair("shoulder"))
    placed = keypoints.copy()
    placed[..., :2] -= (left + right) / 2
    placed[..., :3] /= np.maximum(np.linalg.norm(left - right, axis=2, keepdims=True), 1e-3)
    return placed


def without_gaps(keypoints: Array, rate: float) -> Array:
    """With each hand interpolated where it was lost for a moment."""
    filled = keypoints.copy()
    for hand in MEDIAPIPE_53.hands:
        seen = np.flatnonzero(keypoints[:, hand.start, -1] >= CONFIDENT)
        for before, after in itertools.pairwise(seen):
            if 1 < after - before <= LOST_SECONDS * rate + 1:
                filled[before:after, hand] = np.linspace(
                    keypoints[before, hand], keypoints[after, hand], after - before, endpoint=False
                )
    return filled


def heights(placed: Array) -> Array:
    """[frames, 2]: how far each hand is below the neck. One that was not found is infinitely far."""
    hands = _hands(placed)
    return np.where(hands[:, :, 0, -1] >= CONFIDENT, hands[..., 1].mean(axis=2), np.inf)


def is_signing(placed: Array, rate: float) -> Array:
    """For each frame, whether a hand is held up, or has moved since the frame before."""
    height, places = heights(placed), _hands(placed)[..., :2]
    speed = np.linalg.norm(np.diff(places, axis=0, prepend=places[:1]), axis=3).mean(axis=2) * rate
    signing: Array = ((height < HELD_UP) | (np.isfinite(height) & (speed > SLOW))).any(axis=1)
    return signing


def has_a_wrist_up(placed: Array) -> Array:
    """For each frame, by the body's points. They hold where a hand is too blurred to be found."""
    wrists = placed[:, list(MEDIAPIPE_53.pair("wrist"))]
    return np.asarray(((wrists[..., 1] < HELD_UP) & (wrists[..., -1] >= CONFIDENT)).any(axis=1))


def moves(placed: Array) -> bool:
    """Whether a hand travels or changes its shape. A frame or two that were misread do not count."""
    for hand, is_found in zip(_hands(placed).swapaxes(0, 1), np.isfinite(heights(placed)).T, strict=True):
        if is_found.sum() >= 2:
            low, high = np.quantile(hand[is_found, :, :2], [0.1, 0.9], axis=0)
            if np.linalg.norm(high - low, axis=1).max() > LEAST_MOVEMENT:
                return True
    return False


def core(placed: Array, rate: float) -> slice:
    """The frames that show the sign, without the rest before and after it, and without the way there and back."""
    signing = is_signing(placed, rate)
    for chosen in (signing & (heights(placed).min(axis=1) < RAISED), signing):
        if len(frames := np.flatnonzero(chosen)) >= 2:
            return slice(int(frames[0]), int(frames[-1]) + 1)
    return slice(0, len(placed))


def at_times(keypoints: Array, times: Array) -> Array:
    """Keypoints between frames. Where a hand is in only one of the two, it is as in the nearer one."""
    times = np.clip(times, 0, len(keypoints) - 1)
    before, after = keypoints[np.floor(times).astype(int)], keypoints[np.ceil(times).astype(int)]
    share = (times % 1).astype(np.float32)[:, None, None]
    share = np.where(np.minimum(before[..., -1:], after[..., -1:]) > 0, share, share.round())
    between: Array = before + share * (after - before)
    return between


def evenly(keypoints: Array, frames: int) -> Array:
    return at_times(keypoints, np.linspace(0, len(keypoints) - 1, frames))


def _hands(keypoints: Array) -> Array:
    """[frames, 2, 21, channels]"""
    return keypoints[:, len(MEDIAPIPE_53.body) :].reshape(len(keypoints), 2, len(MEDIAPIPE_53.hand), -1)
