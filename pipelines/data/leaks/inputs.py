"""Which of a table's remaining columns are inputs, judged on the whole of the data."""

import shlex
from collections.abc import Iterable
from dataclasses import replace

from pipelines.data import store
from pipelines.data.examples import Column
from pipelines.data.labels.suggestion import suggest_task
from pipelines.data.leaks import answers, identity
from pipelines.data.leaks.counters import Climb, find_climbs
from pipelines.data.leaks.sample import RowSample, is_whole, sample_rows
from pipelines.data.leaks.sentinels import check_sentinels
from pipelines.data.options import DataError
from pipelines.data.plumbing.names import find_name, listing
from pipelines.data.recordings import TEST, Corpus, ReadRequest


class UnnamedGroup(DataError):
    """Its values show `column` to be the groups, so the table is read again with it as such."""

    def __init__(self, column: str) -> None:
        super().__init__(f"Pass {_flag('group_column', [column])}.")
        self.column = column


def vet_inputs(corpus: Corpus, request: ReadRequest) -> tuple[Corpus, dict[str, str]]:
    """The corpus without the columns that cannot be inputs, and the reason for each.

    Stops at a column that may be a measurement as well as a leak. --feature_columns is final.
    """
    if request.encoding or not (corpus.recordings and corpus.columns + corpus.label_columns):
        return corpus, {}
    if not request.options.leak_checks:
        climbs = _climbs(corpus)
        names = [corpus.columns[i].name for i, climb in climbs.items() if climb is not Climb.EITHER]
        wanted = request.options.feature_columns or len(climbs) == len(corpus.columns)
        reasons = {} if wanted else dict.fromkeys(names, "counts rows or time")
        return _without(corpus, reasons, request), reasons
    in_paths = not (request.wants(from_inputs=True) or request.wants(optional=True))
    sample, reasons = sample_rows(corpus, in_paths), {}
    if not request.options.feature_columns:
        reasons = _left_out(corpus, sample, request)
        kept = {c: values for c, values in sample.inputs.items() if c.name not in reasons}
        _stop_at_doubts(corpus, sample, list(kept), request)
        sample = replace(sample, inputs=kept)
    check_sentinels(sample, request.options)
    return _without(corpus, reasons, request), reasons


def _climbs(corpus: Corpus) -> dict[int, Climb]:
    """By column. Test data has no say."""
    known = [r.values for r in corpus.recordings if r.file.part != TEST]
    return find_climbs(known, timed=bool(corpus.options.time_column))


def _left_out(corpus: Corpus, sample: RowSample, request: ReadRequest) -> dict[str, str]:
    reasons = {}
    for index, column in enumerate(corpus.columns):
        if find_name(column.name, request.options.categorical_columns):
            continue
        if answers.restates_label(sample, column) and _is_answer(corpus, sample, column, request):
            reasons[column.name] = "repeats the label"
        elif (
            is_whole(sample.inputs[column])
            and identity.is_constant_in_sequences(sample, column)
            and not identity.is_shared(corpus.recordings, index)
        ):
            reasons[column.name] = "an id"
    climbs = {
        corpus.columns[index].name: climb
        for index, climb in _climbs(corpus).items()
        if corpus.columns[index].categories is None
    }
    if len(climbs) == len(corpus.columns):
        return reasons
    for name in (name for name, climb in climbs.items() if climb is Climb.EITHER):
        counters = [other for other, climb in climbs.items() if climb is Climb.COUNTER]
        inputs = [column for column in corpus.columns if column.name not in [*reasons, *counters]]
        raise DataError(
            f"Column {name!r} climbs steadily. If it is a clock, pass "
            f"{_flag('time_column', [name])}. If it is a measurement, pass "
            f"{_keep(inputs, corpus, request)}."
        )
    return reasons | dict.fromkeys(climbs, "counts rows or time")


def _is_answer(corpus: Corpus, sample: RowSample, column: Column, request: ReadRequest) -> bool:
    """Whether a column that follows from the label gives it away. A forecast reads both."""
    if _forecasts(corpus, request):
        return False
    exactly = _with_task(corpus, request).wants(kind="number")
    return not exactly or answers.restates_label(sample, column, exactly)


def _with_task(corpus: Corpus, request: ReadRequest) -> ReadRequest:
    """With the task that label columns suggest. That reads every label, so it is asked last."""
    if request.task or not corpus.label_columns:
        return request
    return replace(request, task=suggest_task(corpus))


def _forecasts(corpus: Corpus, request: ReadRequest) -> bool:
    return _with_task(corpus, request).wants(kind="number", from_inputs=True)


def _stop_at_doubts(
    corpus: Corpus, sample: RowSample, inputs: list[Column], request: ReadRequest
) -> None:
    options = request.options
    free = [c for c in inputs if not find_name(c.name, options.categorical_columns)]

    def stop(names: list[str], finding: str, readings: str) -> DataError:
        return DataError(
            f"{listing(map(repr, names))} {finding} {readings}To leave it out, pass "
            f"{_flag('ignore_columns', [*options.ignore_columns, *names])}. If it is an input that "
            f"the device will have, pass {_keep(inputs, corpus, request)}."
        )

    def as_group(name: str) -> str:
        if options.declares_groups:
            return ""
        return f"If it is a person or a device, pass {_flag('group_column', [name])}. "

    if names := [
        column.name
        for column in free
        if identity.is_constant_in_sequences(sample, column)
        and identity.is_shared(corpus.recordings, corpus.columns.index(column))
    ]:
        finding = "is constant within each sequence and shared by several."
        raise stop(names, finding, as_group(names[0]))
    stretches = [column for column in free if identity.numbers_stretches(sample, column)]
    if stretches and (not sample.labels or _with_task(corpus, request).wants(kind="number")):
        forecast = _forecasts(corpus, request)
        stretches = [c for c in stretches if not identity.steps_within_series(sample, c, forecast)]
    if names := [column.name for column in stretches]:
        alone = len(names) == 1 and not (options.declares_groups or corpus.options.sequence_column)
        if alone and identity.does_several_things(sample, stretches[0]):
            raise UnnamedGroup(names[0])
        flag = _flag("sequence_column", [*corpus.options.sequence_column, *names])
        readings = f"If it tells sequences apart, pass {flag}. {as_group(names[0])}"
        raise stop(names, "keeps each of its values for one stretch of rows.", readings)
    for test, finding in (
        (answers.refines_label, "gives the label away: each value has one label."),
        (identity.comes_round, "comes round in stretches that start where the label changes."),
    ):
        if (names := [c.name for c in free if test(sample, c)]) and not _forecasts(corpus, request):
            raise stop(names, finding, as_group(names[0]))
    labelled = bool(corpus.label_columns)
    if request.wants(optional=True) and (
        names := [c.name for c in free if answers.may_mark_anomalies(sample, c, labelled)]
    ):
        label = "" if labelled else f"If it does, pass {_flag('label_column', names[:1])}. "
        raise stop(names, "may mark what is abnormal.", label)


def _flag(name: str, columns: Iterable[str]) -> str:
    return f"--{name}={shlex.quote(','.join(columns))}"


def _keep(inputs: list[Column], corpus: Corpus, request: ReadRequest) -> str:
    """The flag that keeps these inputs, among which a forecast has its labels."""
    labels = corpus.label_columns if _forecasts(corpus, request) else ()
    return _flag("feature_columns", (column.name for column in (*labels, *inputs)))


def _without(corpus: Corpus, names: dict[str, str], request: ReadRequest) -> Corpus:
    if not names:
        return corpus
    kept = [index for index, column in enumerate(corpus.columns) if column.name not in names]
    classes = any(label.categories is not None for label in corpus.label_columns)
    if not kept and (classes or request.wants(from_inputs=False)):
        raise DataError(
            f"No input is left beside {listing(f'{n} ({why})' for n, why in names.items())}. "
            f"If the device will have these, pass {_keep(list(corpus.columns), corpus, request)}."
        )
    recordings = [
        replace(r, values=store.keep(store.by_blocks(lambda x: x.take(kept, axis=1), r.values)))
        for r in corpus.recordings
    ]
    return replace(corpus, recordings=recordings, columns=tuple(corpus.columns[i] for i in kept))
