"""Setting part of the training data aside for validation."""

import random
from collections import Counter, defaultdict
from collections.abc import Sequence

from slrdeploy.training.data.sample import Sample

SHARE = 0.1
FEWEST = 8
"""A smaller validation set would choose the best epoch by luck."""


def hold_out(samples: Sequence[Sample], task: str) -> tuple[list[Sample], list[Sample]]:
    """Training and validation samples: whole signers where possible, and never a gloss's last example."""
    by_signer: defaultdict[str | None, list[Sample]] = defaultdict(list)
    for sample in samples:
        by_signer[sample.signer].append(sample)
    choices = [[[sample] for sample in samples]]
    if None not in by_signer and len(by_signer) > 1:
        choices.insert(0, list(by_signer.values()))
    for groups in choices:
        held = _take(groups, task, len(samples))
        if len(held) >= FEWEST:
            chosen = set(held)
            return [sample for sample in samples if sample not in chosen], held
    return list(samples), []


def _take(groups: list[list[Sample]], task: str, total: int) -> list[Sample]:
    def count(group: Sequence[Sample]) -> Counter[str]:
        return Counter(gloss for sample in group for gloss in sample.glosses(task))

    left = count([sample for group in groups for sample in group])
    held: list[Sample] = []
    for group in random.Random(0).sample(groups, len(groups)):
        needed = count(group)
        fits = len(held) < SHARE * total and len(held) + len(group) <= 0.35 * total
        if fits and all(left[gloss] > times for gloss, times in needed.items()):
            left.subtract(needed)
            held += group
    return held
