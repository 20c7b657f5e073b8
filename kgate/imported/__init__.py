"""The layers that imported models need beside Keras's own. A saved model finds them here."""

from kgate.imported.cells import GeneralLSTMCell, ModelCell
from kgate.imported.functions import FUNCTIONS, Curve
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
    "MatrixProduct",
    "ModelCell",
    "Pick",
    "Pointwise",
    "RealSteps",
    "Reduction",
    "Rowwise",
    "WithoutMask",
]
