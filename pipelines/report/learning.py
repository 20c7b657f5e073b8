"""The learning curves."""

from collections.abc import Iterator
from typing import Any

from matplotlib.axes import Axes

from pipelines.data.plumbing.names import counted
from pipelines.report import charts
from pipelines.report.parts import Panel, Section
from pipelines.run.outcome import Outcome
from pipelines.training.fit import Trained


def sections(outcome: Outcome) -> Iterator[Section]:
    trained, job = outcome.trained, outcome.job
    kept = f"epoch {trained.best.epoch}, the best on validation data, which a dotted line marks."
    if job.task.label_spec.streamed:
        kept = "the last."
    if trained.scored is not trained.best:
        kept = (
            f"the last. Those after epoch {trained.scored.epoch}, which a dotted line marks, "
            "learnt from the validation data too."
        )
    yield Section(
        "Learning",
        f"Trained for {counted(len(trained.history), 'epoch')}. The model has the weights of "
        f"{kept}",
        [
            _loss(trained),
            _metric(trained, job.metric),
            _gradients(trained, job.config.training.clip_norm),
        ],
    )


def _loss(trained: Trained) -> Panel:
    axes = _epochs(trained)
    losses = _curve(axes, trained, "loss", label="training")
    losses += _curve(axes, trained, "validation_loss", label="validation")
    if 0 < 30 * min(losses) < max(losses):
        charts.use_decades(axes, losses)
    return Panel(
        "Loss",
        charts.finished(axes),
        "Both should fall. If validation turns upwards while training goes on falling, the model "
        "is memorising: add dropout or data. If both still fall at the end, train for longer.",
    )


def _metric(trained: Trained, metric: str) -> Panel:
    axes = _epochs(trained)
    _curve(axes, trained, "validation_metric", color="C1")
    if metric == "accuracy":
        charts.as_percent(axes)
    return Panel(
        f"Validation {metric}",
        charts.finished(axes),
        "Measured after each epoch on data that is not trained on. Jumps between late epochs show "
        "how much of the score is chance.",
    )


def _gradients(trained: Trained, clip_norm: float) -> Panel:
    axes = _epochs(trained)
    _curve(axes, trained, "gradient_norm", label="norm")
    caption = "The mean norm of an epoch's gradients. Spikes mean that they explode. "
    if clip_norm:
        axes.axhline(clip_norm, label="limit", **charts.GUIDE)
        axes.set_ylim(top=max(axes.get_ylim()[1], 1.4 * clip_norm))
        right = axes.twinx()
        _curve(right, trained, "clipped_share", label="clipped (right)", color="C1")
        right.set(ylim=(0, 1.05), yticks=[0, 0.5, 1])
        right.grid(False)
        charts.as_percent(right)
        charts.make_room_on_the_right(axes)
        caption += "The share of updates cut to --clip_norm usually falls as training settles."
    else:
        caption += "No update was clipped, since --clip_norm is 0."
    axes.set_ylim(bottom=0)
    return Panel("Gradient norm and clipped updates", charts.finished(axes), caption)


def _epochs(trained: Trained) -> Axes:
    axes = charts.new_axes("epoch")
    axes.axvline(trained.scored.epoch, color=charts.GREY, linestyle=":", linewidth=1)
    axes.set_xlim(0, 1.02 * len(trained.history) + 0.2)
    return axes


def _curve(axes: Axes, trained: Trained, field: str, **style: Any) -> list[float]:
    """Plots a field of `Epoch`, and returns its values."""
    values = [getattr(epoch, field) for epoch in trained.history]
    values = [value for value in values if value is not None]
    marker = "o" if len(values) < 10 else ""
    axes.plot(range(1, len(values) + 1), values, marker=marker, **style)
    return values
