"""Splits that cannot leak: by group, by recording or by time, before any window is cut."""

import zlib
from collections import Counter, defaultdict
from dataclasses import astuple, dataclass

import numpy as np

from pipelines.data.detection import between
from pipelines.data.labels.classes import class_counts, has_one_class
from pipelines.data.labels.spec import LabelSpec
from pipelines.data.leaks.overlap import LogPosition, find_places, without_shared_rows
from pipelines.data.options import DataError
from pipelines.data.plumbing.names import listing
from pipelines.data.recordings import PARTS, TEST, TRAIN, VALIDATION, Corpus, Notes, Recording, runs

Pair = tuple[list[Recording], list[Recording]]  # What is kept, and what is held out.

_COMMON_SHARE = 0.05
_SEARCHED_SPLITS = 200
_MOST_SEARCHED_UNITS = 2_000
_SHORTEST_MEAN_SPAN = 20
_SHORTEST_SERIES = 40  # Shorter recordings without dates are separate trials.
_COMPARED_ROWS = 20_000  # Enough to tell long recordings apart.
_FEWEST_WINDOWS = 8  # That overlap in a row, for their order to matter.


@dataclass(frozen=True)
class Split:
    """The recordings of each part, and in a few words how each held-out part was chosen."""

    parts: dict[str, list[Recording]]
    methods: dict[str, str]


def split(
    corpus: Corpus,
    labels: LabelSpec,
    classes: int,
    notes: Notes,
    given: dict[str, list[Recording]] | None = None,
) -> Split:
    """Keeps the parts that are `given` or named, and holds the others out of the training part."""
    options = corpus.options
    parts, methods = given or named_parts(corpus), dict.fromkeys((VALIDATION, TEST), "as given")
    if not given:
        _check_disjoint(parts, corpus, notes)
    if not parts[TRAIN]:
        raise DataError("Nothing is left to train on. Check the flags that name the other parts.")
    random = np.random.default_rng(options.data_seed)
    fractions = {TEST: options.test_fraction, VALIDATION: options.validation_fraction}
    left = 1.0
    strict = options.leak_checks
    if strict and labels.from_inputs and corpus.dated:
        parts[TRAIN] = _before_test(parts, notes)
    places = find_places(_all_of(parts)) if strict and not corpus.tokens else {}
    for part, fraction in fractions.items():
        if not (fraction or parts[part]):
            methods[part] = "none, since --test_fraction=0"
        elif start := getattr(options, f"{part}_from"):
            methods[part] = f"from {start}"
            if not parts[part]:
                raise DataError(f"--{part}_from={start} leaves no rows for the {part} part.")
        elif not parts[part]:
            chooser = _HoldOut(
                corpus, labels, classes, fraction / left, random, places, strict, notes
            )
            (parts[TRAIN], parts[part]), methods[part] = chooser.choose(parts[TRAIN], part)
            left -= fraction
    if places:
        _drop_shared_rows(parts, corpus, notes)
    return Split(parts, methods)


def _all_of(parts: dict[str, list[Recording]]) -> list[Recording]:
    return [recording for part in parts.values() for recording in part]


def _before_test(parts: dict[str, list[Recording]], notes: Notes) -> list[Recording]:
    """The training part of a forecast, up to where a test part that the user named begins."""
    if not parts[TEST] or any(recording.times is None for recording in _all_of(parts)):
        return parts[TRAIN]
    first = min(parts[TEST], key=lambda recording: np.asarray(recording.times)[0])
    early, late = _cut_at(parts[TRAIN], moment := np.asarray(first.times)[0])
    if (lost := sum(map(len, late))) > sum(map(len, parts[TRAIN])) / 4:
        raise DataError(
            f"The test part ({first.name}) starts at {np.datetime64(int(moment), 's')}, before "
            "the training part ends, so a forecast would be tested on a time that it has seen. "
            "Test on later data, or name no test part and pass --test_from. If the series have "
            "nothing to do with each other, pass --noleak_checks."
        )
    notes["rows left out of the train part for not being earlier than the test part"] += lost
    return early


def _overlap_note(part: str) -> str:
    return f"rows left out of the {part} part for overlapping a held-out part"


def _drop_shared_rows(parts: dict[str, list[Recording]], corpus: Corpus, notes: Notes) -> None:
    """Rows that are in two parts stay in the later one."""
    for part, later in ((TRAIN, parts[VALIDATION] + parts[TEST]), (VALIDATION, parts[TEST])):
        before = sum(map(len, parts[part]))
        places = find_places(parts[part] + later)
        parts[part] = without_shared_rows(parts[part], later, places, corpus.continuous)
        lost = before - sum(map(len, parts[part]))
        if lost > 0.75 * before:
            raise DataError(
                f"Most of the {part} part shares rows with a held-out part, as overlapping windows "
                "do. Split the recordings before cutting windows, or give more of them unsplit."
            )
        notes[_overlap_note(part)] += lost


def named_parts(corpus: Corpus) -> dict[str, list[Recording]]:
    """The parts as given by paths, --test_from and --validation_from. Any may be empty."""
    parts = {part: [r for r in corpus.recordings if r.file.part == part] for part in PARTS}
    if is_release := not corpus.options.test_fraction:
        parts[TRAIN], parts[TEST] = parts[TRAIN] + parts[TEST], []
    for part in (VALIDATION,) if is_release else (TEST, VALIDATION):
        if start := getattr(corpus.options, f"{part}_from"):
            from pipelines.data.tables.times import parse_moment

            if any(recording.times is None for recording in parts[TRAIN]):
                raise DataError(f"--{part}_from needs a time column. Name it with --time_column.")
            moment = parse_moment(start, corpus.dated, f"--{part}_from")
            parts[TRAIN], later = _cut_at(parts[TRAIN], moment)
            parts[part] += later
    return parts


def group_of(recording: Recording) -> str:
    return recording.group or recording.file.group


def _fingerprint(recording: Recording, stride: int = 1) -> tuple[int, int]:
    return len(recording), zlib.crc32(np.ascontiguousarray(recording.values[::stride]).data)


def kin(recording: Recording, places: dict[Recording, LogPosition], strict: bool) -> object:
    """What a recording stays with: its copies, and all that it overlaps."""
    if place := places.get(recording):
        return place.log
    return _fingerprint(recording, strict * (len(recording) // _COMPARED_ROWS) + 1)


def unit_counts(recordings: list[Recording], classes: int) -> np.ndarray:
    """Labels of each class; without classes, rows."""
    if classes and (counts := class_counts(recordings, classes)).any():
        return counts
    return np.eye(1, max(classes, 1))[0] * sum(map(len, recordings))


def has_later_times(corpus: Corpus, recordings: list[Recording]) -> bool:
    """Whether the recordings are series, of which a forecast must be scored on later rows."""
    if corpus.dated and all(recording.times is not None for recording in recordings):
        return True
    long = corpus.continuous and np.median([*map(len, recordings)]) >= _SHORTEST_SERIES
    return bool(long and not corpus.tokens)


def has_long_spans(recordings: list[Recording]) -> bool:
    """Whether a class usually lasts for many rows."""
    each = (np.asarray(recording.labels) for recording in recordings)
    return all(np.count_nonzero(y[1:] != y[:-1]) * _SHORTEST_MEAN_SPAN <= len(y) for y in each)


def moment_at(recordings: list[Recording], share: float) -> float:
    """The time before which that share of all rows lies."""
    stride = sum(map(len, recordings)) // 100_000 + 1
    times = np.concatenate([np.asarray(r.times)[::stride] for r in recordings])
    return np.quantile(times, share, method="higher")


def _check_disjoint(parts: dict[str, list[Recording]], corpus: Corpus, notes: Notes) -> None:
    """Parts that the user named must not share a declared group, nor a copy of a recording."""
    for part in (VALIDATION, TEST):
        held = [recording for recording in parts[part] if recording.file.part == part]
        if not held:
            continue
        shared = set(map(group_of, held)) & set(map(group_of, parts[TRAIN])) - {""}
        if shared and corpus.options.declares_groups:
            raise DataError(
                f"{listing(sorted(shared), 5)} is in both the training and the {part} part. Move "
                "each group into one part, or drop the flag that names the groups."
            )
        notes[f"groups in both the training and the {part} part"] += len(shared)
        trained = set(map(_fingerprint, parts[TRAIN]))
        copies = [recording for recording in held if _fingerprint(recording) in trained]
        if len(copies) == len(held):
            raise DataError(f"The {part} part ({held[0].file.path}) is a copy of training data.")
        if corpus.tokens:  # Copies of numbers and of sound are taken out.
            notes[f"{part} sequences that are also in the training part"] += len(copies)


def _cut_at(recordings: list[Recording], moment: float) -> Pair:
    rows = [int(np.searchsorted(np.asarray(r.times), moment)) for r in recordings]
    return _cut_rows(recordings, rows)


def _cut_rows(recordings: list[Recording], rows: list[int]) -> Pair:
    cuts = list(zip(recordings, rows, strict=True))
    return (
        [recording.cut(0, row) for recording, row in cuts if row],
        [recording.cut(row, len(recording)) for recording, row in cuts if row < len(recording)],
    )


@dataclass(frozen=True)
class _HoldOut:
    """Holds out `fraction` of the data by the safest method that it allows."""

    corpus: Corpus
    labels: LabelSpec
    classes: int
    fraction: float
    random: np.random.Generator
    places: dict[Recording, LogPosition]
    strict: bool  # Unless --noleak_checks.
    notes: Notes

    def choose(self, recordings: list[Recording], part: str) -> tuple[Pair, str]:
        corpus, options = self.corpus, self.corpus.options
        if part == VALIDATION and options.validate_on_ends:
            if corpus.continuous and all(cut := self._by_time(recordings)):
                return cut, "by time"
            raise DataError("--validate_on_ends needs long recordings that can be cut in time.")
        groups = {group_of(recording) for recording in recordings} - {""}
        plain = not (groups or (self.labels.from_inputs and corpus.dated))
        if plain and (in_order := self._by_place(recordings)):
            return in_order
        if self.labels.from_inputs and (later := self._by_later_time(recordings)):
            return later
        if len(groups) > 1 and (pair := self._by_unit(recordings, grouped=True, coverage=0.51)):
            return pair, "by group"
        if options.declares_groups and part == TEST:
            raise DataError(
                f"The groups ({listing(sorted(groups), 5)}) are too few to test on unseen ones and "
                "still train on every class. Add groups, or drop the flag that names them."
            )
        column = self.strict and dict(corpus.roles).get("group")
        if len(groups) > 1 and part == TEST and column:
            raise DataError(
                f"The groups in {column!r} are too few to test on unseen ones and still train on "
                f"every class. Add groups, or test on seen ones with --ignore_columns={column}."
            )
        if groups and (in_order := self._by_place(recordings)):
            return in_order
        whole = not (self.labels.per_step or options.window)
        cuttable = corpus.continuous and not (whole and all(map(has_one_class, recordings)))
        pair = self._by_unit(recordings, grouped=False, coverage=cuttable)
        has_events = cuttable and self.labels.streamed and self.classes
        if pair and has_events and not self._counts(pair[1])[1:].any():
            pair = None
        if pair and not (cuttable and self._is_too_much(pair)):
            return pair, "by sequence"
        if has_events and all(cut := between.held_out(recordings, self.fraction)):
            return cut, between.METHOD
        if cuttable and all(cut := self._by_time(recordings)):
            if self._is_balanced(cut) or not (spans := self._by_time_in_class(recordings)):
                return cut, "by time"
            return spans, "by time within each class"
        if (distinct := len(set(map(self._kin, recordings)))) < len(recordings):
            raise DataError(
                f"Of {len(recordings)} sequences only {distinct} are neither copies nor overlap, "
                f"too few to hold out a {part} part. Add more, or name one with --{part}_data."
            )
        raise DataError(
            f"{len(recordings)} sequences are too few to hold out a {part} part. Add more, name "
            f"one with --{part}_data, or cut long recordings with --window or --task=tag."
        )

    def _by_later_time(self, recordings: list[Recording]) -> tuple[Pair, str] | None:
        """Places measured over the same days share their weather: only later days are unseen."""
        corpus = self.corpus
        timed = all(recording.times is not None for recording in recordings)
        plain = timed and corpus.dated and not corpus.options.declares_groups
        if not (self.strict or plain):
            return None
        if timed and corpus.dated:
            early, late = self._by_date(recordings)
        elif not has_later_times(corpus, recordings) or len(recordings) == 1:
            return None
        else:
            early, late = self._by_date(recordings) if timed else self._by_time(recordings)
        if not corpus.options.declares_groups:
            return ((early, late), "by time") if early and late else None
        if late and (pair := self._by_unit(late, grouped=True, coverage=0)):
            late = pair[1]
        held = set(map(group_of, late))
        early = [recording for recording in early if group_of(recording) not in held]
        return ((early, late), "by group and time") if early and late else None

    def _by_place(self, recordings: list[Recording]) -> tuple[Pair, str] | None:
        """Puts overlapping windows back in order and cuts there, unless whole logs will do."""
        places = self.places
        logs = Counter(place.log for place in {places[r] for r in recordings if r in places})
        if max(logs.values(), default=0) < max(_FEWEST_WINDOWS, self._share(recordings) / 4):
            return None
        pair = self._by_unit(recordings, grouped=False, coverage=1)
        if pair and 0.7 < len(pair[1]) / self._share(recordings) < 1.4:
            return pair, "by sequence"
        ordered = sorted(recordings, key=lambda r: astuple(places[r]) if r in places else (-1, 0))
        by_class = defaultdict(list)
        for recording in ordered:
            by_class[self._counts([recording]).argmax()].append(recording)
        for rows, method in (
            ([ordered], "by time"),
            ([*by_class.values()], "by time within each class"),
        ):
            # The windows that straddle a cut are lost, and the shares are of those that remain.
            kept, held = self._ends(rows, self.fraction)
            kept, held = self._ends(rows, self.fraction * (len(kept) + len(held)) / len(ordered))
            if kept and held and (self._is_balanced((kept, held)) or len(rows) > 1):
                lost = sum(map(len, ordered)) - sum(map(len, kept + held))
                self.notes[_overlap_note(TRAIN)] += lost
                return (kept, held), method
        return None

    def _share(self, recordings: list[Recording]) -> float:
        return self.fraction * len(recordings)

    def _ends(self, rows: list[list[Recording]], fraction: float) -> Pair:
        """Holds out the last windows of each row of them, and keeps the others that are clear."""
        cuts = [(row, max(len(row) - max(round(fraction * len(row)), 1), 1)) for row in rows]
        kept = [recording for row, cut in cuts for recording in row[:cut]]
        held = [recording for row, cut in cuts for recording in row[cut:]]
        return without_shared_rows(kept, held, self.places, cuttable=False), held

    def _kin(self, recording: Recording) -> object:
        return kin(recording, self.places, self.strict)

    def _by_unit(self, recordings: list[Recording], grouped: bool, coverage: float) -> Pair | None:
        """Holds out whole groups or recordings. Copies of a recording stay together.

        Gives up if less than `coverage` of the common classes would have something held out.

        scikit-learn's StratifiedGroupKFold cannot choose them. Its folds leave rare classes
        untested, it refuses a few clips of each class, and it cannot give a saved run the
        split that it must resume on.
        """
        by_key = defaultdict(list)
        for recording in recordings:
            key = group_of(recording) if grouped else ""
            by_key[key or self._kin(recording)].append(recording)
        units = list(by_key.values())
        counts = np.array([self._counts(unit) for unit in units], np.float32)
        if (np.count_nonzero(counts, axis=1) <= 1).all():
            held = self._from_each_class(counts.argmax(axis=1))
        else:
            held = self._closest_mix(counts)
        common = counts.sum(axis=0) >= _COMMON_SHARE * counts.sum()
        covered = counts[held][:, common].any(axis=0)
        if held.all() or not held.any() or covered.sum() < coverage * len(covered):
            return None
        chosen = {id(r) for unit, out in zip(units, held, strict=True) if out for r in unit}
        return (
            [recording for recording in recordings if id(recording) not in chosen],
            [recording for recording in recordings if id(recording) in chosen],
        )

    def _counts(self, recordings: list[Recording]) -> np.ndarray:
        return unit_counts(recordings, self.classes)

    def _from_each_class(self, classes: np.ndarray) -> np.ndarray:
        held = np.zeros(len(classes), bool)
        for label in np.unique(classes):
            members = self.random.permutation(np.flatnonzero(classes == label))
            count = min(max(round(self.fraction * len(members)), 1), len(members) - 1)
            held[members[:count]] = True
        return held

    def _closest_mix(self, counts: np.ndarray) -> np.ndarray:
        """Of some random choices of units, the one whose share of each class is nearest right."""
        shares = counts[:, counts.any(axis=0)]
        shares /= shares.sum(axis=0)
        sizes = counts.sum(axis=1) / counts.sum()
        best, least = np.zeros(len(counts), bool), np.inf
        for _ in range(_SEARCHED_SPLITS if len(counts) <= _MOST_SEARCHED_UNITS else 1):
            order = self.random.permutation(len(counts))
            held = np.zeros(len(counts), bool)
            held[order[: np.abs(sizes[order].cumsum() - self.fraction).argmin() + 1]] = True
            for lost in np.flatnonzero(~shares[~held].any(axis=0)):  # Train on every class.
                held[shares[:, lost].argmax()] = False
            error = np.square(shares[held].sum(axis=0) - self.fraction).sum()
            if held.any() and error < least:
                best, least = held, error
        return best

    def _is_too_much(self, pair: Pair) -> bool:
        kept, held = (sum(map(len, side)) for side in pair)
        return held > 2.5 * self.fraction * (kept + held)

    def _by_date(self, recordings: list[Recording]) -> Pair:
        return _cut_at(recordings, moment_at(recordings, 1 - self.fraction))

    def _by_time(self, recordings: list[Recording]) -> Pair:
        step = self.corpus.options.samples_per_step
        rows = [round(len(r) * (1 - self.fraction) / step) * step for r in recordings]
        return _cut_rows(
            recordings, [min(n, len(r)) for n, r in zip(rows, recordings, strict=True)]
        )

    def _is_balanced(self, pair: Pair) -> bool:
        """Whether both sides see every common class, and training sees most of each class."""
        if not self.classes or self.labels.optional:
            return True
        kept, held = (class_counts(side, self.classes) for side in pair)
        common = kept + held >= _COMMON_SHARE * (kept + held).sum()
        return bool((kept >= held).all() and held[common].all())

    def _by_time_in_class(self, recordings: list[Recording]) -> Pair | None:
        """Holds out the last rows of each class, for activities that were recorded in turn."""
        if not has_long_spans(recordings):
            return None
        budget = np.ceil(class_counts(recordings, self.classes) * (1 - self.fraction)).astype(int)
        pair: Pair = ([], [])
        for recording in recordings:
            labels = np.asarray(recording.labels)
            held, last = np.zeros(len(recording), bool), False
            for start, stop in runs(np.broadcast_to(labels, len(recording))):
                label = labels[min(start, len(labels) - 1)]
                if label < 0:
                    held[start:stop] = last
                    continue
                held[start + max(budget[label], 0) : stop] = True
                budget[label] -= stop - start
                last = held[stop - 1]
            for start, stop in runs(held):
                pair[int(held[start])].append(recording.cut(start, stop))
        return pair if all(pair) else None
