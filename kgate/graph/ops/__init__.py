"""The table of step-graph ops. `Node.op` is a key of `OPS`."""

from kgate.graph.ops.activations import ClipOp, SigmoidOp, SoftmaxOp, TanhOp
from kgate.graph.ops.arithmetic import AddOp, MultiplyOp, SubtractOp
from kgate.graph.ops.base import ElementwiseOp, Interval, Op
from kgate.graph.ops.convolutions import AveragePoolOp, ConvolutionOp, DepthwiseOp, MaxPoolOp
from kgate.graph.ops.leaves import ConstantOp, InputOp
from kgate.graph.ops.matrices import DotOp, LinearOp, LookupOp
from kgate.graph.ops.moves import ConcatenateOp, GatherOp, SliceOp

__all__ = ["OPS", "ElementwiseOp", "Interval", "Op"]

OPS: dict[str, Op] = {
    op.name: op
    for op in (
        InputOp(),
        ConstantOp(),
        LinearOp(),
        LookupOp(),
        AddOp(),
        SubtractOp(),
        MultiplyOp(),
        SigmoidOp(),
        TanhOp(),
        ClipOp(),
        SoftmaxOp(),
        SliceOp(),
        ConcatenateOp(),
        GatherOp(),
        ConvolutionOp(),
        DepthwiseOp(),
        MaxPoolOp(),
        AveragePoolOp(),
        DotOp(),
    )
}
