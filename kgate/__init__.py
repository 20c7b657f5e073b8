"""LSTM, GRU and cells of your own as Keras layers that mask rightly and train fast."""

from kgate import imported  # noqa: F401  (registers the layers of imported models)
from kgate.cells import (
    CELLS,
    Cell,
    CoupledLSTMCell,
    FastGRNNCell,
    GatedCell,
    GRUCell,
    LSTMCell,
    PeepholeLSTMCell,
    ProjectedLSTMCell,
    SimpleRNNCell,
)
from kgate.dropout import TemporalDropout
from kgate.embedding import Embedding
from kgate.forecasting import History, Select, SharedDense
from kgate.insight import gate_traces, gradient_flow
from kgate.layers import GRU, LSTM, RNN, Bidirectional, SimpleRNN
from kgate.paths import scan_path
from kgate.strided import CausalConv1D, Hold

__all__ = [
    "CELLS",
    "GRU",
    "LSTM",
    "RNN",
    "Bidirectional",
    "CausalConv1D",
    "Cell",
    "CoupledLSTMCell",
    "Embedding",
    "FastGRNNCell",
    "GRUCell",
    "GatedCell",
    "History",
    "Hold",
    "LSTMCell",
    "PeepholeLSTMCell",
    "ProjectedLSTMCell",
    "Select",
    "SharedDense",
    "SimpleRNN",
    "SimpleRNNCell",
    "TemporalDropout",
    "gate_traces",
    "gradient_flow",
    "scan_path",
]
