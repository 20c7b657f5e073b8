"""The table of targets. It imports nothing heavy, so that flags can be checked against it."""

import importlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from export.errors import UserError

if TYPE_CHECKING:
    from export.job import Job
    from export.results import TargetResult


@dataclass(frozen=True)
class Target:
    """`function`, in `export.writers`, writes and verifies the target's files."""

    function: str
    needs_integers: bool

    def prepare(self, job: "Job") -> object:
        """Raises an ExportError, before anything is written, if the model cannot be taken."""
        return job.integer if self.needs_integers else job.float_file

    def write(self, job: "Job") -> "TargetResult":
        return getattr(importlib.import_module("export.writers"), self.function)(job)


TARGETS = {
    "float": Target("write_float", needs_integers=False),
    "mobile": Target("write_mobile", needs_integers=False),
    "micro": Target("write_micro", needs_integers=True),
    "c": Target("write_c", needs_integers=True),
}
ALL_TARGETS = tuple(TARGETS)


def checked_targets(names: Iterable[str] | str) -> list[str]:
    """The names once each, in the table's order."""
    wanted = {names} if isinstance(names, str) else set(names)
    if not wanted or wanted - set(TARGETS):
        given = ", ".join(map(repr, sorted(wanted - set(TARGETS)))) or "none"
        raise UserError(f"The targets are {', '.join(TARGETS)}; got {given}.")
    return [name for name in TARGETS if name in wanted]
