"""The plain recurrent cell: the baseline that gates improve on."""

from keras import tree

from kgate.cells.base import Cell, Step, Tensor, register


@register
class SimpleRNNCell(Cell):
    """`h = tanh(x W + h U + b)`, with the arguments and weights of Keras's `SimpleRNNCell`."""

    def call(self, x: Tensor, states: list[Tensor], training: bool = False) -> Step:
        (h,) = tree.flatten(states)
        (z,) = self.affine(x, h, training)
        h = self.activation(z)
        return h, [h]
