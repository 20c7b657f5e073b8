"""Which way the data stage's imports run."""

import re
import subprocess
import sys
from pathlib import Path

import pipelines.data

DATA = Path(pipelines.data.__file__).parent


def importers(folder, statement):
    files = list(folder.rglob("*.py"))
    assert files
    return [path.name for path in files if re.search(statement, path.read_text("utf-8"), re.M)]


def test_tables_know_nothing_of_sources():
    assert importers(DATA / "sources", r"from pipelines\.data\.tables")
    assert not importers(DATA / "tables", r"(from|import) pipelines\.data(\.| import )sources")


def test_no_module_of_the_stage_loads_the_tasks():
    assert not importers(DATA, r"^(from|import) pipelines(\.| import )tasks")


def test_the_tables_of_tasks_and_sources_load_no_library():
    code = "import sys; sys.modules['numpy'] = None; import pipelines.tasks, pipelines.data.sources"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=DATA.parents[1])
