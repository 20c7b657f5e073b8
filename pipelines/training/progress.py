"""What a person sees of training: a progress bar, a line per epoch, and TensorBoard logs."""

import sys
from pathlib import Path
from typing import Self

import tensorflow as tf
from tqdm import tqdm

from export.plumbing.errors import UserError
from pipelines.run.folder import how_to_resume
from pipelines.training.checkpoints import Epoch


class Progress:
    """Its two methods are the callbacks of `fit`."""

    def __init__(self, logs: Path, metric: str) -> None:
        self._logs, self._metric = logs, metric
        self._bar = tqdm(unit=" updates", leave=False, disable=None, delay=0.1)
        self._writer: tf.summary.SummaryWriter | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()

    def on_updates(self, done: int, total: int) -> None:
        self._bar.total = total
        self._bar.update(done - self._bar.n)

    def on_epoch(self, epoch: Epoch) -> None:
        scores = "learns from the validation data too"
        if epoch.criterion is not None:
            metric = f"{self._metric} {epoch.validation_metric:.4g}"
            scores = f"validation: loss {epoch.validation_loss:<9.4g} {metric}"
        self._bar.write(f"epoch {epoch.epoch:3}  loss {epoch.loss:<9.4g} {scores}")
        sys.stdout.flush()
        scalars = {name: value for name, value in vars(epoch).items() if value is not None}
        try:
            self._writer = self._writer or tf.summary.create_file_writer(str(self._logs))
            with self._writer.as_default(step=scalars.pop("epoch")):
                for name, value in scalars.items():
                    tf.summary.scalar(name, value)
            self._writer.flush()
        except tf.errors.OpError:
            raise UserError(
                f"Cannot write to {self._logs}; is the disk full? Epoch {epoch.epoch} is saved: "
                f"make room, then {how_to_resume(self._logs.parent)}"
            ) from None
