"""What the commands print: no noise from native libraries, and no traceback for a mistake."""

import atexit
import gc
import io
import logging
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from export.plumbing.errors import UserError


@contextmanager
def captured_stderr() -> Iterator[list[str]]:
    """Diverts standard error, native code's too. The list holds its lines after the block."""
    lines: list[str] = []
    sys.stderr.flush()
    original = os.dup(2)
    with tempfile.TemporaryFile() as file:
        os.dup2(file.fileno(), 2)
        try:
            yield lines
        finally:
            sys.stderr.flush()
            os.dup2(original, 2)
            os.close(original)
            file.seek(0)
            lines += file.read().decode(errors="replace").splitlines()


def import_tensorflow() -> None:
    """Imports TensorFlow without its start-up messages. Call it before anything imports Keras."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    # Some messages come before TensorFlow reads its log level, and more when it first finds no GPU.
    with captured_stderr():
        import tensorflow as tf

        tf.config.list_physical_devices()
    tf.get_logger().setLevel(logging.ERROR)


def collect_less_garbage() -> None:
    """For a whole process. Python would walk TensorFlow's million objects again and again."""
    gc.set_threshold(10_000)
    atexit.register(gc.freeze)


@contextmanager
def one_line_errors() -> Iterator[None]:
    """Ends the process with one line and a non-zero status on a mistake, a full disk or Ctrl-C."""
    collect_less_garbage()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # For users' names in an ASCII locale.
    try:
        yield
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python's last flush must not fail too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except (UserError, OSError) as error:
        sys.exit("error: " + " ".join(str(error).splitlines()))
    except KeyboardInterrupt as interrupt:
        print(str(interrupt) or "Interrupted.", file=sys.stderr)
        sys.exit(130)
