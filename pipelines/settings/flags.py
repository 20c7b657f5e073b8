"""absl flags made from the fields of dataclasses, and flagfiles made from their values."""

import dataclasses
import difflib
import sys
import types
import typing
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from absl import flags

from pipelines.data.options import DataOptions
from pipelines.settings.config import Config, FlagError

_DEFINE: dict[type, Any] = {
    bool: flags.DEFINE_boolean,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    str: flags.DEFINE_string,
    tuple: flags.DEFINE_list,
}
_HELP = {"-h", "-help", "--help", "--helpshort", "--helpfull"}


class Flags:
    """The flags of one command, kept apart from absl's global ones."""

    def __init__(self, usage: str | None) -> None:
        self._usage = usage
        self._flags = flags.FlagValues()

    def add(self, group: type, only: Iterable[str] | None = None) -> "Flags":
        """Defines a flag for each field of the dataclass `group`, or for `only` some."""
        title = "The data" if group is DataOptions else group.__doc__
        specs = {spec.name: spec for spec in dataclasses.fields(group)}
        for name in specs if only is None else only:
            spec = specs[name]
            choices = spec.metadata["choices"]
            text = (f"<{'|'.join(choices)}> " if choices else "") + spec.metadata["help"]
            define = _DEFINE[_plain_type(spec.type)]
            define(name, _to_absl(spec.default), text, flag_values=self._flags, module_name=title)
        return self

    def parse(self, arguments: Sequence[str]) -> dict[str, Any]:
        """The flags that `arguments` set, by name. Prints help and exits if they ask for it."""
        if _HELP & set(arguments):
            print(self._usage, self._flags.get_help(), sep="")
            sys.exit(0)
        self._flags.unparse_flags()
        try:
            _, *stray = self._flags(["", *arguments])
        except flags.UnrecognizedFlagError as error:
            close = [name for name in self._flags if name.startswith(f"{error.flagname}_")]
            close += difflib.get_close_matches(error.flagname, list(self._flags), n=1)
            advice = f"Did you mean --{close[0]}?" if close else "See --help."
            raise FlagError(f"There is no flag --{error.flagname}. {advice}") from None
        except flags.Error as error:
            raise FlagError(str(error)) from None
        except UnicodeDecodeError:
            raise FlagError("--flagfile must be a UTF-8 text file with one flag a line.") from None
        if stray:
            raise FlagError(f"Unexpected argument {stray[0]!r}. Write each flag as --name=value.")
        given = {name: self._flags[name].value for name in self._flags if self._flags[name].present}
        return {name: tuple(one) if isinstance(one, list) else one for name, one in given.items()}

    def flagfile(self, values: Mapping[str, Any]) -> str:
        """The text of a flagfile that sets `values`, but for those that are None or empty."""
        lines = []
        for name, value in values.items():
            if value is not None and (value not in ("", ()) or self._flags[name].default is None):
                self._flags[name].value = _to_absl(value)
                lines.append(self._flags[name].serialize() + "\n")
                # What follows the break would be read back as another flag.
                if len(lines[-1].splitlines()) > 1:
                    raise FlagError(f"--{name} must not hold a line break.")
        return "".join(lines)


def training_flags(usage: str | None = None) -> Flags:
    """One flag for each setting in `Config`."""
    result = Flags(usage)
    for group in vars(Config()).values():
        result.add(type(group))
    return result


def _to_absl(value: Any) -> Any:
    return list(value) if isinstance(value, tuple) else value


def _plain_type(annotation: Any) -> type:
    """`int` for `int | None`, `tuple` for `tuple[str, ...]`."""
    if isinstance(annotation, types.UnionType):
        annotation = typing.get_args(annotation)[0]
    return typing.get_origin(annotation) or annotation
