"""Fills a bundle's templates, all of which know the file's interface."""

from pathlib import Path

from export.bundles.facts import Facts
from export.c.text import render
from export.metadata import Metadata
from export.origins import Origins

TEMPLATES = Path(__file__).parent / "templates"


def rendered(
    folder: str, templates: dict[str, str], metadata: Metadata, **values: object
) -> dict[str, str]:
    """Each file from its template, by the file's path below the export's folder."""
    values |= {
        "metadata": metadata,
        "facts": Facts.of(metadata, metadata.schedule),
        "origins": Origins.of(metadata),
        "inputs": len(metadata.input_fill or metadata.input_offset),
        "window": metadata.window if metadata.streaming else 0,
        "schedule": metadata.schedule,
        "texts": {
            "Features": metadata.features,
            "Labels": metadata.labels,
            "Vocabulary": metadata.vocabulary,
        },
    }
    return {
        f"{folder}/{file}": render(f"{folder}/{template}.j2", TEMPLATES, **values)
        for file, template in templates.items()
    }
