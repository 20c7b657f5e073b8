"""Exports published models from their own files, and holds the results to their sources.

python -m benchmarks.published DATA [MODEL ...]

DATA has the folders models/, librispeech/ and noise/.
"""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import soundfile

from export.c import HostStream
from export.targets import TARGETS, target
from export.verification.checks import outputs_of

Stage = Callable[[np.ndarray], np.ndarray]  # From a whole sequence's rows to its outputs.

FRAME, HOP = 512, 128  # DTLN's, in samples at 16 kHz.


def noisy_speech(data: Path, part: str, clips: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Clips of "train" or "test" speech, and each with noise of that part at 5 dB."""
    speech = sorted((data / "librispeech" / part).iterdir())[:clips]
    noises = sorted((data / "noise" / part).iterdir())
    pairs = []
    for index, path in enumerate(speech):
        clean = soundfile.read(path, dtype="float32")[0]
        noise = soundfile.read(noises[index * len(noises) // len(speech)], dtype="float32")[0]
        noise = np.resize(noise, len(clean))
        gain = np.sqrt(np.mean(clean**2) / np.mean(noise**2)) * 10 ** (-5 / 20)
        pairs.append((clean, clean + gain * noise))
    return pairs


def in_onnxruntime(path: Path, **settings: np.ndarray) -> Stage:
    """A file of one step, whose states follow its input and its output."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    data, *states = (port for port in session.get_inputs() if port.name not in settings)
    shapes = {p.name: [n if isinstance(n, int) else 1 for n in p.shape] for p in (data, *states)}

    def run(xs: np.ndarray) -> np.ndarray:
        held = {port.name: np.zeros(shapes[port.name], np.float32) for port in states}
        ys = []
        for x in xs:
            row = x.reshape(*shapes[data.name][:-1], -1)
            y, *after = session.run(None, {data.name: row, **held, **settings})
            held = dict(zip(held, after, strict=True))
            ys.append(y.ravel())
        return np.array(ys)

    return run


def in_c(folder: Path) -> Stage:
    """The C of the export in `folder`."""
    stream = HostStream(folder / "c")

    def run(xs: np.ndarray) -> np.ndarray:
        stream.reset()
        return stream.run(xs)

    return run


def by_command(path: Path, calibration: Sequence[np.ndarray], folder: Path) -> Stage:
    """Exports a file to every target with one command, and opens its C."""
    steps = min(map(len, calibration))
    np.save(rows := folder.with_suffix(".npy"), np.stack([xs[:steps] for xs in calibration]))
    flags = [f"--model={path}", f"--calibration={rows}", f"--out_dir={folder}"]
    subprocess.run([sys.executable, "-m", "export", *flags], check=True)
    return in_c(folder)


def si_sdr(clean: np.ndarray, estimate: np.ndarray) -> float:
    """The scale-invariant signal-to-distortion ratio, in dB."""
    target = clean * (estimate @ clean) / (clean @ clean)
    return float(10 * np.log10(np.sum(target**2) / np.sum((estimate - target) ** 2)))


def spectra(samples: np.ndarray) -> np.ndarray:
    padded = np.pad(samples, (FRAME - HOP, FRAME))
    return np.fft.rfft(np.lib.stride_tricks.sliding_window_view(padded, FRAME)[::HOP])


def magnitudes(samples: np.ndarray) -> np.ndarray:
    return np.abs(spectra(samples)).astype(np.float32)


def masked_frames(first: Stage, samples: np.ndarray) -> np.ndarray:
    return np.fft.irfft(spectra(samples) * first(magnitudes(samples))).astype(np.float32)


def denoised(first: Stage, second: Stage, samples: np.ndarray) -> np.ndarray:
    total = np.zeros(len(samples) + 2 * FRAME)
    for index, frame in enumerate(second(masked_frames(first, samples))):
        total[index * HOP : index * HOP + FRAME] += frame
    return total[FRAME - HOP :][: len(samples)]


def dtln(
    data: Path,
    folder: Path,
    clips: int = 30,
    exporter: Callable[[Path, Sequence[np.ndarray], Path], Stage] = by_command,
) -> dict[str, float]:
    """The mean SI-SDR of test speech in noise, before and after both stages."""
    paths = [data / f"models/dtln/model_{stage}.onnx" for stage in (1, 2)]
    sources = list(map(in_onnxruntime, paths))
    train = [noisy for _, noisy in noisy_speech(data, "train", clips)]
    rows = [list(map(magnitudes, train)), [masked_frames(sources[0], one) for one in train]]
    ours = [exporter(path, xs, folder / path.stem) for path, xs in zip(paths, rows, strict=True)]
    chains: dict[str, Stage] = {
        "noisy, dB": np.asarray,
        "onnxruntime, dB": partial(denoised, sources[0], sources[1]),
        "C, dB": partial(denoised, ours[0], ours[1]),
    }
    test = noisy_speech(data, "test", clips)
    return {
        name: float(np.mean([si_sdr(clean, chain(noisy)) for clean, noisy in test]))
        for name, chain in chains.items()
    }


KERAS2_FILES = {"rnnoise": "weights.hdf5", "turbofan": "regression_model.h5", "traffic": "lstm.h5"}


def keras2(
    name: str,
    data: Path,
    folder: Path,
    exporter: Callable[[Path, Sequence[np.ndarray], Path], object] = by_command,
) -> dict[str, float]:
    """Each target's error against Keras 2 in its worst output, as a share of its deviation.

    Half of the sequences calibrate, and all are run.
    """
    with np.load(data / "models" / name / "expected.npz") as expected:
        xs, ys = expected["x"], expected["y"]
    exporter(data / "models" / name / KERAS2_FILES[name], xs[::2], folder / name)
    rows, figures = ys.reshape(-1, ys.shape[-1]), {}
    for key in TARGETS:
        runner = target(key).open(folder / name / target(key).model, "model")
        errors = np.reshape(outputs_of(runner, xs, last_only=ys.ndim == 2), rows.shape) - rows
        figures[f"{key}, %"] = 100 * float(np.sqrt((errors**2).mean(0) / rows.var(0)).max())
    return figures


def frames_with_pauses(data: Path, part: str, clips: int) -> list[np.ndarray]:
    """Silero's steps: the last 64 samples and 512 new ones.

    Each clip has up to 2 s of pause before it, in its middle and after it, and noise throughout
    that lies from 0 to 20 dB below the speech.
    """
    random, sequences = np.random.default_rng(0), []
    for clean, noisy in noisy_speech(data, part, clips):
        pauses = [np.zeros(length) for length in random.integers(8000, 32000, 3)]
        first, second = np.array_split(clean, 2)
        speech = np.concatenate([pauses[0], first, pauses[1], second, pauses[2]])
        noise = np.resize(noisy - clean, len(speech)) * 10 ** (random.uniform(-15, 5) / 20)
        samples = np.pad(speech + noise, (64, 0)).astype(np.float32)
        sequences.append(np.lib.stride_tricks.sliding_window_view(samples, 576)[::512])
    return sequences


def silero(
    data: Path,
    folder: Path,
    clips: int = 30,
    exporter: Callable[[Path, Sequence[np.ndarray], Path], Stage] = by_command,
) -> dict[str, float]:
    """How often the C and onnxruntime agree on whether a frame of test speech in noise is voice."""
    path = data / "models/silero_vad/silero_vad_16k_op15.onnx"
    ours = exporter(path, frames_with_pauses(data, "train", clips), folder / "silero")
    stages, test = (
        (in_onnxruntime(path, sr=np.array(16000)), ours),
        frames_with_pauses(data, "test", clips),
    )
    expected, got = (np.concatenate(list(map(stage, test))) for stage in stages)
    return {
        "frames": len(expected),
        "voice, %": 100 * float(np.mean(expected > 0.5)),
        "same decision, %": 100 * float(np.mean((expected > 0.5) == (got > 0.5))),
        "rms error": float(np.sqrt(np.mean(np.square(got - expected)))),
    }


# Each takes the data's folder and one to write in, and gives its figures by name.
MODELS: dict[str, Callable[[Path, Path], dict[str, float]]] = {"dtln": dtln, "silero": silero}
MODELS |= {name: partial(keras2, name) for name in KERAS2_FILES}


def main(arguments: Sequence[str]) -> None:
    if not arguments or not MODELS.keys() >= set(arguments[1:]):
        sys.exit(f"{__doc__}MODEL is one of {', '.join(MODELS)}.")
    for name in arguments[1:] or MODELS:
        with tempfile.TemporaryDirectory() as folder:
            figures = MODELS[name](Path(arguments[0]), Path(folder))
        print(f"{name}: " + "; ".join(f"{key} {value:.3f}" for key, value in figures.items()))


if __name__ == "__main__":
    main(sys.argv[1:])
