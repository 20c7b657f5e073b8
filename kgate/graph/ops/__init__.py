"""The table of step-graph ops. `Node.op` is a key of `OPS`."""

from kgate.graph.ops.activations import ClipOp, SigmoidOp, SoftmaxOp, TanhOp
from kgate.graph.ops.arithmetic import AddOp, MultiplyOp, SubtractOp
from kgate.graph.ops.base import ElementwiseOp, Interval, Op
from kgate.graph.ops.choices import GreaterOp, MaximumOp, MinimumOp, WhereOp
from kgate.graph.ops.convolutions import AveragePoolOp, ConvolutionOp, DepthwiseOp, MaxPoolOp
from kgate.graph.ops.functions import DivideOp, FunctionOp
from kgate.graph.ops.leaves import ConstantOp, InputOp
from kgate.graph.ops.matrices import DotOp, LinearOp, LookupOp
from kgate.graph.ops.moves import ConcatenateOp, GatherOp, SliceOp
from kgate.graph.ops.reductions import NormalizeOp, NormOp, QuotientOp, SumOp
from kgate.graph.ops.timing import ChooseOp, PushOp, RestoreOp, RotateOp, StripOp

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
        FunctionOp(),
        DivideOp(),
        MaximumOp(),
        MinimumOp(),
        GreaterOp(),
        WhereOp(),
        SumOp(),
        NormOp(),
        NormalizeOp(),
        QuotientOp(),
        SliceOp(),
        ConcatenateOp(),
        GatherOp(),
        ConvolutionOp(),
        DepthwiseOp(),
        MaxPoolOp(),
        AveragePoolOp(),
        DotOp(),
        ChooseOp(),
        PushOp(),
        RotateOp(),
        StripOp(),
        RestoreOp(),
    )
}
