"""Random stacks of the layers that run along time, and what a stream owes Keras for one."""

import keras
import numpy as np
from keras import layers, ops

import export
import kgate
from export.c import HostStream
from export.tflite.flatbuffer import all_operators, op_name, unpack
from tests.export.models import randomised


def convolution(rng, x, open_ended):
    padding = str(rng.choice(["causal", "valid", "same"]))
    stride, dilation = [(1, 1), (1, 1), (2, 1), (3, 1), (1, 2), (1, 3)][rng.integers(6)]
    stride = 1 if open_ended and padding == "same" else stride
    options = {
        "kernel_size": int(rng.integers(1, 5)),
        "strides": stride,
        "dilation_rate": dilation,
        "padding": padding,
        "activation": [None, "relu", "tanh"][rng.integers(3)],
    }
    kind = rng.integers(4) if padding != "causal" else 0
    if kind == 2:
        return layers.DepthwiseConv1D(depth_multiplier=int(rng.integers(1, 3)), **options)(x)
    return (layers.SeparableConv1D if kind == 3 else layers.Conv1D)(width(rng), **options)(x)


def pooling(rng, x, open_ended):
    size, stride = map(int, rng.integers([2, 1], [5, 4]))
    padding = "same" if rng.random() < 0.4 and (stride == 1 or not open_ended) else "valid"
    return rng.choice([layers.MaxPooling1D, layers.AveragePooling1D])(size, stride, padding)(x)


def residual(rng, x, open_ended):
    h = x
    for _ in range(rng.integers(1, 3)):
        padding, taps = str(rng.choice(["same", "causal"])), int(rng.integers(2, 6))
        h = layers.Conv1D(x.shape[-1], taps, padding=padding, activation="tanh")(h)
    return rng.choice([layers.Add, layers.Concatenate])()([x, h])


def recurrent(rng, x, open_ended, sequences=True):
    kind = rng.choice([layers.GRU, layers.LSTM, kgate.GRU])
    way = 0 if open_ended else rng.integers(4)
    layer = kind(width(rng), return_sequences=sequences, go_backwards=bool(way == 3))
    merge = str(rng.choice(["concat", "sum"]))
    return (layers.Bidirectional(layer, merge) if way == 2 else layer)(x)


def edges(rng, x, open_ended):
    kind = rng.choice([layers.ZeroPadding1D, layers.Cropping1D])
    return kind(tuple(map(int, rng.integers(3, size=2))))(x)


def down_and_up(rng, x, open_ended):
    return layers.UpSampling1D(2)(layers.Conv1D(width(rng), 2, strides=2)(x))


def within_a_step(rng, x, open_ended):
    return layers.Dense(width(rng), rng.choice(["tanh", "relu"]))(layers.BatchNormalization()(x))


def normalised(rng, x, open_ended):
    h = layers.Dense(width(rng) + 3, rng.choice(["gelu", "elu", "softplus"]))(x)
    return layers.PReLU(shared_axes=1)(layers.LayerNormalization()(h))


def reduced(rng, x, open_ended):
    size = ops.sqrt(ops.mean(ops.square(x), axis=-1, keepdims=True) + 0.5)
    return ops.concatenate([x / size, ops.log(size), ops.sum(x, -1, keepdims=True) / 3], -1)


def normalised_cell(rng, x, open_ended):
    kind = rng.choice([kgate.GRU, kgate.LSTM])
    return kind(width(rng) + 4, layer_norm=True, return_sequences=True)(x)


def over_own_axis(rng, x, open_ended):
    h = layers.Reshape((-1, 6, 2))(layers.Dense(12)(x))
    h = layers.TimeDistributed(layers.Conv1D(3, 3, padding="same", activation="tanh"))(h)
    return layers.Reshape((-1, 9))(layers.TimeDistributed(layers.MaxPooling1D())(h))


def planar(rng, x, open_ended):
    h, padding = layers.Reshape((-1, 7, 2))(layers.Dense(14)(x)), str(rng.choice(["same", "valid"]))
    strides = int(rng.integers(1, 3)) if padding == "valid" or not open_ended else 1
    kind = rng.choice([layers.Conv2D, layers.SeparableConv2D, layers.DepthwiseConv2D])
    filters = [] if kind is layers.DepthwiseConv2D else [3]
    h = kind(*filters, (3, 2), strides, padding, activation="tanh")(h)
    h = rng.choice([layers.MaxPooling2D, layers.AveragePooling2D])(2, padding=padding)(h)
    return layers.Reshape((-1, h.shape[2] * h.shape[3]))(h)


def autoencoder(rng, x, open_ended):
    if open_ended:
        return x
    code = layers.Dense(width(rng))(recurrent(rng, x, open_ended, sequences=False))
    return recurrent(rng, layers.RepeatVector(int(rng.integers(4, 12)))(code), True)


def gated_by_the_mean(rng, x, open_ended):
    if open_ended:
        return x
    return x * ops.sigmoid(layers.GlobalAveragePooling1D(keepdims=True)(x))


def head(rng, x, open_ended):
    choices = [
        lambda: x,
        lambda: x,
        lambda: x[:, -1],
        lambda: recurrent(rng, x, open_ended, sequences=False),
        lambda: layers.GlobalAveragePooling1D()(x),
        lambda: layers.GlobalMaxPooling1D()(x),
        lambda: ops.concatenate([x[:, 0], recurrent(rng, x[:, 1::2], open_ended, False)], -1),
        lambda: x if open_ended else layers.Flatten()(x),
    ]
    return rng.choice(choices)()


def width(rng):
    return int(rng.integers(3, 10))


BLOCKS = [
    *[convolution] * 4,
    *[pooling, residual, recurrent] * 2,
    *[edges, down_and_up, within_a_step, autoencoder, gated_by_the_mean],
    *[normalised, reduced, normalised_cell, over_own_axis, planar],
]


def random_stack(seed):
    """A model, and sequences for it with its inputs joined. Half have a fixed length."""
    rng = np.random.default_rng(seed)
    open_ended, length, features = rng.random() < 0.5, int(rng.integers(24, 48)), width(rng)
    h = x = keras.Input((None if open_ended else length, features))
    inputs = [x]
    if rng.random() < 0.25:  # A second signal, and a constant for each sequence.
        inputs += [keras.Input((x.shape[1], 2)), keras.Input((2,))]
        start = layers.Dense(5, "tanh")(inputs[2])
        h = layers.GRU(5, return_sequences=True)(
            ops.concatenate(inputs[:2], -1), initial_state=start
        )
    shapes = [(1, length, *one.shape[2:]) if one.ndim > 2 else (1, 2) for one in inputs]
    for _ in range(rng.integers(1, 5)):
        steps = keras.Model(inputs, ops.copy(h)).compute_output_shape(shapes)[1]
        h = rng.choice(BLOCKS)(rng, h, open_ended) if steps > 12 else h
    h = head(rng, h, open_ended)
    outputs = [layers.Dense(3)(h)] if rng.random() < 0.75 else [layers.Dense(n)(h) for n in (1, 2)]
    lengths = length + open_ended * rng.integers(9, size=48)
    joined = features + 4 * (len(inputs) > 1)
    sequences = [rng.normal(size=(n, joined)).astype(np.float32) for n in lengths]
    for xs in sequences:
        xs[:, features + 2 :] = xs[0, features + 2 :]
    return randomised(keras.Model(inputs, outputs)), sequences


def keras_outputs(model, xs):
    """Each of them, for inputs that are joined."""
    edges = np.cumsum([one.shape[-1] for one in model.inputs])[:-1]
    parts = zip(np.split(xs[None], edges, axis=-1), model.inputs, strict=True)
    given = [part if one.ndim > 2 else part[:, 0] for part, one in parts]
    ys = model(given if len(given) > 1 else given[0])
    return [np.asarray(y)[0] for y in keras.tree.flatten(ys)]


def runners(folder, runtimes):
    found = {"mobile": export.Stream(folder / "mobile.tflite"), "c": HostStream(folder / "c")}
    model = unpack((folder / "float.tflite").read_bytes())
    has_gelu = "GELU" in {op_name(model, op) for op in all_operators(model)}
    for target in ("float", "micro"):
        # TFLite Micro has no such op.
        for runtime in ["litert"] if target == "float" and has_gelu else runtimes:
            found[f"{target} in {runtime}"] = export.Stream(folder / f"{target}.tflite", runtime)
    return found


def new_answers(runner, xs):
    """Those that the runner calls new. In between it must repeat the latest, or give zeros."""
    runner.reset()
    answers, latest = [], 0
    for x in xs:
        y = runner.step(x)
        if runner.answered:
            answers.append(latest := y)
        np.testing.assert_array_equal(y, latest)
    return np.array(answers)


def assert_streams_as_keras(model, sequences, folder, runtimes=("litert",), share=0.1):
    """On sequences that the export has not seen, within a `share` of the outputs' deviation."""
    unseen, seen = sequences[:3], sequences[3:]
    result = export.convert(model, seen, folder)
    assert all(target.verified for target in result.targets.values())
    deviation = np.sqrt(np.vstack(result.outputs).var(axis=0).mean())
    for xs in unseen:
        outputs = keras_outputs(model, xs)
        for name, runner in runners(folder, runtimes).items():
            got, wanted = new_answers(runner, xs), np.concatenate(outputs, axis=-1)
            if got[-1].size == wanted.size:
                got, wanted = got[-1], np.concatenate(outputs, axis=None)
            elif model.inputs[0].shape[1] is None:  # The last steps wait for later samples.
                assert len(wanted) - 12 <= len(got) <= len(wanted), name
                wanted = wanted[: len(got)]
            error = np.sqrt(np.mean(np.square(got - wanted))) / deviation
            assert error <= (1e-3 if "float" in name else share), name
    return result
