"""Writes b754fc4.tar.xz: tiny runs and a search, made by that release, and what it said of them.

It imports the release's own modules, so run it with a checkout of that commit on the path:

    PYTHONPATH=CHECKOUT python tests/released/record.py

The archive is the record of what users hold. Never write it again with later code.

    data/              generated here, and named by relative paths
    interrupted/NAME   stopped by Ctrl-C within the second epoch
    finished/NAME      the same run, once the release had resumed and exported it
    searches/          two trials done and the third killed; and what the release made of that
    recorded.json      each command's flags and defaults, and the predictions and scores
"""

import contextlib
import dataclasses
import io
import json
import os
import shutil
import signal
import tarfile
import tempfile
import wave
import zlib
from pathlib import Path
from unittest import mock

import numpy as np

ARCHIVE = Path(__file__).resolve().with_name("b754fc4.tar.xz")
TARGETS = ("keras", "float", "mobile", "micro", "c")
SMALL = ["--units=4", "--epochs=3", "--batch_size=8", "--learning_rate=0.01"]
AUGMENTED = [
    *("--dropout=0.1", "--recurrent_dropout=0.1", "--temporal_dropout=0.05", "--noise=0.1"),
    *("--random_gain=0.1", "--random_offset=0.1", "--random_speed=0.1", "--weight_decay=0.05"),
]
# The flags of each run, and the data that it is asked about.
RUNS = {
    "classify": (["--data=data/clips.npz", "--cell=lstm", *AUGMENTED], "data/clips.npz"),
    "regress": (
        ["--data=data/sums.npz", "--cell=fastgrnn", "--layers=2", "--rank=2", "--dropout=0.1"],
        "data/sums.npz",
    ),
    "tag": (["--data=data/modes.csv", "--max_length=16", "--label_delay=2"], "data/modes.csv"),
    "forecast": (
        ["--data=data/meter.csv", "--task=forecast", "--label_column=a", "--horizon=2"],
        "data/meter.csv",
    ),
    "anomaly": (["--data=data/faults.csv", "--task=anomaly", "--max_length=16"], "data/faults.csv"),
    "words": (
        ["--data=data/reviews.txt", "--embedding=4", "--adversarial=0.05"],
        "data/reviews.txt",
    ),
    "characters": (["--data=data/prose.txt", "--embedding=4", "--max_length=16"], "data/prose.txt"),
    "audio": (
        ["--data=data/tones", "--mel_bands=8", "--noise=0.1", "--random_speed=0.1"],
        "data/tones",
    ),
}
SEARCH = [
    *("--data=data/clips.npz", "--units=4", "--epochs=1", "--batch_size=8", "--targets="),
    "--keep=cell,units,rank,layers,recurrent_dropout,batch_size",
]


def printed(command, *arguments):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        command.main(list(arguments))
    return output.getvalue()


def arithmetic():
    """A checksum of float32 steps like the audio front end's, whose last bits vary with the CPU."""
    values = (np.arange(20 * 256) * 7919 % 1009 / 1009).astype(np.float32).reshape(20, 256)
    power = np.abs(np.fft.rfft(values)) ** 2
    return zlib.crc32(np.log(power @ np.ascontiguousarray(values[:8, :129].T)).tobytes())


def write_data(folder):
    rng = np.random.default_rng(0)
    folder.mkdir()

    kinds = np.arange(60) % 3
    clips = rng.normal(0, 0.5, (60, 10, 3)) + np.eye(3)[kinds][:, None]
    np.savez(folder / "clips.npz", x=clips.round(2).astype(np.float32), y=kinds)
    np.savez(folder / "sums.npz", x=clips.round(1), y=clips[:, :, 0].sum(axis=1).round(2))

    def table(name, **columns):
        rows = [columns, *zip(*columns.values(), strict=True)]
        (folder / name).write_text("".join(",".join(map(str, row)) + "\n" for row in rows))

    def noisy(values):
        return (values + rng.normal(0, 0.1, len(values))).round(2)

    steps = np.arange(400)
    sine, cosine, mode = np.sin(steps / 3), np.cos(steps / 3), steps // 12 % 2
    table("modes.csv", a=noisy(mode), b=noisy(sine), label=np.array(["rest", "walk"])[mode])
    table("meter.csv", a=noisy(3 * sine + 10), b=noisy(cosine))
    fault = steps % 50 > 45
    labels = np.where(fault, "fault", "ok")
    table("faults.csv", a=noisy(sine + 2 * fault), b=noisy(cosine), label=labels)

    plain = ["the", "film", "was", "a", "story", "and", "very", "quite"]
    moods = {"good": ["fine", "great", "lovely"], "bad": ["dull", "poor", "awful"]}
    lines = [
        f"{mood}\t{' '.join(rng.permutation([*rng.choice(plain, 4), *rng.choice(words, 2)]))}\n"
        for _ in range(40)
        for mood, words in moods.items()
    ]
    (folder / "reviews.txt").write_text("".join(lines))
    (folder / "prose.txt").write_text(" ".join(rng.choice(plain, 120)) + "\n")

    for name, hertz in {"low": 400, "high": 1800}.items():
        (folder / "tones" / name).mkdir(parents=True)
        for number in range(10):
            tone = np.sin(2 * np.pi * hertz * rng.uniform(0.9, 1.1) * np.arange(960) / 8000)
            samples = 64 * np.round(40 * tone + rng.normal(0, 2, 960))
            with wave.open(str(folder / "tones" / name / f"{number}.wav"), "wb") as file:
                file.setparams((1, 2, 8000, 0, "NONE", ""))
                file.writeframes(samples.astype("<i2").tobytes())


def record_run(name, flags, data):
    from pipelines import evaluate, predict, train
    from pipelines.training import fit
    from pipelines.training.trainer import Trainer

    advance, run = Trainer.advance, f"--run_dir=finished/{name}"

    def interrupted(trainer, count):
        advance(trainer, count)
        if trainer.step == trainer.updates_per_epoch + 5:
            signal.raise_signal(signal.SIGINT)

    with (
        mock.patch.object(Trainer, "advance", interrupted),
        mock.patch.object(fit, "_SECONDS_PER_CALL", 1e-9),
        contextlib.suppress(KeyboardInterrupt),
    ):
        train.main([*SMALL, *flags, run])
    shutil.copytree(f"finished/{name}", f"interrupted/{name}")
    with mock.patch.object(train, "write_report"):
        train.main(["--resume", run])
    assert json.loads(Path(f"finished/{name}/metrics.json").read_text())["best_epoch"] > 1

    asked, scores = [run, f"--data={data}"], Path("scores.json")
    printed(evaluate, *asked, f"--targets={','.join(TARGETS)}", f"--output={scores}")
    recorded = {
        "scores": json.loads(scores.read_text())["test"],
        "predictions": {
            target: printed(predict, *asked, f"--target={target}").splitlines()[:41]
            for target in TARGETS
        },
    }
    scores.unlink()
    return recorded


def record_search():
    from pipelines import tune
    from pipelines.tuning import study, trial

    run = "--run_dir=searches/finished"
    tune.main([*SEARCH, run, "--trials=2"])
    play = trial.Bench.play

    def copied(bench, turn):
        turn.trial.set_user_attr("pulse", 0)
        shutil.copytree("searches/finished", "searches/killed")  # What a kill now would leave.
        return play(bench, turn)

    with mock.patch.object(trial.Bench, "play", copied):
        tune.main([*SEARCH, run, "--trials=3"])
    shutil.rmtree("searches/finished")
    shutil.copytree("searches/killed", "searches/finished")
    with mock.patch.object(study, "SILENCE_SECONDS", 0.1):
        tune.main(["--resume", run])
    Path("searches/finished/study.db").unlink()
    tune.main([*SEARCH, "--trials=1"])
    (named,) = Path("runs").iterdir()
    shutil.rmtree("runs")
    return named.as_posix()


def defaults():
    from export.__main__ import define_flags
    from pipelines.config import Config
    from pipelines.data.options import READING_FLAGS
    from pipelines.evaluate import EvaluateOptions
    from pipelines.predict import PredictOptions
    from pipelines.tuning.options import TuneOptions

    def of(group):
        return {field.name: field.default for field in dataclasses.fields(group)}

    training, exporting = Config().values, define_flags()
    reading = {name: training[name] for name in READING_FLAGS}
    return {
        "pipelines.train": training,
        "pipelines.tune": training | of(TuneOptions),
        "pipelines.evaluate": of(EvaluateOptions) | reading,
        "pipelines.predict": of(PredictOptions) | reading,
        "export": {name: exporting[name].default for name in exporting},
    }


def pack():
    """Without the logs, which name the machine, and the bundles and plots, which nothing reads."""
    left_out = {"logs", "android", "arduino", "tflm", "trials.png"}
    with tarfile.open(ARCHIVE, "w:xz") as archive:
        for path in sorted(filter(Path.is_file, Path().rglob("*"))):
            if not left_out & set(path.parts):
                entry = tarfile.TarInfo(path.as_posix())
                entry.size = path.stat().st_size
                archive.addfile(entry, io.BytesIO(path.read_bytes()))


def main():
    from export.console import import_tensorflow

    import_tensorflow()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        write_data(Path("data"))
        recorded = {
            "defaults": defaults(),
            "arithmetic": arithmetic(),
            "runs": {name: record_run(name, *case) for name, case in RUNS.items()},
            "search_folder": record_search(),
        }
        Path("recorded.json").write_text(json.dumps(recorded, indent=1))
        pack()


if __name__ == "__main__":
    main()
