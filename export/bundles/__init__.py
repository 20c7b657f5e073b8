"""The tflm/ and android/ folders: a .tflite file with the code that runs it, and a self-test."""

from export.bundles.android import android_bundle
from export.bundles.tflm import tflm_bundle

__all__ = ["android_bundle", "tflm_bundle"]
