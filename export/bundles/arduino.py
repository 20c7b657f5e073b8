"""The arduino/ folder: the C sources as a library, with an example sketch."""

import io
import zipfile

from export.bundles.rendering import TEMPLATES
from export.c.model import Model

_OWN_FILES = {
    "library.properties": "library.properties",
    "README.md": "README.md",
    "examples/Streaming/Streaming.ino": "Streaming.ino",
}


def arduino_library(model: Model, sources: dict[str, str]) -> dict[str, str | bytes]:
    """Its files, and a copy of them as the .zip that the IDE installs."""
    files = {f"src/{name}": text for name, text in sources.items()}
    unknown = model.decision and model.decision.rule.no_label_among(model.texts.get("labels", ()))
    sketch = {"examples/Streaming/Streaming.ino": "Translating.ino"} if model.seq2seq else {}
    files |= {
        name: model.render(f"arduino/{one}.j2", TEMPLATES, unknown=unknown)
        for name, one in (_OWN_FILES | sketch).items()
    }
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as packed:
        for name, text in files.items():
            # A ZipInfo has a fixed date, so the same model gives the same bytes.
            packed.writestr(zipfile.ZipInfo(f"{model.name}/{name}"), text, zipfile.ZIP_DEFLATED)
    contents: dict[str, str | bytes] = {**files, f"{model.name}.zip": archive.getvalue()}
    return {f"arduino/{name}": content for name, content in contents.items()}
