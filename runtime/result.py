"""What recognition returns."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Gloss:
    """A CTC model marks a point within a sign, so `start` and `end` are not the sign's borders."""

    text: str
    start: float
    end: float
    """Seconds since the video's first frame."""
    confidence: float


@dataclass(frozen=True)
class Alternative:
    text: str
    probability: float


@dataclass(frozen=True)
class Result:
    video: str
    duration: float
    glosses: tuple[Gloss, ...]
    alternatives: tuple[Alternative, ...] = ()
    """The n-best sentences or signs, best first. Empty for a video that was read in windows."""

    @property
    def words(self) -> tuple[str, ...]:
        return tuple(gloss.text for gloss in self.glosses)

    @property
    def text(self) -> str:
        return " ".join(self.words)
