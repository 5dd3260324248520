"""Finding one video's face by the cheapest search that will do, and the dearer ones only now and then."""

from slrdeploy.runtime.framing import faces
from slrdeploy.runtime.framing.faces import Face
from slrdeploy.runtime.video.frame import Frame
from slrdeploy.runtime.video.render import Box

OPENING_SECONDS = 3.0
SOON_SECONDS, LATE_SECONDS = 0.5, 1.5
"""Between searches that are held back. Thorough ones come soon only in the opening of a video."""
HIDDEN_SECONDS = 1.5
"""For this long, a face that has gone missing is taken to be behind a hand, and searches are held back."""
SHRINK = 0.65
"""The share of its width below which a tracked face is not looked for."""


class FaceFinder:
    """For one scene. After a cut, a new one holds nothing back."""

    def __init__(self) -> None:
        self._next_quick = self._next_thorough = self._hidden_until = 0.0

    def find(self, frame: Frame, picture: Box, expected: Face | None, *, is_tracked: bool) -> Face | None:
        """A face that is being tracked needs less evidence where it was, and cannot have become much smaller."""
        if expected and (face := faces.look_near(frame, expected, 1 if is_tracked else 3)):
            self.confirm(frame, picture, face)
            return face
        smallest = SHRINK * expected.width if expected and is_tracked else 1
        face = self._quick(frame, picture, smallest) or self._thorough(frame, picture, smallest, in_red=not is_tracked)
        if face:
            self._hidden_until = frame.time + HIDDEN_SECONDS
        return face

    def confirm(self, frame: Frame, picture: Box, face: Face) -> None:
        """The face has been seen again where it was. If it is large, the quick search will do to find it next."""
        self._hidden_until = frame.time + HIDDEN_SECONDS
        if faces.is_large(face, picture):
            self._next_thorough = self._hidden_until

    def _quick(self, frame: Frame, picture: Box, smallest: float) -> Face | None:
        if frame.time < min(self._next_quick, self._hidden_until):
            return None
        face = next(faces.search(frame, picture, thorough=False, smallest=smallest), None)
        self._next_quick = frame.time + (0 if face else SOON_SECONDS)
        return face

    def _thorough(self, frame: Frame, picture: Box, smallest: float, *, in_red: bool) -> Face | None:
        if frame.time < self._next_thorough:
            return None
        self._next_thorough = frame.time + (SOON_SECONDS if frame.time < OPENING_SECONDS else LATE_SECONDS)
        face = next(faces.search(frame, picture, thorough=True, smallest=smallest), None)
        if face is None and in_red:
            face = next(faces.search(frame, picture, thorough=True, in_red=True), None)
        return face
