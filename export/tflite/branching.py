"""Puts the ops of a scheduled step behind IF ops, so that a pass runs only those that it needs.

The step comes as one list of ops, in which a select picks between two tensors by a flag. Ops that
are needed in the same kinds of pass become one branch. The other branch gives what the selects
would keep, and zeros for values that nothing will read.
"""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from export.metadata import Metadata
from export.schedule import Kinds, StepSchedule, Work, when_needed
from export.tflite.flatbuffer import (
    all_operators,
    dtype_of,
    new_operator,
    new_tensor,
    op_name,
    separate_outputs,
)


@dataclass(eq=False)
class _NeededOp:
    """`kinds` are those that it is needed in. A select has a `when`, and two `inputs`."""

    operator: schema.OperatorT
    inputs: list[int]
    outputs: list[int]
    when: Kinds | None
    kinds: Kinds = frozenset()

    @property
    def sides(self) -> list[Kinds]:
        """The kinds in which a select takes each of its inputs."""
        return [self.kinds & (self.when or frozenset()), self.kinds - (self.when or frozenset())]


@dataclass
class _Branch:
    """`selects` maps a select's output to its value if the branch runs, and if it does not."""

    kinds: Kinds
    ops: list[_NeededOp] = field(default_factory=list)
    selects: dict[int, tuple[int, int]] = field(default_factory=dict)

    @property
    def made(self) -> list[int]:
        return [*(index for op in self.ops for index in op.outputs), *self.selects]

    @property
    def read(self) -> set[int]:
        pairs = self.selects.values()
        return {*(i for op in self.ops for i in op.inputs), *(i for pair in pairs for i in pair)}


def with_branches(model: schema.ModelT, metadata: Metadata) -> tuple[schema.ModelT, Metadata]:
    """Changes `model`, whose last inputs are the flags of the schedule. It gets other flags."""
    if (schedule := metadata.schedule) is None:
        return model, metadata
    graph = model.subgraphs[0]
    count = len(graph.outputs)
    given = dict(zip(map(int, graph.inputs[count:]), schedule.flags, strict=True))
    ops = _needed_ops(model, schedule, given)
    branches = list(_branches(ops, schedule.every))
    flags = {kinds: i for i, kinds in given.items() if any(i in op.inputs for op in ops)}
    operators = []
    for position, branch in enumerate(branches):
        if branch.kinds == schedule.every:
            operators += [_reading(op.operator, op.inputs) for op in branch.ops]
            continue
        if branch.kinds not in flags:
            flags[branch.kinds] = new_tensor(model, graph, np.zeros(1, bool), constant=False)
        later = {*graph.outputs, *(index for b in branches[position + 1 :] for index in b.read)}
        operators.append(_conditional(model, branch, flags[branch.kinds], later))
    graph.operators, graph.inputs = operators, [*graph.inputs[:count], *flags.values()]
    model.subgraphs[0] = _subgraph(model, graph.inputs, operators, graph.outputs)
    _drop_unused_codes(model)
    return model, replace(metadata, schedule=schedule.with_flags(flags))


def without_branches(model: schema.ModelT) -> schema.ModelT:
    """A model that gives the same by running both sides of each IF, and then selecting."""
    flat, main = copy.copy(model), copy.copy(model.subgraphs[0])
    flat.subgraphs, flat.operatorCodes = [main], list(model.operatorCodes)
    main.tensors, main.operators = list(main.tensors), []

    def inlined(graph: schema.SubGraphT, inputs: Sequence[int]) -> list[int]:
        numbers = {int(own): int(given) for own, given in zip(graph.inputs, inputs, strict=True)}
        for index in set(range(len(graph.tensors))) - numbers.keys():
            numbers[index] = len(main.tensors)
            main.tensors.append(graph.tensors[index])
        for operator in graph.operators or ():
            main.operators.append(_reading(operator, [numbers.get(i, -1) for i in operator.inputs]))
            main.operators[-1].outputs = [numbers[i] for i in operator.outputs]
        return [numbers[index] for index in graph.outputs]

    for operator in model.subgraphs[0].operators:
        if op_name(model, operator) != "IF":
            main.operators.append(operator)
            continue
        (flag, *inputs), options = operator.inputs, operator.builtinOptions
        indices = options.thenSubgraphIndex, options.elseSubgraphIndex
        sides = [inlined(model.subgraphs[index], inputs) for index in indices]
        for output, *pair in zip(operator.outputs, *sides, strict=True):
            main.operators.append(new_operator(flat, "SELECT_V2", 1, [flag, *pair], output))
    return flat


def _needed_ops(
    model: schema.ModelT, schedule: StepSchedule, flags: dict[int, Kinds]
) -> list[_NeededOp]:
    """Without the selects that come out the same whenever they are needed."""
    graph, ops = model.subgraphs[0], []
    for operator in graph.operators or ():
        inputs, when = list(map(int, operator.inputs)), None
        if op_name(model, operator).startswith("SELECT") and inputs[0] in flags:
            shapes = {tuple(graph.tensors[i].shape) for i in (*inputs[1:], *operator.outputs)}
            inputs, when = (inputs[1:], flags[inputs[0]]) if len(shapes) == 1 else (inputs, None)
        ops.append(_NeededOp(operator, inputs, list(map(int, operator.outputs)), when))
    y, *states = map(int, graph.outputs)
    wanted = [(y, schedule.answers), *((state, schedule.every) for state in states)]
    needed = when_needed([Work(op.outputs, op.inputs, op.when) for op in ops], wanted)
    same: dict[int, int] = {}
    for op in ops:
        op.kinds = frozenset().union(*(needed[index] for index in op.outputs))
        op.inputs = [same.get(index, index) for index in op.inputs]
        if op.when is not None and not all(op.sides):
            same[op.outputs[0]] = op.inputs[not op.sides[0]]
    graph.outputs = [same.get(index, index) for index in (y, *states)]
    return [op for op in ops if op.kinds and op.outputs[0] not in same]


def _branches(ops: Sequence[_NeededOp], every: Kinds) -> Iterator[_Branch]:
    """Each takes the first op that is left, and all that can run with it."""
    left = list(ops)
    while left:
        first = left[0]
        branch = _Branch(first.kinds if first.when is None else first.sides[0])
        waiting: set[int] = set()
        for op in left:
            if not waiting.isdisjoint(op.inputs) or not _take(branch, op, every):
                waiting.update(op.outputs)
        left = [op for op in left if op.outputs[0] in waiting]
        yield branch


def _take(branch: _Branch, op: _NeededOp, every: Kinds) -> bool:
    """Adds the op to the branch, if it belongs there."""
    if op.when is None:
        if op.kinds == branch.kinds:
            branch.ops.append(op)
        return op.kinds == branch.kinds
    for side in (0, 1) if branch.kinds != every else ():
        then, otherwise = op.inputs[side], op.inputs[1 - side]
        is_ready = otherwise in branch.selects or otherwise not in branch.made
        if op.kinds & branch.kinds == op.sides[side] and is_ready:
            then = branch.selects.get(then, (then,))[0]
            branch.selects[op.outputs[0]] = then, branch.selects.get(otherwise, (0, otherwise))[1]
            return True
    return False


def _conditional(
    model: schema.ModelT, branch: _Branch, flag: int, later: set[int]
) -> schema.OperatorT:
    """The IF op of a branch. `later` holds the tensors that are read after it."""
    graph, made = model.subgraphs[0], branch.made
    outputs = [index for index in made if index in later]
    inputs = sorted(i for i in branch.read - set(made) if i >= 0 and not _is_constant(model, i))
    picked = {index: then for index, (then, _) in branch.selects.items()}
    operators = [_reading(op.operator, [picked.get(i, i) for i in op.inputs]) for op in branch.ops]

    def unread(index: int) -> int:
        tensor = copy.copy(graph.tensors[index])
        zeros = np.zeros(tensor.shape, dtype_of(tensor))
        tensor.buffer = graph.tensors[new_tensor(model, graph, zeros, constant=True)].buffer
        graph.tensors[-1] = tensor
        return len(graph.tensors) - 1

    kept = [branch.selects[i][1] if i in branch.selects else unread(i) for i in outputs]
    options = schema.IfOptionsT(len(model.subgraphs), len(model.subgraphs) + 1)
    model.subgraphs.append(_subgraph(model, inputs, operators, [picked.get(i, i) for i in outputs]))
    separate_outputs(model, model.subgraphs[-1])  # LiteRT would write only one of them.
    model.subgraphs.append(_subgraph(model, inputs, [], kept))
    conditional = new_operator(model, "IF", 1, [flag, *inputs], outputs[0], options)
    conditional.outputs = outputs
    return conditional


def _is_constant(model: schema.ModelT, index: int) -> bool:
    return model.buffers[model.subgraphs[0].tensors[index].buffer].data is not None


def _reading(operator: schema.OperatorT, inputs: list[int]) -> schema.OperatorT:
    operator = copy.copy(operator)
    operator.inputs = inputs
    return operator


def _subgraph(
    model: schema.ModelT,
    inputs: Sequence[int],
    operators: Sequence[schema.OperatorT],
    outputs: Sequence[int],
) -> schema.SubGraphT:
    """A graph of its own from a part of the main one. Constants go on sharing their buffers."""
    numbers: dict[int, int] = {}

    def numbered(indices: Sequence[int]) -> list[int]:
        return [numbers.setdefault(int(i), len(numbers)) if i >= 0 else -1 for i in indices]

    graph = schema.SubGraphT(inputs=numbered(inputs), operators=[])
    for operator in operators:
        graph.operators.append(_reading(operator, numbered(operator.inputs)))
        graph.operators[-1].outputs = numbered(operator.outputs)
    graph.outputs = numbered(outputs)
    graph.tensors = [copy.copy(model.subgraphs[0].tensors[index]) for index in numbers]
    return graph


def _drop_unused_codes(model: schema.ModelT) -> None:
    """A runtime that has no select would refuse a file that so much as names one."""
    numbers: dict[int, int] = {}
    for operator in all_operators(model):
        operator.opcodeIndex = numbers.setdefault(operator.opcodeIndex, len(numbers))
    model.operatorCodes = [model.operatorCodes[index] for index in numbers]
