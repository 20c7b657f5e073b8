"""Runs the compilers and the emulator."""

import subprocess
from pathlib import Path

from export.plumbing.errors import ExportError


def run_tool(*command: str | Path, cwd: Path, timeout: float | None = None) -> str:
    """Returns what the command prints, or raises an ExportError that quotes why it failed."""
    try:
        done = subprocess.run(
            command,
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise ExportError(f"{command[0]} did not finish within {timeout:.0f} seconds.") from None
    except OSError as error:
        raise ExportError(f"{command[0]} could not be started: {error.strerror}.") from None
    if done.returncode:
        lines = [
            line for line in (done.stderr + done.stdout).splitlines() if "warning:" not in line
        ]
        lines.append(f"exit status {done.returncode}")
        cause = next((line for line in lines if "error:" in line), lines[0])
        raise ExportError(f"{command[0]} failed: {cause.strip()}")
    return done.stdout
