"""The c/ folder and the Arduino library, which carry the same three source files."""

import io
import zipfile

from export.c.known_answers import known_audio, known_steps
from export.c.model import Model, plan
from export.c.program import DECAY_POLYNOMIAL, TANH_TABLE
from export.metadata import Metadata
from export.quantize.integer import IntegerGraph


def contents(
    integer: IntegerGraph, metadata: Metadata, name: str = "model"
) -> dict[str, str | bytes]:
    """The files of `c/` and `arduino/` by their path below the export's folder, `c/{name}.c` first.

    Raises:
        UserError: if the name is no C identifier, or the model has more than 65,536 tokens.
    """
    model = plan(integer, metadata, name)
    sources = _sources(model)
    return {
        **{f"c/{file}": text for file, text in sources.items()},
        "c/README.md": model.render("README.md.j2"),
        **{f"arduino/{file}": data for file, data in _arduino_library(model, sources).items()},
    }


def _sources(model: Model) -> dict[str, str]:
    audio = known_audio(model, model.front_end.mel) if model.front_end else None
    return {
        f"{model.name}.c": model.render(
            "model.c.j2", tanh_table=TANH_TABLE, decay_polynomial=DECAY_POLYNOMIAL
        ),
        f"{model.name}.h": model.render("model.h.j2"),
        f"{model.name}_self_test.c": model.render(
            "self_test.c.j2", known=known_steps(model), audio=audio
        ),
    }


def _arduino_library(model: Model, sources: dict[str, str]) -> dict[str, str | bytes]:
    """The library's folder, with a copy of itself as the .zip that the IDE installs."""
    files = {f"src/{name}": text for name, text in sources.items()}
    files["library.properties"] = model.render("arduino/library.properties.j2")
    files["README.md"] = model.render("arduino/README.md.j2")
    files["examples/Streaming/Streaming.ino"] = model.render("arduino/Streaming.ino.j2")
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as packed:
        for name, text in files.items():
            # A ZipInfo has a fixed date, so the same model gives the same bytes.
            packed.writestr(zipfile.ZipInfo(f"{model.name}/{name}"), text, zipfile.ZIP_DEFLATED)
    return {**files, f"{model.name}.zip": archive.getvalue()}
