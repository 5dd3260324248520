"""The framer that finds the signer with MediaPipe's detector, and gives each crop its keypoints."""

import itertools
from dataclasses import dataclass

import numpy as np

from slrdeploy.runtime.arrays import Array
from slrdeploy.runtime.framing.chooser import Follower
from slrdeploy.runtime.framing.crop import Crop, Cropper
from slrdeploy.runtime.framing.faces import Face
from slrdeploy.runtime.model.skeleton import MEDIAPIPE_53, MEDIAPIPE_BODY_INDICES, METRIC, TRACKED_CHANNELS
from slrdeploy.runtime.model.spec import View
from slrdeploy.runtime.tracking.hands import SIDES, Depths, HandFollower
from slrdeploy.runtime.tracking.networks import DETECTOR, Body, Hand, Networks, Person, detect, find_body
from slrdeploy.runtime.tracking.patches import Canvas, Patch
from slrdeploy.runtime.tracking.thumbnail import CHANGED_CELLS, Thumbnail
from slrdeploy.runtime.video.frame import Frame
from slrdeploy.runtime.video.render import Box, Renderer, overlap, part_within, whole_picture
from slrdeploy.runtime.video.sampling import Sampled

SEARCH_SECONDS = 0.19
RISE_SECONDS, RISE_CELLS = 0.12, 8
"""While so much changes where a lowered hand would come up, the body is found this often."""
# In shoulder widths:
RISE_REACH = 0.35
LOWEST_HAND = 1.45
"""Below the neck: about the hips. A hand further down is at rest, and is not tracked."""
LOWEST_SOUGHT = 0.8
"""Below the neck. A hand that is hard to find further down is mostly a blur on its way to a rest."""
ELBOW_SHARE = 0.3
"""Of its wrist's movement, by which an elbow moves until the body is found again."""
CANVAS_SIDE = 1100
"""The body's patch gets at most this many pixels, which leaves a hand's patch about as many as its network takes."""
CELL = 1 / 100
"""Of the body's patch: about a finger's width."""
NO_PIXELS = np.zeros((0, 0, 3), np.uint8)


@dataclass(frozen=True, slots=True)
class TrackedCrop(Crop):
    keypoints: Array
    """[points, TRACKED_CHANNELS], in pixels of the middle crop."""


@dataclass
class _Tracking:
    patch: Patch
    """The body's. Like the crop, it stays still while the signer stays in place."""
    face: Face
    body: Body
    hands: HandFollower
    body_time: float = -np.inf
    at_body: Thumbnail | None = None
    """The frame that the body was found in. None until the first frame has been tracked."""
    looked_at: Thumbnail | None = None
    """The last frame that was not passed over as unchanged."""
    keypoints: Array | None = None

    def move_with(self, body: Body) -> None:
        self.body, patch = body, self.patch
        if abs(body.patch.centre - patch.centre) + abs(body.patch.across - patch.across) > 0.15 * patch.side:
            self.patch = body.patch
        if not self.face.is_near(_face_of(body)):
            self.face = _face_of(body)


class BodyTracker(Follower):
    def __init__(
        self, view: View, networks: Networks, region: Box | None = None, *, pixels: bool = True, lowered: bool = False
    ) -> None:
        """Without `pixels`, the crops hold only keypoints. With `lowered`, hands are tracked at rest too."""
        self._view, self._networks, self._region = view, networks, region
        self._lowered = lowered
        self._crop = Cropper(view) if pixels else None
        self._render = Renderer()
        self._state: _Tracking | None = None
        self._expected: Face | None = None
        self._next_search = 0.0
        self._searches = 0

    @property
    def face(self) -> Face | None:
        return self._state.face if self._state else None

    def faces_in(self, frame: Frame, box: Box) -> list[Face]:
        return [person.face for person in self._people_in(frame, box)]

    def restart(self, face: Face) -> None:
        self._state, self._expected, self._next_search = None, face, 0

    def push(self, item: Sampled) -> list[Crop]:
        frame = item.frame
        points = self._track(self._state, frame) if self._state else None
        is_new = points is None
        if is_new:
            self._state = self._search(frame)
            points = self._track(self._state, frame) if self._state else None
        if self._state is None or points is None:
            return []
        box = self._state.face.signing_space
        seen = self._crop(item, box) if self._crop else Crop(NO_PIXELS, item.ticks, frame.index, box, 0, False)
        points[:, :2] -= box[:2]
        points[:, :3] *= self._view.resize / box.width
        points[:, :2] -= self._view.margin + 0.5
        return [TrackedCrop(seen.pixels, item.ticks, frame.index, box, seen.motion, seen.after_cut or is_new, points)]

    def _search(self, frame: Frame) -> _Tracking | None:
        if frame.time < self._next_search:
            return None
        self._next_search = frame.time + SEARCH_SECONDS
        for box in self._places_to_look(frame):
            for person in sorted(self._people_in(frame, box), key=self._preference):
                if state := self._anchored(frame, person.patch):
                    self._expected, self._searches, self._next_search = None, 0, 0
                    return state
        return None

    def _places_to_look(self, frame: Frame) -> list[Box]:
        """The detector misses people who are small in its picture, so it is also shown parts, in turn."""
        whole = part_within(frame, self._region)
        parts = _tiles(whole, 1) + _tiles(whole, 0.5)
        self._searches += 1
        if self._searches > 1:
            return [whole, parts[self._searches % len(parts)]]
        return [*([self._expected.signing_space] if self._expected else []), whole, *parts]

    def _preference(self, person: Person) -> tuple[bool, float]:
        is_expected = self._expected is not None and self._expected.is_near(person.face, slack=2)
        return not is_expected, -person.face.width

    def _people_in(self, frame: Frame, box: Box) -> list[Person]:
        seen = overlap(box, part_within(frame, self._region))
        if seen is None:
            return []
        patch = Patch.around(seen)
        return detect(self._networks, Canvas(frame, seen, DETECTOR.side / patch.side, Renderer()), patch)

    def _anchored(self, frame: Frame, rough: Patch) -> _Tracking | None:
        canvas = self._canvas(frame, rough)
        body = canvas and find_body(self._networks, canvas, rough)
        return _Tracking(body.patch, _face_of(body), body, HandFollower(self._networks)) if body else None

    def _canvas(self, frame: Frame, patch: Patch) -> Canvas | None:
        seen = overlap(patch.box, whole_picture(frame))
        return Canvas(frame, seen, min(CANVAS_SIDE / patch.side, 1), self._render, CELL * patch.side) if seen else None

    def _track(self, state: _Tracking, frame: Frame) -> Array | None:
        """The keypoints in pixels of the video, or None if the signer has gone."""
        canvas = self._canvas(frame, state.patch)
        if canvas is None:
            return None
        now, age, picture = canvas.thumbnail, frame.time - state.body_time, whole_picture(frame)
        if state.keypoints is not None and state.looked_at and now.change(state.looked_at) < CHANGED_CELLS:
            return state.keypoints.copy()
        hands, is_lost = state.hands.follow(canvas, state.body, self._depths(state.body, picture))
        may_rise = age >= RISE_SECONDS and any(_stirs(state, side, now, picture) for side in SIDES if side not in hands)
        if age >= self._view.body_seconds or is_lost or may_rise:
            body = find_body(self._networks, canvas, state.patch) if state.at_body else state.body
            if body is None:
                return None
            hands = state.hands.complete(canvas, hands, body, self._depths(body, picture))
            state.body_time, state.at_body = frame.time, now
            state.move_with(body)
        state.hands.remember(hands, now)
        state.looked_at, state.keypoints = now, _keypoints(state.body, hands)
        return state.keypoints.copy()

    def _depths(self, body: Body, picture: Box) -> Depths:
        """Unless lowered hands count too, they end short of the picture's edge, where little of a hand is seen."""
        neck, width = body.neck.imag, body.shoulder_width
        if self._lowered:
            return Depths(picture.height + 0.1 * width, picture.height + 0.1 * width)
        return Depths(
            min(neck + LOWEST_HAND * width, picture.height - 0.05 * width),
            min(neck + LOWEST_SOUGHT * width, picture.height - 0.3 * width),
        )


def _stirs(state: _Tracking, side: int, now: Thumbnail, picture: Box) -> bool:
    """Whether the picture has changed where the body had a hand, or where one that was below would come up."""
    body, reach = state.body, RISE_REACH * state.body.shoulder_width
    bottom = min(body.neck.imag + LOWEST_HAND * body.shoulder_width, picture.height)
    place = complex(body.wrist(side).real, min(body.wrist(side).imag, bottom - reach / 2))
    return state.at_body is None or now.change_around(state.at_body, place, reach) > RISE_CELLS


def _face_of(body: Body) -> Face:
    """By the shoulders, which are steadier than the head, and are there behind a mask."""
    width = 0.52 * body.shoulder_width
    return Face(body.neck.real, body.neck.imag - 1.15 * width, width)


def _tiles(box: Box, share: float) -> list[Box]:
    """Squares of a share of the box's short side, which cover it and overlap."""
    side = share * min(box.width, box.height)
    lefts, tops = (
        np.linspace(start, start + length - side, min(int(np.ceil((length - side) / side / 0.7)) + 1, 5))
        for start, length in ((box.left, box.width), (box.top, box.height))
    )
    return [Box(left, top, side, side) for top, left in itertools.product(tops, lefts)]


def _keypoints(body: Body, hands: dict[int, Hand]) -> Array:
    """The body may be from an earlier frame, so its arms go with the hands. A hand not found lies at its wrist."""
    points = np.zeros((len(MEDIAPIPE_53.names), TRACKED_CHANNELS), np.float32)

    def fill(rows: slice, places: Array | complex, depths: Array | float, confidence: Array | float) -> None:
        points[rows, 0], points[rows, 1] = np.asarray(places).real, np.asarray(places).imag
        points[rows, 2], points[rows, -1] = depths, confidence

    chosen = list(MEDIAPIPE_BODY_INDICES)
    places = body.places.copy()
    for side, hand in hands.items():
        moved = hand.places[0] - places[15 + side]
        places[15 + side] += moved
        places[13 + side] += ELBOW_SHARE * moved
    fill(slice(len(chosen)), places[chosen], 0, body.visibility[chosen])
    for side, rows in enumerate(MEDIAPIPE_53.hands):
        if side in hands:
            hand = hands[side]
            fill(rows, hand.places, hand.depths, hand.presence)
            points[rows, METRIC] = hand.shape
        else:
            fill(rows, body.wrist(side), 0, 0)
    return points
