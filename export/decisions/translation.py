"""A rule's Python as statements that C, C++ and Java share.

The templates `decider.h.j2`, `decider.c.j2` and `decider.java.j2` put declarations round them.
"""

import ast
import functools
import inspect
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, get_type_hints

import numpy as np

from export.decisions import numbers
from export.decisions.rule import Rule, Verdict, called_by, field_kinds, kind_of, parameter_kinds
from export.plumbing.errors import ExportError
from export.plumbing.literals import c_float

# The kinds of value: "int", "float", "bool", "test", "ints", "floats", "rule" and "memory".
_NUMBERS = {"fixed": "int", "scaled": "int", "is_nan": "bool"}
_SIGNS: dict[type, str] = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.RShift: ">>"}
_SIGNS |= {ast.BitAnd: "&", ast.BitOr: "|", ast.And: "&&", ast.Or: "||", ast.Eq: "=="}
_SIGNS |= {ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}
# C and Java round a quotient towards 0, and C does not define a negative number shifted left.
_AS_CALLS: dict[type, str] = {ast.FloorDiv: "quotient", ast.Mod: "remainder", ast.LShift: "doubled"}
_INTEGERS = [np.iinfo(name) for name in ("uint8", "int8", "int16", "int32")]
_FEW_VALUES = 64


@dataclass(frozen=True)
class Variable:
    """A setting, a part of the memory, a parameter or a local. `value` is None for the last two."""

    name: str
    kind: str
    value: Any = None

    @property
    def stored(self) -> np.dtype:
        """The narrowest type in which the C can keep this setting's list of integers."""
        low, high = min(self.value, default=0), max(self.value, default=0)
        # To compare a short list of bytes with a constant could draw a warning, to save little.
        kinds = _INTEGERS if len(self.value) > _FEW_VALUES else _INTEGERS[2:]
        return next(kind.dtype for kind in kinds if kind.min <= low and high <= kind.max)

    @property
    def bytes(self) -> int:
        each = self.stored.itemsize if self.kind == "ints" else 4
        return each * (len(self.value) if self.kind.endswith("s") else 1)


@dataclass(frozen=True)
class Routine:
    """A function or a method. Its `parameters` leave out the rule, whose settings are constants."""

    name: str
    summary: str
    returns: str
    parameters: list[Variable]
    locals: list[Variable]
    body: str
    unused: list[str]


@dataclass(frozen=True)
class Translation:
    """`helpers` come before their callers. `primitives` names what the templates must supply."""

    rule: Rule
    summary: str
    settings: list[Variable]
    memory: list[Variable]
    helpers: list[Routine]
    step: Routine
    commands: list[Routine]
    primitives: set[str]

    @property
    def feeds(self) -> bool:
        return any(one.name == "fed" for one in self.helpers)

    @property
    def routines(self) -> list[Routine]:
        return [*self.helpers, self.step, *self.commands]


def translate(rule: Rule, member: str = "->", feeding: bool = False) -> Translation:
    """`member` leads from the memory to a field: `->` in C, and `.` in Java.

    With `feeding`, the helpers include `fed`.
    """
    shared = _Shared(rule, member, _variables(rule), _variables(rule.start()))
    methods = [getattr(type(rule), name) for name in ("step", *rule.commands)]
    step, *commands = (_Writer(method, shared).routine() for method in methods)
    if feeding:
        shared.helpers["fed"] = _Writer(type(rule).fed, shared).routine()
    settings = [one for one in shared.rule_fields if one.name in shared.settings]
    helpers, memory = list(shared.helpers.values()), shared.memory_fields
    summary = _summary(type(rule))
    return Translation(rule, summary, settings, memory, helpers, step, commands, shared.primitives)


def _variables(owner: Rule | Verdict) -> list[Variable]:
    return [
        Variable(name, kind.__name__ + "s" * is_list, getattr(owner, name))
        for name, (kind, is_list) in field_kinds(type(owner)).items()
        if kind is not str
    ]


@functools.cache
def _parsed(function: Callable[..., Any]) -> ast.FunctionDef:
    (tree,) = ast.parse(textwrap.dedent(inspect.getsource(function))).body
    assert isinstance(tree, ast.FunctionDef)
    return tree


def _summary(documented: Any) -> str:
    return " ".join((documented.__doc__ or "").split("\n\n")[0].replace("`", "").split())


@dataclass
class _Shared:
    rule: Rule
    member: str
    rule_fields: list[Variable]
    memory_fields: list[Variable]
    helpers: dict[str, Routine] = field(default_factory=dict)
    settings: set[str] = field(default_factory=set)
    primitives: set[str] = field(default_factory=set)


class _Term(NamedTuple):
    text: str
    kind: str
    is_compound: bool = False


class _Writer:
    """Writes one function."""

    def __init__(self, function: Callable[..., Any], shared: _Shared) -> None:
        self._function, self._shared, self._read = function, shared, set[str]()
        self._parameters = parameter_kinds(function)
        self._returns = kind_of(get_type_hints(function)["return"])
        self._locals: dict[str, str] = {}

    def routine(self) -> Routine:
        tree = _parsed(self._function)
        body = "\n".join(self._block(tree.body[bool(ast.get_docstring(tree)) :]))
        parameters = [Variable(*pair) for pair in self._parameters.items() if pair[1] != "rule"]
        own = [Variable(*pair) for pair in self._locals.items()]
        unused = [one.name for one in parameters if one.name not in self._read]
        summary = _summary(self._function)
        return Routine(tree.name, summary, self._returns, parameters, own, body, unused)

    def _block(self, statements: list[ast.stmt]) -> Iterator[str]:
        return (f"    {line}" for one in statements for line in self._statement(one))

    def _statement(self, node: ast.stmt) -> list[str]:
        match node:
            case ast.Assign([target], value):
                if isinstance(target, ast.Name) and target.id not in self._parameters:
                    self._locals.setdefault(target.id, self._term(value).kind)
                place = self._term(target)
                return [f"{place.text} = {self._as(place.kind, value)};"]
            # A list is volatile in C, and C++20 deprecates `+=` on that.
            case ast.AugAssign(ast.Name() | ast.Attribute() as target, op, value) if (
                type(op) in _SIGNS
            ):
                return [f"{self._as('int', target)} {_SIGNS[type(op)]}= {self._as('int', value)};"]
            case ast.AugAssign(target, op, value):
                return self._statement(ast.Assign([target], ast.BinOp(target, op, value)))
            case ast.If(test, body, otherwise):
                lines = [f"if ({self._as('bool', test)}) {{", *self._block(body)]
                if len(otherwise) == 1 and isinstance(otherwise[0], ast.If):
                    first, *rest = self._statement(otherwise[0])
                    return [*lines, f"}} else {first}", *rest]
                return [*lines, *(["} else {", *self._block(otherwise)] if otherwise else []), "}"]
            case ast.While(test, body, []):
                return [f"while ({self._as('bool', test)}) {{", *self._block(body), "}"]
            case ast.For(ast.Name(name), ast.Call(ast.Name("range"), [*start, stop]), body, []) if (
                len(start) < 2
            ):
                self._locals.setdefault(name, "int")
                first, end = self._as("int", (*start, ast.Constant(0))[0]), self._part("int", stop)
                return [
                    f"for ({name} = {first}; {name} < {end}; {name}++) {{",
                    *self._block(body),
                    "}",
                ]
            case ast.Return(value):
                return [f"return {self._as(self._returns, value)};" if value else "return;"]
            case ast.Break() | ast.Continue():
                return [f"{ast.unparse(node)};"]
            case ast.Expr(ast.Call() as call):
                return [f"{self._term(call).text};"]
        raise self._refusal(node)

    def _term(self, node: ast.expr) -> _Term:
        match node:
            case ast.Constant(value):
                return self._constant(value, node)
            case ast.Name(name):
                self._read.add(name)
                if kind := self._parameters.get(name) or self._locals.get(name):
                    return _Term(name, kind)
                return self._constant(self._function.__globals__.get(name), node)
            case ast.Attribute(owner, name):
                return self._field(self._term(owner), name, node)
            case ast.Subscript(_, ast.UnaryOp(ast.USub())):
                raise self._refusal(node)
            case ast.Subscript(values, index) if (of := self._term(values)).kind.endswith("s"):
                return _Term(f"{of.text}[{self._as('int', index)}]", of.kind[:-1])
            case ast.BinOp(left, op, right) if type(op) in _AS_CALLS:
                return self._primitive(_AS_CALLS[type(op)], "int", [("int", left), ("int", right)])
            case ast.BinOp(left, op, right) if type(op) in _SIGNS:
                return self._joined("int", op, [left, right], "int")
            case ast.BoolOp(op, values):
                # Python's `a or b` is one of the two, and only its truth is C's.
                are_truths = all(self._term(one).kind == "bool" for one in values)
                return self._joined("bool", op, values, "bool" if are_truths else "test")
            case ast.Compare(left, [op], [right]) if type(op) in _SIGNS:
                return self._joined("int", op, [left, right], "bool")
            case ast.Compare(left, [op, *more], [middle, *rest]) if more:
                pairs = [ast.Compare(left, [op], [middle]), ast.Compare(middle, more, rest)]
                return self._joined("bool", ast.And(), pairs, "bool")
            case ast.UnaryOp(ast.Not(), operand):
                return _Term(f"!{self._part('bool', operand)}", "bool")
            case ast.UnaryOp(ast.USub(), operand):
                return _Term(f"-{self._part('int', operand)}", "int", is_compound=True)
            case ast.IfExp(test, chosen, other):
                kind = self._term(chosen).kind
                parts = self._part("bool", test), self._part(kind, chosen), self._part(kind, other)
                return _Term("{} ? {} : {}".format(*parts), kind, is_compound=True)
            case ast.Call(ast.Name(name), arguments, []):
                return self._call(name, arguments, node)
        raise self._refusal(node)

    def _constant(self, value: object, node: ast.expr) -> _Term:
        if isinstance(value, bool):
            return _Term("0 == 0" if value else "0 != 0", "bool", is_compound=True)
        if isinstance(value, int | float) and (isinstance(value, float) or abs(value) < 2**31):
            text = str(value) if isinstance(value, int) else c_float(value)
            return _Term(text, type(value).__name__, is_compound=value < 0)
        raise self._refusal(node)

    def _field(self, owner: _Term, name: str, node: ast.expr) -> _Term:
        known = self._shared.rule_fields if owner.kind == "rule" else self._shared.memory_fields
        for one in (one for one in known if one.name == name):
            if owner.kind == "memory":
                return _Term(f"{owner.text}{self._shared.member}{name}", one.kind)
            self._shared.settings.add(name)
            return _Term(f"setting_{name}", one.kind)
        raise self._refusal(node)

    def _call(self, name: str, arguments: list[ast.expr], node: ast.expr) -> _Term:
        shared = self._shared
        match name, arguments:
            case "len", [ast.Attribute(owner, setting)] if self._term(owner).kind == "rule":
                return _Term(str(len(getattr(shared.rule, setting))), "int")
            case "int", [value]:
                return self._converted("int", value)
            case ("min" | "max", [_, _]) | ("abs", [_]):
                return self._primitive(name, "int", [("int", one) for one in arguments])
        if (function := called_by(self._function).get(name)) is None:
            raise self._refusal(node)
        writer = _Writer(function, shared)
        pairs = zip(writer._parameters.values(), arguments, strict=True)
        given = [(kind, one) for kind, one in pairs if kind != "rule"]
        if function.__module__ == numbers.__name__:
            return self._primitive(name, _NUMBERS[name], given)
        shared.helpers[name] = writer.routine()
        return self._written_call(name, writer._returns, given)

    def _primitive(self, name: str, returns: str, given: list[tuple[str, ast.expr]]) -> _Term:
        self._shared.primitives.add(name)
        return self._written_call(name, returns, given)

    def _written_call(self, name: str, returns: str, given: list[tuple[str, ast.expr]]) -> _Term:
        values = ", ".join(self._as(kind, one) for kind, one in given)
        return _Term(f"rule_{name.lstrip('_')}({values})", returns)

    def _joined(self, kind: str, op: ast.AST, values: list[Any], returns: str) -> _Term:
        text = f" {_SIGNS[type(op)]} ".join(self._part(kind, one) for one in values)
        return _Term(text, returns, is_compound=True)

    def _as(self, kind: str, node: ast.expr) -> str:
        return self._converted(kind, node).text

    def _part(self, kind: str, node: ast.expr) -> str:
        term = self._converted(kind, node)
        return f"({term.text})" if term.is_compound else term.text

    def _converted(self, kind: str, node: ast.expr) -> _Term:
        """Java tells a truth from an integer, where Python and C do not."""
        term = self._term(node)
        match term.kind, kind:
            case "test", "bool":
                return term
            case "int", "bool":
                return _Term(f"{self._part('int', node)} != 0", kind, is_compound=True)
            case "bool", "int":
                return _Term(f"{self._part('bool', node)} ? 1 : 0", kind, is_compound=True)
            case "int", "float":
                return _Term(f"(float){self._part('int', node)}", kind)
        if term.kind != kind or kind == "test":
            raise self._refusal(node)
        return term

    def _refusal(self, node: ast.AST) -> ExportError:
        return ExportError(
            f"{self._function.__qualname__} cannot be written in C and Java at "
            f"`{ast.unparse(node).splitlines()[0]}`. See export.decisions.rule for what can."
        )
