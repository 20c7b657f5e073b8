"""Building a generated folder into the program of replay.c, and running it."""

from pathlib import Path

import numpy as np

from export.c.emulator import run_on
from export.c.tools import run_tool

STRICT = ["-Wall", "-Wextra", "-Werror"]
SANITIZERS = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
# The compiler of each build for an application core, and what runs its program. "host" is the plain
# C that microcontrollers get, and "vectors" what this machine gets with no flags.
BUILDS = {
    "host": (["gcc", *SANITIZERS, "-DKGATE_PORTABLE"], []),
    "vectors": (["gcc", *SANITIZERS], []),
    "AVX2": (["gcc", *SANITIZERS, "-mavx2"], []),
    "AArch64": (["aarch64-linux-gnu-gcc", "-O2", "-static"], ["qemu-aarch64"]),
}


def replay(folder, core="host", steps=(), pcm=(), flags=()):
    """The bytes of the outputs and of the features, from one of `BUILDS` or an emulated core."""
    np.asarray(steps, np.float32).tofile(folder / "steps.bin")
    np.asarray(pcm, np.int16).tofile(folder / "pcm.bin")
    (folder / "features.bin").write_bytes(b"")
    driver = Path(__file__).with_name("replay.c")
    arguments = [*STRICT, *flags, "-I.", "model.c", "model_self_test.c", driver]
    if core in BUILDS:
        compiler, emulator = BUILDS[core]
        run_tool(*compiler, *arguments, "-o", "replay", cwd=folder)
        run_tool(*emulator, folder / "replay", cwd=folder)
    else:
        run_on(core, *arguments, cwd=folder)
    return (folder / "outputs.bin").read_bytes(), (folder / "features.bin").read_bytes()


def harsh_steps(inputs, count=24):
    """Ordinary values mixed with the largest, infinite and missing ones."""
    rng = np.random.default_rng(0)
    extremes = [1, -1, 3e38, -3e38, np.inf, -np.inf, np.nan, 1e-40]
    steps = rng.uniform(-1, 1, (count, inputs))
    steps[1::3] = rng.choice(extremes, steps[1::3].shape)
    return np.concatenate([steps, np.repeat(extremes, inputs).reshape(-1, inputs)])


def harsh_pcm(mel):
    """Silence, faint and loud noise, a pure tone, full-scale waves, and faint noise on a loud hum
    and on an offset: five hops of each."""
    rng, time = np.random.default_rng(0), np.arange(5 * mel.hop)
    parts = [0 * time, rng.normal(0, 2, len(time)), rng.normal(0, 5000, len(time))]
    parts += [32767 * np.sin(0.3 * time), 0 * time - 32768, time % 2 * 65535 - 32768]
    parts += [time // 2 % 2 * 65535 - 32768, (time + 1) // 4 % 2 * 65535 - 32768]
    parts += [parts[1] + 32000 * np.sin(0.02 * time), parts[1] + 32000, 0 * time]
    return np.concatenate(parts).round().clip(-32768, 32767).astype(np.int16)
