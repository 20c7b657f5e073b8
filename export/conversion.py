"""`convert`: a Keras model in, verified device files out."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

import keras
import numpy as np
from numpy.typing import ArrayLike

from export.c.text import check_name
from export.errors import ExportError, VerificationError
from export.job import Job
from export.metadata import Metadata
from export.results import Export, TargetResult
from export.sequences import checked_sequences, sample, without_padding
from export.source import Source
from export.step import NotStreamable
from export.targets import ALL_TARGETS, TARGETS, checked_targets

_DEFAULT_CHECK_STEPS = 8000


def convert(
    model: keras.Model,
    calibration: Iterable[ArrayLike],
    out_dir: str | Path,
    targets: Sequence[str] = ALL_TARGETS,
    *,
    metadata: Metadata | None = None,
    name: str = "model",
    check: Iterable[ArrayLike] | None = None,
    skip_unsupported: bool = False,
) -> Export:
    """Writes `model` for each target, and runs every file against Keras.

    Args:
        model: a Sequential or functional model with one input and one output. It is not changed.
        calibration: training data, as `[sequences, time, features]` or a list of `[time, features]`
            arrays. Token ids have no features axis.
        out_dir: where the files go.
        targets: any of float, mobile, micro and c.
        metadata: names, labels, vocabulary and audio front end to store in the files.
        name: the prefix of the generated C, C++ and Java.
        check: the sequences to verify on; by default a sample of `calibration`. The result holds
            every target's outputs on them.
        skip_unsupported: skip a target that cannot take the model, instead of raising. With the
            default targets, that is also how a model that reads backwards skips micro and c.

    Raises:
        ExportError: before anything is written, if the data is unfit or a target cannot take the
            model.
        VerificationError: if a file does not match Keras. It carries the whole result.
    """
    check_name(name)
    wanted, source = checked_targets(targets), Source(model)
    sequences = _real_steps(calibration, source, "calibration")
    if check is None:
        to_check = sample(sequences, _DEFAULT_CHECK_STEPS, cut=source.layout.length is None)
    else:
        to_check = _real_steps(check, source, "check")
    job = Job(source, sequences, to_check, metadata or Metadata(), name, Path(out_dir))
    _check_metadata(job)

    backwards = isinstance(job.step, NotStreamable) and job.step.backwards
    refusals = _refusals(job, wanted)
    may_skip = skip_unsupported or (backwards and targets is ALL_TARGETS)
    if refusals and (not may_skip or len(refusals) == len(wanted)):
        raise ExportError(_refusal_message(job, refusals))
    results = {
        target: TargetResult(target, skipped=refusals[target])
        if target in refusals
        else TARGETS[target].write(job)
        for target in wanted
    }
    export = Export(
        job.out_dir, results, job.expected, tuple(_notes(job, set(wanted) - set(refusals)))
    )
    if failures := [f"{name}: {r.failure}" for name, r in results.items() if r.failure]:
        raise VerificationError(
            f"Verification failed. {'; '.join(failures)}. Do not deploy those files. Calibrate on "
            "data more like what the model will meet, or use another target.",
            export,
        )
    return export


def _real_steps(sequences: Iterable[ArrayLike], source: Source, role: str) -> list[np.ndarray]:
    checked, padding = checked_sequences(sequences, source.layout, role), source.layout.padding
    return checked if padding is None else without_padding(checked, padding)


def _check_metadata(job: Job) -> None:
    """Also runs Keras, so that a model which fails on the data does so before any file exists."""
    given, inputs = job.given, job.calibration[0][0].size
    outputs = np.atleast_1d(job.expected[0]).shape[-1]
    if given.audio and given.audio.bands != inputs:
        raise ExportError(f"The front end has {given.audio.bands} bands for {inputs} inputs.")
    if len(given.features) not in (0, inputs):
        raise ExportError(f"There are {len(given.features)} feature names for {inputs} inputs.")
    if len(given.labels) not in (0, outputs):
        raise ExportError(f"There are {len(given.labels)} labels for {outputs} outputs.")


def _refusals(job: Job, targets: Iterable[str]) -> dict[str, str]:
    refusals = {}
    for target in targets:
        try:
            TARGETS[target].prepare(job)
        except ExportError as error:
            refusals[target] = str(error)
    return refusals


def _refusal_message(job: Job, refusals: dict[str, str]) -> str:
    others = [target for target in TARGETS if target not in refusals]
    able = [target for target in others if not _refusals(job, [target])]
    advice = f"These targets work: {', '.join(able)}" if able else "No target can take it"
    whole = " (over a whole sequence)" if able and not job.metadata.streaming else ""
    reasons = "; ".join(dict.fromkeys(refusals.values()))
    return f"Cannot export to {', '.join(refusals)}: {reasons}. {advice}{whole}."


def _notes(job: Job, written: Collection[str]) -> Iterator[str]:
    padding, metadata = job.source.layout.padding, job.metadata
    masked = padding is not None and np.isfinite(padding) and not metadata.token_count
    if masked and metadata.streaming:
        yield f"A stream has no padding: a step of all {padding:g}s counts, though Keras masks it."
    for target in (target for target in TARGETS if target not in written):
        for path in filter(Path.exists, [job.out_dir / f"{target}.tflite", job.out_dir / target]):
            yield f"{path} is left from an earlier export, and may hold another model."
