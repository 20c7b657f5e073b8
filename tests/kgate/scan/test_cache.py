"""Compiled cells are kept on the disk for later processes."""

import sys

from kgate.graph import Node, StepGraph
from kgate.scan import cache, plan, source
from tests.pipelines import processes

COMPILED, LOADED = 10, 11


def compile_a_cell():
    x, h = Node("input", 2), Node("input", 2)
    y = Node("add", 2, (x, h))
    text = source.write_source(plan.make_plan(StepGraph((x, h), (y, y)))).text
    sys.exit(LOADED if cache.compile_source(text).from_disk else COMPILED)


def run(folder, count=1):
    started = [processes.start(compile_a_cell, KGATE_CACHE_DIR=str(folder)) for _ in range(count)]
    return processes.finish(*started)


def test_concurrent_runs_share_the_cache_and_survive_its_damage(tmp_path):
    assert sorted(run(tmp_path, 2)) in ([COMPILED, COMPILED], [COMPILED, LOADED])
    assert run(tmp_path) == [LOADED]
    (file,) = tmp_path.iterdir()
    whole = file.read_bytes()
    for damaged in (whole[:50], whole[:-1] + bytes([whole[-1] ^ 1])):
        file.write_bytes(damaged)
        assert run(tmp_path) == [COMPILED]
    assert run(tmp_path) == [LOADED]


def test_a_folder_that_cannot_be_written_costs_only_a_compilation(tmp_path):
    (tmp_path / "file").touch()
    assert run(tmp_path / "file" / "cache") == [COMPILED]
