"""References and hypotheses as files: STM, CTM, label tables, and the JSON lines that `infer` prints."""

import json
from collections import defaultdict
from pathlib import Path

from slrdeploy.runtime.errors import UserError
from slrdeploy.training.data.layouts import load_dataset
from slrdeploy.training.data.sample import Dataset, Sample, read_text, tidy


def read_transcripts(path: Path, tier: str | None = None) -> Dataset:
    suffix = path.suffix.lower()
    if suffix not in (".stm", ".ctm", ".json", ".jsonl"):
        return load_dataset(path, "continuous", tier)
    pieces: defaultdict[str, list[tuple[float, str]]] = defaultdict(list)
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if line.strip() and not line.lstrip().startswith(";;"):
            try:
                name, start, text = _parse(line, suffix)
                pieces[name].append((start, tidy(text)))
            except (ValueError, LookupError, TypeError, AttributeError):
                raise UserError(f"{path}, line {number}: not a valid {suffix[1:].upper()} line") from None
    texts = {name: " ".join(text for _, text in sorted(parts, key=lambda p: p[0])) for name, parts in pieces.items()}
    return Dataset(path, [Sample(name, Path(name), text) for name, text in texts.items()])


def _parse(line: str, suffix: str) -> tuple[str, float, str]:
    fields = line.split()
    if suffix == ".ctm":  # recording, channel, start, duration, word, confidence
        float(fields[3])
        return fields[0], float(fields[2]), fields[4]
    if suffix == ".stm":  # recording, channel, speaker, start, end, <labels>, words
        float(fields[4])
        words = fields[5:]
        has_labels = bool(words) and words[0].startswith("<") and words[0].endswith(">")
        return fields[0], float(fields[3]), " ".join(words[has_labels:])
    record = json.loads(line)
    return record["video"].replace("\\", "/"), 0, record["text"]
