"""The flags of every command: frozen dataclasses whose fields are parsed, checked and saved.

Nothing heavy is imported here, so that help and a mistake in a flag come at once.
"""

import dataclasses
import difflib
import math
import sys
import textwrap
import types
import typing
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import MISSING, dataclass
from typing import Any, NamedTuple, Self

from absl import flags as absl

from export.plumbing.errors import UserError

Choices = Collection[str] | Callable[[], Iterable[str]]

_AUTO = "auto"  # How None is spelt, where leaving the flag out would mean something else.
_HELP_INDENT, _HELP_WIDTH = 28, 100
_DEFINE: dict[type, Any] = {
    bool: absl.DEFINE_boolean,
    int: absl.DEFINE_integer,
    float: absl.DEFINE_float,
    str: absl.DEFINE_string,
    tuple: absl.DEFINE_list,
}


class FlagError(UserError):
    """A flag is unknown, out of range, or at odds with another."""


class Constraint(NamedTuple):
    wording: str
    holds: Callable[[Any], bool]


def between(low: float, high: float) -> Constraint:
    return Constraint(f"from {low:,} to {high:,}", lambda value: low <= value <= high)


def at_least(low: float) -> Constraint:
    return Constraint(f"at least {low:,}", lambda value: low <= value < math.inf)


POSITIVE = Constraint("above 0", lambda value: 0 < value < math.inf)
NOT_NEGATIVE = Constraint("0 or more", lambda value: 0 <= value < math.inf)
RATE = Constraint("at least 0 and below 1", lambda value: 0 <= value < 1)


def flag(
    default: Any,
    text: str,
    constraint: Constraint | None = None,
    choices: Choices = (),
    *,
    absent: Any = MISSING,
) -> Any:
    """A field of an `Options` that is also a flag.

    Args:
        default: None stands for a value that is later chosen from the data.
        choices: A table, or a function that lists them. It is read at each use, so a member that
            is added later is accepted.
        absent: What a saved run or search that lacks this flag did. A new flag must state it, as
            must one whose default changes: `flag("auto", "...", absent="none")`.
    """
    declared = {"text": text, "constraint": constraint, "choices": choices, "absent": absent}
    return dataclasses.field(default=default, metadata=declared)


@dataclass(frozen=True)
class Flag:
    """A field as `flag` declared it. `kind` is `int` for `int | None`, `tuple` for a list."""

    name: str
    kind: type
    default: Any
    text: str
    constraint: Constraint | None
    choices: Choices
    absent: Any

    @property
    def when_absent(self) -> Any:
        """Its value in a saved file that lacks it."""
        return self.default if self.absent is MISSING else self.absent

    @property
    def allowed(self) -> list[str]:
        return list(map(str, self.choices() if callable(self.choices) else self.choices))

    def check(self, value: Any) -> None:
        if value is None or value == self.default:
            return
        if self.constraint and not self.constraint.holds(value):
            raise FlagError(f"--{self.name} must be {self.constraint.wording}, not {value}.")
        allowed = self.allowed
        for item in value if isinstance(value, tuple) else (value,):
            if allowed and item not in allowed:
                raise FlagError(f"--{self.name} takes {', '.join(allowed)}; not {item!r}.")

    def help(self) -> str:
        shown = f"--{self.name}"
        if self.kind is not bool and self.default not in (None, "", ()):
            default = ",".join(self.default) if self.kind is tuple else str(self.default)
            shown += "=" + (default if default.isprintable() else repr(default))
        text = (f"<{'|'.join(self.allowed)}> " if self.allowed else "") + self.text
        return textwrap.fill(
            text,
            _HELP_WIDTH,
            initial_indent=f"  {shown}  ".ljust(_HELP_INDENT),
            subsequent_indent=" " * _HELP_INDENT,
            break_long_words=False,
            break_on_hyphens=False,
        )


@dataclass(frozen=True)
class Options:
    """A group of flags that checks each. The first line of its docstring heads it in the help."""

    def __post_init__(self) -> None:
        for name, one in self.flags().items():
            one.check(getattr(self, name))

    @classmethod
    def flags(cls) -> dict[str, Flag]:
        return {
            field.name: Flag(field.name, _kind(field.type), field.default, **field.metadata)
            for field in dataclasses.fields(cls)
        }

    @classmethod
    def pick(cls, values: Mapping[str, Any]) -> Self:
        """From those of `values` that belong to this group."""
        return cls(**{name: values[name] for name in cls.flags() if name in values})

    @classmethod
    def restore(cls, saved: Mapping[str, Any]) -> Self:
        """From a saved JSON object, which may be older than some of the flags."""
        return cls(**Parser("").add(cls).restore(saved))


class Parser:
    """The flags of one command. `--help` shows those in `common`, and `--helpfull` shows all."""

    def __init__(self, usage: str | None, common: Collection[str] | None = None) -> None:
        self._usage, self._common = usage or "", common
        self._groups: dict[str, list[Flag]] = {}
        self.flags: dict[str, Flag] = {}

    def add(self, *groups: type[Options], only: Iterable[str] | None = None) -> Self:
        """Takes in each flag of `groups`, or `only` some."""
        for group in groups:
            own = group.flags()
            added = {name: own[name] for name in (own if only is None else only)}
            self._groups[(group.__doc__ or "").partition("\n")[0]] = list(added.values())
            self.flags |= added
        return self

    def parse(self, arguments: Sequence[str]) -> dict[str, Any]:
        """The flags that `arguments` set, by name. Prints help and exits if they ask for it."""
        if asked := {"-h", "-help", "--help", "--helpshort", "--helpfull"} & set(arguments):
            print(self.help(full="--helpfull" in asked))
            sys.exit(0)
        values = self._define()
        try:
            _, *stray = values(["", *arguments])
        except absl.UnrecognizedFlagError as error:
            close = [name for name in self.flags if name.startswith(f"{error.flagname}_")]
            close += difflib.get_close_matches(error.flagname, self.flags, n=1)
            advice = f"Did you mean --{close[0]}?" if close else "See --helpfull."
            raise FlagError(f"There is no flag --{error.flagname}. {advice}") from None
        except absl.Error as error:
            raise FlagError(str(error)) from None
        except UnicodeDecodeError:
            raise FlagError("--flagfile must be a UTF-8 text file with one flag a line.") from None
        if stray:
            raise FlagError(f"Unexpected argument {stray[0]!r}. Write each flag as --name=value.")
        return {name: _frozen(values[name].value) for name in values if values[name].present}

    def help(self, full: bool) -> str:
        shown = {name for name in self.flags if full or name in (self._common or self.flags)}
        parts = [self._usage.strip()]
        for title, group in self._groups.items():
            if lines := [one.help() for one in group if one.name in shown]:
                parts.append("\n".join([f"{title}:", *lines]))
        more = f" --helpfull shows all {len(self.flags)} flags." * (len(shown) < len(self.flags))
        return "\n\n".join([*parts, f"--flagfile=FILE reads flags from a file, one a line.{more}"])

    def restore(self, saved: Mapping[str, Any]) -> dict[str, Any]:
        """`saved`, and each flag that it lacks whose absence does not mean today's default."""
        changed = (one for one in self.flags.values() if one.when_absent != one.default)
        lacking = {one.name: one.when_absent for one in changed}
        return lacking | {name: _frozen(value) for name, value in saved.items()}

    def flagfile(self, values: Mapping[str, Any]) -> str:
        """The text of a flagfile that sets `values`, but for empty ones that go without saying."""
        defined, lines = self._define(), []
        for name, value in values.items():
            if value in (None, "", ()) and value == self.flags[name].when_absent:
                continue
            defined[name].value = list(value) if isinstance(value, tuple) else value
            lines.append(f"--{name}={_AUTO}" if value is None else defined[name].serialize())
            # What follows the break would be read back as another flag.
            if len(f"{lines[-1]}\n".splitlines()) > 1:
                raise FlagError(f"--{name} must not hold a line break.")
        return "".join(f"{line}\n" for line in lines)

    def _define(self) -> absl.FlagValues:
        """Apart from absl's global flags, to which TensorFlow adds its own."""
        values = absl.FlagValues()
        for name, one in self.flags.items():
            _DEFINE[one.kind](name, None, one.text, flag_values=values, module_name=__name__)
            if one.default is None and one.when_absent is not None:
                values[name].parser = _OrAuto(values[name].parser)
        return values


class _OrAuto(absl.ArgumentParser):
    def __init__(self, parser: absl.ArgumentParser) -> None:
        self._parser = parser

    def parse(self, argument: str) -> Any:
        return None if argument == _AUTO else self._parser.parse(argument)


def _frozen(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


def _kind(annotation: Any) -> type:
    if isinstance(annotation, types.UnionType):
        annotation = typing.get_args(annotation)[0]
    return typing.get_origin(annotation) or annotation
