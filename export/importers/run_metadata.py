"""The labels, vocabulary and audio front end that a training run leaves with its model.

They are inside the .keras file, so they follow a copy. Keras drops them when it saves the model
again, and kgate's first release did not store them there: then the run's task.json serves, as far
as it still describes the model.
"""

import json
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from export.audio import LogMel
from export.decisions.alarm import Alarm
from export.metadata import METADATA_NAME, Metadata
from export.plumbing.errors import UserError
from export.plumbing.run_files import FLAGS, TASK, read_json

if TYPE_CHECKING:
    import keras

# Keras's own note of its version and the date. It takes a further entry for an asset to unpack.
_ENTRY = "metadata.json"
_DAMAGE = (ValueError, LookupError, TypeError, AttributeError)


def save_with_metadata(model: "keras.Model", metadata: Metadata, path: Path) -> None:
    """Writes an ordinary .keras file that also holds `metadata`."""
    model.save(path)
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    notes = json.loads(entries[_ENTRY]) | {METADATA_NAME: json.loads(metadata.to_json())}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (entries | {_ENTRY: json.dumps(notes).encode()}).items():
            archive.writestr(name, content)


def find_metadata(path: Path, model: "keras.Model") -> tuple[Metadata, str]:
    """What a run knew of `model`, which was loaded from `path`, and a remark for the user."""
    if path.suffix != ".keras" or not zipfile.is_zipfile(path):
        return Metadata(), ""
    if own := _own_metadata(path):
        return own, ""
    task = path.resolve().with_name(TASK)
    if not task.is_file():
        return Metadata(), ""
    try:
        stored = read_json(task, encoding=dict)
    except UserError:
        if task.with_name(FLAGS).exists():
            raise
        return Metadata(), ""  # Another program's file of that name.
    try:
        metadata, mean = _from_task(stored, task), np.array(stored["encoding"]["mean"], float)
    except _DAMAGE as error:
        raise UserError(f"{task} is damaged ({error!r}).") from None
    if not _takes_inputs(model, metadata.vocabulary, mean):
        return Metadata(), f"{task} describes another model's inputs, so nothing is taken from it."
    outputs = len(metadata.labels or metadata.vocabulary)
    if getattr(model, "output_shape", [None])[-1] != outputs:
        remark = f"{task} describes {outputs} outputs, unlike the model. It gives only the inputs."
        return replace(metadata, labels=(), extra={}, decision=None), remark
    return metadata, f"The model's inputs and outputs are described by {task}."


def _own_metadata(path: Path) -> Metadata | None:
    try:
        with zipfile.ZipFile(path) as archive:
            notes = json.loads(archive.read(_ENTRY)) if _ENTRY in archive.namelist() else {}
        stored = notes.get(METADATA_NAME)
        return stored and Metadata.from_json(json.dumps(stored), path)
    except UserError:
        raise
    except (*_DAMAGE, zipfile.BadZipFile) as error:
        raise UserError(f"{path} is damaged ({error!r}).") from None


def _takes_inputs(model: "keras.Model", vocabulary: tuple[str, ...], mean: np.ndarray) -> bool:
    """Whether the model has the run's first layer. Fine-tuning keeps its size and its means."""
    import keras

    layers = model._flatten_layers()
    if vocabulary:
        tables = (one for one in layers if isinstance(one, keras.layers.Embedding))
        return any(table.input_dim == len(vocabulary) for table in tables)
    means = (np.ravel(one.mean) for one in layers if isinstance(one, keras.layers.Normalization))
    return any(own.shape == mean.shape and np.allclose(own, mean) for own in means)


def _from_task(stored: dict[str, Any], path: Path) -> Metadata:
    if "metadata" in stored:
        return Metadata.from_json(json.dumps(stored["metadata"]), path)
    return _from_first_release(stored)


def _from_first_release(stored: dict[str, Any]) -> Metadata:
    """Its task.json holds only what the metadata was made from. New tasks add nothing here."""
    encoding, options = stored["encoding"], stored["options"]
    features: list[str] = []
    for column in encoding["columns"]:
        name, categories = column["name"], column["categories"]
        features += [name] if categories is None else [f"{name}={one}" for one in categories]
    if (samples := encoding["options"]["samples_per_step"]) > 1:
        features = [f"{name}[{sample}]" for sample in range(samples) for name in features]

    task, labels, targets = encoding["need"], encoding["labels"], encoding["targets"]
    if task in ("forecast", "anomaly"):
        steps = range(1, options["horizon"] + 1)
        labels = [f"{features[target]}+{ahead}" for ahead in steps for target in targets]
    flags = {
        "classify": ["class_weights"],
        "tag": ["class_weights", "label_delay"],
        "forecast": ["horizon"],
        "anomaly": ["label_delay", "score_window", "false_alarm_rate"],
    }
    extra = {"task": task} | {name: options[name] for name in flags.get(task, [])}
    if samples > 1:
        extra["samples_per_step"] = samples
    alarm = None
    if (threshold := stored["threshold"]) is not None:
        extra |= {"threshold": threshold, "unit": stored["unit"], "targets": targets}
        window, rate = options["score_window"], options["false_alarm_rate"]
        alarm = Alarm.of(targets, stored["unit"], window, threshold, rate)
    audio = encoding["audio"] and LogMel(**encoding["audio"])
    vocabulary = tuple(encoding["vocabulary"])
    return Metadata(tuple(features), tuple(labels), vocabulary, audio, extra, alarm)
