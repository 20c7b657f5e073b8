"""What the model answers on the test set. Each task picks its pictures in `Task.panels`."""

from collections.abc import Callable, Iterator

import numpy as np
from matplotlib.axes import Axes

from pipelines.data import store
from pipelines.data.labels.anomalies import ABNORMAL
from pipelines.report import charts
from pipelines.report.parts import Panel, Passage, Section
from pipelines.run.outcome import Outcome
from pipelines.tasks.alarms import EVENT
from pipelines.tasks.anomaly import judged_rows, split_scores
from pipelines.tasks.estimating.task import PART_WAY, errors_by_age

_MOST_OUTPUTS = 3
_MOST_POINTS = 500
_FORECAST_STEPS = 80
_ANOMALY_STEPS = 400
_TOKENS = 480


def sections(outcome: Outcome) -> Iterator[Section]:
    if outcome.scores and (panels := list(outcome.trained.task.panels(outcome))):
        yield Section("Predictions", "What the Keras model answers on the test set.", panels)


def scatter(outcome: Outcome) -> Iterator[Panel]:
    predictions, names = outcome.scores["keras"].predictions, outcome.trained.task.output_names
    rows = charts.evenly(len(predictions.truth), _MOST_POINTS)
    shown = charts.evenly(len(names), _MOST_OUTPUTS)
    for output in shown:
        truth, predicted = predictions.truth[rows, output], predictions.predicted[rows, output]
        axes = charts.new_axes("true value", whole_x=False)
        axes.plot(truth, predicted, "o", alpha=0.5, markeredgewidth=0, label="predicted")
        ends = [truth.min(), truth.max()]
        axes.plot(ends, ends, label="perfect", **charts.GUIDE)
        yield Panel(
            f"Predicted against true: {names[output]}",
            charts.finished(axes),
            f"Each dot is one of {len(rows):,} sequences. A cloud that is flatter than the dashed "
            f"line means that the model falls back on the mean.{_part(shown, names)}",
        )
    yield _errors(outcome)


def estimates(outcome: Outcome) -> Iterator[Panel]:
    ours, names = outcome.scores["keras"].predictions, outcome.trained.task.output_names
    shown = charts.evenly(len(names), _MOST_OUTPUTS)
    for output in shown:
        spread = charts.evenly(len(ours.truth), 200 * _MOST_POINTS)
        known = spread[np.isfinite(ours.truth[spread, output])]
        steps = known[charts.evenly(len(known), _MOST_POINTS)]
        axes = charts.new_axes("test step")
        axes.plot(steps, ours.truth[steps, output], color="#20262d", linewidth=1, label="true")
        axes.plot(steps, ours.predicted[steps, output], color="C0", linewidth=1, label="model")
        yield Panel(
            f"Estimate of {names[output]}",
            charts.finished(axes),
            "All test sequences, end to end. The model starts each afresh, and never reads the "
            f"true value.{_part(shown, names)}",
        )
    yield _errors_by_age(outcome)
    yield _errors(outcome)


def _errors_by_age(outcome: Outcome) -> Panel:
    """Each span of steps is drawn over its whole width."""
    axes = charts.new_axes("steps since the reset")
    starts = {"mae": "at the start", "mae_part_way": f"{PART_WAY:.0%} into it"}
    for metric, label in starts.items():
        if errors := errors_by_age(outcome.scores["keras"].metrics, metric):
            steps = np.ravel([(first + 1, last + 2) for first, last in errors])
            axes.plot(steps, np.repeat(list(errors.values()), 2), label=label)
    axes.set_xscale("log")
    axes.set_ylim(bottom=0)
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.minorticks_off()
    return Panel(
        "Error by time since the start",
        charts.finished(axes),
        "The mean absolute error of a model that is switched on at the start of each test "
        "recording, and part-way. Where the lines meet, it has found its footing. A line that "
        "climbs on the right means drift, or that the ends of the recordings are harder.",
    )


def forecasts(outcome: Outcome) -> Iterator[Panel]:
    task, ours = outcome.trained.task, outcome.scores["keras"].predictions
    shown = charts.evenly(len(task.output_names), _MOST_OUTPUTS)
    for output in shown:
        steps = _richest(ours.truth[:, output], np.isfinite, _FORECAST_STEPS)
        naive = outcome.baseline.predictions.predicted[steps, output]
        axes = charts.new_axes("test step")
        axes.plot(steps, ours.truth[steps, output], color="#20262d", linewidth=1, label="true")
        axes.plot(steps, naive, ":", color="C1", linewidth=1, label=task.baseline_name)
        axes.plot(steps, ours.predicted[steps, output], color="C0", linewidth=1, label="model")
        yield Panel(
            f"Forecast of {task.output_names[output]}",
            charts.finished(axes),
            "+N is N steps ahead. The model should lie closer to the true line than the last value "
            f"does, which only trails it. Gaps were not scored.{_part(shown, task.output_names)}",
        )
    yield _errors(outcome)


def _errors(outcome: Outcome) -> Panel:
    task, groups = outcome.trained.task, {}

    def sizes(truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        errors = np.abs(predicted - truth) / task.unit
        return errors[np.isfinite(errors)]

    for name, score in {
        "model": outcome.scores["keras"],
        task.baseline_name: outcome.baseline,
    }.items():
        groups[name] = store.by_blocks(sizes, score.predictions.truth, score.predictions.predicted)
    return Panel(
        "Errors of the whole test set",
        charts.finished(_histograms("size of the error", groups, 3)),
        "An error of 1 is the baseline's RMSE on the training data, so further left is better. "
        "The last bar holds all larger errors too.",
    )


def anomalies(outcome: Outcome) -> Iterator[Panel]:
    result, threshold = outcome.scores["keras"], outcome.trained.task.threshold
    predictions, judged = result.predictions, judged_rows(result.predictions)
    assert threshold is not None and predictions.decisions is not None
    scores, (normal, abnormal) = predictions.predicted, split_scores(judged)
    # Where normal and abnormal alternate there is most to see; failing that, where flags do.
    values, level = (predictions.truth, ABNORMAL - 1) if len(abnormal) else (scores, threshold)
    steps = _richest(values, lambda v: np.diff(v > level, prepend=v[0] > level), _ANOMALY_STEPS)
    axes = charts.new_axes("test step")
    axes.plot(steps, scores[steps], linewidth=1, label="score")
    axes.axhline(threshold, label="threshold", **charts.GUIDE)
    if len(marked := steps[predictions.truth[steps] == ABNORMAL]):
        axes.plot(marked, scores[marked], "o", color=charts.RED, markersize=3, label="abnormal")
    if len(raised := steps[predictions.decisions[steps, EVENT]]):
        axes.plot(raised, scores[raised], "^", markersize=7, label="alarm")
    counts = {"faults": 0, "faults_found": 0} | result.metrics
    found = round(counts["faults"] * counts["faults_found"])
    yield Panel(
        "Anomaly score over time",
        charts.finished(axes),
        "The score is how far the forecast missed. Above the dashed line a step is flagged, and a "
        "triangle marks the start of an alarm. "
        + (
            "Red dots below the line are missed. "
            if len(marked)
            else "No step is labelled abnormal. "
        )
        + f"False alarms in the whole test set: {counts['false_alarms']:,}."
        + f" Faults found: {found:,} of {counts['faults']:,}." * bool(counts["faults"]),
    )

    groups = {"normal or unlabelled": normal, "abnormal": abnormal}
    top = max(
        np.quantile(store.join([judged.predicted]), 0.99, overwrite_input=True), 1.5 * threshold
    )
    axes = _histograms("score", groups, top)
    axes.axvline(threshold, **charts.GUIDE)
    yield Panel(
        "Scores of the whole test set",
        charts.finished(axes),
        "The less normal and abnormal scores overlap, the better. --false_alarm_rate moves the "
        "dashed threshold. The last bar holds all higher scores too.",
    )


def surprise(outcome: Outcome) -> Iterator[Panel]:
    task, ours = outcome.trained.task, outcome.scores["keras"].predictions
    bits, naive = (
        -np.log2(np.maximum(one.predicted, 1e-30)) for one in (ours, outcome.baseline.predictions)
    )
    gap, count = (" ", _TOKENS // 4) if task.encoding.options.tokens == "words" else ("", _TOKENS)
    tokens = [task.encoding.vocabulary[token] for token in ours.truth[:count]]
    yield Panel(
        "What surprised the model",
        Passage(list(zip(tokens, bits[:count].tolist(), strict=True)), gap),
        "The start of the test text. The darker a token, the less the model expected it.",
        wide=True,
    )
    groups = {"model": bits, task.baseline_name: naive}
    yield Panel(
        "Bits a token",
        charts.finished(_histograms("bits", groups, float(np.quantile(naive, 0.999)))),
        "A token that is given a chance of one in 2ⁿ costs n bits, so further left is better. The "
        "last bar holds all dearer tokens too.",
    )


def _histograms(x_label: str, groups: dict[str, np.ndarray], top: float) -> Axes:
    """Each group's values from 0 to `top`, as shares of that group."""
    axes = charts.new_axes(x_label, whole_x=False)
    edges = np.histogram_bin_edges([], 40, (0, top))

    def counts(values: np.ndarray) -> np.ndarray:
        return np.histogram(np.minimum(values, top, dtype=float), 40, (0, top))[0]

    for label, values in groups.items():
        if len(values):
            shares = store.total(counts, values) / len(values)
            axes.stairs(shares, edges, fill=True, alpha=0.6, label=label)
    charts.as_percent(axes)
    return axes


def _richest(values: np.ndarray, marks: Callable[..., np.ndarray], length: int) -> np.ndarray:
    """The indices of the first stretch of `length` steps in which `marks` finds the most."""
    length, most, start = min(length, len(values)), -1, 0
    for block in store.spans(len(values) - length + 1, 1):
        totals = np.append(0, np.cumsum(marks(values[block.start : block.stop + length - 1])))
        found = totals[length:] - totals[:-length]
        if found.max() > most:
            most, start = found.max(), block.start + int(found.argmax())
    return start + np.arange(length)


def _part(shown: np.ndarray, names: tuple[str, ...]) -> str:
    return f" {len(shown)} of {len(names)} outputs are drawn." if len(shown) < len(names) else ""
