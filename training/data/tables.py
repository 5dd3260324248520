"""Label tables, as spreadsheets save them."""

import csv
import io
import itertools
import os
import unicodedata
from collections.abc import Collection
from pathlib import Path

from slrdeploy.runtime.errors import UserError
from slrdeploy.training.data.sample import SPLITS, Dataset, Sample, read_text, tidy


def read_table(path: Path, required: Collection[str]) -> list[tuple[int, dict[str, str]]]:
    """Each row with its line number. The header is the first row that names the `required` columns."""
    lines = list(io.StringIO(read_text(path)))
    try:
        for (start, line), separator in itertools.product(enumerate(lines[:50]), ",;\t|"):
            header = [
                tidy(cell).casefold()
                for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            ]
            if set(required) <= set(header):
                return _rows(path, lines, start, separator, header)
    except csv.Error as error:
        raise UserError(f"{path} is not a well-formed table: {error}") from None
    raise UserError(f"{path} has no header row with the columns {', '.join(required)}")


def _rows(
    path: Path, lines: list[str], start: int, separator: str, header: list[str]
) -> list[tuple[int, dict[str, str]]]:
    while not header[-1]:
        header.pop()
    if repeated := [name for name in header if name and header.count(name) > 1]:
        raise UserError(f"{path} has two columns called {repeated[0]!r}")
    quote = None if separator == "|" else '"'  # PHOENIX's tables hold unpaired quotes.
    reader = csv.reader(lines[start + 1 :], delimiter=separator, quotechar=quote, skipinitialspace=True, strict=True)
    rows = []
    for raw in reader:
        line, cells = start + 1 + reader.line_num, [cell.strip() for cell in raw]
        if any(cells[len(header) :]):
            raise UserError(
                f"{path}, line {line}: more cells than columns. Put quotes around a cell with {separator!r}"
            )
        if any(cells) and [cell.casefold() for cell in cells[: len(header)]] != header:
            rows.append((line, dict(itertools.zip_longest(header, cells[: len(header)], fillvalue=""))))
    return rows


def read_labels(path: Path) -> Dataset:
    """The columns `video` and `glosses`, and optionally `signer` and `split`."""
    samples = []
    for line, row in read_table(path, ("video", "glosses")):
        split = row.get("split", "").casefold()
        if split and split not in SPLITS:
            raise UserError(f"{path}, line {line}: the split {row['split']!r} is not train, dev or test")
        if not row["video"] or "\0" in row["video"]:
            raise UserError(f"{path}, line {line}: no video is named")
        name = row["video"].replace("\\", "/")
        signer = tidy(row.get("signer", "")).casefold() or None
        samples.append(Sample(name, _locate(path.parent, name), tidy(row["glosses"]), signer, SPLITS.get(split)))
    return Dataset(path.parent, samples)


def _locate(folder: Path, name: str) -> Path:
    """macOS stores accents in file names decomposed, while tables usually hold them composed."""
    spellings = (folder / spelling for spelling in (name, *(unicodedata.normalize(f, name) for f in ("NFC", "NFD"))))
    return next(filter(os.path.exists, spellings), folder / name)
