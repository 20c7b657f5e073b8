"""Instructions a frame, flash and RAM of the C's audio front end on emulated cores.

    python -m benchmarks.front_end

The counts repeat exactly. Those of CMSIS-DSP are recorded here, and it is not built.
"""

from benchmarks import device
from export.audio import LogMel
from export.metadata import Metadata
from export.plumbing.tables import aligned

SETTINGS = (
    LogMel(8000),
    LogMel(16000),
    LogMel(16000, hop_ms=20, window_ms=32),
    LogMel(48000),
)
# The same bands from CMSIS-DSP ec1bb752 in float32 at -O3, counted in the same way.
CMSIS_DSP = {(LogMel(16000), "M4F"): 37_546, (LogMel(16000), "M55"): 10_809}


def main() -> None:
    rows = [["core", "Hz", "window", "hop", "instructions", "flash", "RAM", "CMSIS-DSP"]]
    for mel in SETTINGS:
        measured = device.emulate(device.build("gru", mel.bands, 8), Metadata(audio=mel))
        for core, cost in measured.audio.items():
            figures = [mel.sample_rate, mel.window, mel.hop, cost.instructions, cost.flash]
            figures += [cost.ram, CMSIS_DSP.get((mel, core), 0)]
            rows.append([core, *(f"{n:,}" if n else "" for n in figures)])
    print(aligned(rows, figures=True))


if __name__ == "__main__":
    main()
