"""The folds of a cross-validation: by group, by sequence or by time."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import astuple, replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from export.plumbing.errors import UserError
from pipelines.data import splitting
from pipelines.data.detection import between
from pipelines.data.labels.classes import class_counts, has_one_class
from pipelines.data.labels.spec import LabelSpec, Names
from pipelines.data.leaks.overlap import find_places
from pipelines.data.options import DataError
from pipelines.data.plumbing.names import counted, listing
from pipelines.data.recordings import TEST, TRAIN, VALIDATION, Corpus, Notes, Recording, runs
from pipelines.data.splitting import Pair, Split, group_of

Dealt = list[list[Recording]]  # What each fold is scored on.


class Fold(NamedTuple):
    number: int  # From 1.
    folds: int

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        """Their counts are those of the fold, and not of the data that the user gave."""
        try:
            yield
        except UserError as error:
            raise DataError(f"Fold {self.number} of {self.folds}: {error}") from None


def split(
    corpus: Corpus, labels: LabelSpec, classes: int, notes: Notes, fold: Fold, needed: Names
) -> Split:
    """The fold is the test part. A test part that the data names is in no part at all.

    `needed` names the last classes: those that every fold has to train on.
    """
    named = splitting.named_parts(corpus)
    cutter = _Cutter(corpus, labels, classes, fold.folds)
    pairs, method = cutter.pairs(named[TRAIN] + named[VALIDATION])
    if not all(kept and held for kept, held in pairs):
        raise DataError(f"The data is too little for --folds={fold.folds}. Ask for fewer.")
    for kept, _ in pairs if needed and not labels.optional else ():
        counts = class_counts(kept, classes)[-len(needed) :]
        if lacking := [name for name, count in zip(needed, counts, strict=True) if not count]:
            raise DataError(
                f"With --folds={fold.folds} {method}, all of the label {listing(lacking)} is in "
                "one fold, which cannot learn it. Add examples of it, or leave it out with "
                f"--unlabelled={lacking[0]}."
            )
    kept, held = pairs[fold.number - 1]
    corpus = replace(corpus, options=replace(corpus.options, validation_from="", test_from=""))
    parts = {TRAIN: kept, VALIDATION: [], TEST: held}
    result = splitting.split(corpus, labels, classes, notes, parts)
    return replace(result, methods=result.methods | {TEST: method})


class _Cutter(NamedTuple):
    corpus: Corpus
    labels: LabelSpec
    classes: int
    folds: int

    def pairs(self, recordings: list[Recording]) -> tuple[list[Pair], str]:
        """What each fold learns from and is scored on, and in a few words how they were cut."""
        if self.labels.from_inputs and splitting.has_later_times(self.corpus, recordings):
            return self._forwards(recordings)
        dealt, method = self._dealt(recordings)
        others = (_joined(dealt[:index] + dealt[index + 1 :]) for index in range(self.folds))
        return list(zip(others, dealt, strict=True)), method

    def _forwards(self, recordings: list[Recording]) -> tuple[list[Pair], str]:
        """Each fold is scored on the stretch that follows all that it learns from."""
        blocks = self.folds + 1
        if all(recording.times is not None for recording in recordings):
            moments = [splitting.moment_at(recordings, n / blocks) for n in range(1, blocks)]
            inner = [np.searchsorted(np.asarray(r.times), moments).tolist() for r in recordings]
        else:
            inner = [[len(r) * n // blocks for n in range(1, blocks)] for r in recordings]
        edges = [(r, [*rows, len(r)]) for r, rows in zip(recordings, inner, strict=True)]
        pairs = [
            (
                [r.cut(0, ends[n]) for r, ends in edges if ends[n]],
                [r.cut(ends[n], ends[n + 1]) for r, ends in edges if ends[n] < ends[n + 1]],
            )
            for n in range(self.folds)
        ]
        if not self.corpus.options.declares_groups:
            return pairs, "by time"
        unseen = [set(map(group_of, held)) for held in self._by_group(recordings)]
        return [
            (
                [r for r in early if group_of(r) not in out],
                [r for r in late if group_of(r) in out],
            )
            for (early, late), out in zip(pairs, unseen, strict=True)
        ], "by group and time"

    def _dealt(self, recordings: list[Recording]) -> tuple[Dealt, str]:
        corpus, options = self.corpus, self.corpus.options
        if len(set(map(group_of, recordings)) - {""}) > 1 or options.declares_groups:
            return self._by_group(recordings), "by group"
        places = find_places(recordings) if options.leak_checks and not corpus.tokens else {}
        units = defaultdict(list)
        for recording in recordings:
            units[splitting.kin(recording, places, options.leak_checks)].append(recording)
        dealt = self._balanced([*units.values()])
        whole = not (self.labels.per_step or options.window)
        cuttable = corpus.continuous and not (whole and all(map(has_one_class, recordings)))
        if self._are_alike(dealt) or not (places or cuttable):
            return dealt, "by sequence"
        if places:  # Overlapping windows, which are put back in the order of their log.
            order = sorted(recordings, key=lambda r: astuple(places[r]) if r in places else (-1, 0))
            return self._in_turn(order), "by time within each class"
        if self.labels.streamed:
            return between.in_folds(recordings, self.folds), between.METHOD
        if self.classes and not self.labels.optional and splitting.has_long_spans(recordings):
            return self._by_time_in_class(recordings), "by time within each class"
        blocks = (self._cut(r, np.arange(len(r)) * self.folds // len(r)) for r in recordings)
        return list(map(_joined, zip(*blocks, strict=True))), "by time"

    def _by_group(self, recordings: list[Recording]) -> Dealt:
        groups = defaultdict(list)
        for recording in recordings:
            groups[group_of(recording) or recording.file].append(recording)
        if len(groups) < self.folds:
            advice = f"--folds={len(groups)} leaves one out at a time"
            raise DataError(
                f"--folds={self.folds} needs as many groups, and the data has "
                f"{counted(len(groups), 'group')} outside its test part. "
                f"{advice if len(groups) > 1 else 'Drop the flag that names them'}."
            )
        return self._balanced([*groups.values()])

    def _balanced(self, units: list[list[Recording]]) -> Dealt:
        """Gives each unit, the largest first, to the fold that has the least of its classes."""
        counts = np.array([splitting.unit_counts(unit, self.classes) for unit in units], np.float32)
        shares = counts / np.maximum(counts.sum(axis=0), 1)
        order = np.random.default_rng(self.corpus.options.data_seed).permutation(len(units))
        held, homes = np.zeros((self.folds, shares.shape[1])), np.zeros(len(units), int)
        for unit in order[np.argsort(-shares[order].sum(axis=1), kind="stable")]:
            homes[unit] = np.lexsort((held.sum(axis=1), (held @ shares[unit]).round(9)))[0]
            held[homes[unit]] += shares[unit]
        return [_joined([units[i] for i in np.flatnonzero(homes == n)]) for n in range(self.folds)]

    def _are_alike(self, dealt: Dealt) -> bool:
        """Whether no fold is far larger than its share, nor holds most of a class."""
        counts = np.array([splitting.unit_counts(fold, self.classes) for fold in dealt])
        sizes = counts.sum(axis=1)
        spread = self.labels.optional or (counts <= 0.75 * counts.sum(axis=0)).all()
        return bool(spread and sizes.min() > sizes.max() / 3)

    def _in_turn(self, ordered: list[Recording]) -> Dealt:
        by_class = defaultdict(list)
        for recording in ordered:
            by_class[splitting.unit_counts([recording], self.classes).argmax()].append(recording)
        return [
            _joined(
                row[len(row) * n // self.folds : len(row) * (n + 1) // self.folds]
                for row in by_class.values()
            )
            for n in range(self.folds)
        ]

    def _by_time_in_class(self, recordings: list[Recording]) -> Dealt:
        """Each fold gets a stretch of each class, for activities that were recorded in turn."""
        totals, seen = class_counts(recordings, self.classes), np.zeros(self.classes, int)
        blocks = []
        for recording in recordings:
            labels = np.broadcast_to(np.asarray(recording.labels), len(recording))
            homes = np.zeros(len(recording), np.int8)
            scale = len(np.asarray(recording.labels)) / len(recording)  # One label counts once.
            for start, stop in runs(labels):
                if (label := labels[start]) < 0:
                    homes[start:stop] = homes[max(start - 1, 0)]
                    continue
                rank = seen[label] + np.arange(stop - start) * scale
                homes[start:stop] = rank * self.folds // totals[label]
                seen[label] += round((stop - start) * scale)
            blocks.append(self._cut(recording, homes))
        return list(map(_joined, zip(*blocks, strict=True)))

    def _cut(self, recording: Recording, homes: np.ndarray) -> Dealt:
        """`homes` is the fold of each row."""
        dealt: Dealt = [[] for _ in range(self.folds)]
        for start, stop in runs(homes):
            dealt[homes[start]].append(recording.cut(start, stop))
        return dealt


def _joined(lists: Iterable[list[Recording]]) -> list[Recording]:
    return list(chain.from_iterable(lists))
