"""The files of a run as Runners. Only `keras` needs TensorFlow."""

import importlib.util

import export
from export.plumbing.console import import_tensorflow
from export.runner import Runner
from pipelines.run.folder import RunFolder
from pipelines.tasks.base import Task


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
    if target == "c":
        from export import c

        compiled = c.HostStream(path, folder.c_name())
        return c.FromSamples(compiled) if task.encoding.audio else compiled
    on_micro = target == "micro" and importlib.util.find_spec("tflite_micro")
    return export.Stream(path, runtime="tflm" if on_micro else "litert")
