"""The files of a run as Runners. Only `keras` needs TensorFlow."""

import importlib.util
from collections.abc import Callable
from typing import Any

import numpy as np

import export
from export.plumbing.console import import_tensorflow
from pipelines.data.examples import Example, Step
from pipelines.inference.runner import Runner
from pipelines.run.folder import RunFolder
from pipelines.tasks.base import Task


class DeviceRunner(Runner):
    """An exported file. One that has an audio front end gets raw samples, `[time, hop]`."""

    def __init__(self, stream: Any, run: Callable, hop: int | None, streams: bool = True) -> None:
        self._stream, self._run, self._hop, self.streams = stream, run, hop, streams

    @property
    def state(self) -> Any:
        return self._stream.state

    @state.setter
    def state(self, value: Any) -> None:
        self._stream.state = value

    def example_input(self, example: Example) -> np.ndarray:
        if self._hop is None or example.samples is None:
            return example.x
        return example.samples()[: len(example.x) * self._hop].reshape(-1, self._hop)

    def step_input(self, step: Step) -> np.ndarray:
        return step.x if self._hop is None or step.samples is None else step.samples

    def reset(self) -> None:
        self._stream.reset()

    def run(self, x: np.ndarray) -> np.ndarray:
        return np.atleast_2d(self._run(x.ravel() if self._hop else x))


def open_runner(folder: RunFolder, task: Task, target: str) -> Runner:
    """`micro` runs in TFLite Micro where that is installed, and `c` is compiled here."""
    path = {"keras": folder.model, "c": folder.export / "c"}.get(
        target, folder.export / f"{target}.tflite"
    )
    if not path.exists():
        raise export.UserError(f"{folder.path} has no {target} model: {path} is missing.")
    if target == "keras":
        import_tensorflow()
        from pipelines.training.network import KerasRunner

        return KerasRunner(export.load_model(path))
    hop = task.encoding.audio.hop if task.encoding.audio else None
    if target == "c":
        from export import c

        compiled = c.HostStream(path, folder.c_name())
        return DeviceRunner(compiled, compiled.run_pcm if hop else compiled.run, hop)
    on_micro = target == "micro" and importlib.util.find_spec("tflite_micro")
    stream = export.Stream(path, runtime="tflm" if on_micro else "litert")
    metadata = stream.metadata
    return DeviceRunner(
        stream, stream.run, hop if metadata.takes_samples else None, metadata.streaming
    )
