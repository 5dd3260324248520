"""Sign-language recognisers, from a checkpoint to fast, verified inference."""

import os
from typing import TYPE_CHECKING

from slrdeploy.runtime.errors import UserError
from slrdeploy.runtime.result import Gloss, Result

if TYPE_CHECKING:
    from slrdeploy.runtime.recognizer import Recognizer

__all__ = ["Gloss", "Result", "UserError", "load"]


def load(
    model: str | os.PathLike[str] = "exported",
    backend: str = "auto",
    *,
    beam: int = 10,
    threshold: float = 0.8,
) -> "Recognizer":
    """Open a bundle on the fastest back end that works here, or a checkpoint in PyTorch.

    `beam` is the width of the CTC search, and 1 is greedy. `threshold` is the confidence that an isolated
    model needs to report a sign in a long video.
    """
    from slrdeploy.export.loading import open_model
    from slrdeploy.runtime.recognizer import Recognizer

    return Recognizer(open_model(model, backend), beam, threshold)
