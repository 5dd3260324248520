"""Keeping the signer in the crop, through movement, cuts and absences.

The box stays still while the signer stays in place, since a crop that wobbles with the head would add motion that
nobody signed.
"""

import statistics
from collections import deque
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from slrdeploy.runtime.arrays import Pixels
from slrdeploy.runtime.framing import faces
from slrdeploy.runtime.framing.chooser import Follower
from slrdeploy.runtime.framing.crop import Crop, Cropper, changed_share, grid_of
from slrdeploy.runtime.framing.faces import Face
from slrdeploy.runtime.framing.finder import FaceFinder
from slrdeploy.runtime.model.spec import View
from slrdeploy.runtime.video.frame import Frame
from slrdeploy.runtime.video.render import Box, overlap, part_within
from slrdeploy.runtime.video.sampling import Sampled

SIGHTINGS = 3
PROBE_SECONDS = 0.11
"""While the signer is sought, frames are examined this far apart."""
BACKLOG_PIXELS = 200_000_000
BACKLOG_SECONDS = 3.0
"""How far before its first sighting a face's box applies, memory allowing."""
CHECK_SECONDS = 0.5
ABSENT_SECONDS = 3.0
"""A face may be hidden this long, as by the hands, before the signer counts as gone."""
JOLT_SHARE = 0.08
"""A cut within one studio changes little. This much, out of calm, is one if the face has jumped too."""
HIDDEN_SHARE = 0.15
"""With less of the crop changed since the box was set, a face that is not found is only hidden."""


class _Sighting(NamedTuple):
    face: Face
    source_index: int


@dataclass
class _Seeking:
    """There is no box yet. Frames wait until the same face has been seen a few times."""

    since: float = 0
    """When the search began, or last saw a face."""
    next_look: float = 0
    lost: Face | None = None
    """Where the signer was before a cut, which is the first place to look."""
    backlog: deque[Sampled] = field(default_factory=deque)
    sightings: list[_Sighting] = field(default_factory=list)


@dataclass
class _Tracking:
    """The box is anchored on a face, which is looked for again twice a second."""

    face: Face
    anchor_pixels: Pixels
    """The crop when the box was set."""
    seen_at: float
    next_look: float
    has_strayed: bool = False
    """Whether the last look found the face away from its place."""
    doubtful: list[Crop] = field(default_factory=list)
    """Crops since a look found no face. They count only if it comes back."""


class FaceFollower(Follower):
    def __init__(self, view: View, region: Box | None = None) -> None:
        self._crop, self._region = Cropper(view), region
        self._chosen: Box | None = None
        """Around a face that was chosen over a larger one. Until the signer is lost, nothing else is searched."""
        self._state: _Seeking | _Tracking = _Seeking()
        self._finder = FaceFinder()
        self._last_motion = 0.0

    @property
    def face(self) -> Face | None:
        return self._state.face if isinstance(self._state, _Tracking) else None

    def faces_in(self, frame: Frame, box: Box) -> list[Face]:
        seen = overlap(box, part_within(frame, self._region))
        return list(faces.search(frame, seen, thorough=False)) if seen else []

    def restart(self, face: Face) -> None:
        self._state, self._chosen, self._finder = _Seeking(lost=face), face.signing_space, FaceFinder()

    def push(self, item: Sampled) -> list[Crop]:
        state = self._state
        return self._seek(state, item) if isinstance(state, _Seeking) else self._track(state, item)

    def finish(self) -> list[Crop]:
        state = self._state
        if isinstance(state, _Tracking):
            return state.doubtful
        return self._anchor(state) if state.sightings else []

    def _seek(self, state: _Seeking, item: Sampled) -> list[Crop]:
        frame, now = item.frame, item.frame.time
        state.backlog.append(item)
        if now >= state.next_look:
            state.next_look = now + (PROBE_SECONDS if now - state.since < BACKLOG_SECONDS else CHECK_SECONDS)
            if face := self._find(frame, state.sightings[-1].face if state.sightings else state.lost):
                agreeing = [seen for seen in state.sightings if seen.face.is_near(face)]
                state.sightings, state.since = [*agreeing, _Sighting(face, frame.index)], now
        oldest = state.backlog[0].frame.time
        is_full = now - oldest > BACKLOG_SECONDS or len(state.backlog) * frame.area > BACKLOG_PIXELS
        would_drop_the_signer = is_full and bool(state.sightings) and oldest <= state.since
        if len(state.sightings) == SIGHTINGS or would_drop_the_signer:
            return self._anchor(state)
        if is_full:
            state.backlog.popleft()
            self._chosen = None
        return []

    def _anchor(self, state: _Seeking) -> list[Crop]:
        face = Face(*map(statistics.median, zip(*(seen.face for seen in state.sightings), strict=True)))
        crops = [self._crop(item, face.signing_space) for item in state.backlog]
        now = state.backlog[-1].frame.time
        self._state = _Tracking(face, crops[-1].pixels, seen_at=now, next_look=now + CHECK_SECONDS)
        # What comes before a cut, ahead of the first sighting, shows something else.
        first_seen = state.sightings[0].source_index
        cuts = [at for at, crop in enumerate(crops) if crop.after_cut and crop.source_index <= first_seen]
        first, *rest = crops[max(cuts, default=0) :]
        return [replace(first, after_cut=True), *rest]

    def _track(self, state: _Tracking, item: Sampled) -> list[Crop]:
        now, crop = item.frame.time, self._crop(item, state.face.signing_space)
        is_cut = self._is_cut(state, item.frame, crop)
        if is_cut or now - state.seen_at > ABSENT_SECONDS + CHECK_SECONDS + item.frame.duration:
            self._state = _Seeking(since=now, next_look=now, lost=state.face)
            self._finder, self._chosen = FaceFinder(), None
            return (state.doubtful if is_cut else []) + self._seek(self._state, item)
        if now >= state.next_look:
            return self._look_again(state, item, crop)
        if state.doubtful:
            state.doubtful.append(crop)
            return []
        return [crop]

    def _is_cut(self, state: _Tracking, frame: Frame, crop: Crop) -> bool:
        is_jolt = crop.motion > max(JOLT_SHARE, 3 * self._last_motion)
        self._last_motion = crop.motion
        if is_jolt and not crop.after_cut and (found := self._find(frame, state.face)):
            return not state.face.is_near(found, slack=0.5)
        return crop.after_cut

    def _look_again(self, state: _Tracking, item: Sampled, crop: Crop) -> list[Crop]:
        now = item.frame.time
        found: Face | None = state.face
        if faces.has_same_head(crop.pixels, state.anchor_pixels):
            self._finder.confirm(item.frame, self._picture(item.frame), state.face)
        else:
            found = self._find(item.frame, state.face)
        if found is None and changed_share(grid_of(crop.pixels), grid_of(state.anchor_pixels)) < HIDDEN_SHARE:
            found = state.face
        stays = found is not None and state.face.is_near(found)
        state.next_look = now + (CHECK_SECONDS if stays else 2 * PROBE_SECONDS)
        if found is None:
            state.doubtful.append(crop)
            return []
        if not stays and state.has_strayed:  # twice running, so not a lean or a false face
            crop = self._crop(item, found.signing_space)
            state.face, state.anchor_pixels = found, crop.pixels
        state.seen_at, state.has_strayed = now, not stays and not state.has_strayed
        confirmed, state.doubtful = state.doubtful, []
        return [*confirmed, crop]

    def _find(self, frame: Frame, expected: Face | None) -> Face | None:
        return self._finder.find(frame, self._picture(frame), expected, is_tracked=isinstance(self._state, _Tracking))

    def _picture(self, frame: Frame) -> Box:
        return part_within(frame, self._chosen or self._region)
