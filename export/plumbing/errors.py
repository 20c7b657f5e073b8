"""Errors whose one-line message is all that a user needs to see."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from export.results import Export


class UserError(ValueError):
    """A mistake in the user's flags, files or model. Commands print it without a traceback."""


class ExportError(UserError):
    """A model cannot be exported to a target."""


class VerificationError(UserError):
    """An exported file does not behave like the Keras model. `export` holds every result."""

    def __init__(self, message: str, export: "Export") -> None:
        super().__init__(message)
        self.export = export


def first_line(error: BaseException) -> str:
    """The gist of another library's error, to quote in one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0][:200].rstrip(". ") if lines else type(error).__name__
