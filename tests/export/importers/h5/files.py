"""Files as Keras 2 wrote them, and its layers' equations in NumPy."""

import json

import h5py
import numpy as np

from tests.export.models import noise


def layer(kind, name, *nodes, **config):
    """`nodes` are its calls, each a list of links."""
    entry = {"class_name": kind, "config": {"name": name, "trainable": True, **config}}
    return entry | {"name": name, "inbound_nodes": list(nodes)} if nodes else entry


def source(name, *shape):
    config = {"name": name, "batch_input_shape": [None, *shape], "dtype": "float32"}
    return {"class_name": "InputLayer", "name": name, "config": config, "inbound_nodes": []}


def link(name, call=0, output=0, /, **kwargs):
    return [name, call, output, kwargs]


def listed(*entries):
    """A Sequential of before Keras 2.2.3."""
    return {"class_name": "Sequential", "config": list(entries)}


def graph(entries, *outputs, name="model"):
    inputs = [[e["name"], 0, 0] for e in entries if e["class_name"] == "InputLayer"]
    ends = {"input_layers": inputs, "output_layers": [one[:3] for one in outputs]}
    return {"class_name": "Model", "config": {"name": name, "layers": entries, **ends}}


def drawn(scope, seed=0, **shapes):
    """Weights by their names in a file."""
    return {
        f"{scope}/{name}:0": noise(*shape, seed=seed + index)
        for index, (name, shape) in enumerate(shapes.items())
    }


def recurrent(scope, inputs, units, gates, seed=0, bias=None):
    width = gates * units
    shapes = {"kernel": (inputs, width), "recurrent_kernel": (units, width)}
    return drawn(scope, seed, **shapes, bias=bias or (width,))


def write(path, config, weights, version="2.2.2", backend="tensorflow"):
    with h5py.File(path, "w") as file:
        file.attrs.update(keras_version=np.bytes_(version), backend=np.bytes_(backend))
        file.attrs["model_config"] = json.dumps(config).encode()
        group = file.create_group("model_weights")
        group.attrs["layer_names"] = [np.bytes_(name) for name in weights]
        for name, own in weights.items():
            group.create_group(name).attrs["weight_names"] = [np.bytes_(key) for key in own]
            for key, value in own.items():
                group[name][key] = value
    return path


def hard(x):
    return np.clip(0.2 * x + 0.5, 0, 1)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def dense(xs, weights):
    kernel, bias = weights.values()
    return xs @ kernel + bias


def lstm(xs, weights, gate=hard, start=(0, 0)):
    """Every step's output, and the last cell state."""
    w, u, b = weights.values()
    h, c = (np.zeros((len(xs), len(u))) + state for state in start)
    ys = []
    for x in xs.swapaxes(0, 1):
        i, f, g, o = np.split(x @ w + h @ u + b, 4, axis=1)
        c = gate(f) * c + gate(i) * np.tanh(g)
        ys.append(h := gate(o) * np.tanh(c))
    return np.stack(ys, axis=1), c


def gru(xs, weights, gate=hard):
    """With two rows of biases, the reset gate comes after the product."""
    w, u, b = weights.values()
    h, ys = np.zeros((len(xs), len(u))), []
    for x in xs.swapaxes(0, 1):
        x_z, x_r, x_n = np.split(x @ w + (b if b.ndim == 1 else b[0]), 3, axis=1)
        h_z, h_r, h_n = np.split(h @ u + (0 if b.ndim == 1 else b[1]), 3, axis=1)
        z, r = gate(x_z + h_z), gate(x_r + h_r)
        n = np.tanh(x_n + ((r * h) @ u[:, -len(u) :] if b.ndim == 1 else r * h_n))
        ys.append(h := z * h + (1 - z) * n)
    return np.stack(ys, axis=1)
