"""`slrdeploy eval`. It needs no torch."""

import functools
import logging
import os
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from slrdeploy.runtime.errors import UserError
from slrdeploy.runtime.framing.clip import Clip, NoSignerError
from slrdeploy.runtime.jobs.threads import in_flight
from slrdeploy.runtime.output.writers import ctm_name
from slrdeploy.runtime.pipeline import scoring
from slrdeploy.runtime.progress import track
from slrdeploy.runtime.recognizer import Recognizer
from slrdeploy.runtime.result import Result
from slrdeploy.runtime.video.identity import identity, location
from slrdeploy.training.data.cleanup import cleaned
from slrdeploy.training.data.matching import match
from slrdeploy.training.data.sample import PARTLY_GONE, Dataset, Layout, Sample, some
from slrdeploy.training.data.transcripts import Transcript

log = logging.getLogger(__name__)

SHOWN_PAIRS = 24
"""Of a longer sentence, the report shows this many words, from just before its first error."""


@dataclass(frozen=True)
class Sentence:
    id: str
    pairs: list[scoring.Pair]

    @classmethod
    def scored(cls, name: str, reference: Sequence[str], hypothesis: Sequence[str], layout: Layout) -> "Sentence":
        """Letter case is ignored, as sclite does by default."""
        wanted, got = cleaned(reference, layout), cleaned(hypothesis, layout)
        spelling = {word.casefold(): word for word in wanted}
        wanted, got = ([spelling.get(word.casefold(), word) for word in words] for words in (wanted, got))
        return cls(name, scoring.align(wanted, got))

    def aligned(self) -> str:
        """The reference over the hypothesis, with S, D or I under each error."""
        rows, first, title = ["  REF ", "  HYP ", "      "], 0, self.id
        if len(self.pairs) > SHOWN_PAIRS:
            error = next((at for at, (wanted, got) in enumerate(self.pairs) if wanted != got), 0)
            first = min(max(error - 3, 0), len(self.pairs) - SHOWN_PAIRS)
            title += f", words {first + 1} to {first + SHOWN_PAIRS} of {len(self.pairs)}"
        for wanted, got in self.pairs[first : first + SHOWN_PAIRS]:
            mark = "I" if wanted is None else "D" if got is None else "S" if wanted != got else ""
            cells = [wanted or "***", got or "***", mark]
            width = max(map(_columns, cells)) + 1
            rows = [row + cell + " " * (width - _columns(cell)) for row, cell in zip(rows, cells, strict=True)]
        return "\n".join([title, *(row.rstrip() for row in rows)])


@dataclass(frozen=True)
class Report:
    """A model's score on a data set."""

    figures: dict[str, Any]
    """What `eval --json` writes."""
    text: str
    """What `eval` prints."""
    pairs: Sequence[scoring.Pair] = field(repr=False)
    """Each gloss of the labels with what was read in its place. None stands for nothing."""


def choose_samples(dataset: Dataset, split: str | None) -> list[Sample]:
    """The named split; by default the test split, else the dev split, else everything.

    Those of a public set whose videos are absent come last, so that a score can say how much it covers.
    """
    listed = replace(dataset, samples=[*dataset.samples, *dataset.absent])
    splits = {sample.split for sample in listed.samples}
    split = split or next((name for name in ("test", "dev") if name in splits), None)
    samples = listed.split(split) if split else listed.samples
    log.info(
        "%s",
        "\n  ".join([f"Scoring {len(samples)} samples{f' of the {split} split' if split else ''}", *dataset.notes]),
    )
    return samples


def evaluate(recognizer: Recognizer, samples: Sequence[Sample], layout: Layout) -> Report:
    """Any clip that cannot be read is an error: a score over the rest would pass for the whole set's."""
    spec, present = recognizer.spec, _with_videos(samples)
    if spec.task == "isolated":  # Top-1 and top-5 are the ranking's, whatever the threshold.
        recognizer = Recognizer(recognizer.chain, replace(recognizer.decoding, threshold=0), recognizer.threads)

    def recognize(sample: Sample) -> Result:
        if not sample.label:
            raise UserError(f"{sample.video}: no label")
        # A whole video is read as `infer` would read it, so that the score is that of what a user gets.
        source = sample.source(spec.view.fps)
        clip = Clip.whole(source, spec.view) if sample.span else Clip.for_model(source, spec)
        try:
            return recognizer.recognize_clip(clip)
        except NoSignerError as error:  # That is the model's failure, and not the data's.
            log.warning("Counting as wrong: %s", error)
            return Result(source.name, clip.duration, ())

    outcomes = list(track(in_flight(recognize, present, recognizer.threads), "Recognising", len(present)))
    results = [outcome for outcome in outcomes if isinstance(outcome, Result)]
    if len(results) < len(present):
        failures = [
            (s.video, str(outcome))
            for s, outcome in zip(present, outcomes, strict=True)
            if isinstance(outcome, UserError)
        ]
        listing = "".join(f"\n  {cause if str(video) in cause else f'{video}: {cause}'}" for video, cause in failures)
        raise UserError(f"{len(failures)} of {len(present)} samples cannot be scored:{listing}")
    pairs = list(zip(present, results, strict=True))
    if spec.task == "isolated":
        report = _accuracy_report([(sample, result.ranking) for sample, result in pairs])
    else:
        report = _wer_report([Sentence.scored(s.id, s.label.split(), result.words, layout) for s, result in pairs])
    return _with_seen(_with_coverage(report, len(present), len(samples), layout), present, spec.seen)


def score_files(
    dataset: Dataset, samples: Sequence[Sample], hypotheses: Sequence[Transcript], layout: Layout, task: str
) -> Report:
    """A reference with no hypothesis counts as all deletions, which is all that a CTM file can say of it."""
    found, others = match(dataset, samples, hypotheses)
    located = functools.cache(location)
    present = _with_videos([replace(s, is_absent=s.is_absent and located(s.video) not in found) for s in samples])
    if others:
        log.info("Passing over %d hypotheses of other videos: %s", len(others), some(others))
    if missing := [sample.id for sample in present if located(sample.video) not in found]:
        log.warning("%d references have no hypothesis, and count as deletions: %s", len(missing), some(missing))
    nothing = Transcript("", ranking=())
    heard = {sample: found.get(located(sample.video), nothing) for sample in present}
    if task == "isolated" and not any(sample.span for sample in present):
        if unlabelled := [sample.id for sample in present if not sample.label]:
            raise UserError(f"{len(unlabelled)} references have no label: {some(unlabelled)}")
        rankings = [(s, tuple(heard[s].texts if heard[s].ranking is None else heard[s].ranking or ())) for s in present]
        report = _accuracy_report(rankings, has_top5=all(each.ranking is not None for each in heard.values()))
    else:
        report = _wer_report(_sentences(dataset, present, heard, layout, task))
    return _with_coverage(report, len(present), len(samples), layout)


def _sentences(
    dataset: Dataset, scored: Sequence[Sample], heard: dict[Sample, Transcript], layout: Layout, task: str
) -> list[Sentence]:
    """The stretches of one video are joined, since a hypothesis is about all of it."""

    def words(texts: Sequence[str]) -> list[str]:
        return [ctm_name(text) for text in texts] if task == "isolated" else " ".join(texts).split()

    stretches, chosen = defaultdict(list), set(scored)
    for sample in sorted({*dataset.samples, *scored}, key=lambda sample: (sample.stretch, sample.id)):
        if sample.span:
            stretches[location(sample.video)].append(sample)
    sentences = []
    for sample in scored:
        every = stretches.pop(location(sample.video), []) if sample.span else [sample]
        if own := [each for each in every if each in chosen]:
            texts = heard[sample].texts if own == every else _nearest_to(own, every, heard[sample])
            name = sample.id if len(own) == 1 else os.path.relpath(sample.video, dataset.root)
            sentences.append(Sentence.scored(name, words([each.label for each in own]), words(texts), layout))
    return sentences


def _nearest_to(own: Sequence[Sample], every: Sequence[Sample], hypothesis: Transcript) -> list[str]:
    """Where only some of a video's stretches are scored, each gloss belongs to the nearest stretch."""

    def is_ours(seconds: float | None) -> bool:
        if seconds is None:
            raise UserError(f"the hypothesis {hypothesis.name!r} needs times, as its video is in several splits")
        return (
            min(reversed(every), key=lambda each: max(each.stretch[0] - seconds, seconds - each.stretch[1], 0)) in own
        )

    return replace(hypothesis, pieces=[piece for piece in hypothesis.pieces if is_ours(piece.seconds)]).texts


def _with_videos(samples: Sequence[Sample]) -> list[Sample]:
    present = [sample for sample in samples if not sample.is_absent]
    if not present:
        raise UserError(f"there is nothing to score: of the {len(samples)} samples chosen, none has its video")
    return present


def _with_coverage(report: Report, scored: int, listed: int, layout: Layout) -> Report:
    if scored == listed and layout not in PARTLY_GONE:
        return report
    text = f"{report.text}; that is {scored} of the {listed} in the split ({scored / listed:.1%})"
    return replace(report, figures=report.figures | {"scored": scored, "listed": listed}, text=text)


def _with_seen(report: Report, samples: Sequence[Sample], seen: Sequence[str]) -> Report:
    """A model that does not know what it learnt from says nothing."""
    if not seen:
        return report
    marks, hashed = set(seen), functools.cache(identity)
    count = sum(sample.mark(hashed(sample.video)) in marks for sample in samples)
    remark = f"\nTraining saw {count} of these {len(samples)} clips, so this is not the accuracy on new video."
    return replace(report, figures=report.figures | {"seen": count}, text=report.text + remark * bool(count))


def _wer_report(sentences: Sequence[Sentence]) -> Report:
    def figures(tally: scoring.Tally) -> dict[str, Any]:
        return {"errors": tally.errors, **asdict(tally), "wer": tally.rate}

    pairs = [pair for sentence in sentences for pair in sentence.pairs]
    total = scoring.Tally.of(pairs)
    if not total.words:
        raise UserError("the references hold no glosses, so there is no error rate")
    each = [
        {
            "id": sentence.id,
            **figures(scoring.Tally.of(sentence.pairs)),
            "reference": " ".join(wanted for wanted, _ in sentence.pairs if wanted),
            "hypothesis": " ".join(got for _, got in sentence.pairs if got),
        }
        for sentence in sentences
    ]
    worst = sorted(range(len(each)), key=lambda at: (-each[at]["errors"], -each[at]["wer"]))[:5]
    summary = (
        f"WER {total.rate:.2%}: {total.errors} errors in {total.words} words ({total.substitutions} substitutions, "
        f"{total.deletions} deletions, {total.insertions} insertions), {len(sentences)} sentences"
    )
    shown = [sentences[at].aligned() for at in worst if each[at]["errors"]]
    return Report(figures(total) | {"sentences": each}, "\n\n".join([*shown, summary]), pairs)


def _accuracy_report(ranked: Sequence[tuple[Sample, Sequence[str]]], *, has_top5: bool = True) -> Report:
    """A clip in which no sign was found has an empty ranking, and counts as wrong."""

    def is_among(sample: Sample, best: Sequence[str]) -> bool:
        return ctm_name(sample.label).casefold() in [ctm_name(sign).casefold() for sign in best]

    top1, top5 = (sum(is_among(sample, best[:k]) for sample, best in ranked) / len(ranked) for k in (1, 5))
    each = [{"id": sample.id, "reference": sample.label, "best": list(best)} for sample, best in ranked]
    wrong = [
        f"{sample.id}: {sample.label}, read as {best[0] if best else 'no sign'}"
        for sample, best in ranked
        if not is_among(sample, best[:1])
    ]
    summary = f"Top-1 {top1:.2%}, {f'top-5 {top5:.2%}, ' * has_top5}{len(ranked)} clips"
    pairs = [(s.label, s.label if is_among(s, best[:1]) else next(iter(best), None)) for s, best in ranked]
    figures = {"top1": top1, "top5": top5 if has_top5 else None, "clips": each}
    return Report(figures, "\n".join([*wrong[:5], summary]), pairs)


def _columns(text: str) -> int:
    """The width of text on a terminal."""
    visible = (letter for letter in text if unicodedata.category(letter) not in ("Mn", "Me", "Cf"))
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in visible)
