"""Word error rate, as sclite counts it."""

import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from slrdeploy.runtime.arrays import Array

Pair = tuple[str | None, str | None]
"""A reference word and a hypothesis word. A deletion or an insertion has None on one side."""

SCLITE_COSTS = (4, 3)
"""A substitution; an insertion or deletion. With these, the errors can outnumber the edit distance."""
EDIT_COSTS = (1, 1)
KEPT_ROWS = 64


def align(reference: Sequence[str], hypothesis: Sequence[str], costs: tuple[int, int] = SCLITE_COSTS) -> list[Pair]:
    """The cheapest alignment. Of the table of costs, only some rows are kept, and the rest are worked out again.

    Costs are counted from that of pairing no words, so an insertion or a deletion is free, and a pair is a saving.
    """
    swap, gap = costs
    if_equal, if_different = np.int32(-2 * gap), np.int32(swap - 2 * gap)
    numbers = {word: number for number, word in enumerate(hypothesis)}
    got = np.array([numbers[word] for word in hypothesis], np.int32)
    pairs: list[Pair] = []

    def next_row(above: Array, word: str) -> Array:
        row, diagonal = above.copy(), above[:-1]
        pairing = np.where(got[: len(diagonal)] == numbers.get(word, -1), if_equal, if_different)
        np.minimum(above[1:], diagonal + pairing, out=row[1:])
        return np.minimum.accumulate(row, out=row)  # insertions, for the whole row at once

    def trace_back(top: Array, words: Sequence[str], j: int) -> int:
        """From column `j` of the row that follows `words`, up to the row `top`. Returns the column there."""
        step, rows = math.ceil(len(words) / KEPT_ROWS), [top[: j + 1]]
        parts = [words[at : at + step] for at in range(0, len(words), step)]
        for part in parts if step == 1 else parts[:-1]:
            rows.append(functools.reduce(next_row, part, rows[-1]))
        for i in reversed(range(len(parts))):
            j = trace_back(rows[i], parts[i], j) if step > 1 else step_up(rows[i], rows[i + 1], words[i], j)
        return j

    def step_up(above: Array, row: Array, word: str, j: int) -> int:
        while j:
            if row[j] == above[j - 1] + (if_equal if word == hypothesis[j - 1] else if_different):
                pairs.append((word, hypothesis[j - 1]))
                return j - 1
            if row[j] != row[j - 1]:
                break
            j -= 1
            pairs.append((None, hypothesis[j]))
        pairs.append((word, None))
        return j

    top = np.zeros(len(hypothesis) + 1, np.int32)
    unpaired = trace_back(top, reference, len(hypothesis)) if reference else len(hypothesis)
    return [*((None, word) for word in hypothesis[:unpaired]), *reversed(pairs)]


@dataclass(frozen=True)
class Tally:
    words: int
    substitutions: int
    deletions: int
    insertions: int

    @classmethod
    def of(cls, pairs: Iterable[Pair]) -> "Tally":
        words = substitutions = deletions = insertions = 0
        for wanted, got in pairs:
            words += wanted is not None
            insertions += wanted is None
            deletions += got is None
            substitutions += None not in (wanted, got) and wanted != got
        return cls(words, substitutions, deletions, insertions)

    @property
    def errors(self) -> int:
        return self.substitutions + self.deletions + self.insertions

    @property
    def rate(self) -> float:
        return self.errors / max(self.words, 1)


def tally(
    references: Iterable[Sequence[str]], hypotheses: Iterable[Sequence[str]], costs: tuple[int, int] = SCLITE_COSTS
) -> Tally:
    sentences = zip(references, hypotheses, strict=True)
    return Tally.of(pair for wanted, got in sentences for pair in align(wanted, got, costs))


def drift(references: Iterable[Sequence[str]], hypotheses: Iterable[Sequence[str]]) -> float:
    """The edit distance between two systems' glosses, over the first one's gloss count."""
    return tally(references, hypotheses, EDIT_COSTS).rate
