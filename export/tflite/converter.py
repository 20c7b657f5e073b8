"""The only use of TensorFlow's own converter: any traced function to a float .tflite graph."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
from absl import logging

from export.plumbing.console import captured_stderr
from export.plumbing.errors import ExportError, first_line


def float_content(function: Callable[..., Any], specs: Sequence[tf.TensorSpec]) -> bytes:
    """A file of built-in ops only, with inputs and outputs in the function's own order."""
    verbosity = logging.get_verbosity()
    logging.set_verbosity(logging.ERROR)
    types: set[tf.DType] = set()
    try:
        with captured_stderr(), warnings.catch_warnings(action="ignore"):
            traced = tf.function(function).get_concrete_function(*specs)
            types = {y.dtype for op in traced.graph.get_operations() for y in op.outputs}
            # Given no object to track, it skips the SavedModel, which is what reorders tensors.
            converter = tf.lite.TFLiteConverter.from_concrete_functions([traced])
            # Otherwise each step of a loop copies all the outputs so far.
            converter._experimental_enable_dynamic_update_slice = True
            return converter.convert()
    except Exception as error:  # Its own error is a plain Exception from a private module.
        _, found, rest = str(error).partition("TF Select ops: ")
        cause = f"LiteRT has no op for {rest.splitlines()[0]}" if found else first_line(error)
        if types & {tf.float16, tf.bfloat16}:
            cause += (
                " in half precision. Build the model again under the float32 policy, and give it "
                "the weights with set_weights"
            )
        raise ExportError(f"the converter refuses it: {cause}") from error
    finally:
        logging.set_verbosity(verbosity)
