"""Which tensors are the next states of a gated cell that is written out as products and gates."""

from collections.abc import Collection, Iterable, Sequence

from onnx import GraphProto, NodeProto

from export.importers.onnx.ops import moves

_GATES = ("Sigmoid", "HardSigmoid")


def reached(graph: GraphProto, names: Iterable[str], through: Collection[str] = ()) -> set[str]:
    """`names`, and the tensors that their elements reach by moves and the ops in `through`."""
    found = set(names)
    for node in graph.node:
        if node.op_type in through or (node.op_type in moves.RULES and node.op_type != "Shape"):
            takes_all = node.op_type in through or node.op_type == "Concat"
            if found.intersection(node.input if takes_all else node.input[:1]):
                found.update(node.output)
    return found


def gated_ends(graph: GraphProto, states: Sequence[str]) -> dict[str, set[str]]:
    """For those inputs whose part in a cell shows, the tensors that hold their next value.

    A GRU's h and an LSTM's c are multiplied by a gate and added to. An LSTM's h is the one other
    state that this gate is made from, and its next value is a gate times the tanh of the new c.
    """
    sigmoids = [node for node in graph.node if node.op_type in _GATES]
    gates = reached(graph, _outputs(sigmoids), ["Sub"])
    kept = {name: _gated(graph, reached(graph, [name], ["Sub"]), gates) for name in states}
    ends = {name: _after(graph, _outputs(products), "Add") for name, products in kept.items()}
    others = [name for name in states if not ends[name]]
    sums = {name: reached(graph, [name], ["MatMul", "Gemm", "Conv", "Add"]) for name in others}
    made = {name: _after(graph, sums[name], *_GATES) for name in others}
    for name in states:
        if name not in others:
            factors = {factor for product in kept[name] for factor in product.input}
            if len(feeding := [one for one in others if made[one] & factors]) == 1:
                shown = _gated(graph, _after(graph, ends[name], "Tanh"), gates)
                ends[feeding[0]] |= reached(graph, _outputs(shown))
    return {name: names for name, names in ends.items() if names}


def _outputs(nodes: Iterable[NodeProto]) -> set[str]:
    return {name for node in nodes for name in node.output}


def _after(graph: GraphProto, names: set[str], *ops: str) -> set[str]:
    """What one of `ops` makes of `names`, wherever that is moved."""
    nodes = (node for node in graph.node if node.op_type in ops and names.intersection(node.input))
    return reached(graph, _outputs(nodes))


def _gated(graph: GraphProto, names: set[str], gates: set[str]) -> list[NodeProto]:
    """The products of one of `names` and a gate."""
    products = (node for node in graph.node if node.op_type == "Mul")
    return [n for n in products if names.intersection(n.input) and gates.intersection(n.input)]
