"""A step graph, compiled."""

from dataclasses import dataclass

import numpy as np

from kgate.graph import StepGraph
from kgate.scan.cache import compile_source
from kgate.scan.loops import Kernel
from kgate.scan.matmul import matmul
from kgate.scan.plan import Matrix, Plan, make_plan
from kgate.scan.source import write_source


@dataclass(frozen=True)
class Program:
    """The kernels of one cell.

    Attributes:
        matrices: where each of the graph's parameters goes, in the graph's order.
        table: the numbers that `kernel.table` points to.
        work: multiply-adds in one step of one sequence.
    """

    plan: Plan
    kernel: Kernel
    matrices: list[Matrix]
    table: np.ndarray
    work: int


def compile_graph(graph: StepGraph) -> Program:
    """Compiles a graph whose inputs are x, the states, and then masks that hold for all steps."""
    plan = make_plan(graph)
    source = write_source(plan)
    table = np.array(source.table, np.int64)
    x, y = plan.graph.inputs[0], plan.graph.outputs[0]
    states, next_states = (
        plan.values[node].offset for node in (plan.states[0], plan.graph.outputs[1])
    )
    kernel = Kernel(
        matmul.address,
        table.ctypes.data,
        *(function.address for function in compile_source(source.text)),
        *(plan.strides[buffer] for buffer in ("scratch", "tape", "gradient")),
        4 * x.size,
        4 * y.size,
        plan.values[y].offset - states,
        states,
        plan.values[y].offset,
        next_states,
    )
    matrices = [plan.matrices[id(parameter)] for parameter in graph.parameters]
    return Program(plan, kernel, matrices, table, sum(m.rows * m.columns for m in matrices))
