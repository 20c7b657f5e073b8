"""The table of targets. It imports nothing heavy, so that flags can be checked against it."""

import importlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from export.plumbing.errors import UserError

if TYPE_CHECKING:
    from export.stages import Stages
    from export.targets.writers import Built


@dataclass(frozen=True)
class Target:
    """`function`, in `export.targets.writers`, builds and verifies the target's files."""

    function: str
    needs_integers: bool

    def prepare(self, stages: "Stages") -> object:
        """Raises an ExportError, quickly, if the model is not of a kind that it takes."""
        return stages.integer if self.needs_integers else stages.float_file

    def build(self, stages: "Stages") -> "Built":
        return getattr(importlib.import_module("export.targets.writers"), self.function)(stages)


TARGETS = {
    "float": Target("build_float", needs_integers=False),
    "mobile": Target("build_mobile", needs_integers=False),
    "micro": Target("build_micro", needs_integers=True),
    "c": Target("build_c", needs_integers=True),
}
ALL_TARGETS = tuple(TARGETS)


def checked_targets(names: Iterable[str] | str) -> list[str]:
    """The names once each, in the table's order."""
    wanted = {names} if isinstance(names, str) else set(names)
    if not wanted or wanted - set(TARGETS):
        given = ", ".join(map(repr, sorted(wanted - set(TARGETS)))) or "none"
        raise UserError(f"The targets are {', '.join(TARGETS)}; got {given}.")
    return [name for name in TARGETS if name in wanted]
