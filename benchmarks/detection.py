"""Misses and false accepts of the detection recipes, in the generated C, from raw samples.

    python -m benchmarks.detection [--cases=jarvis,transition] [--runs=runs/detection] [--data=data]

A case is trained unless its run is there already. The streams are put together and scored here, and
not by the pipeline, so that the two check each other.
"""

import csv
import gzip
import json
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile

from export.c import HostStream
from export.plumbing.console import one_line_errors
from export.plumbing.flags import Options, Parser, flag
from export.plumbing.tables import table
from pipelines import train
from pipelines.data.recordings import runs

WORDS = ("jarvis", "alexa", "computer", "smart_mirror", "snowboy", "view_glass")
# Decibels over the noise, the factor on both, and whether that is of a file's speech or of all of
# it. A word takes a quarter of its clip, so the former has about 6 dB more noise.
CONDITIONS = {
    "30 dB": (30, 1.0, True),
    "10 dB by file": (10, 1.0, False),
    "by file, a tenth": (10, 0.1, False),
    "10 dB by speech": (10, 1.0, True),
    "by speech, a tenth": (10, 0.1, True),
}
_RATE, _FRAME = 16_000, 320
_LATE_SECONDS = 0.5  # After a word's clip.
_TRANSITIONS, _LATE_ROWS = range(7, 13), 100
_MODELS = Path(__file__).resolve().parents[1] / "models"

Span = tuple[int, int]


@dataclass(frozen=True)
class DetectionOptions(Options):
    """What to measure"""

    cases: tuple[str, ...] = flag(
        (*WORDS, "transition"), "Words, or har's transitions.", choices=(*WORDS, "transition")
    )
    runs: str = flag("runs/detection", "The folder that holds a run for each case.")
    data: str = flag("data", "The folder that holds the data sets.")


def counted(events: Sequence[int], spans: Sequence[Span]) -> tuple[int, int]:
    """The spans that hold no event, and the events that are not the first of a span."""
    found = {next((t for t in events if start <= t < stop), None) for start, stop in spans} - {None}
    return len(spans) - len(found), len(events) - len(found)


def speech_level(sound: np.ndarray) -> float:
    """The root mean square of the frames within 20 dB of the loudest, so no pause counts."""
    power = np.square(sound[: len(sound) // _FRAME * _FRAME]).reshape(-1, _FRAME).mean(axis=1)
    return float(np.sqrt(power[power >= power.max() / 100].mean()))


def sounds(folder: Path) -> Iterator[tuple[str, np.ndarray]]:
    for path in sorted(path for path in folder.rglob("*") if path.is_file()):
        sound, rate = soundfile.read(path, dtype="float32")
        assert rate == _RATE, path
        yield path.parent.name, sound


def measure_word(word: str, run: Path, data: Path) -> dict[str, str]:
    """All test words and speech, shuffled, over the test noise; and then that noise alone."""
    rng = np.random.default_rng(0)
    spoken = [
        c for name in ("wake_words", "librispeech", "an4") for c in sounds(data / name / "test")
    ]
    spoken = [spoken[index] for index in rng.permutation(len(spoken))]
    noises = [sound for _, sound in sounds(data / "noise" / "test")]
    speech, lengths = np.concatenate([sound for _, sound in spoken]), [len(s) for _, s in spoken]
    noise = np.resize(np.concatenate([sound / sound.std() for sound in noises]), len(speech))
    ends, stream = np.cumsum(lengths), HostStream(run / "export" / "c")
    spans = [
        (end - len(sound), end + int(_LATE_SECONDS * _RATE))
        for (label, sound), end in zip(spoken, ends, strict=True)
        if label == word
    ]
    row = {"events": str(len(spans))}
    for name, (decibels, gain, by_speech) in CONDITIONS.items():
        levels = [speech_level(sound) if by_speech else sound.std() for _, sound in spoken]
        under = noise * np.repeat(np.array(levels, np.float32), lengths) * 10 ** (-decibels / 20)
        pcm = np.concatenate([speech + under, *noises]) * gain
        stream.reset()
        times = (np.flatnonzero(stream.decide_pcm(pcm).event) + 1) * stream.audio_hop
        row[name] = "{} missed, {} false".format(*counted(times.tolist(), spans))
    return row | {"minutes": f"{len(pcm) / _RATE / 60:.1f}"}


def measure_transitions(run: Path, data: Path) -> dict[str, str]:
    """An event on rows that nobody labelled counts as false."""
    stream, totals = HostStream(run / "export" / "c"), np.zeros(4, int)
    for path in sorted((data / "har" / "test").glob("*.csv.gz")):
        with gzip.open(path, "rt") as file:
            rows = np.array(list(csv.reader(file))[1:], np.float32)
        labels = rows[:, -1]
        spans = [(a, b + _LATE_ROWS) for a, b in runs(labels) if labels[a] in _TRANSITIONS]
        stream.reset()
        events = np.flatnonzero(stream.decide(rows[:, :-1]).event).tolist()
        totals += [len(spans), *counted(events, spans), len(rows)]
    result = f"{totals[1]} missed, {totals[2]} false"
    return {"events": str(totals[0]), "as recorded": result, "minutes": f"{totals[3] / 3000:.1f}"}


def trained(case: str, run: Path, data: Path) -> dict[str, str]:
    """Trains the case's recipe if need be, and gives the sizes."""
    row, start = {}, time.process_time()
    if not (run / "metrics.json").exists():
        recipe = _MODELS / ("wake_word.flags" if case in WORDS else "har_transitions.flags")
        lines = [line for line in recipe.read_text().splitlines() if line.startswith("--")]
        flags = [line.replace("data/", f"{data}/") for line in lines]
        train.main(
            [*flags, *[f"--classes={case}"] * (case in WORDS), f"--run_dir={run}", "--resume"]
        )
        row["CPU seconds"] = f"{time.process_time() - start:.0f}"
    targets = json.loads((run / "metrics.json").read_text())["targets"]
    return {name: f"{targets[name]['bytes']:,} B" for name in ("c", "micro")} | row


def main(arguments: Sequence[str]) -> None:
    options = DetectionOptions(**Parser(__doc__).add(DetectionOptions).parse(arguments))
    data, rows = Path(options.data), {}
    for case in options.cases:
        sizes = trained(case, run := Path(options.runs, case), data)
        found = measure_word(case, run, data) if case in WORDS else measure_transitions(run, data)
        rows[case] = found | sizes
        print(table(rows), flush=True)


if __name__ == "__main__":
    with one_line_errors():
        main(sys.argv[1:])
