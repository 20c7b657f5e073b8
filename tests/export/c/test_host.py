import numpy as np
import pytest

from export import c
from export.errors import ExportError, UserError
from tests.export.c import graphs

GRAPH = graphs.gru(3, 9)
XS = graphs.sample_inputs(GRAPH, 10)


@pytest.fixture(scope="module")
def folder(generate):
    return generate(graphs.integer(GRAPH))


def test_steps_runs_and_saved_states_make_one_stream(folder):
    stream = c.HostStream(folder)
    whole = stream.run(XS)
    stream.reset()
    first = [stream.step(x) for x in XS[:4]]
    saved = stream.state
    stream.run(XS)
    stream.state = saved
    np.testing.assert_array_equal(np.vstack([first, stream.run(XS[4:])]), whole)


def test_input_that_the_model_cannot_take_is_refused(folder):
    stream = c.HostStream(folder)
    with pytest.raises(UserError, match="takes 3 values a step"):
        stream.run(np.zeros((3, 2)))
    with pytest.raises(UserError, match="no audio front end"):
        stream.run_pcm(np.zeros(100))


def test_missing_tools_are_named(folder, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CC", raising=False)
    with pytest.raises(ExportError, match="C compiler"):
        c.HostStream(folder)
    with pytest.raises(UserError, match="apt install gcc-arm-none-eabi"):
        c.emulate(folder)
