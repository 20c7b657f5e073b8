"""The footprint of a decision, against real builds."""

import re

import numpy as np
import pytest

from export import Metadata, c
from export.audio import LogMel
from export.c import emulator
from export.c.tools import run_tool
from export.decisions.alarm import WHOLE, Alarm
from export.decisions.classifier import Classifier
from export.decisions.detector import Detector
from export.plumbing.files import write_files
from export.targets.c import GeneratedC
from tests.export.c import graphs
from tests.export.decisions.test_ctc import SPELT, WORDS

FLOAT_ROUTINE = re.compile(r"__aeabi_(?:[fd]\w+|u?[il]2[fd])")


def classifier(channels, rows=1):
    rng = np.random.default_rng(0)
    floats, bounds = rng.normal(size=(2, channels)), rng.integers(1, 90_000, (7, channels))
    return Classifier(
        3, 12, 8, 5, range(channels), *floats, *bounds, 999, 999, 40, 40, channels // rows, rows
    )


def alarm(inputs, window, watches=True, **more):
    each = tuple(range(inputs))
    if watches:
        more |= {"bases": each, "release": WHOLE // 7 * 5, "hold_off": 70, "warm_up": 16}
        more |= {"longest_gaps": (16,) * inputs, "longest_rests": np.add(each, 32)}
    return Alarm.of(each, np.linspace(1, 2, inputs), window, 1, 0.01, **more)


def measured_flash(folder, rule, mel):
    """The most that all of the decision adds on any core. The float routines are left out."""
    others = ["step_q", "reset", *(("audio_next", "audio_reset") if mel else ("step",))]
    own = [
        "listen" if mel else "decide",
        *(f"decider_{n}" for n in ("init", "reset", *rule.commands)),
        *["decider_text"] * bool(rule.texts),
    ]
    sizes = []
    for core in c.CORTEX_M:
        emulator._gcc(core, "-c", "model.c", cwd=folder)
        needed = run_tool("arm-none-eabi-nm", "-u", "model.o", cwd=folder)
        renames = [f"--redefine-sym={name}=model_reset" for name in FLOAT_ROUTINE.findall(needed)]
        for rename in renames:
            run_tool("arm-none-eabi-objcopy", rename, "model.o", cwd=folder)
        whole, rest = (
            emulator._flash(core, [f"model_{name}" for name in names], folder)[0]
            for names in (others + own, others)
        )
        sizes.append(whole - rest)
    return max(sizes)


@pytest.mark.parametrize(
    ("rule", "mel"),
    [
        (Detector((1,), 9_000, 12, 50, 4), LogMel(8_000)),
        (Classifier(3, 12), LogMel(8_000)),
        (classifier(6, 2), None),
        (alarm(1, 8), None),
        (alarm(12, 5_000), None),
        (SPELT.greedy, LogMel(8_000)),
        (SPELT, None),
        (WORDS, LogMel(8_000)),
    ],
)
def test_the_footprint_is_a_close_upper_bound(rule, mel, tmp_path, all_languages):
    outputs = rule.outputs if rule.texts else 3
    integer = graphs.integer(graphs.gru(mel.bands if mel else max(rule.inputs, 2), 8, outputs))
    metadata = Metadata(audio=mel, decision=rule)
    write_files(tmp_path, GeneratedC().draft(integer, metadata, "model").contents)
    bound, flash = c.footprint(integer, metadata), measured_flash(tmp_path / "c", rule, mel)
    assert bound.decision_flash - 300 < flash <= bound.decision_flash
    if not mel:
        ram = c.emulate(tmp_path / "c", cores=["M0"]).decision["M0"].ram
        assert 0.8 * bound.decision_ram < ram <= bound.decision_ram
