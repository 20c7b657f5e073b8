"""Runs a .tflite file for the Java and C++ doubles, over standard input and output.

A message is a little-endian int32 count and that many bytes. The first request is the file. It is
answered with the sizes of the inputs, those of the outputs, and the shape of input 0. Each later
request is a shape for input 0 and the inputs, and is answered with the outputs.
"""

import sys

import numpy as np

from export.runtimes import LiteRT, TfliteMicro


def receive():
    header = sys.stdin.buffer.read(4)
    if not header:
        sys.exit()
    return sys.stdin.buffer.read(int.from_bytes(header, "little"))


def send(array):
    sys.stdout.buffer.write(array.nbytes.to_bytes(4, "little") + array.tobytes())
    sys.stdout.buffer.flush()


content = receive()
litert = LiteRT(content)
litert.allocate()
invoke = TfliteMicro(content) if sys.argv[1] == "tflm" else litert
for tensors in (litert.inputs, litert.outputs):
    send(np.int32([t["shape"].prod() * np.dtype(t["dtype"]).itemsize for t in tensors]))
send(litert.inputs[0]["shape"])
while True:
    shapes = [np.frombuffer(receive(), np.int32), *(t["shape"] for t in litert.inputs[1:])]
    litert.allocate(shapes[0])
    inputs = [np.frombuffer(receive(), t["dtype"]) for t in litert.inputs]
    for output in invoke(*map(np.reshape, inputs, shapes)):
        send(output)
