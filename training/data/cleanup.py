"""The simplifications that PHOENIX's official scoring applies before it counts errors."""

import itertools
import re
from collections.abc import Sequence

from slrdeploy.training.data.sample import Layout

_SPELLINGS = {"S0NNE": "SONNE", "HABEN2": "HABEN", "ZEIGEN": "ZEIGEN-BILDSCHIRM"}
_UNSCORED = {"__EMOTION__", "__PU__", "__LEFTHAND__", "__EPENTHESIS__"}


def cleaned(glosses: Sequence[str], layout: Layout) -> list[str]:
    if layout == "phoenix2014":
        stripped = (re.sub(r"loc-|cl-|qu-|poss-|lh-|-PLUSPLUS|(?<=[A-Z]{2})RAUM", "", gloss) for gloss in glosses)
        return [_SPELLINGS.get(gloss, gloss) for gloss in stripped if gloss and gloss not in _UNSCORED]
    if layout == "phoenix2014t":
        stripped = (re.sub(r"__\w+__|loc-|cl-|-PLUSPLUS|(?<=[A-Z]{2})RAUM", "", gloss) for gloss in glosses)
        return [gloss for gloss, _ in itertools.groupby(filter(None, stripped))]
    if layout == "csl":
        return list("".join(glosses))
    return list(glosses)
