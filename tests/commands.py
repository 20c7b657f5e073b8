"""The five commands, and the flags that each shows in its help."""

import contextlib
import importlib
import io
import re

COMMANDS = {
    **{
        f"pipelines.{name}": f"pipelines.{name}"
        for name in ("train", "tune", "evaluate", "predict")
    },
    "export": "export.__main__",
}


def flags_of(command, asked="--helpfull"):
    with contextlib.redirect_stdout(io.StringIO()) as output, contextlib.suppress(SystemExit):
        importlib.import_module(COMMANDS[command]).main([asked])
    return set(re.findall(r"^  --(\w+)", output.getvalue(), re.MULTILINE))
