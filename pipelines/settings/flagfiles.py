"""A run's flags as a file, and back. A file that kgate saved keeps the meaning that it had."""

from collections.abc import Collection, Mapping
from typing import Any

from export.plumbing.flags import Parser
from pipelines.settings.config import GROUPS, Config

NOT_REPEATED = ("run_dir", "resume", "dry_run")
# Every saved file has these, which no person would set together: they concern text, audio and
# synthetic data at once. The last one ends the file, so one that is cut short lacks it.
_ALWAYS_SAVED = {"data_seed", "min_count", "mel_bands", "synthetic_count", "seed", "replicas"}


def training_flags(usage: str | None = None, common: Collection[str] | None = None) -> Parser:
    """One flag for each setting in `Config`."""
    return Parser(usage, common).add(*GROUPS)


def flagfile(config: Config) -> str:
    """The flags that repeat a run, in a new folder: its flags.txt, or a search's best.flags."""
    values = {name: value for name, value in config.values.items() if name not in NOT_REPEATED}
    return training_flags().flagfile(values)


def is_saved(given: Mapping[str, Any]) -> bool:
    """Whether these flags come from a file that kgate wrote, rather than from a recipe."""
    return given.keys() >= _ALWAYS_SAVED


def completed(given: dict[str, Any]) -> dict[str, Any]:
    """With the flags that are newer than a saved file set as its run had them."""
    return training_flags().restore(given) if is_saved(given) else given
