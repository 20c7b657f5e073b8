"""What the five commands have in common: their help, their speed, and their flags in the docs."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from export.plumbing.errors import UserError
from export.targets import TARGETS
from pipelines import train, tune
from pipelines.evaluate import EvaluateOptions
from tests.commands import COMMANDS, flags_of

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("models/**/*.md"))]
EVERYWHERE = {"flagfile", "help", "helpfull"}
OF_BENCHMARKS = {
    name
    for path in ROOT.glob("benchmarks/**/*.py")
    for name in re.findall(r'add_argument\(\s*"--(\w+)"', path.read_text("utf-8"))
}


def unknown_flags(text):
    """A command line is held to its command's flags, and a flag in the prose to those of any."""
    known = {command: flags_of(command) | EVERYWHERE for command in COMMANDS}
    text = text.replace("\\\n", " ")
    lines = re.findall(r"python -m ([\w.]+)([^`#|\n]*)", text)
    uses = [(known[command], line) for command, line in lines if command in known]
    uses += [
        (OF_BENCHMARKS.union(*known.values()), span) for span in re.findall(r"`(--\w[^`]*)`", text)
    ]
    return {
        name
        for flags, line in uses
        for name in re.findall(r"(?<!\S)--([\w-]+)", line)
        if not {name, name.removeprefix("no")} & flags
    }


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_flag_in_the_docs_exists(page):
    assert not unknown_flags(page.read_text("utf-8"))


def test_that_check_notices_a_wrong_flag():
    text = "Set `--unts=3` or `--units`.\npython -m pipelines.predict --run_dir=a \\\n  --epochs=2"
    assert unknown_flags(text) == {"unts", "epochs"}


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize(("argument", "status"), [("--helpfull", 0), ("--rundir=x", 1)])
def test_flags_are_checked_before_anything_heavy_is_imported(command, argument, status):
    line = [sys.executable, "-X", "importtime", "-m", command, argument]
    result = subprocess.run(line, capture_output=True, text=True, cwd=ROOT)
    imported = {row.split("|")[-1].strip() for row in result.stderr.splitlines()}
    assert result.returncode == status
    assert "absl" in imported
    assert not imported & {"tensorflow", "keras", "pandas", "numpy", "optuna"}
    assert re.search("(run|out)_dir", result.stdout + result.stderr.splitlines()[-1])
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize("command", [train, tune], ids=lambda command: command.__name__)
def test_help_is_short_and_helpfull_has_the_rest(command):
    short, full = flags_of(command.__name__, "--help"), flags_of(command.__name__)
    assert short == set(command.COMMON) and len(short) <= 25
    assert full >= short | train.read_config([]).values.keys()


def test_choices_follow_their_table(monkeypatch, capsys):
    with pytest.raises(UserError, match="not 'fpga'"):
        train.read_config(["--targets=fpga"])
    monkeypatch.setitem(TARGETS, "fpga", "elsewhere:Fpga")
    assert train.read_config(["--targets=fpga"]).run.targets == ("fpga",)
    assert EvaluateOptions("run", "data", ("keras", "fpga")).targets == ("keras", "fpga")
    with pytest.raises(SystemExit):
        train.main(["--help"])
    assert "|fpga>" in capsys.readouterr().out


def test_pipelines_holds_only_the_commands_and_nothing_imports_one():
    commands = {"train", "tune", "evaluate", "predict"}
    assert {path.stem for path in ROOT.glob("pipelines/*.py")} == {"__init__", *commands}
    importing = re.compile(rf"(from|import) pipelines(\.| import .*\b)({'|'.join(commands)})\b")
    sources = ROOT.glob("pipelines/**/*.py")
    assert not [path for path in sources if importing.search(path.read_text("utf-8"))]
