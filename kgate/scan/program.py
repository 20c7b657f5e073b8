"""A step graph, compiled."""

from dataclasses import dataclass

import numpy as np

from kgate.graph import StepGraph
from kgate.scan.cache import compile_source
from kgate.scan.loops import KERNEL
from kgate.scan.matmul import matmul
from kgate.scan.plan import MatrixPlace, ScanPlan, make_plan
from kgate.scan.source import write_source


@dataclass(frozen=True)
class ScanProgram:
    """The kernels of one cell.

    Attributes:
        kernel: one record of the type `KERNEL`.
        matrices: where each of the graph's parameters goes, in the graph's order.
        table: the numbers that `kernel.table` points to.
        work: multiply-adds in one step of one sequence.
    """

    plan: ScanPlan
    kernel: np.ndarray
    matrices: list[MatrixPlace]
    table: np.ndarray
    work: int


def compile_graph(graph: StepGraph) -> ScanProgram:
    """Compiles a graph whose inputs are x, the states, and then masks that hold for all steps."""
    plan = make_plan(graph)
    source = write_source(plan)
    table = np.array(source.table, np.int64)
    forward, backward, learn = compile_source(source.text).addresses
    (x, state, *_), (y, next_state, *_) = plan.graph.inputs, plan.graph.outputs
    fields = {
        "matmul": matmul.address,
        "table": table.ctypes.data,
        "forward": forward,
        "backward": backward,
        "learn": learn,
        "scratch_row": plan.strides["scratch"],
        "tape_row": plan.strides["tape"],
        "gradient_row": plan.strides["gradient"],
        "x_size": 4 * x.size,
        "y_size": 4 * y.size,
        "states_size": plan.values[y].offset - plan.values[state].offset,
        "states": plan.values[state].offset,
        "y": plan.values[y].offset,
        "next_states": plan.values[next_state].offset,
    }
    kernel = np.array([tuple(fields[name] for name in KERNEL.names or ())], KERNEL)
    matrices = [plan.matrices[id(parameter)] for parameter in graph.parameters]
    return ScanProgram(plan, kernel, matrices, table, sum(m.rows * m.columns for m in matrices))
