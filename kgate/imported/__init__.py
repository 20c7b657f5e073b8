"""The layers that imported models need beside Keras's own. A saved model finds them here."""

from kgate.imported.cells import GeneralLSTMCell, ModelCell, StartedRNN
from kgate.imported.functions import FUNCTIONS, Curve
from kgate.imported.keras2 import (
    Keras2Concatenate,
    Keras2Merge,
    Keras2TimeDistributed,
    keras2_hard_sigmoid,
)
from kgate.imported.layers import (
    Beside,
    FixedRows,
    MatrixProduct,
    Pick,
    Pointwise,
    RealSteps,
    Reduction,
    Rowwise,
    WithoutMask,
)

__all__ = [
    "FUNCTIONS",
    "Beside",
    "Curve",
    "FixedRows",
    "GeneralLSTMCell",
    "Keras2Concatenate",
    "Keras2Merge",
    "Keras2TimeDistributed",
    "MatrixProduct",
    "ModelCell",
    "Pick",
    "Pointwise",
    "RealSteps",
    "Reduction",
    "Rowwise",
    "StartedRNN",
    "WithoutMask",
    "keras2_hard_sigmoid",
]
