"""Invented signs, and the movement of a sentence of them. They belong to no real sign language."""

from collections.abc import Sequence

import numpy as np

from slrdeploy.runtime.arrays import Array

FPS = 25

# How far the thumb and each finger is stretched out.
OPEN, FIST, POINT = (1, 1, 1, 1, 1), (0, 0, 0, 0, 0), (0, 1, 0, 0, 0)
VEE, HORNS, RELAXED = (0, 1, 1, 0, 0), (1, 0, 0, 0, 1), (0.5, 0.6, 0.6, 0.6, 0.6)

# A hand's state: outwards and down from between the shoulders, in shoulder widths; its tilt outwards from
# upright, in degrees; its fingers.
Hand = tuple[float, ...]
REST: Hand = (0.45, 1.15, -110, *RELAXED)
READY: Hand = (0.42, 0.7, -45, *RELAXED)


def _path(shape: Sequence[float], *places: tuple[float, float, float]) -> list[Hand]:
    return [(*place, *shape) for place in places]


_WAVE = ((0.75, -0.3, 25), (0.45, -0.35, -25), (0.8, -0.3, 30), (0.5, -0.35, -20))
_DROP = ((0.1, -0.15, -10), (0.25, 0.2, -20), (0.4, 0.55, -40))
_TAP = ((0.3, 0.35, -80), (0.05, 0.3, -85), (0.35, 0.35, -80), (0.05, 0.3, -85))

# Each sign is the path of the dominant hand and whether the other mirrors it. Some differ only in the fingers.
SIGNS: dict[str, tuple[list[Hand], bool]] = {
    "HELLO": (_path(OPEN, *_WAVE), False),
    "WHERE": (_path(POINT, *_WAVE), False),
    "THANKS": (_path(OPEN, *_DROP), False),
    "SEE": (_path(VEE, *_DROP), False),
    "ME": (_path(POINT, *_TAP), False),
    "YOU": (_path(POINT, (0.4, 0.4, 10), (0.7, 0.3, 55), (0.9, 0.25, 80)), False),
    "CALL": (_path(HORNS, (0.5, 0.1, 0), (0.42, -0.4, -10), (0.42, -0.45, -15)), False),
    "HOUSE": (_path(OPEN, (0.2, -0.2, -40), (0.6, 0.15, -30), (0.6, 0.6, 0)), True),
    "WORK": (_path(FIST, (0.3, 0.3, -50), (0.25, 0.7, -70), (0.3, 0.3, -50), (0.25, 0.7, -70)), True),
    "BOOK": (_path(OPEN, (0.12, 0.6, -5), (0.4, 0.55, 25), (0.75, 0.6, 60)), True),
    "RAIN": ([(0.7, -0.4, 0, *FIST), (0.7, -0.05, 0, *OPEN), (0.7, 0.35, 0, *OPEN)], True),
    "TODAY": (_path(HORNS, (0.55, 0.15, 10), (0.55, 0.65, 20), (0.55, 0.15, 10), (0.55, 0.65, 20)), True),
}
GLOSSES = tuple(SIGNS)


def perform(glosses: Sequence[str], speed: float, rng: np.random.Generator) -> tuple[Array, list[tuple[float, float]]]:
    """Both hands' states, [frames, (dominant, other), 8], and the seconds at which each sign starts and ends."""
    times, states = [0.0, rng.uniform(0.04, 0.4)], [np.array([REST, REST])] * 2
    spans = []
    for position, gloss in enumerate(glosses):
        if position and (gloss == glosses[position - 1] or rng.random() < 0.3):
            pause = READY if rng.random() < 0.6 else REST
            times += [times[-1] + 0.22 / speed, times[-1] + 0.22 / speed + rng.uniform(0.02, 0.5)]
            states += [np.array([pause, REST])] * 2
        path, both = SIGNS[gloss]
        start = times[-1] + 0.22 / speed
        end = start + rng.uniform(0.45, 0.65) / speed
        times += np.linspace(start, end, len(path)).tolist()
        sloppiness = np.array([0.04, 0.04, 6, 0, 0, 0, 0, 0])
        states += [np.array([hand, hand if both else REST]) + rng.normal(size=(2, 8)) * sloppiness for hand in path]
        spans.append((start, end))
    times += [times[-1] + 0.25 / speed, times[-1] + 0.25 / speed + rng.uniform(0.04, 0.4)]
    states += [np.array([REST, REST])] * 2
    place = np.interp(np.arange(round(times[-1] * FPS)) / FPS, times, np.arange(len(times)))
    eased = ((1 - np.cos(np.pi * (place % 1))) / 2)[:, None, None]
    keys = np.array(states)
    return keys[np.floor(place).astype(int)] * (1 - eased) + keys[np.ceil(place).astype(int)] * eased, spans
