"""Rewriting a step graph into one that computes the same."""

from collections.abc import Callable
from dataclasses import replace

from kgate.graph.nodes import Node, StepGraph
from kgate.graph.ops import OPS


def rewrite(graph: StepGraph, rule: Callable[[Node, Node], Node]) -> StepGraph:
    """Rebuilds a graph node by node, keeping its inputs.

    `rule(node, original)` returns what stands in for `original`. `node` is a copy of `original`
    that reads the nodes already rebuilt; returning it changes nothing.
    """
    rebuilt = {node: node for node in graph.inputs}
    for original in graph.nodes[len(graph.inputs) :]:
        inputs = tuple(rebuilt[source] for source in original.inputs)
        rebuilt[original] = rule(replace(original, inputs=inputs), original)
    return StepGraph(graph.inputs, tuple(rebuilt[node] for node in graph.outputs))


def expand(graph: StepGraph) -> StepGraph:
    """Replaces each op that states itself in terms of others, until none is left."""

    def rule(node: Node, _: Node) -> Node:
        expanded = OPS[node.op].expanded(node)
        if expanded is node:
            return node
        made = StepGraph(tuple(dict.fromkeys(node.inputs)), (expanded,))
        made = rewrite(made, lambda new, _: replace(new, position=node.position, layer=node.layer))
        return expand(made).outputs[0]

    return rewrite(graph, rule)


def fuse_linears(graph: StepGraph) -> StepGraph:
    """Turns `x @ W + h @ U + b` into one linear, wherever nothing else reads the parts."""

    def fuse(node: Node, original: Node) -> Node:
        if node.op != "add":
            return node
        linears = [
            part
            for part, source in zip(node.inputs, original.inputs, strict=True)
            if part.op == "linear" and len(graph.readers[source]) + graph.outputs.count(source) == 1
        ]
        constants = [part for part in node.inputs if part.op == "constant"]
        biases = [part.bias for part in linears if part.bias is not None]
        biases += [part.value for part in constants]
        if not linears or len(linears) + len(constants) < 2:
            return node
        return Node(
            "linear",
            node.size,
            inputs=tuple(source for part in linears for source in part.inputs),
            weights=tuple(weight for part in linears for weight in part.weights),
            bias=sum(biases[1:], biases[0]) if biases else None,
        )

    return rewrite(graph, fuse)
