"""Both halves as one step, whose kinds of pass are: each reading of the source, the handover of the
states, and a step of the decoder. A state changes only in the kinds of its own half."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from keras import KerasTensor, layers, tree

from export.plumbing.errors import ExportError
from export.schedule import TokenSchedule
from export.seq2seq.call import Reading, Seq2Seq
from export.seq2seq.halves import Half, Halves, arguments_of, node_of, takes_a_mask
from export.step import ModelStep, flat_answer
from kgate.streaming import FIX_THE_LENGTH, LayerInputs, NotStreamable, Streamer
from kgate.streaming.circuit import Circuit, Register, Signal, chosen, packed
from kgate.streaming.model import scope_of, without_mask
from kgate.streaming.pace import OPEN_LENGTHS, Pace, Ticks
from kgate.streaming.recurrent import MERGES, given_states, with_options
from kgate.streaming.table import streamer_of

_CLOCK = Pace(0, 1, OPEN_LENGTHS)
_TICKS = Ticks(OPEN_LENGTHS - 1, OPEN_LENGTHS - 1)
_SOURCE, _STATES, _TARGET, _BOTH_WAYS = "source", "states", "target", "both ways"


class _PassKind(NamedTuple):
    """A kind of pass. A masked token has its own, if only some of the layers skip it."""

    half: str
    backwards: bool = False
    masked: bool = False


@dataclass(frozen=True)
class _Along:
    """What a value runs along: the source, the target, or neither.

    Attributes:
        backwards: whether its first step is the source's last.
        remembers: whether a step depends on those before, so that they must come in that order.
    """

    half: str
    backwards: bool = False
    remembers: bool = False


_Choice = Callable[[Sequence[_PassKind], tf.Tensor, tf.Tensor], tf.Tensor]


def both_halves(halves: Halves, call: Seq2Seq) -> tuple[ModelStep, Seq2Seq]:
    """The step, and `call` with the ids that the step takes. `call` tells the padding.

    Raises:
        ExportError: naming the first layer that fits neither half.
    """
    streamers: dict[Any, Streamer] = {}
    keeps_masked = bool(call.length) and call.padding == call.masked

    def wired(x: tf.Tensor, states: Iterator[tf.Tensor] | None, choose: _Choice) -> "_Wiring":
        return _Wiring(halves, call, keeps_masked, streamers, x, states, choose)

    try:
        trial = wired(tf.zeros([1, 1], tf.int32), None, lambda _, then, otherwise: then)
    except NotStreamable as obstacle:
        why = str(obstacle).removesuffix(f" without a fixed length. {FIX_THE_LENGTH}")
        raise ExportError(f"Cannot export this encoder-decoder: {why}.") from obstacle
    used = {kind for kinds in trial.kinds.values() for kind in kinds}
    used |= {kind._replace(masked=keeps_masked) for kind in used if kind.half == _SOURCE}
    kinds = sorted([*used, _PassKind(_STATES)])
    sizes = {_SOURCE: call.source_tokens, _STATES: 1, _TARGET: call.target_tokens}
    bounds = [0, *accumulate(call.padding + 1 if k.masked else sizes[k.half] for k in kinds)]
    firsts = dict(zip(kinds, bounds, strict=False))
    whens = [frozenset(map(kinds.index, choice)) for choice in trial.choices]
    flags = list(dict.fromkeys([frozenset(range(len(kinds))), *whens]))
    memories = trial.circuit.memories

    @tf.autograph.experimental.do_not_convert
    def function(x: tf.Tensor, *rest: tf.Tensor) -> list[tf.Tensor]:
        given = dict(zip(flags, rest[len(memories) :], strict=True))

        def choose(among: Sequence[_PassKind], then: tf.Tensor, otherwise: tf.Tensor) -> tf.Tensor:
            when = frozenset(map(kinds.index, among))
            return chosen(given[when], when, then, otherwise)

        wiring = wired(x, iter(rest), choose)
        return [flat_answer(wiring.y), *wiring.after]

    specs = (tf.TensorSpec([1, 1], tf.int32, "x"), *(tf.TensorSpec(m.flat.shape) for m in memories))
    schedule = TokenSchedule.by_ids(bounds, frozenset([len(kinds) - 1]), flags)
    step = ModelStep(function, specs, True, tuple(m.layer.name for m in memories), schedule)
    masked = {k.backwards: firsts[k] + call.padding for k in kinds if k.masked}
    plain = [k for k in kinds if k.half == _SOURCE and not k.masked]
    readings = tuple(Reading(k.backwards, firsts[k], masked.get(k.backwards)) for k in plain)
    return step, replace(call, readings=readings, handover=firsts[_PassKind(_STATES)])


class _Wiring:
    """One run through the layers that the output needs.

    Attributes:
        y, after: the decoder's answer, and each state after the pass.
        kinds: those in which each state follows its layer.
        choices: the kinds of each choice that was made.
    """

    def __init__(
        self,
        halves: Halves,
        call: Seq2Seq,
        keeps_masked: bool,
        streamers: dict[Any, Streamer],
        x: tf.Tensor,
        states: Iterator[tf.Tensor] | None,
        choose: _Choice,
    ) -> None:
        self._keeps_masked, self._streamers, self._pick = keeps_masked, streamers, choose
        self.circuit = Circuit(_CLOCK, states, lambda _, then, otherwise: then)
        self.kinds: dict[Register, list[_PassKind]] = {}
        self.choices: list[Sequence[_PassKind]] = []
        self._places: dict[Signal, _Along] = {}
        self._handed: dict[Register, tf.Tensor] = {}
        self._looked_up: dict[layers.Layer, tf.Tensor] = {}
        self._x, self._masks_start = x, call.start == halves.target.masked
        self._made: dict[Any, list[Any]] = {
            node_of(halves.source.tensor): [
                self._input(halves.source, _SOURCE, call.source_tokens)
            ],
            node_of(halves.target.tensor): [
                self._input(halves.target, _TARGET, call.target_tokens)
            ],
        }
        y = self._value(halves.graph.outputs[0])
        if self._places[y].half != _TARGET or not y.timed:
            layer = node_of(halves.graph.outputs[0]).operation
            raise NotStreamable(layer, "does not answer for each step of the decoder's input")
        self.y, self.after = y.value, list(map(self._after, self.circuit.memories))

    def _after(self, memory: Register) -> tf.Tensor:
        value = memory.flat
        with scope_of(memory.layer):
            if memory in self._handed:
                start = packed(self._handed[memory], memory.start)
                value = self._choose([_PassKind(_STATES)], start, value)
            return self._choose(self.kinds[memory], memory.after, value)

    def _choose(
        self, kinds: Sequence[_PassKind], then: tf.Tensor, otherwise: tf.Tensor
    ) -> tf.Tensor:
        self.choices.append(kinds)
        return self._pick(kinds, then, otherwise)

    def _signal(self, value: tf.Tensor, place: _Along, timed: bool = True) -> Signal:
        signal = Signal(value, _CLOCK, timed and place.half != _STATES)
        self._places[signal] = place
        return signal

    def _input(self, half: Half, name: str, tokens: int) -> Signal:
        table = np.eye(tokens, half.tokens, dtype=np.float32) if half.one_hot else None
        return self._signal(self._x if table is None else tf.gather(table, self._x), _Along(name))

    def _value(self, leaf: Any) -> Any:
        if not isinstance(leaf, KerasTensor):
            return leaf
        if (node := node_of(leaf)) not in self._made:
            given = arguments_of(node)
            inputs = LayerInputs(*tree.map_structure(self._value, [given.args, given.kwargs]))
            self.circuit.layer = node.operation
            with scope_of(node.operation):
                outputs = self._call(node, inputs, takes_a_mask(node))
            self._made[node] = tree.flatten(outputs)
        return self._made[node][leaf._keras_history.tensor_index]

    def _call(self, node: Any, inputs: LayerInputs, is_masked: bool) -> Any:
        layer = node.operation
        if isinstance(layer, layers.Bidirectional):
            return self._both_ways(node, inputs, is_masked)
        if isinstance(layer, layers.RNN):
            return self._recurrent(layer, node, inputs.x, given_states(inputs), is_masked)
        streamer = self._streamer(layer, node)
        if not inputs.signals:
            return streamer.on_whole(inputs)
        place = self._common_place(layer, inputs.signals)
        if place.half == _STATES:
            outputs = streamer.on_whole(inputs.values)
            return [self._signal(without_mask(y), place) for y in tree.flatten(outputs)]
        if isinstance(layer, layers.Embedding) and inputs.x.value is self._x:
            if layer not in self._looked_up:  # Both halves may share one table.
                self._looked_up[layer] = without_mask(streamer.on_step(inputs.values))
            return self._signal(self._looked_up[layer], place)
        return self._stepped(streamer, inputs, place, is_masked)

    def _streamer(self, layer: Any, node: Any) -> Streamer:
        if (layer, node) not in self._streamers:
            self._streamers[layer, node] = streamer_of(layer)
        return self._streamers[layer, node]

    def _common_place(self, layer: Any, signals: Sequence[Signal]) -> _Along:
        places = [self._places[signal] for signal in signals]
        found = {place.half for place in places}
        if _TARGET in found and found & {_SOURCE, _BOTH_WAYS}:
            why = (
                "reads the encoder's steps from the decoder, as attention does. The source may "
                "reach the decoder only through its initial_state"
            )
        elif _STATES in found and len(found) > 1:
            why = "reads the encoder's states at each step. They may go only into initial_state"
        elif _BOTH_WAYS in found or len({place.backwards for place in places}) > 1:
            why = (
                "needs steps of the encoder that are made in opposite orders, which would all "
                "have to be kept. Only the final states of a Bidirectional layer may be used"
            )
        else:
            return replace(places[0], remembers=any(place.remembers for place in places))
        raise NotStreamable(layer, why)

    def _recurrent(
        self, layer: layers.RNN, node: Any, x: Signal, given: Sequence[Any], is_masked: bool
    ) -> list[Signal]:
        place = self._common_place(node.operation, [x])
        if place.half == _STATES:
            raise NotStreamable(node.operation, "runs on the encoder's states, not on tokens")
        if layer.go_backwards and (place.half == _TARGET or place.remembers):
            why = "reads the decoder's input backwards, which is not there yet when it decodes"
            if place.remembers and place.half == _SOURCE:
                why = "reverses the steps of a layer before it, which would all have to be kept"
            raise NotStreamable(node.operation, why)
        if is_masked and place.half == _TARGET and self._masks_start:
            raise NotStreamable(node.operation, "masks the start token. Train with another id")
        starts = {self._places[one].half for one in given if isinstance(one, Signal)}
        if given and (place.half != _TARGET or starts - {_STATES}):
            why = "has an initial_state, which only a decoder may have, and only from the encoder"
            raise NotStreamable(node.operation, why)
        place = replace(place, backwards=place.backwards != layer.go_backwards)
        first = len(self.circuit.memories)
        with with_options(layer, go_backwards=False):
            inputs = LayerInputs([x], {})
            outputs = self._stepped(self._streamer(layer, node), inputs, place, is_masked)
        for memory, start in zip(self.circuit.memories[first:], given, strict=False):
            self._handed[memory] = start.value if isinstance(start, Signal) else start
        return outputs

    def _both_ways(self, node: Any, inputs: LayerInputs, is_masked: bool) -> list[Signal]:
        layer, given = node.operation, given_states(inputs)
        (early, *early_states), (late, *late_states) = (
            self._recurrent(part, node, inputs.x, given, is_masked)
            for part in (layer.forward_layer, layer.backward_layer)
        )
        outputs = [early, late]
        if layer.return_sequences:
            count = 1 if layer.merge_mode else 2
            outputs = [self._signal(early.value, _Along(_BOTH_WAYS)) for _ in range(count)]
        elif layer.merge_mode:
            merged = MERGES[layer.merge_mode](early.value, late.value)
            outputs = [self._signal(merged, _Along(_STATES))]
        return [*outputs, *early_states, *late_states]

    def _stepped(
        self, streamer: Streamer, inputs: LayerInputs, place: _Along, is_masked: bool
    ) -> list[Signal]:
        """The outputs of a layer that takes the steps of one half as they come."""
        circuit, layer = self.circuit, streamer.layer
        first, flags = len(circuit.memories), len(circuit.flags)
        outputs = tree.flatten(streamer.wire(inputs, circuit))
        is_even = all(y.pace.equals(_CLOCK) for y in outputs)
        if not is_even or not all(flag(_TICKS).all() for flag in circuit.flags[flags:]):
            raise NotStreamable(layer, "does not take and answer each token alike")
        own, kind = circuit.memories[first:], _PassKind(place.half, place.backwards)
        padding = [kind._replace(masked=True)] * (self._keeps_masked and place.half == _SOURCE)
        kinds = [kind] if is_masked else [kind, *padding]
        self.kinds |= dict.fromkeys(own, kinds)
        place = replace(place, remembers=place.remembers or bool(own))

        def kept(value: tf.Tensor) -> tf.Tensor:
            """As the latest pass of `kinds` left it."""
            for memory in own:
                if memory.written is value and not memory.start.any():
                    return memory.value
            memory = circuit.memory(np.zeros(value.shape))
            memory.write(_CLOCK.due, value)
            self.kinds[memory] = kinds
            return memory.value

        def placed(y: Signal) -> Signal:
            if y.timed and is_masked and padding and isinstance(layer, layers.RNN):
                step = y.value[:, 0]
                held = tf.zeros_like(step) if layer.zero_output_for_mask else kept(step)
                return self._signal(self._choose(padding, held, step)[:, None], place)
            if y.timed or place.half == _TARGET:
                return self._signal(without_mask(y.value), place, y.timed)
            return self._signal(without_mask(kept(y.value)), _Along(_STATES))

        return list(map(placed, outputs))
