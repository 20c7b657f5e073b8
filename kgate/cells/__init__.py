"""The cells. Each states its equations once, in `call`."""

from kgate.cells.base import Cell
from kgate.cells.fastgrnn import FastGRNNCell
from kgate.cells.gated import GatedCell
from kgate.cells.gru import GRUCell
from kgate.cells.lstm import CoupledLSTMCell, LSTMCell, PeepholeLSTMCell, ProjectedLSTMCell
from kgate.cells.simple import SimpleRNNCell

CELLS: dict[str, type[Cell]] = {
    "gru": GRUCell,
    "lstm": LSTMCell,
    "rnn": SimpleRNNCell,
    "peephole": PeepholeLSTMCell,
    "coupled": CoupledLSTMCell,
    "projected": ProjectedLSTMCell,
    "fastgrnn": FastGRNNCell,
}

__all__ = [
    "CELLS",
    "Cell",
    "CoupledLSTMCell",
    "FastGRNNCell",
    "GRUCell",
    "GatedCell",
    "LSTMCell",
    "PeepholeLSTMCell",
    "ProjectedLSTMCell",
    "SimpleRNNCell",
]
