"""Published ONNX models, from their own files."""

import export
from benchmarks.published import dtln, in_c, silero


def to_c(path, calibration, folder):
    export.convert(path, [xs[:300] for xs in calibration], folder, ["c"])
    return in_c(folder)


def test_dtln_in_c_denoises_as_well_as_in_onnxruntime(shared_data, tmp_path, require):
    require("cc")
    noisy, source, ours = dtln(shared_data, tmp_path, clips=3, exporter=to_c).values()
    assert source > noisy + 3
    assert abs(ours - source) < 0.3


def test_silero_in_c_hears_voice_where_onnxruntime_does(shared_data, tmp_path, require):
    require("cc")
    figures = silero(shared_data, tmp_path, clips=3, exporter=to_c)
    assert 30 < figures["voice, %"] < 80 and figures["same decision, %"] >= 98
