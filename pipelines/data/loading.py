"""Whole data sets: read, label, split, fit on the training part, encode."""

from collections import Counter
from dataclasses import replace

import numpy as np

from pipelines.data import labels, splitting, targets
from pipelines.data.examples import Dataset, Encoding, Example, Splits
from pipelines.data.features import ColumnMatch, StepEncoder, fit_columns
from pipelines.data.options import DataError, DataOptions, Need
from pipelines.data.recordings import PARTS, TEST, TRAIN, Corpus, Notes, Recording, Request
from pipelines.data.sources import DEFAULT_DATA, read_corpus
from pipelines.data.summary import summarize
from pipelines.data.vocabulary import TokenEncoder, fit_vocabulary

_CLASS_NEEDS = (Need.SEQUENCE_CLASS, Need.STEP_CLASS)


def load(options: DataOptions, need: Need | None = None) -> Splits:
    """Reads, splits and encodes the data for a task; without one, for the task it suggests."""
    request = Request(options, need)
    corpus = read_recordings(request)
    need = need or labels.suggest_need(corpus)
    corpus, names = labels.prepare(corpus, need, request)
    if need in _CLASS_NEEDS:
        labels.check_several(names)
    classes = 0 if need is Need.SEQUENCE_NUMBER else len(names)
    split = splitting.split(corpus, need, classes, request.notes)
    encoding = _fit(corpus, need, names, split.parts[TRAIN], request)
    encoder = ExampleEncoder(corpus, encoding, names, request.notes)
    parts = {part: encoder.encode(split.parts[part], f"The {part} part") for part in PARTS}
    summary = summarize(corpus, encoding, parts, split.methods, request.notes)
    train, validation, test = parts.values()
    return Splits(train, validation, test, encoding, summary)


def load_encoded(path: str, encoding: Encoding) -> Dataset:
    """Reads labelled data as the training data was read; only its test part, if it names one."""
    request = request_under(path, encoding)
    corpus = read_recordings(request)
    timed = all(recording.times is not None for recording in corpus.recordings)
    test = splitting.named_parts(corpus)[TEST] if timed or not corpus.options.test_from else []
    if test:
        outside = sum(map(len, corpus.recordings)) - sum(map(len, test))
        request.notes["rows outside the test part, not scored"] += outside
        corpus = replace(corpus, recordings=test)
    corpus, names = labels.prepare(corpus, encoding.need, request)
    encoder = ExampleEncoder(corpus, encoding, names, request.notes)
    examples = encoder.encode(corpus.recordings, path)
    parts = {TEST if test else "all": examples}
    return Dataset(examples, summarize(corpus, encoding, parts, {}, request.notes))


def request_under(path: str, encoding: Encoding) -> Request:
    """The request that reads `path` for a trained model."""
    options = replace(encoding.options, data=str(path), validation_from="")
    return Request(options, encoding.need, encoding)


def read_recordings(request: Request) -> Corpus:
    """The corpus, without its empty sequences."""
    corpus = read_corpus(request)
    recordings = [recording for recording in corpus.recordings if len(recording)]
    if not recordings:
        raise DataError(f"{request.options.data or DEFAULT_DATA} holds no data.")
    request.notes["empty sequences left out"] += len(corpus.recordings) - len(recordings)
    return replace(corpus, recordings=recordings)


def _fit(
    corpus: Corpus, need: Need, names: tuple[str, ...], train: list[Recording], request: Request
) -> Encoding:
    # The encoding travels inside exported files, where the user's paths have no place.
    options = replace(corpus.options, data="", validation_data="", test_data="")
    # A format that was only worked out must not bind later files.
    options = replace(options, data_format=request.options.data_format)
    encoding = Encoding(need, options, audio=corpus.audio)
    if corpus.tokens:
        if options.samples_per_step > 1:
            raise DataError("--samples_per_step does not apply to text; leave it out.")
        counts = np.bincount(np.concatenate([recording.values for recording in train]))
        seen = Counter({corpus.tokens[i]: int(counts[i]) for i in np.flatnonzero(counts)})
        encoding = replace(encoding, vocabulary=fit_vocabulary(seen, options, need))
    else:
        encoding = fit_columns(encoding, corpus.columns, train, request.notes)
    return targets.fit_targets(encoding, names, train, corpus.columns)


class ExampleEncoder:
    """Turns the recordings of one corpus into examples."""

    def __init__(
        self, corpus: Corpus, encoding: Encoding, names: tuple[str, ...], notes: Notes
    ) -> None:
        self._encoding, self._notes = encoding, notes
        self._abnormal = targets.abnormal_table(encoding, names)
        if encoding.vocabulary:
            if not corpus.tokens:
                raise DataError(f"The model takes text, which {corpus.options.data} is not.")
            tokens = TokenEncoder(encoding)
            self._ids = tokens.encode(corpus.tokens)
            self._unknown = ~np.array([tokens.knows(token) for token in corpus.tokens])
        else:
            self._match = ColumnMatch(encoding, corpus.columns)

    def inputs(self, recording: Recording) -> tuple[np.ndarray, np.ndarray | None]:
        """`Example.x` and `Example.missing`."""
        if self._encoding.vocabulary:
            self._notes["tokens outside the vocabulary"] += int(
                self._unknown[recording.values].sum()
            )
            return self._ids[recording.values], None
        steps = StepEncoder(self._encoding, self._notes)
        encoded = steps.push(recording.values, self._match)
        steps.finish()
        return encoded

    def encode(self, recordings: list[Recording], subject: str) -> tuple[Example, ...]:
        encoding, examples = self._encoding, []
        for recording in recordings:
            for piece in targets.sequences(recording, encoding, self._notes):
                x, missing = self.inputs(piece)
                y = targets.target(piece, len(x), encoding, self._abnormal)
                if not len(x):
                    self._notes["sequences left out for being shorter than a step"] += 1
                elif y is None and piece.labels is not None:
                    self._notes["sequences left out for having no label"] += 1
                else:
                    examples.append(Example(piece.name, x, y, missing, piece.samples))
        tagged = encoding.need is not Need.STEP_CLASS or any(e.labelled.any() for e in examples)
        if not (examples and tagged):
            raise DataError(
                f"{subject} has no labelled sequence of at least one step. Add data, or lower "
                "--samples_per_step or --window."
            )
        return tuple(examples)
