"""The JSON files of a training run's folder, which `pipelines` writes and both packages read."""

import json
from pathlib import Path
from typing import Any

from export.plumbing.errors import UserError
from export.plumbing.files import write_file

FORMAT = 1
FLAGS, TASK = "flags.txt", "task.json"


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_file(path, json.dumps({"format": FORMAT, **content}, indent=1, ensure_ascii=False) + "\n")


def read_json(path: Path, **required: type) -> dict[str, Any]:
    """`required` gives the type of each entry that the file must have."""
    try:
        content = json.loads(path.read_bytes())
        newer = content["format"] > FORMAT
        whole = newer or all(isinstance(content[key], kind) for key, kind in required.items())
    except (ValueError, KeyError, TypeError):
        whole = False
    if not whole:
        raise UserError(f"{path} is damaged, or was not written by kgate.")
    if newer:
        raise UserError(
            f"{path} has format {content['format']}, and this kgate reads up to format {FORMAT}. "
            "Upgrade kgate."
        )
    return content
