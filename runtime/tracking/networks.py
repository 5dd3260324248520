"""MediaPipe's four networks: what each is shown, and what its numbers mean."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from slrdeploy.runtime.arrays import Array, Pixels
from slrdeploy.runtime.framing.faces import Face
from slrdeploy.runtime.model.spec import PIXELS, Stage
from slrdeploy.runtime.tracking.patches import Canvas, Patch

DETECTOR = Stage(name="detector", inputs=(PIXELS,), output="detections", picture=224)
BODY = Stage(name="body", inputs=(PIXELS,), output="body_points", picture=256)
HAND_BOX = Stage(name="hand_box", inputs=(PIXELS,), output="hand_boxes", picture=256)
HAND = Stage(name="hand", inputs=(PIXELS,), output="hand_points", picture=224)
STAGES = (DETECTOR, BODY, HAND_BOX, HAND)
SELDOM_RUN = (DETECTOR, HAND_BOX)
"""Together they take a few percent of the time, so INT8 has nothing to win there."""

Networks = Callable[[Stage, Pixels], Array]
"""Runs one of those stages on a batch of its pictures."""

SURE = 0.5
BODY_SCALE = 2.5
"""The side of the body's patch, over the distance from the hips to the circle that the network draws around it."""


@dataclass(frozen=True)
class Person:
    face: Face
    patch: Patch
    """Where the body network should look."""


@dataclass(frozen=True)
class Body:
    """33 points, numbered as by MediaPipe."""

    places: Array
    visibility: Array
    patch: Patch
    """Where the network would rather have looked."""

    @property
    def shoulder_width(self) -> float:
        return max(float(abs(self.places[11] - self.places[12])), 1.0)

    @property
    def neck(self) -> complex:
        return complex(self.places[11] + self.places[12]) / 2

    def wrist(self, side: int) -> complex:
        """Side 0 is the signer's left."""
        return complex(self.places[15 + side])

    def knuckles(self, side: int) -> complex:
        return complex(2 * self.places[19 + side] + self.places[17 + side]) / 3


@dataclass(frozen=True)
class Hand:
    """21 points, from the wrist."""

    places: Array
    depths: Array
    shape: Array
    """[21, 3], in metres from the hand's middle, along the picture's axes."""
    presence: float

    @property
    def middle(self) -> complex:
        return complex(self.places.mean())


def detect(networks: Networks, canvas: Canvas, patch: Patch) -> list[Person]:
    """Everyone in a patch, the surest first."""
    (output,) = _run(networks, DETECTOR, canvas, [patch])
    anchors, size = _anchors(), DETECTOR.side
    scores = _sigmoid(output[-len(anchors) :])
    sure = np.flatnonzero(scores > SURE)
    sure = sure[np.argsort(-scores[sure], kind="stable")]
    # Each anchor has six pairs: the face's centre, its size, the hips, a point on the body's circle, and two more.
    pairs, weights = output[: -len(anchors)].reshape(-1, 6, 2)[sure], scores[sure]
    places = patch.in_video(pairs + anchors[sure, None], size)
    widths = pairs[:, 1, 0] * patch.side / size
    people, left = [], widths > 0
    while left.any():
        best = left.argmax()
        same = left & (np.abs(places[:, 0] - places[best, 0]) < 0.7 * widths[best])
        centre, _, hips, edge, _, _ = np.average(places[same], axis=0, weights=weights[same])
        face = Face(float(centre.real), float(centre.imag), float(np.average(widths[same], weights=weights[same])))
        people.append(Person(face, _body_patch(hips, edge)))
        left &= ~same
    return people


def find_body(networks: Networks, canvas: Canvas, patch: Patch) -> Body | None:
    (output,) = _run(networks, BODY, canvas, [patch])
    if output[-1] < SURE:
        return None
    points = output[:-1].reshape(35, 3)
    places = patch.in_video(points, BODY.side)
    return Body(places[:33], _sigmoid(points[:33, 2]), _body_patch(places[33], places[34]))


def box_hands(networks: Networks, canvas: Canvas, rough: Sequence[Patch]) -> list[Patch]:
    """From patches that the body's points give, ones that fit the hands."""
    fitted = []
    for patch, output in zip(rough, _run(networks, HAND_BOX, canvas, rough), strict=True):
        centre, edge = patch.in_video(output.reshape(2, 2), HAND_BOX.side)
        fitted.append(Patch.facing(complex(centre), complex(centre - edge), 2 * abs(edge - centre)).moved_up(0.04))
    return fitted


def find_hands(networks: Networks, canvas: Canvas, patches: Sequence[Patch]) -> list[Hand]:
    """The network gives 21 points in the patch, the presence, the handedness, and the 21 points again in metres."""
    hands = []
    for patch, output in zip(patches, _run(networks, HAND, canvas, patches), strict=True):
        points, presence = output[:63].reshape(21, 3), float(output[63])
        depths = points[:, 2] * patch.side / HAND.side
        metres = output[65:].reshape(21, 3)
        turned = (metres[:, 0] + 1j * metres[:, 1]) * patch.across / patch.side
        shape = np.stack([turned.real, turned.imag, metres[:, 2]], axis=1)
        hands.append(Hand(patch.in_video(points, HAND.side), depths, shape, presence))
    return hands


def _run(networks: Networks, stage: Stage, canvas: Canvas, patches: Sequence[Patch]) -> Sequence[Array]:
    return list(networks(stage, np.stack([canvas.cut(patch, stage.side) for patch in patches]))) if patches else []


def _body_patch(hips: complex, edge: complex) -> Patch:
    return Patch.facing(complex(hips), complex(edge - hips), BODY_SCALE * float(abs(edge - hips)))


@functools.cache
def _anchors() -> Array:
    """The centres of the detector's cells, each as often as it has anchors, in pixels of its picture."""
    grids = []
    for stride, count in ((8, 2), (16, 2), (32, 6)):
        centres = np.arange(stride / 2, DETECTOR.side, stride)
        grids.append(np.stack(np.meshgrid(centres, centres), axis=2).reshape(-1, 2).repeat(count, axis=0))
    return np.concatenate(grids)


def _sigmoid(logits: Array) -> Array:
    return np.asarray((1 + np.tanh(logits / 2)) / 2)
