"""Wall time and peak memory of each command, on usual data and on ten times as much.

python -m benchmarks.commands
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

SIZES = [(2_000, 100), (20_000, 100), (2_000, 1_000)]  # Sequences, steps.
CHANNELS = 6


def measure(*arguments: str, status: int = 0) -> str:
    """Runs Python with these arguments, and gives the seconds and the peak resident memory."""
    start = time.perf_counter()
    command = [sys.executable, *arguments]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, code, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(code) != status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(code), command)
    return f"{time.perf_counter() - start:.2f} s, {usage.ru_maxrss / 1024:.0f} MB"


def write_data(path: Path, sequences: int, steps: int) -> None:
    """Noise, with a level in one channel that tells the class."""
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=sequences)
    x = rng.standard_normal((sequences, steps, CHANNELS), np.float32)
    x[np.arange(sequences), :, y] += 0.5
    np.savez(path, x=x, y=y)


def main() -> None:
    print("| Command | Time, memory |\n|---|---|")
    for module in ("pipelines.train", "pipelines.tune", "pipelines.predict", "export"):
        print(f"| `{module} --help` | {measure('-m', module, '--help')} |")
    print(f"| A misspelt flag | {measure('-m', 'pipelines.train', '--unit=3', status=1)} |")

    print("\n| Sequences, steps | train | evaluate | predict |\n|---|---|---|---|")
    for sequences, steps in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            write_data(Path(folder, "data.npz"), sequences, steps)
            flags = f"--data={folder}/data.npz", f"--run_dir={folder}/run"
            figures = [
                measure("-m", "pipelines.train", *flags, "--epochs=2"),
                measure("-m", "pipelines.evaluate", *flags, "--targets=keras"),
                measure("-m", "pipelines.predict", *flags, "--target=c"),
            ]
        print(f"| {sequences:,}, {steps:,} | {' | '.join(figures)} |", flush=True)


if __name__ == "__main__":
    main()
