"""A function of one step, taken to both integer back ends without the rest of an export."""

from dataclasses import dataclass

import numpy as np
import tensorflow as tf

import export
from export.bundles.simulation import Simulation
from export.c import lowering
from export.metadata import Metadata
from export.quantize.calibration import Calibration
from export.quantize.functions.rewriting import for_integers
from export.quantize.integer import IntegerGraph, to_int16
from export.quantize.measuring.channels import Channels
from export.quantize.weights import quantize
from export.targets.micro import Micro
from export.tflite.flatbuffer import op_name, unpack
from export.tflite.runtimes import LiteRT
from kgate.graph import evaluate, expand, freeze
from tests.export.models import noise
from tests.export.targets.test_micro import assert_follows_cmsis_rules


@dataclass
class Lowered:
    integer: IntegerGraph
    xs: np.ndarray
    expected: np.ndarray

    @classmethod
    def of(cls, function, shape, xs=None, twin=None):
        """`function` takes `[1, *shape]`. Its step graph is held here to it, or to its `twin`."""
        size = int(np.prod(shape))
        xs = noise(48, size) if xs is None else xs

        def step(x, function=function):
            return tf.reshape(function(tf.reshape(x, [1, *shape])), [1, -1])

        graph = for_integers(expand(freeze(step, [tf.TensorSpec([None, size])])))
        expected = np.vstack([step(x[None], twin or function) for x in xs[:4]])
        traced = evaluate(graph, [xs[:4]])[graph.outputs[0]]
        np.testing.assert_allclose(traced, expected, atol=1e-4 * np.abs(expected).max() + 1e-6)
        calibration = Calibration.of(graph, [xs], Channels.of([xs]), endless=False)
        return cls(calibration.integer(), xs[:4], expected)

    @property
    def ops(self):
        return [node.op for node in self.integer.graph.nodes]

    @property
    def program(self):
        return lowering.lower(quantize(self.integer, lowering.WEIGHTS))

    @property
    def content(self):
        return Micro().content(self.integer, Metadata())

    @property
    def micro_ops(self):
        model = unpack(self.content)
        return [op_name(model, op) for op in model.subgraphs[0].operators]

    def check(self, runtimes, tolerance, *, simulated=True):
        """Holds the C's twin, micro.tflite and its simulation to the function."""
        integer, program, content = self.integer, self.program, self.content
        assert_follows_cmsis_rules(content)
        counts = to_int16((self.xs - integer.input_offset) / integer.input_scale * 32768)
        ys = program.run(counts) * program.y.scale * integer.output_scale + integer.output_offset
        if len(integer.output_base):
            ys += self.xs[:, integer.output_base] * integer.output_base_gain
        spread = np.abs(self.expected - np.median(self.expected)).max()
        for got in (ys, *(export.Stream(content, runtime).run(self.xs) for runtime in runtimes)):
            np.testing.assert_allclose(got, self.expected, atol=tolerance * spread + 1e-5)
        if not simulated:
            return
        simulation, litert = Simulation(unpack(content)), LiteRT(content)
        litert.allocate()
        smooth = simulation.smooth(counts, np.zeros((len(counts), len(simulation.names)), bool))
        ran = np.vstack([litert(x[None])[0] for x in counts])
        np.testing.assert_allclose(smooth, ran, atol=8 + np.abs(smooth).max() / 100)
