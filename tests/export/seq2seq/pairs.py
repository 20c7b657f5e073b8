"""Encoder-decoders as people write them, their data, and Keras's verdict on a translation."""

import keras
import numpy as np
from keras import layers

import kgate
from tests.export.models import TraceCell, randomised

SOURCE, TARGET, START, END = 13, 7, 1, 2
LONGEST = 6


def ragged(count=60, seed=0):
    """Sources, and decoder inputs that end in the end token. Neither has id 0."""
    random = np.random.default_rng(seed)
    sources, inputs = (
        [random.integers(low, high, n) for n in random.integers(1, LONGEST + 1, count)]
        for low, high in ((1, SOURCE), (3, TARGET))
    )
    return sources, [np.array([START, *row, END]) for row in inputs]


def padded(rows, side="post", value=0, length=None):
    return keras.utils.pad_sequences(rows, length, padding=side, value=value)


def ids(name):
    return keras.Input((None,), name=name)


def table(rows, masked=True):
    return layers.Embedding(rows, 6, mask_zero=masked)


def finished(inputs, h, activation=None, outputs=TARGET):
    """With weights large enough for the source to decide the output."""
    model = randomised(keras.Model(inputs, layers.Dense(outputs, activation)(h)))
    for weight in model.trainable_weights:
        weight.assign(weight * {"embeddings": 5, "bias": 0.1}.get(weight.name, 1.5))
    model.layers[-1].bias.assign_sub(0.2 * np.eye(outputs)[0])
    return model


def one_hot():
    """As in Keras's lstm_seq2seq example."""
    source, previous = keras.Input((None, SOURCE)), keras.Input((None, TARGET))
    _, *states = layers.LSTM(8, return_state=True)(source)
    decoder = layers.LSTM(8, return_sequences=True, return_state=True)
    return finished([source, previous], decoder(previous, initial_state=states)[0], "softmax")


def stacked(kind=layers.GRU, backwards=False):
    source, previous = ids("source"), ids("previous")
    x, y = table(SOURCE)(source), table(TARGET)(previous)
    for first in (True, False):
        options = {"return_sequences": first, "go_backwards": backwards and first}
        x, *states = kind(5, return_state=True, **options)(x)
        y = kind(5, return_sequences=True)(y, initial_state=states)
    return finished([source, previous], y)


def both_ways():
    """Two such layers. The decoder's input comes first, and it is wider than the encoder."""
    source, previous = ids("source"), ids("previous")
    encoder = layers.Bidirectional(layers.LSTM(4, return_state=True))
    below = kgate.Bidirectional(kgate.SimpleRNN(3, return_sequences=True))
    _, h1, c1, h2, c2 = encoder(below(table(SOURCE)(source)))
    h = layers.Dense(8, "tanh")(layers.Concatenate()([h1, h2]))
    states = [h, layers.Concatenate()([c1, c2])]
    y = layers.LSTM(8, return_sequences=True)(table(TARGET)(previous), initial_state=states)
    return finished([previous, source], y)


def nested():
    """Two sub-models, an encoder that gives only its last output, and a cell of the user's own."""
    encoder = keras.Sequential([ids("x"), table(SOURCE, False), kgate.RNN(TraceCell(5))])
    step, state = ids("step"), keras.Input((5,))
    h = layers.GRU(5, return_sequences=True)(table(TARGET, False)(step), initial_state=state)
    decoder = keras.Model([step, state], layers.TimeDistributed(layers.Dense(6, "relu"))(h))
    source, previous = ids("source"), ids("previous")
    return finished([source, previous], decoder([previous, encoder(source)]))


def assert_greedy(answers, translated, stops, limit, slack):
    """Each token, and the end, must be Keras's likeliest after those before, within `slack`.

    `answers(inputs)` gives Keras's outputs for the same sources and those decoder inputs.
    """
    inputs = padded([[START, *tokens] for tokens, _ in translated], length=limit + 1, value=START)
    for ys, (tokens, cut) in zip(np.asarray(answers(inputs)), translated, strict=True):
        is_best = ys >= ys.max(axis=1, keepdims=True) - slack * np.ptp(ys)
        assert is_best[np.arange(len(tokens)), tokens].all() and not set(tokens) & set(stops)
        last = is_best[len(tokens)]
        assert len(tokens) == limit and np.delete(last, stops).any() if cut else last[stops].any()
    assert len({tuple(tokens) for tokens, _ in translated}) > 2, "the source makes no difference"
